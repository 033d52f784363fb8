// Before a cluster is stopped or removed, the writes in its mounts' caches are seen off.
import { HASTY_FLUSH_SECONDS, nodeLabel, type UnsentWrites, unsentInWords } from "../protocol/agent.ts";
import { AloftError, failure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord, Order, UnsentOnNode } from "../state/records.ts";
import { flushBuckets } from "./attach-buckets.ts";
import { takesWrites } from "./task-buckets.ts";
import type { Turn } from "./turn.ts";

type DownOrder = Extract<Order, { kind: "down" }>;

function cachesWrites({ buckets }: ClusterRecord): boolean {
  return !!buckets?.mounts.some((mount) => takesWrites(mount) && mount.bucket.store !== "local");
}

/** A stop keeps the disks, and with them whatever is left. */
export async function flushBeforeStop(turn: Turn, hasWaited: boolean): Promise<void> {
  const unsent = await flush(turn, hasWaited ? 0 : HASTY_FLUSH_SECONDS);
  const { buckets } = turn.cluster;
  if (!unsent || !buckets) return;
  await turn.save({ cluster: { buckets: { ...buckets, unsent } } });
  for (const writes of unsent) {
    await turn.warn(`${withReason(writes)}. The disk keeps them, and they are uploaded at the next start.`);
  }
}

/** Throws if files would be lost, unless the order allows that. */
export async function flushBeforeDown(turn: Turn, order: DownOrder, hasWaited: boolean): Promise<void> {
  if (turn.cluster.owed?.action === "remove") return;
  const limit = hasWaited ? 0 : patienceOf(order);
  const unsent = (await flush(turn, limit)) ?? turn.cluster.buckets?.unsent ?? [];
  const { name, status, fleet } = turn.cluster;
  const stateOf = (node: number) => fleet?.machines.find(({ index }) => index === node)?.state;
  // What was on a node that is gone cannot be saved by keeping the others.
  const stuck = unsent.filter(({ files, node }) => files > 0 && stateOf(node) !== undefined);
  if (stuck.length > 0 && !mayLoseWrites(order)) {
    const isTrying = status !== "STOPPED" && stuck.every(({ node }) => stateOf(node) === "running");
    const mend = isTrying ? "The cluster goes on trying." : `\`aloft start ${name}\` uploads them.`;
    throw failure(
      "conflict",
      `Cluster ${name} was not removed, since it holds writes that are not uploaded.`,
      {
        code: "upload_failed",
        detail: stuck.map(withReason).join("\n"),
        next: `${mend} \`aloft down --discard-writes ${name}\` removes it without them.`,
      },
    );
  }
  for (const writes of unsent) await turn.warn(`${withReason(writes)}. They are lost with the cluster.`);
}

/** Throws if removing the nodes from index `from` on would lose files. */
export async function flushBeforeShrink(turn: Turn, from: number): Promise<void> {
  if (!cachesWrites(turn.cluster)) return;
  await turn.step("Waiting for writes to reach their buckets");
  const fleet = { ...turn.fleet, machines: turn.fleet.machines.filter(({ index }) => index >= from) };
  const { unsent, unknown } = await flushBuckets(turn.world, { ...turn.cluster, fleet }, null, turn);
  if (unknown[0]) throw new AloftError(unknown[0].failure);
  const stuck = unsent.filter(({ files }) => files > 0);
  if (stuck.length === 0) return;
  throw failure(
    "conflict",
    `Cluster ${turn.name} keeps its nodes, which hold writes that are not uploaded.`,
    {
      code: "upload_failed",
      detail: stuck.map(withReason).join("\n"),
      next: "The cluster goes on trying. Resize it once they are uploaded.",
    },
  );
}

/** In seconds. Null waits for as long as there is progress. */
function patienceOf({ discardWrites, purge, isByJob }: DownOrder): number | null {
  // A job gives up kept machines by the clock, so their store may be back by now.
  if (discardWrites) return isByJob ? HASTY_FLUSH_SECONDS : 0;
  return purge ? HASTY_FLUSH_SECONDS : null;
}

export function mayLoseWrites({ discardWrites, purge, isByJob }: DownOrder): boolean {
  return !!(discardWrites || purge || isByJob);
}

/**
 * Undefined if there is nobody to ask. A node that does not answer must not stand in the way of the off switch, so
 * it is taken to hold what it did at the last stop.
 */
async function flush(turn: Turn, limitSeconds: number | null): Promise<UnsentOnNode[] | undefined> {
  const { cluster } = turn;
  const { fleet, status, managedJob, problem } = cluster;
  const machines = fleet?.machines.filter(({ state }) => state === "running") ?? [];
  if (!fleet || !cachesWrites(cluster) || status === "STOPPED" || machines.length === 0) return undefined;
  // A recovery does not wait for machines that its job has given up on.
  if ((managedJob !== undefined || cluster.service) && problem?.class === "unreachable") return undefined;
  await turn.step("Waiting for writes to reach their buckets");
  const running = { ...cluster, fleet: { ...fleet, machines } };
  const { unsent, unknown } = await flushBuckets(turn.world, running, limitSeconds, turn);
  for (const { node, failure } of unknown) {
    await turn.warn(
      `Whether ${nodeLabel(node)} has uploaded all its writes is not known: ${summarize(failure)}`,
    );
  }
  const answered = new Set(machines.map(({ index }) => index));
  for (const { node } of unknown) answered.delete(node);
  const recorded = cluster.buckets?.unsent?.filter(({ node }) => !answered.has(node)) ?? [];
  return [...unsent, ...recorded];
}

function withReason(writes: UnsentWrites): string {
  return unsentInWords(writes) + (writes.reason ? ` (${writes.reason})` : "");
}
