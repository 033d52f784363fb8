// Buckets on a cluster's nodes. Each node keeps its mounts by itself, through stops, reboots and upgrades, so
// the server has only to attach them at a launch, renew their logins, and ask before it removes a disk.
import { allToEnd } from "../base/async.ts";
import type { Attachment, CallReply, MountedBucket } from "../protocol/agent.ts";
import { AloftError, type Failure, toFailure } from "../protocol/failure.ts";
import type { BucketAccess } from "../protocol/storage.ts";
import type { ClusterRecord, UnsentOnNode } from "../state/records.ts";
import type { StorageMount } from "../task/types.ts";
import type { Reach, World } from "./world.ts";

const DEFAULT_PATIENCE_SECONDS = 300;
const CHECKPOINT = { vfs_read_chunk_streams: 16, vfs_read_chunk_size: "32M" };
const DATASET = { vfs_read_chunk_streams: 0, vfs_read_chunk_size: "8M" };
const PRESETS = {
  MODEL_CHECKPOINT_RO: CHECKPOINT,
  MODEL_CHECKPOINT_RW: { ...CHECKPOINT, transfers: 8 },
  DATASET_RO: DATASET,
  DATASET_RW: { ...DATASET, transfers: 16 },
};

type Nodes = Pick<World, "agents" | "sendRclone">;

/** A `StorageMount` with its access will do. A URL source is a `COPY` whose `subPath` is the object or prefix. */
export interface BucketOrder
  extends Pick<StorageMount, "destination" | "mode">,
    Partial<Pick<StorageMount, "preset" | "readOnly" | "cacheOptions">> {
  access: BucketAccess;
  subPath?: string;
}

export interface Attached {
  /** All that is mounted now. A copy is not, and needs no renewal. */
  mounted: MountedBucket[];
  /** When the first login ends, in ms since 1970. Renew at least five minutes before. */
  expiresAt: number | null;
  warnings: string[];
}

/**
 * Makes `orders` the buckets of every node, and is safe to repeat. Earlier mounts that it does not list are
 * flushed and removed, unless jobs are unfinished. Call it before files are shipped, which never enter a mount.
 * The first `copiedNodes` get no copies, which would overwrite what their jobs have changed since.
 */
export async function attachBuckets(
  world: Nodes,
  cluster: ClusterRecord,
  orders: BucketOrder[],
  reach: Reach,
  copiedNodes = 0,
): Promise<Attached> {
  const { runtime, data } = cluster.fleet?.config ?? {};
  const attachments = orders.map((order) => toAttachment(order, !!data?.mount_cached?.sequential_upload));
  const attachmentsOf = (node: number) =>
    attachments.filter(({ mode }) => mode !== "COPY" || node >= copiedNodes);
  const mirror = runtime?.rclone_mirror ?? null;
  const prepared = await onEveryNode(cluster, async (node) => {
    const request = { attachments: attachmentsOf(node), mirror };
    const reply = await world.agents.call(cluster, node, "prepareBuckets", request, reach);
    if (reply.lacksRclone) await world.sendRclone(cluster, node, reply.lacksRclone, reach);
    return reply;
  });
  const terms = {
    keepOthers: prepared.some(({ hasJobs }) => hasJobs),
    patienceSeconds: runtime?.upload_patience_seconds ?? DEFAULT_PATIENCE_SECONDS,
  };
  const attachTo = (node: number) =>
    world.agents.call(cluster, node, "attachBuckets", { ...terms, attachments: attachmentsOf(node) }, reach);
  const attached = summary(await onEveryNode(cluster, attachTo));

  const leftOver = attached.mounted.filter(
    (mount) => !orders.some((order) => order.destination === mount.destination),
  );
  const unguarded = attachments.filter(
    ({ access, readOnly, mode }) => access.store.api === "folder" && readOnly && mode !== "COPY",
  );
  const warnings = [
    ...leftOver.map(({ url, destination }) => `${url} stays mounted at ${destination} for the earlier jobs.`),
    ...unguarded.map(({ destination }) => `${destination} is a plain folder, and cannot be made read-only.`),
  ];
  return { ...attached, warnings };
}

/** Whether every node can read the bucket with that login. */
export async function probeBuckets(world: Nodes, cluster: ClusterRecord, access: BucketAccess, reach: Reach) {
  const mirror = cluster.fleet?.config.runtime?.rclone_mirror ?? null;
  const replies = await onEveryNode(cluster, async (node) => {
    const probe = () => world.agents.call(cluster, node, "probeBucket", { access, mirror }, reach);
    const reply = await probe();
    if (!reply.lacksRclone) return reply;
    await world.sendRclone(cluster, node, reply.lacksRclone, reach);
    return probe();
  });
  return {
    isReadable: replies.every(({ isReadable }) => isReadable),
    hasJobs: replies.some(({ hasJobs }) => hasJobs),
  };
}

/** Gives running mounts their new logins, by `url`. With none, it only tells what is mounted and until when. */
export async function renewBuckets(
  { agents }: Nodes,
  cluster: ClusterRecord,
  accesses: BucketAccess[],
  reach: Reach,
): Promise<Attached> {
  return summary(
    await onEveryNode(cluster, (node) => agents.call(cluster, node, "renewBuckets", { accesses }, reach)),
  );
}

export interface Unflushed {
  unsent: UnsentOnNode[];
  /** Nodes that could not be asked, and may hold anything. */
  unknown: { node: number; failure: Failure }[];
}

/**
 * Waits for uploads, and tells what removing the cluster would lose. A limit of 0 only asks, and null waits for as
 * long as there is progress.
 */
export async function flushBuckets(
  { agents }: Nodes,
  cluster: ClusterRecord,
  limitSeconds: number | null,
  reach: Reach,
): Promise<Unflushed> {
  const result: Unflushed = { unsent: [], unknown: [] };
  await onEveryNode(cluster, async (node) => {
    try {
      const { unsent } = await agents.call(cluster, node, "flushBuckets", { limitSeconds }, reach);
      result.unsent.push(...unsent.map((writes) => ({ ...writes, node })));
    } catch (error) {
      reach.signal.throwIfAborted();
      if (!(error instanceof AloftError)) throw error;
      result.unknown.push({ node, failure: toFailure(error) });
    }
  });
  return result;
}

function toAttachment(order: BucketOrder, isSequential: boolean): Attachment {
  const { destination, access, mode, preset } = order;
  const options = {
    ...(isSequential && { transfers: 1 }),
    ...(preset && PRESETS[preset]),
    ...order.cacheOptions,
  };
  return {
    destination,
    access,
    mode,
    subPath: (order.subPath ?? "").replace(/^\/+|\/+$/g, ""),
    readOnly: order.readOnly ?? !!preset?.endsWith("_RO"),
    options: mode === "MOUNT_CACHED" ? options : {},
  };
}

function onEveryNode<T>({ fleet }: ClusterRecord, work: (node: number) => Promise<T>): Promise<T[]> {
  return allToEnd((fleet?.machines ?? []).map(({ index }) => work(index)));
}

function summary(replies: CallReply<"attachBuckets">[]): Attached {
  const ends = replies.flatMap(({ mounted }) => mounted.flatMap(({ expiresAt }) => expiresAt ?? []));
  return {
    mounted: replies[0]?.mounted ?? [],
    expiresAt: ends.length > 0 ? Math.min(...ends) : null,
    warnings: [],
  };
}
