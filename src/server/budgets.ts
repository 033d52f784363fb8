// A user who has spent their month's budget gets no new machines. What runs is left alone, as ending it would lose work.
import type { Clock } from "../base/clock.ts";
import { AloftError, type Failure } from "../protocol/failure.ts";
import type { Bill } from "../state/bills.ts";
import type { User } from "../state/records.ts";
import { costsByUser, dateOf, monthStart } from "./spend.ts";
import type { Visit } from "./visit.ts";

/** Every job of a large array asks, and all at once. */
const FRESH_FOR_MS = 1000;

export interface BudgetSources {
  clock: Clock;
  budgetOf(user: User): number | null;
  billsReaching(time: number): Promise<Bill[]>;
}

export class Budgets {
  readonly #sources: BudgetSources;
  #month: { readAt: number; costs: Promise<Map<string, number>> } | undefined;

  constructor(sources: BudgetSources) {
    this.#sources = sources;
  }

  /** Why the user may launch nothing now, if that is so. */
  async refusal(user: User): Promise<Failure | null> {
    const budget = this.#sources.budgetOf(user);
    if (budget === null) return null;
    const now = this.#sources.clock.now();
    if (((await this.#monthCosts(now)).get(user.id) ?? 0) < budget) return null;
    return {
      class: "permission",
      code: "budget_spent",
      // Without the sum so far, which would make it news to a waiting job each time.
      message: `The monthly budget of ${user.name}, $${budget.toFixed(2)}, is spent.`,
      next: `It begins again on ${dateOf(monthStart(now, 1))} (UTC). An admin can raise it with \`aloft users set ${user.name} --budget DOLLARS\`.`,
    };
  }

  #monthCosts(now: number): Promise<Map<string, number>> {
    if (!this.#month || Math.abs(now - this.#month.readAt) >= FRESH_FOR_MS) {
      const from = monthStart(now);
      const costs = this.#sources.billsReaching(from).then((bills) => costsByUser(bills, from, now));
      this.#month = { readAt: now, costs };
    }
    return this.#month.costs;
  }
}

/** A request that is sent again after it was accepted must not be told that it was refused. */
export async function assertWithinBudget(
  { budgets, caller, world, jobs }: Visit,
  body: unknown,
): Promise<void> {
  const refusal = await budgets.refusal(caller.user);
  if (!refusal) return;
  const id = (body as { request_id?: string } | undefined)?.request_id;
  const isRepeat =
    id && ((await world.store.request(id)) || (await jobs.idsOfRequest(id, caller.user)).length > 0);
  if (!isRepeat) throw new AloftError(refusal);
}
