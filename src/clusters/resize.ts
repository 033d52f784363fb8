// `launch --resize`: adds workers after the last, or removes the last ones. Those in question are marked as surplus
// and their removal is owed, so that no way of failing leaves them running. A growth that succeeds takes that back.
import { plural } from "../base/words.ts";
import { canClearByWaiting } from "../planner/blocks.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import type { ClusterBuckets, ClusterRecord, Fleet } from "../state/records.ts";
import { bucketUrl } from "../storage/storage.ts";
import type { Task } from "../task/types.ts";
import { connect } from "./bring-up.ts";
import { assertSameRegistry, makeContainers } from "./containers.ts";
import { demandOn } from "./demand.ts";
import { failureOf } from "./failover.ts";
import { keepingAwake, resetIdleTime } from "./keep-awake.ts";
import { placeLabel } from "./labels.ts";
import { growMachines } from "./machines.ts";
import { sizeFor, sizeOf } from "./size.ts";
import { dropSurplus, settleOrThrow } from "./teardown.ts";
import type { Turn } from "./turn.ts";
import { flushBeforeShrink } from "./unsent-writes.ts";
import type { World } from "./world.ts";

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
  if (reason) {
    throw failure("unsupported", `\`--resize\` cannot change cluster ${name}. ${reason}`, {
      next: "Launch a new cluster with the number of nodes that you need.",
    });
  }
  if (wanted < size) return;
  assertAffordable(name, fleet, task);
  assertSameRegistry(provider, cluster, task);
}

function assertAffordable(name: string, { allocation: { offer } }: Fleet, task: Task): void {
  const cap = Math.max(...task.resources.map(({ maxHourlyCost }) => maxHourlyCost ?? Infinity));
  if (offer.hourlyCost <= cap) return;
  throw failure(
    "infeasible",
    `A node of cluster ${name} costs $${offer.hourlyCost} an hour, more than \`max_hourly_cost: ${cap}\`.`,
    { next: "Raise it to add nodes." },
  );
}

/** Takes up the very growth that the task asks for, if a crash has cut that short. */
export async function resumeGrowth(turn: Turn, task: Task): Promise<void> {
  const fleet = turn.exists() ? turn.cluster.fleet : null;
  if (fleet?.surplus?.state !== "joining" || fleet.allocation.nodes !== sizeFor(turn.cluster, task)) return;
  await keepingAwake(turn, () => grow(turn, task, "again"));
}

/** For a cluster that is UP. If it was stopped until this launch, a failed growth stops it again. */
export async function resize(turn: Turn, task: Task): Promise<void> {
  await assertCanResize(turn.world, turn.cluster, task);
  const [size, wanted] = [sizeOf(turn.cluster), sizeFor(turn.cluster, task)];
  if (wanted < size) await keepingAwake(turn, () => shrink(turn, task, wanted));
  if (wanted <= size) return;

  await assertLoginsMayChange(turn);
  const { allocation } = turn.fleet;
  const place = placeLabel(turn.world.providers, allocation.offer);
  await turn.step(`Adding ${plural(wanted - size, "node")} to ${turn.name} on ${place}`, {
    cluster: { owed: { action: turn.request.found?.wasStopped ? "stop" : "trim", tries: 0, dueAt: 0 } },
    fleet: {
      allocation: { ...allocation, nodes: wanted },
      surplus: { from: size, state: "joining", billed: 0 },
    },
  });
  await keepingAwake(turn, () => grow(turn, task, "first"));
}

async function grow(turn: Turn, task: Task, time: "first" | "again"): Promise<void> {
  const from = sizeOf(turn.cluster);
  const { nodes } = turn.fleet.allocation;
  let mayExist = time === "again";
  try {
    // The head may have gone idle while the server was off.
    if (time === "again") await resetIdleTime(turn);
    await growMachines(turn, from, () => {
      mayExist = true;
    });
    mayExist = true;
    await turn.save({ fleet: { surplus: { from, state: "joining", billed: nodes - from } } });
    await makeContainers(turn, from);
    await connect(turn, true);
  } catch (error) {
    const cause = failureOf(turn, error);
    // Where creating is forbidden so is deleting, which would then be owed for ever.
    if (!mayExist) await dropSurplus(turn);
    const message = `Cluster ${turn.name} could not grow, and keeps its ${plural(from, "node")}. ${cause.message}`;
    const later = canClearByWaiting(cause) ? "Try again later, or add `--retry-until-up`." : undefined;
    throw new AloftError({ ...cause, message, next: cause.next ?? later });
  }

  const { demand, buckets, setup } = turn.cluster;
  if (setup && task.setup === null) {
    await turn.warn(
      `The new nodes have had no setup, since this task has none. \`aloft launch -c ${turn.name} TASK\` gives every node its files and setup.`,
    );
  }
  await turn.save({
    cluster: {
      owed: null,
      demand: { ...demand, numNodes: task.numNodes },
      setup: null,
      buckets: buckets && toBeAttached(buckets, from),
    },
    fleet: { surplus: undefined },
    note: { type: "done", message: `Cluster ${turn.name} now has ${nodes} nodes.` },
  });
}

/** On Azure each machine has an identity of its own, and the new ones' have been granted nothing. */
function lapsingGrants(buckets: ClusterBuckets | undefined): string[] {
  const mounts = buckets?.mounts ?? [];
  return mounts.filter(({ bucket }) => bucket.store === "azure").map(({ bucket }) => bucketUrl(bucket));
}

/** All the nodes go back to a token for such a bucket, and a mount must start anew to change its kind of login. */
async function assertLoginsMayChange(turn: Turn): Promise<void> {
  const { buckets } = turn.cluster;
  const url = lapsingGrants(buckets).find((one) => buckets?.grants[one]?.isInUse);
  if (!url || (await turn.call(0, "jobs", { skipFinished: true })).length === 0) return;
  throw failure(
    "conflict",
    `Cluster ${turn.name} cannot grow while jobs use ${url}, which would have to be mounted anew.`,
    { code: "mount_in_use", next: "Wait for the jobs, or cancel them." },
  );
}

function toBeAttached(buckets: ClusterBuckets, earlierNodes: number): ClusterBuckets {
  const grants = { ...buckets.grants };
  for (const url of lapsingGrants(buckets)) delete grants[url];
  const copiedNodes = buckets.isAttached ? earlierNodes : Math.min(earlierNodes, buckets.copiedNodes ?? 0);
  return { ...buckets, grants, isAttached: false, copiedNodes };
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
