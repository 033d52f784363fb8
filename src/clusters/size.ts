// How many machines a cluster has, and would have for a task. Pure.
import { nodeLabel } from "../protocol/agent.ts";
import { hostsOf } from "../protocol/offer.ts";
import type { ClusterRecord } from "../state/records.ts";
import type { Task } from "../task/types.ts";

/** Leaves out those that are on their way in or out. */
export function sizeOf({ fleet, demand }: ClusterRecord): number {
  return fleet?.surplus?.from ?? fleet?.allocation.nodes ?? demand.numNodes;
}

export function sizeFor({ fleet }: ClusterRecord, { numNodes }: Task): number {
  return numNodes * (fleet ? hostsOf(fleet.allocation.offer) : 1);
}

export function workersBetween(from: number, to: number): string[] {
  return Array.from({ length: Math.max(0, to - from) }, (_, offset) => nodeLabel(from + offset));
}
