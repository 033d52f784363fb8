// Sums bills by day, month and user. Days and months are UTC's, so that a team has one calendar. Pure.

import { DAY_MS, HOUR_MS } from "../../base/times.ts";
import type { SpendReport, UserSpend } from "../../protocol/spending.ts";
import type { Bill } from "../../state/bills.ts";
import type { User } from "../../state/records.ts";
import { dollars } from "../views/offers.ts";

export const dateOf = (time: number) => new Date(time).toISOString().slice(0, 10);

export function monthStart(now: number, monthsAhead = 0): number {
  const date = new Date(now);
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + monthsAhead);
}

/** The start of the first of `days` days that end today. */
export const firstDay = (now: number, days: number) => (Math.floor(now / DAY_MS) - days + 1) * DAY_MS;

function add(sums: Map<string, number>, key: string, amount: number): void {
  sums.set(key, (sums.get(key) ?? 0) + amount);
}

const total = (sums: Map<string, number>) => dollars([...sums.values()].reduce((a, b) => a + b, 0));

/** Dollars between two times, by the user's id. `to` is no later than now. */
export function costsByUser(bills: Bill[], from: number, to: number): Map<string, number> {
  const costs = new Map<string, number>();
  for (const { user, since, until, hourlyCost } of bills) {
    const ms = Math.min(until ?? to, to) - Math.max(since, from);
    if (ms > 0) add(costs, user.id, (ms / HOUR_MS) * hourlyCost);
  }
  return costs;
}

export function spendReport(
  bills: Bill[],
  accounts: (User & { monthlyBudget: number | null })[],
  now: number,
  days: number,
): SpendReport {
  const names = new Map([...bills.map(({ user }) => user), ...accounts].map(({ id, name }) => [id, name]));
  const nameOf = (id: string) => names.get(id) ?? id;
  const budgets = new Map(accounts.map(({ id, monthlyBudget }) => [id, monthlyBudget]));
  const month = costsByUser(bills, monthStart(now), now);
  const rates = new Map<string, number>();
  for (const { user, until, hourlyCost } of bills) if (until === null) add(rates, user.id, hourlyCost);

  const dayAt = (start: number) => {
    const costs = costsByUser(bills, start, Math.min(start + DAY_MS, now));
    const users = [...costs].map(([id, cost]) => ({ user_name: nameOf(id), cost: dollars(cost) }));
    return { date: dateOf(start), cost: total(costs), users: users.sort((a, b) => b.cost - a.cost) };
  };
  const userSpend = (id: string): UserSpend => ({
    user_name: nameOf(id),
    month_cost: dollars(month.get(id) ?? 0),
    hourly_cost: dollars(rates.get(id) ?? 0),
    monthly_budget: budgets.get(id) ?? null,
  });
  return {
    days: Array.from({ length: days }, (_, index) => dayAt(firstDay(now, days) + index * DAY_MS)),
    users: [...names.keys()]
      .map(userSpend)
      .filter((user) => user.month_cost > 0 || user.hourly_cost > 0 || user.monthly_budget !== null)
      .sort((a, b) => b.month_cost - a.month_cost),
    hourly_cost: total(rates),
  };
}
