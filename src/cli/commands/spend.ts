import type { SpendReport } from "../../protocol/spending.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import { money } from "../output/format.ts";
import { table } from "../output/table.ts";
import { dim, type Line } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";

export async function spend(ui: Ui) {
  const report = await connect().spend();
  ui.report(report, () => spendLines(report));
  return EXIT.success;
}

function spendLines({ users }: SpendReport): Line[] {
  if (users.length === 0) return ["Nothing has been spent this month."];
  const rows = table(users, [
    ["USER", (user) => user.user_name],
    ["NOW/hr", (user) => money(user.hourly_cost)],
    ["THIS MONTH", (user) => money(user.month_cost)],
    ["BUDGET", ({ monthly_budget: budget }) => (budget === null ? "-" : money(budget))],
    ["LEFT", ({ monthly_budget: budget, month_cost: cost }) => (budget === null ? "-" : left(budget - cost))],
  ]);
  return [...rows, "", dim("List prices times running time, since the first of the month in UTC.")];
}

const left = (dollars: number) => (dollars > 0 ? money(dollars) : "spent");
