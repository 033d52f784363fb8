import { plural } from "../../base/words.ts";
import type { LaunchPreview, PlanRow } from "../../protocol/api.ts";
import type { PlanReport } from "../../protocol/planning.ts";
import { accelerators, money } from "./format.ts";
import { type Column, table } from "./table.ts";
import { green, type Line } from "./text.ts";

const MAX_ROWS = 8;

export const PRICE_ONLY_NOTE = "* Aloft can price this cloud, but cannot launch on it yet.";

export function markedIfPriceOnly(label: string, { launchable }: { launchable: boolean }): string {
  return launchable ? label : `${label}*`;
}

const rounded = (amount: number | null) => (amount === null ? null : Number(amount.toFixed(1)));
const footnote = (rows: PlanRow[]) => (rows.every((row) => row.launchable) ? [] : [PRICE_ONLY_NOTE]);

const MACHINE_COLUMNS: Column<PlanRow>[] = [
  ["INFRA", (row) => markedIfPriceOnly(row.infra, row)],
  ["INSTANCE", (row) => row.instance_type + (row.use_spot ? "[Spot]" : "")],
  ["vCPUs", (row) => rounded(row.cpus)],
  ["Mem(GB)", (row) => rounded(row.memory)],
  ["GPUS", (row) => accelerators(row.accelerators)],
  ["COST ($)", (row) => row.hourly_cost.toFixed(2)],
];

export function planLines({
  candidates,
  num_nodes,
  notes,
}: Pick<LaunchPreview, "candidates" | "num_nodes" | "notes">): Line[] {
  if (candidates.length === 0) return notes;
  const rows = shortlist(candidates);
  return [
    `Considered resources (${plural(num_nodes, "node")}):`,
    ...table(rows, [...MACHINE_COLUMNS, ["CHOSEN", (row) => (row === candidates[0] ? green("✔") : null)]]),
    ...footnote(rows),
    ...notes,
    "",
  ];
}

export function planReportLines({ kind, tasks, total_cost, notes }: Omit<PlanReport, "warnings">): Line[] {
  const [only] = tasks;
  if (kind === "task" && only) {
    const egress = only.egress_cost > 0 ? ` Egress of its inputs adds ${money(only.egress_cost)}.` : "";
    return [...planLines({ ...only, notes }), `Cost: ${priceRange(only.candidates) ?? "free"}.${egress}`];
  }
  const rows = tasks.map((task, index) => ({ ...task, ...task.choice, name: task.name ?? index + 1 }));
  return [
    ...table(rows, [
      ["TASK", (row) => row.name],
      ["#NODES", (row) => row.num_nodes],
      ...MACHINE_COLUMNS,
      ["EGRESS ($)", (row) => row.egress_cost.toFixed(2), rows.some((row) => row.egress_cost > 0)],
    ]),
    ...footnote(rows),
    ...notes,
    "",
    `Cost: ${money(total_cost)}, if each task runs for an hour.`,
  ];
}

/** What the launch may cost, given that it can fail over to any candidate. Undefined when all are free. */
export function priceRange(candidates: PlanRow[]): string | undefined {
  const first = candidates[0]?.hourly_cost ?? 0;
  const highest = candidates.reduce((most, row) => Math.max(most, row.hourly_cost), 0);
  if (highest === 0) return undefined;
  const fallback = money(highest) === money(first) ? "" : `, or up to ${money(highest)} after failover`;
  return `${money(first)} an hour${fallback}`;
}

/** Each cloud's best comes before any cloud's second, so that one cloud's many types do not hide the rest. */
function shortlist(candidates: PlanRow[]): PlanRow[] {
  const kinds = bestOfEachKind(candidates);
  const leaders = kinds.filter((row) => row === kinds.find((other) => other.cloud === row.cloud));
  const shown = [...new Set([...leaders, ...kinds])].slice(0, MAX_ROWS);
  return kinds.filter((row) => shown.includes(row));
}

/** The same machine in twenty zones is one row. Free places, such as pools, are each worth seeing. */
function bestOfEachKind(candidates: PlanRow[]): PlanRow[] {
  const best = new Map<string, PlanRow>();
  for (const row of candidates) {
    const place = row.hourly_cost > 0 ? row.cloud : row.infra;
    const kind = JSON.stringify([place, row.instance_type, row.accelerators, row.use_spot]);
    if (!best.has(kind)) best.set(kind, row);
  }
  return [...best.values()];
}

/** A sentence to add to a prompt, with the space before it. */
export function creating({ new_buckets: urls }: Pick<LaunchPreview, "new_buckets">): string {
  return urls.length > 0 ? ` This creates the bucket${urls.length > 1 ? "s" : ""} ${urls.join(", ")}.` : "";
}
