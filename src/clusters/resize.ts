// `launch --resize`: adds workers after the last, or removes the last ones. Those in question are marked as surplus
// and their removal is owed, so that no way of failing leaves them running. A growth that succeeds takes that back.
import { allToEnd, ignore } from "../base/async.ts";
import { plural } from "../base/words.ts";
import { nodeLabel } from "../protocol/agent.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { hostsOf } from "../protocol/offer.ts";
import type { ClusterBuckets, ClusterRecord } from "../state/records.ts";
import { bucketUrl } from "../storage/storage.ts";
import type { Task } from "../task/types.ts";
import { connect } from "./bring-up.ts";
import { makeContainers } from "./containers.ts";
import { failureOf } from "./failover.ts";
import { placeLabel } from "./labels.ts";
import { growMachines } from "./machines.ts";
import { demandOn } from "./run-task.ts";
import { dropSurplus, settleOrThrow } from "./teardown.ts";
import type { Turn } from "./turn.ts";
import { flushBeforeShrink } from "./unsent-writes.ts";
import type { World } from "./world.ts";

/** Well within the shortest autostop that a launch sets. */
const KEEP_AWAKE_MS = 20_000;

/** In machines, leaving out those that are on their way in or out. */
export function sizeOf({ fleet, demand }: ClusterRecord): number {
  return fleet?.surplus?.from ?? fleet?.allocation.nodes ?? demand.numNodes;
}

export function sizeFor({ fleet }: ClusterRecord, { numNodes }: Task): number {
  return numNodes * (fleet ? hostsOf(fleet.allocation.offer) : 1);
}

export function workersBetween(from: number, to: number): string[] {
  return Array.from({ length: Math.max(0, to - from) }, (_, offset) => nodeLabel(from + offset));
}

/** Throws if the task would not fit the cluster at any size, or the cluster cannot take the task's. */
export async function assertCanResize({ providers }: World, cluster: ClusterRecord, task: Task) {
  demandOn(cluster, { ...task, numNodes: 1 });
  const { name, fleet } = cluster;
  const [size, wanted] = [sizeOf(cluster), sizeFor(cluster, task)];
  if (!fleet || wanted === size) return;
  const { cloud } = fleet.allocation.offer;
  const provider = await providers.get(cloud);
  const reason = provider.grow
    ? await provider.whyFixed?.({ ...fleet.allocation, nodes: size }, wanted, fleet.config)
    : `A cluster on ${providers.displayName(cloud)} keeps the nodes that it was given.`;
  if (!reason) return;
  throw failure("unsupported", `\`--resize\` cannot change cluster ${name}. ${reason}`, {
    next: "Launch a new cluster with the number of nodes that you need.",
  });
}

/** Whether a crash or a passing fault has cut short the very growth that the task asks for. */
export function isGrowingFor({ fleet }: ClusterRecord, task: Task): boolean {
  return fleet?.surplus?.state === "joining" && fleet.allocation.nodes === task.numNodes;
}

/** For a cluster that is UP. If it `wasStopped` until this launch, a failed growth stops it again. */
export async function resize(turn: Turn, task: Task, wasStopped: boolean): Promise<void> {
  await assertCanResize(turn.world, turn.cluster, task);
  const [size, wanted] = [sizeOf(turn.cluster), sizeFor(turn.cluster, task)];
  if (wanted < size) await shrink(turn, task, wanted);
  if (wanted <= size) return;

  const { allocation } = turn.fleet;
  const place = placeLabel(turn.world.providers, allocation.offer);
  await turn.step(`Adding ${plural(wanted - size, "node")} to ${turn.name} on ${place}`, {
    cluster: { owed: { action: wasStopped ? "stop" : "trim", tries: 0, dueAt: 0 } },
    fleet: {
      allocation: { ...allocation, nodes: wanted },
      surplus: { from: size, state: "joining", billed: 0 },
    },
  });
  await grow(turn, task, "first");
}

export async function grow(turn: Turn, task: Task, time: "first" | "again"): Promise<void> {
  const from = sizeOf(turn.cluster);
  const { nodes } = turn.fleet.allocation;
  let mayExist = time === "again";
  try {
    await keepingAwake(turn, async () => {
      await growMachines(turn, from, () => {
        mayExist = true;
      });
      mayExist = true;
      await turn.save({ fleet: { surplus: { from, state: "joining", billed: nodes - from } } });
      await makeContainers(turn, from);
      await connect(turn, true);
    });
  } catch (error) {
    const cause = failureOf(turn, error);
    // Where creating is forbidden so is deleting, which would then be owed for ever.
    if (!mayExist) await dropSurplus(turn);
    const message = `Cluster ${turn.name} could not grow, and keeps its ${plural(from, "node")}. ${cause.message}`;
    throw new AloftError({ ...cause, message });
  }

  const { demand, buckets, setup } = turn.cluster;
  await turn.save({
    cluster: {
      owed: null,
      demand: { ...demand, numNodes: task.numNodes },
      setup: null,
      buckets: buckets && toBeAttached(buckets),
    },
    fleet: { surplus: undefined },
    note: { type: "done", message: `Cluster ${turn.name} now has ${nodes} nodes.` },
  });
  if (setup && task.setup === null) {
    await turn.warn(
      `The new nodes have had no setup, since this task has none. \`aloft launch -c ${turn.name} TASK\` gives every node its files and setup.`,
    );
  }
}

/** On Azure each machine has an identity of its own, and the new ones' have been granted nothing. */
function toBeAttached(buckets: ClusterBuckets): ClusterBuckets {
  const grants = { ...buckets.grants };
  for (const { bucket } of buckets.mounts) if (bucket.store === "azure") delete grants[bucketUrl(bucket)];
  return { ...buckets, grants, isAttached: false };
}

/** Sets the idle time back while `work` lasts. Autostop stays armed, as the server may die meanwhile. */
async function keepingAwake(turn: Turn, work: () => Promise<void>): Promise<void> {
  const { autostop, hooks } = turn.cluster;
  if (!autostop) return work();
  const done = new AbortController();
  const signal = AbortSignal.any([turn.signal, done.signal]);
  const nudge = () =>
    turn.world.agents.call(turn.cluster, 0, "setPolicy", { autostop, hooks }, { signal, progress: ignore });
  const keepNudging = async () => {
    for (;;) {
      await turn.world.clock.sleep(KEEP_AWAKE_MS, signal);
      await nudge().catch(ignore);
    }
  };
  await nudge();
  await allToEnd([work().finally(() => done.abort()), keepNudging().catch(ignore)]);
}

async function shrink(turn: Turn, task: Task, nodes: number): Promise<void> {
  const leaving = sizeOf(turn.cluster) - nodes;
  // Asked first, so that a refusal does not wait for uploads.
  await turn.call(0, "narrow", { nodes, isTrial: true });
  await flushBeforeShrink(turn, nodes);
  await turn.call(0, "narrow", { nodes, isTrial: false });
  await turn.save({
    cluster: {
      owed: { action: "trim", tries: 0, dueAt: 0 },
      demand: { ...turn.cluster.demand, numNodes: task.numNodes },
    },
    fleet: { surplus: { from: nodes, state: "leaving", billed: leaving } },
  });
  await settleOrThrow(turn);
}
