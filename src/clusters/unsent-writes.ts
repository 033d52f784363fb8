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
  const asked = await flush(turn, hasWaited ? 0 : HASTY_FLUSH_SECONDS);
  if (asked.length === 0) return;
  for (const writes of unsentOnDisks(turn.cluster)) {
    await turn.warn(`${withReason(writes)}. The disk keeps them, and they are uploaded at the next start.`);
  }
}

/** Throws if files would be lost, unless the order allows that. */
export async function flushBeforeDown(turn: Turn, order: DownOrder, hasWaited: boolean): Promise<void> {
  if (turn.cluster.owed?.action === "remove") return;
  const asked = await flush(turn, hasWaited ? 0 : patienceOf(order));
  const { name, buckets } = turn.cluster;
  const stuck = unsentOnDisks(turn.cluster).filter(({ files }) => files > 0);
  if (stuck.length > 0 && !mayLoseWrites(order)) {
    const isTrying = stuck.every(({ node }) => asked.includes(node));
    const mend = isTrying ? "The cluster goes on trying." : whatAStartDoes(turn);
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
  for (const writes of buckets?.unsent ?? []) {
    await turn.warn(`${withReason(writes)}. They are lost with the cluster.`);
  }
  for (const node of buckets?.silentNodes ?? []) {
    if (asked.includes(node)) continue;
    await turn.warn(`${doubtAbout(node)}: it did not answer before it stopped.`);
  }
}

/** What was on a node that is gone cannot be saved any more. */
function unsentOnDisks({ buckets, fleet }: ClusterRecord): UnsentOnNode[] {
  return buckets?.unsent?.filter(({ node }) => fleet?.machines.some(({ index }) => index === node)) ?? [];
}

function whatAStartDoes({ name, fleet }: Turn): string {
  return fleet.machines.length < fleet.allocation.nodes
    ? "They are on a stopped machine, which Aloft cannot start since other nodes are gone."
    : `\`aloft start ${name}\` uploads them.`;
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
 * Asks the running nodes, puts their answers on record, and tells which it asked. A node that does not answer must
 * not stand in the way of the off switch, so it is taken to hold what it last said.
 */
async function flush(turn: Turn, limitSeconds: number | null): Promise<number[]> {
  const { cluster } = turn;
  const { fleet, buckets, status, managedJob, problem } = cluster;
  const machines = fleet?.machines.filter(({ state }) => state === "running") ?? [];
  if (!fleet || !buckets || !cachesWrites(cluster) || status === "STOPPED" || machines.length === 0)
    return [];
  // A recovery does not wait for machines that its job has given up on.
  if ((managedJob !== undefined || cluster.service) && problem?.class === "unreachable") return [];
  await turn.step("Waiting for writes to reach their buckets");
  const running = { ...cluster, fleet: { ...fleet, machines } };
  const result = await flushBuckets(turn.world, running, limitSeconds, turn);
  for (const { node, failure } of result.unknown)
    await turn.warn(`${doubtAbout(node)}: ${summarize(failure)}`);

  const asked = machines.map(({ index }) => index);
  const silent = result.unknown.map(({ node }) => node);
  const gaveNoNews = (node: number) => !asked.includes(node) || silent.includes(node);
  const unsent = [...result.unsent, ...(buckets.unsent ?? []).filter(({ node }) => gaveNoNews(node))];
  const silentNodes = [...silent, ...(buckets.silentNodes ?? []).filter((node) => !asked.includes(node))];
  await turn.save({ cluster: { buckets: { ...buckets, unsent, silentNodes } } });
  return asked;
}

function doubtAbout(node: number): string {
  return `Whether ${nodeLabel(node)} has uploaded all its writes is not known`;
}

function withReason(writes: UnsentWrites): string {
  return unsentInWords(writes) + (writes.reason ? ` (${writes.reason})` : "");
}
