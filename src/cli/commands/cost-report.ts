import { duration } from "../../base/times.ts";
import { plural } from "../../base/words.ts";
import type { ClusterCost } from "../../protocol/spending.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import { ago, money, showsUsers, statusSpan } from "../output/format.ts";
import { table } from "../output/table.ts";
import { bold, dim, type Line } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";

const SHOWN_ROWS = 5;

export async function costReport(
  ui: Ui,
  _: string[],
  flags: { all?: boolean; allUsers?: boolean; days?: number },
) {
  const costs = await connect().costs({ days: flags.days, all_users: flags.allUsers });
  ui.report(costs, () => costLines(costs, flags.all ? costs.length : SHOWN_ROWS, flags.allUsers ?? false));
  return EXIT.success;
}

function costLines(costs: ClusterCost[], limit: number, allUsers: boolean): Line[] {
  if (costs.length === 0) return ["No cluster ran in that time."];
  const total = costs.reduce((sum, cost) => sum + cost.total_cost, 0);
  const rows = table(costs.slice(0, limit), [
    ["NAME", (cost) => cost.name],
    ["USER", (cost) => cost.user_name, showsUsers(costs, allUsers)],
    ["LAUNCHED", (cost) => ago(cost.launched_at)],
    ["DURATION", (cost) => duration(cost.duration)],
    ["RESOURCES", (cost) => cost.resources_str],
    ["STATUS", (cost) => statusSpan(cost.status)],
    ["COST/hr", (cost) => money(cost.hourly_cost)],
    ["COST (est.)", (cost) => money(cost.total_cost)],
  ]);
  const hidden = costs.length > limit ? [dim(`and ${costs.length - limit} more, which --all shows`)] : [];
  return [
    ...rows,
    ...hidden,
    "",
    [bold(`Total: ${money(total)}`), ` for ${plural(costs.length, "cluster")}`],
    dim("List prices times running time. Disks, traffic and discounts are left out."),
  ];
}
