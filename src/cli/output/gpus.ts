import { groupBy } from "../../base/group-by.ts";
import type { GpuRow } from "../../protocol/planning.ts";
import { markedIfPriceOnly, PRICE_ONLY_NOTE } from "./plan.ts";
import { table } from "./table.ts";
import type { Line } from "./text.ts";

const COMMON_GPUS = /^(A10G?|A100(-80GB)?|B200|H[12]00|L4|L40S|T4|V100(-32GB)?)$/;
const SINGLE_HOST_TPUS = /^tpu-.*-[1-8]$/;
const REGION_HEADINGS: Record<string, string> = { SSH: "NODE_POOL", Slurm: "CLUSTER" };

const isTpu = (model: string) => model.startsWith("tpu-");
const distinct = <T>(items: T[]) => [...new Set(items)];
const sum = (amounts: number[]) => amounts.reduce((total, amount) => total + amount, 0);
const gb = (amount: number | null) => (amount === null ? null : `${Number(amount.toFixed(1))}GB`);
const price = (amount: number | null) => (amount === null ? null : `$${amount.toFixed(3)}`);
const cloudOf = (row: GpuRow) => markedIfPriceOnly(row.cloud, row);

/** Models in natural order, and each one's rows by count and then by price. */
export function byModel(rows: GpuRow[]): Map<string, GpuRow[]> {
  const costOf = (row: GpuRow) => row.price ?? row.spot_price ?? 0;
  const sorted = rows.toSorted((a, b) => a.accelerator_count - b.accelerator_count || costOf(a) - costOf(b));
  const groups = groupBy(sorted, (row) => row.accelerator_name);
  const { compare } = new Intl.Collator("en", { numeric: true });
  return new Map([...groups].sort(([a], [b]) => compare(a, b)));
}

export function gpuLines(rows: GpuRow[], detail: "common" | "all" | "prices"): Line[] {
  const own = rows.filter((row) => row.node !== null);
  const priced = byModel(rows.filter((row) => row.node === null));
  const sections = [
    ...[...groupBy(own, (row) => row.cloud)].flatMap(([cloud, nodes]) => stockSections(cloud, nodes)),
    ...(detail === "prices" ? [] : overviewSections(priced, detail === "all")),
    ...(detail === "common" ? [] : [...priced.values()].map(priceTable)),
  ];
  const hints = [
    ...(rows.some((row) => !row.launchable) ? [PRICE_ONLY_NOTE] : []),
    ...(detail === "common" && priced.size > 0
      ? ["`aloft gpus list NAME` shows prices, and `--all` every accelerator."]
      : []),
    ...(rows.length === 0 && detail !== "prices" ? ["No GPUs were found."] : []),
  ];
  const filled = [...sections, hints].filter((section) => section.length > 0);
  return filled.flatMap((section, index) => (index > 0 ? ["", ...section] : section));
}

function stockSections(cloud: string, nodes: GpuRow[]): Line[][] {
  const use = (rows: GpuRow[]) =>
    `${sum(rows.map((row) => row.free ?? 0))} of ${sum(rows.map((row) => row.accelerator_count))} free`;
  const totals = table(
    [...byModel(nodes)],
    [
      ["GPU", ([model]) => model],
      ["REQUESTABLE_QTY_PER_NODE", ([, rows]) => requestable(rows.at(-1)?.accelerator_count ?? 0).join(", ")],
      ["UTILIZATION", ([, rows]) => use(rows)],
    ],
  );
  const each = table(nodes, [
    [REGION_HEADINGS[cloud] ?? "CONTEXT", (row) => row.region, nodes.some((row) => row.region !== null)],
    ["NODE", (row) => row.node],
    ["vCPU", (row) => row.cpu_count],
    ["Memory (GB)", (row) => row.memory],
    ["GPU", (row) => row.accelerator_name],
    ["GPU UTILIZATION", (row) => use([row])],
  ]);
  return [[`${cloud} GPUs:`, ...totals], each];
}

/** The usual sizes up to what the largest node has. Any count between them works too. */
function requestable(most: number): number[] {
  const powers = Array.from({ length: Math.ceil(Math.log2(most)) }, (_, exponent) => 2 ** exponent);
  return [...powers, most];
}

function overviewSections(models: Map<string, GpuRow[]>, showsAll: boolean): Line[][] {
  const section = (heading: string, belongs: (model: string) => boolean) => {
    const shown = [...models].filter(([model]) => belongs(model));
    if (shown.length === 0) return [];
    return table(shown, [
      [heading, ([model]) => model],
      ["AVAILABLE_QUANTITIES", ([, rows]) => distinct(rows.map((row) => row.accelerator_count)).join(", ")],
      ["CLOUDS", ([, rows]) => distinct(rows.map(cloudOf)).sort().join(", ")],
    ]);
  };
  const showsOthers = showsAll || ![...models.keys()].some((model) => COMMON_GPUS.test(model));
  return [
    section("COMMON_GPU", (model) => COMMON_GPUS.test(model)),
    section("GOOGLE_TPU", (model) => (showsAll ? isTpu(model) : SINGLE_HOST_TPUS.test(model))),
    section("OTHER_GPU", (model) => showsOthers && !isTpu(model) && !COMMON_GPUS.test(model)),
  ];
}

function priceTable(rows: GpuRow[]): Line[] {
  return table(rows, [
    ["GPU", (row) => row.accelerator_name],
    ["QTY", (row) => row.accelerator_count],
    ["CLOUD", cloudOf],
    ["INSTANCE_TYPE", (row) => row.instance_type],
    ["DEVICE_MEM", (row) => gb(row.device_memory)],
    ["vCPUs", (row) => row.cpu_count],
    ["HOST_MEM", (row) => gb(row.memory)],
    ["HOURLY_PRICE", (row) => price(row.price)],
    ["HOURLY_SPOT_PRICE", (row) => price(row.spot_price)],
    ["REGION", (row) => row.region],
  ]);
}
