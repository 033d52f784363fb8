// Gives a cluster its buckets. They are on its record first, so that no job runs until that has been finished.
import { allToEnd } from "../base/async.ts";
import type { Config } from "../config/load.ts";
import { AloftError } from "../protocol/failure.ts";
import type { BucketMount, ClusterBuckets } from "../state/records.ts";
import { bucketUrl } from "../storage/storage.ts";
import { attachBuckets, renewBuckets } from "./attach-buckets.ts";
import { grantIdentities, issueLogin, loginWarnings, needsOf, renewalTime } from "./bucket-logins.ts";
import { isNewsOfChange } from "./machines.ts";
import type { Turn } from "./turn.ts";

const ENDING_SOON_MS = 60_000;

/** Makes `wanted` the cluster's buckets. */
export async function mountBuckets(turn: Turn, wanted: BucketMount[], config: Config): Promise<void> {
  const before = turn.cluster.buckets;
  if (wanted.length === 0 && !before) return;
  const mounts = wanted.map(({ named, ...mount }) => ({
    ...mount,
    ...(named && { named: { ...named, source: null } }),
  }));
  const temporary = wanted
    .filter(({ named }) => named?.persistent === false)
    .map(({ bucket }) => bucketUrl(bucket));
  if (temporary.length > 0) {
    const temporaryBuckets = [...new Set([...(turn.cluster.temporaryBuckets ?? []), ...temporary])];
    await turn.save({ cluster: { temporaryBuckets } });
  }
  try {
    await attach(turn, mounts, config, "anew");
  } catch (error) {
    // The nodes have changed nothing, so their jobs and `exec` go on with what they had.
    const isUntouched = error instanceof AloftError && error.failure.code === "mount_in_use";
    if (isUntouched) await turn.save({ cluster: { buckets: before } });
    throw isUntouched ? error : withClusterUp(turn, error);
  }
}

/** After a start, or an attachment that was cut short. A copy that was finished is not made again. */
export async function remountBuckets(turn: Turn, config?: Config): Promise<void> {
  const { buckets } = turn.cluster;
  if (!buckets) return;
  const wanted = buckets.mounts.filter(({ isLeftOver }) => !isLeftOver || buckets.isAttached);
  try {
    const how = buckets.isAttached ? "again" : "anew";
    await attach(turn, wanted, config ?? buckets.config, how, buckets.copiedNodes);
  } catch (error) {
    throw withClusterUp(turn, error);
  }
}

/** Before an `exec`, which may be what has just woken a server that slept through the end of a login. */
export async function mendBuckets(turn: Turn): Promise<void> {
  const { buckets } = turn.cluster;
  if (!buckets) return;
  if (!buckets.isAttached) return remountBuckets(turn);
  if ((buckets.renewAt ?? Infinity) > turn.now()) return;
  const { expiresAt } = await renewBuckets(turn.world, turn.cluster, [], turn);
  if ((expiresAt ?? Infinity) < turn.now() + ENDING_SOON_MS) await remountBuckets(turn);
}

async function attach(
  turn: Turn,
  mounts: BucketMount[],
  config: Config,
  how: "anew" | "again",
  copiedNodes?: number,
): Promise<void> {
  const { world } = turn;
  const before = turn.cluster.buckets;
  const orders = mounts.filter(({ mode }) => mode !== "COPY" || how === "anew");
  const isWanted = (old: BucketMount) =>
    mounts.some(
      (one) => one.destination === old.destination && bucketUrl(one.bucket) === bucketUrl(old.bucket),
    );
  const earlier = (before?.mounts ?? [])
    .filter((old) => old.mode !== "COPY" && !isWanted(old))
    .map((old) => ({ ...old, isLeftOver: true }));
  const save = (fields: Partial<ClusterBuckets>) => {
    const blank = { config, grants: {}, mounts: [], isAttached: false, renewAt: null };
    return turn.save({ cluster: { buckets: { ...blank, ...turn.cluster.buckets, config, ...fields } } });
  };

  await turn.step(orders.length > 0 ? "Attaching buckets" : "Checking the buckets");
  const needs = needsOf(orders);
  const inUse = before?.mounts.filter(({ mode }) => mode !== "COPY").map(({ bucket }) => bucketUrl(bucket));
  await save({ mounts: [...mounts, ...earlier], isAttached: how === "again", copiedNodes });
  const grants = await grantIdentities(turn, needs, config, inUse ?? []);
  // An earlier mount that stays shares its bucket's login.
  const shared = needsOf([...earlier, ...orders]).filter(({ url }) => needs.some((need) => need.url === url));
  const logins = await allToEnd(
    shared.map(async (need) => ({
      need,
      access: await issueLogin(world, need, { config, grants }, turn.signal),
    })),
  );
  const renewAt = renewalTime(
    logins.map(({ access }) => access),
    turn.now(),
  );
  await save({ grants, renewAt: earlier.length > 0 ? turn.now() : renewAt });

  const { mounted, warnings } = await attachBuckets(
    world,
    turn.cluster,
    orders.flatMap((order) =>
      logins
        .filter(({ need }) => need.url === bucketUrl(order.bucket))
        .map(({ access }) => ({ ...order, access })),
    ),
    turn,
    copiedNodes,
  );
  const stays = ({ destination, bucket }: BucketMount) =>
    mounted.some((mount) => mount.destination === destination && mount.url === bucketUrl(bucket));
  const all = [...mounts, ...earlier.filter(stays)];
  if (all.length > 0)
    await save({
      mounts: all,
      isAttached: true,
      copiedNodes: undefined,
      unsent: undefined,
      silentNodes: undefined,
    });
  else await turn.save({ cluster: { buckets: undefined } });

  const ofRemoved = earlier
    .filter((old) => !stays(old))
    .map(
      ({ bucket, destination }) =>
        `${bucketUrl(bucket)} is no longer mounted at ${destination}, since this task does not list it.`,
    );
  const ofLogins = logins.flatMap(({ access, need }) => loginWarnings(access, need, turn.now()));
  await turn.warn(...warnings, ...ofRemoved, ...ofLogins);
  for (const order of orders) await turn.save({ note: { type: "done", message: inWords(order) } });
}

function inWords({ bucket, subPath, mode, destination }: BucketMount): string {
  const source = bucketUrl(bucket) + (subPath && `/${subPath}`);
  return `${source} is ${mode === "COPY" ? "copied to" : "mounted at"} ${destination}.`;
}

/** A managed job removes its own cluster. Any other stays, and its owner must know that. */
function withClusterUp(turn: Turn, error: unknown): unknown {
  if (!(error instanceof AloftError) || turn.signal.aborted || isNewsOfChange(error)) return error;
  if (turn.cluster.managedJob !== undefined || turn.cluster.service) return error;
  const stays = `Cluster ${turn.name} is up: launch on it again, or remove it with \`aloft down ${turn.name}\`.`;
  return new AloftError({ ...error.failure, next: `${error.failure.next ?? ""} ${stays}`.trim() });
}
