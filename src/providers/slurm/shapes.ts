// What each node of an allocation would have in a partition, and whether there is room for it now. Pure.
import type { Offer } from "../../protocol/offer.ts";
import type { AcceleratorRequest, Resources } from "../../task/types.ts";
import { isWanted } from "../host-gpus.ts";
import { parseSliceType, sliceType } from "../slice-types.ts";
import type { NodeGpus, Partition, SlurmNode } from "./inventory.ts";

const DEFAULT_CPUS = 2;
const DEFAULT_GB_PER_CPU = 1;
const DEFAULT_CPUS_PER_GPU = 4;
const DEFAULT_GB_PER_CPU_WITH_GPUS = 4;
export const MB_PER_GB = 1024;

export type Needs = Pick<Resources, "cpus" | "memory" | "accelerator">;

export interface Shape extends Pick<Offer, "instanceType" | "accelerator"> {
  cpus: number;
  /** Null leaves it to Slurm, as on a cluster that does not schedule memory. */
  memoryGb: number | null;
  /** As `--gres` takes it. */
  gres: string | null;
  hasRoom: boolean;
}

/** One for each kind of GPU that would do. Empty if the partition could never hold `count` such nodes. */
export function shapesIn({ nodes }: Partition, needs: Needs, count: number): Shape[] {
  const { accelerator } = needs;
  if (!accelerator) return shapeOn(nodes, needs, null, count);
  const kinds = nodes.flatMap((node) => node.gpus).filter((gpus) => isMeant(gpus, accelerator));
  const distinct = [...new Map(kinds.map((kind) => [kind.type, kind])).values()];
  return distinct.flatMap((kind) => shapeOn(nodes, needs, kind, count));
}

function isMeant(gpus: Omit<NodeGpus, "total" | "free">, wanted: AcceleratorRequest): boolean {
  return isWanted(gpus, wanted) || gpus.type?.toLowerCase() === wanted.name.toLowerCase();
}

function shapeOn(nodes: SlurmNode[], needs: Needs, kind: NodeGpus | null, count: number): Shape[] {
  const gpuCount = Math.ceil(needs.accelerator?.count ?? 0);
  const gpusOn = (node: SlurmNode, state: "total" | "free") =>
    node.gpus.find((gpus) => gpus.type === kind?.type)?.[state] ?? 0;
  const sizeFor = (node: SlurmNode) => sizeOn(node, needs, kind ? gpuCount / gpusOn(node, "total") : 1);
  const fitting = nodes.filter((node) => {
    if (gpusOn(node, "total") < gpuCount) return false;
    const { cpus, memoryGb } = sizeFor(node);
    return cpus <= node.cpus && memoryGb * MB_PER_GB <= node.memoryMb;
  });
  if (fitting.length < count) return [];

  const sizes = fitting.map(sizeFor);
  const cpus = Math.min(...sizes.map((size) => size.cpus));
  const memoryGb = Math.min(...sizes.map((size) => size.memoryGb));
  const free = fitting.filter(
    (node) =>
      gpusOn(node, "free") >= gpuCount && node.freeCpus >= cpus && node.freeMemoryMb >= memoryGb * MB_PER_GB,
  );
  const accelerator = kind && { name: kind.name, count: gpuCount };
  const shape = {
    instanceType: sliceType(cpus, memoryGb, accelerator),
    cpus,
    memoryGb: memoryGb || null,
    accelerator,
    gres: kind && ["gpu", ...(kind.type ? [kind.type] : []), gpuCount].join(":"),
    hasRoom: free.length >= count,
  };
  return [shape];
}

/** A default never takes more of the node than `share`, which would leave its other GPUs unusable. */
function sizeOn(node: SlurmNode, needs: Needs, share: number): { cpus: number; memoryGb: number } {
  const { accelerator, memory } = needs;
  const usualCpus = accelerator ? DEFAULT_CPUS_PER_GPU * Math.ceil(accelerator.count) : DEFAULT_CPUS;
  const fairCpus = Math.max(1, Math.floor(node.cpus * share));
  const cpus = needs.cpus ? Math.ceil(needs.cpus.amount) : Math.min(usualCpus, fairCpus);
  if (memory) return { cpus, memoryGb: memory.amount * (memory.perCpu ? cpus : 1) };
  const usualGb = cpus * (accelerator ? DEFAULT_GB_PER_CPU_WITH_GPUS : DEFAULT_GB_PER_CPU);
  return { cpus, memoryGb: Math.min(usualGb, Math.floor((node.memoryMb / MB_PER_GB) * share)) };
}

/** Slurm gives only whole CPUs. */
export function needsOfType(instanceType: string): Needs | undefined {
  const needs = parseSliceType(instanceType);
  return Number.isInteger(needs?.cpus.amount) ? needs : undefined;
}
