// What `local`, `ssh` and `slurm` have in common: nodes are slices of machines that already exist.
import * as z from "zod";
import type { HostedNode } from "../agent/host/nodes.ts";
import type { NodeSpec } from "../agent/node-folder.ts";
import { memoryGbOf } from "../catalog/accelerators.ts";
import type { Failure } from "../protocol/failure.ts";
import type { Offer } from "../protocol/offer.ts";
import type { Resources } from "../task/types.ts";
import { describeGpus, type Gpu, isWanted } from "./host-gpus.ts";
import type { Allocation, Capabilities, GpuStock } from "./provider.ts";
import { containerImageOf } from "./runtime/containers.ts";
import { sliceType } from "./slice-types.ts";

export interface Hardware {
  cpus: number;
  memoryGb: number;
  gpus: Gpu[];
}

export const INERT_ON_SHARED_HOSTS: Capabilities["inertFields"] = [
  "diskSizeGb",
  "ephemeralStorageGb",
  "diskTier",
  "networkTier",
  "localDisk",
];

export type Slice = Pick<Offer, "instanceType" | "cpus" | "memoryGb" | "accelerator" | "spot" | "hourlyCost">;

/**
 * The node that a host would give for `request`, or why it gives none. `nodes` of them must fit on it, and
 * `claimed` are the devices in use. CPUs and memory choose the host, but are shared and not reserved.
 */
export function sliceOf(
  host: { label: string; hardware: Hardware; claimed: number[] },
  request: Resources,
  nodes = 1,
): { slice: Slice } | { rejection: Failure } {
  const { label, hardware } = host;
  const refuse = (reason: string, kind: Failure["class"] = "infeasible") => ({
    rejection: { class: kind, message: `${label} ${reason}.` },
  });
  if (request.useSpot) return refuse("has no spot machines, and `use_spot` is set");

  const cpus = request.cpus?.amount ?? hardware.cpus;
  if (cpus > hardware.cpus) return refuse(`has ${hardware.cpus} CPUs, and \`cpus\` asks for ${cpus}`);
  const memoryGb = request.memory
    ? request.memory.amount * (request.memory.perCpu ? cpus : 1)
    : hardware.memoryGb;
  if (memoryGb > hardware.memoryGb) {
    return refuse(`has ${hardware.memoryGb} GB of memory, and \`memory\` asks for ${memoryGb} GB`);
  }

  let accelerator: Slice["accelerator"] = null;
  if (request.accelerator) {
    const wanted = request.accelerator;
    const count = Math.ceil(wanted.count);
    const matching = hardware.gpus.filter((gpu) => isWanted(gpu, wanted));
    const hasEnough = (name: string, gpus: Gpu[]) =>
      gpus.filter((gpu) => gpu.name === name).length >= count * nodes;
    const free = matching.filter((gpu) => !host.claimed.includes(gpu.index));
    const need = `${wanted.name}:${count}${nodes > 1 ? ` on each of ${nodes} nodes` : ""}`;
    if (!matching.some((gpu) => hasEnough(gpu.name, matching))) {
      return refuse(`has ${describeGpus(hardware.gpus)}, and \`accelerators\` asks for ${need}`);
    }
    const name = free.find((gpu) => hasEnough(gpu.name, free))?.name;
    if (!name)
      return refuse(
        `has ${free.length} of ${describeGpus(matching)} free, and the task needs ${need}`,
        "capacity",
      );
    accelerator = { name, count };
  }

  const instanceType = sliceType(cpus, memoryGb, accelerator);
  if (request.instanceType && request.instanceType !== instanceType) {
    return refuse(`has no instance type ${request.instanceType}`);
  }
  return { slice: { instanceType, cpus, memoryGb, accelerator, spot: false, hourlyCost: 0 } };
}

export function describeHardware({ cpus, memoryGb, gpus }: Hardware, claimed: number[]): string {
  const free = gpus.filter((gpu) => !claimed.includes(gpu.index)).length;
  return `${cpus} CPUs, ${memoryGb} GB, ${describeGpus(gpus)}${gpus.length > 0 ? ` (${free} free)` : ""}`;
}

export function stockOf(
  { cpus, memoryGb, gpus }: Hardware,
  claimed: number[],
): Omit<GpuStock, "region" | "node">[] {
  return [...new Set(gpus.map((gpu) => gpu.name))].map((model) => {
    const same = gpus.filter((gpu) => gpu.name === model);
    const free = same.filter((gpu) => !claimed.includes(gpu.index)).length;
    const deviceMemoryGb = memoryGbOf(model) ?? same[0]?.memoryGb ?? null;
    return { cpus, memoryGb, model, deviceMemoryGb, total: same.length, free };
  });
}

export function nodeId(allocation: Allocation, index: number): string {
  return `${allocation.nameOnCloud}-${index}`;
}

/** The parts of a node's description that follow from its allocation and its host. */
export function nodeSpecOf(
  allocation: Allocation,
  index: number,
  hardware: Hardware,
): Omit<NodeSpec, "ledger" | "listenAddress" | "inheritBashrc"> {
  const { id, installation, clusterName, nameOnCloud, nodes, offer, labels } = allocation;
  const { accelerator } = offer;
  const candidates = hardware.gpus.filter((gpu) => gpu.name === accelerator?.name).map((gpu) => gpu.index);
  return {
    id: nodeId(allocation, index),
    owner: ownerSchema.parse({ id, installation, clusterName, nameOnCloud, nodes, offer, labels, index }),
    cpus: offer.cpus ?? hardware.cpus,
    gpus: accelerator && { count: accelerator.count, candidates },
    hostGpuCount: hardware.gpus.length,
    hasContainer: containerImageOf(allocation) !== undefined,
  };
}

export const ownerSchema = z.object({
  id: z.string(),
  installation: z.string(),
  clusterName: z.string(),
  nameOnCloud: z.string(),
  nodes: z.int(),
  index: z.int(),
  labels: z.record(z.string(), z.string()),
  offer: z.object({
    cloud: z.string(),
    region: z.string().nullable(),
    zone: z.string().nullable(),
    instanceType: z.string(),
    cpus: z.number().nullable(),
    memoryGb: z.number().nullable(),
    accelerator: z.object({ name: z.string(), count: z.number() }).nullable(),
    spot: z.boolean(),
    hourlyCost: z.number(),
  }),
});

/** The allocation that a node says it belongs to. */
export function ownerOf(node: HostedNode): { allocation: Allocation; index: number } | undefined {
  const parsed = ownerSchema.safeParse(node.manifest?.owner);
  if (!parsed.success) return undefined;
  const { index, ...allocation } = parsed.data;
  return { allocation: { ...allocation, notes: null }, index };
}
