// A cluster's partitions and nodes as they are now, from one call of `sinfo`.
import { memoryGbOf } from "../../catalog/accelerators.ts";
import { modelName } from "../host-gpus.ts";
import { ask, fieldsOf } from "./commands.ts";
import type { Site } from "./logins.ts";
import type { ClusterSettings } from "./settings.ts";

const FIELDS =
  "NodeList Partition Available Time DefaultTime StateCompact CPUsState Memory AllocMem Gres GresUsed";
/** What GPUs are called when neither Slurm nor the config says what they are. */
const UNNAMED_GPU = "GPU";
/** Of the marks that may follow a state, these leave a node usable: powered down, powering up, and planned. */
const TAKES_JOBS = /^(idle|mix|alloc|comp|plnd)[~#-]?$/;
/** Such a slice has no device number, by which the agent shares out GPUs. */
const MIG_SLICE = /\dg\.\d+gb/i;

export interface NodeGpus {
  /** The GRES type, as Slurm spells it. */
  type: string | null;
  /** As the catalog would name it. */
  name: string;
  memoryGb: number | null;
  total: number;
  free: number;
}

/** On a node that takes no jobs, nothing is free. */
export interface SlurmNode {
  name: string;
  cpus: number;
  freeCpus: number;
  memoryMb: number;
  freeMemoryMb: number;
  gpus: NodeGpus[];
}

export interface Partition {
  name: string;
  isDefault: boolean;
  isUp: boolean;
  /** As `--time` takes it. Null if there is no limit. */
  maxTime: string | null;
  hasDefaultTime: boolean;
  nodes: SlurmNode[];
}

export async function readPartitions(site: Site, settings: ClusterSettings, signal?: AbortSignal) {
  const format = FIELDS.split(" ").map((field) => `${field}:|`);
  const report = await ask(site, `sinfo --noheader --Node --Format='${format}' | tag node`, { signal });
  return parsePartitions(report.all("node"), settings);
}

/** The default partition comes first. */
export function parsePartitions(lines: string[], { gpuPartitions }: ClusterSettings): Partition[] {
  const partitions = new Map<string, Partition>();
  for (const line of lines) {
    const [node = "", marked = "", availability, maxTime = "", defaultTime = "", ...facts] = fieldsOf(line);
    const name = marked.replace(/\*$/, "");
    const partition = partitions.get(name) ?? {
      name,
      isDefault: marked !== name,
      isUp: availability === "up",
      maxTime: /^\d/.test(maxTime) ? maxTime : null,
      hasDefaultTime: /^\d/.test(defaultTime),
      nodes: [],
    };
    partitions.set(name, partition);
    const mapped = [...gpuPartitions].filter(([, names]) => names.includes(name)).map(([model]) => model);
    partition.nodes.push(parseNode(node, facts, mapped));
  }
  return [...partitions.values()].sort((a, b) => Number(b.isDefault) - Number(a.isDefault));
}

function parseNode(name: string, facts: string[], mappedModels: string[]): SlurmNode {
  const [state = "", cpuStates = "", memory, usedMemory, gres = "", usedGres = ""] = facts;
  const [, idleCpus = 0, , cpus = 0] = cpuStates.split("/").map(Number);
  const ifUsable = (amount: number) => (TAKES_JOBS.test(state) ? Math.max(0, amount) : 0);
  const used = countGpus(usedGres);
  const gpus = [...countGpus(gres)].map(([type, total]) => ({
    type,
    ...identify(type, mappedModels),
    total,
    free: ifUsable(total - (used.get(type) ?? used.get(null) ?? 0)),
  }));
  const memoryMb = Number(memory) || 0;
  const freeMemoryMb = ifUsable(memoryMb - (Number(usedMemory) || 0));
  return { name, cpus, freeCpus: ifUsable(idleCpus), memoryMb, freeMemoryMb, gpus };
}

/** From text such as `gpu:a100:4(S:0,1),gpu:2,shard:8`. */
function countGpus(gres: string): Map<string | null, number> {
  const counts = new Map<string | null, number>();
  for (const entry of gres
    .replaceAll("(null):", "")
    .replace(/\(.*?\)/g, "")
    .split(",")) {
    const [, type = null, count] = /^gpu:(?:([^:]+):)?(\d+)$/.exec(entry) ?? [];
    if (count === undefined || MIG_SLICE.test(type ?? "")) continue;
    counts.set(type, (counts.get(type) ?? 0) + Number(count));
  }
  return counts;
}

/** `gpu_partition_map` names the GPUs whose type says nothing, if it gives their partition one model. */
function identify(type: string | null, mappedModels: string[]): Pick<NodeGpus, "name" | "memoryGb"> {
  const statedGb = Number(/(\d+)gb/i.exec(type ?? "")?.[1]) || null;
  const own = type === null ? UNNAMED_GPU : modelName(type.replaceAll("_", " "), statedGb);
  const [mapped] = mappedModels.length === 1 && memoryGbOf(own) === null ? mappedModels : [];
  const name = mapped ?? (own || UNNAMED_GPU);
  return { name, memoryGb: statedGb ?? memoryGbOf(name) };
}

/** Each node once, under the best name that any of its partitions gives its GPUs. */
export function distinctNodes(partitions: Partition[]): SlurmNode[] {
  const nodes = new Map<string, SlurmNode>();
  for (const node of partitions.flatMap((partition) => partition.nodes)) {
    const isNamed = nodes.get(node.name)?.gpus.every((gpus) => gpus.name !== UNNAMED_GPU);
    if (!isNamed) nodes.set(node.name, node);
  }
  return [...nodes.values()];
}

/** Such as `H100:8, L4:2`, counted over all the nodes. */
export function describeGpus(nodes: SlurmNode[], count: "total" | "free"): string {
  const sums = new Map<string, number>();
  for (const gpus of nodes.flatMap((node) => node.gpus)) {
    sums.set(gpus.name, (sums.get(gpus.name) ?? 0) + gpus[count]);
  }
  return [...sums].map(([name, sum]) => `${name}:${sum}`).join(", ") || "no GPUs";
}
