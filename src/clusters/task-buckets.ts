// Which buckets a task's `file_mounts` mean, and whether they can be used. Nothing is created or changed.
import { allToEnd } from "../base/async.ts";
import type { Config } from "../config/load.ts";
import { canClearByWaiting } from "../planner/blocks.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import type { BucketMount, BucketRecord, ClusterRecord } from "../state/records.ts";
import { STORE_FACTS } from "../storage/bucket.ts";
import {
  type Bucket,
  type BucketPath,
  bucketUrl,
  checkSource,
  parseBucketUrl,
  STORE_NAMES,
} from "../storage/storage.ts";
import type { StorageMount, Task } from "../task/types.ts";
import { launchFailure } from "./launch-failure.ts";
import { survey } from "./survey.ts";
import type { World } from "./world.ts";

export interface BucketPlan {
  /** Kept to `local` if it uses the folder store. */
  task: Task;
  buckets: BucketMount[];
  /** The URLs of those that a launch would create. */
  newBuckets: string[];
  notes: string[];
  warnings: string[];
}

/** Where the task would run first. No cloud: it names none, and nothing fits it now. */
interface Place {
  cloud: string | null;
  region: string | null;
}

function namesBuckets({ storageMounts, fileMounts }: Task): boolean {
  return storageMounts.length > 0 || fileMounts.some(({ kind }) => kind === "url");
}

/** One for each submission, so that a name means the same bucket in all of a pipeline's tasks. */
export class BucketPlanner {
  readonly #world: World;
  readonly #signal: AbortSignal | undefined;
  readonly #chosen: Bucket[] = [];
  readonly #toCreate = new Set<string>();

  constructor(world: World, signal?: AbortSignal) {
    this.#world = world;
    this.#signal = signal;
  }

  /** Throws if a bucket is missing or closed. `cluster` is the one that has the name to be launched under. */
  async plan(task: Task, config: Config, cluster?: ClusterRecord): Promise<BucketPlan> {
    const plan: BucketPlan = { task, buckets: [], newBuckets: [], notes: [], warnings: [] };
    if (!namesBuckets(task)) return plan;
    const offer = cluster?.everUp && cluster.status !== "TERMINATING" && cluster.fleet?.allocation.offer;
    const records = await this.#world.store.buckets();
    let place: Promise<Place> | undefined;
    const findPlace = () => (place ??= offer ? Promise.resolve(offer) : this.#bestPlace(task, config));
    const mayBeLocal = offer ? offer.cloud === "local" : task.resources.some(isOpenToLocal);

    for (const { kind, source, destination } of task.fileMounts) {
      if (kind === "url") plan.buckets.push({ ...atUrl(source), destination, mode: "COPY" });
    }
    for (const entry of task.storageMounts) {
      const { destination, mode, preset, readOnly, cacheOptions } = entry;
      const target =
        entry.source?.kind === "url"
          ? atUrl(entry.source.url, entry.subPath)
          : await this.#named(entry, { config, records, mayBeLocal, findPlace });
      plan.buckets.push({ ...target, destination, mode, preset, readOnly, cacheOptions });
    }

    const folder = plan.buckets.find(({ bucket }) => bucket.store === "local")?.bucket;
    if (folder && !mayBeLocal) throw outOfReach(folder);
    if (folder && !offer) {
      const resources = task.resources.filter(isOpenToLocal).map((wanted) => ({ ...wanted, cloud: "local" }));
      plan.task = { ...task, resources };
      if (task.resources.some(({ cloud }) => cloud !== "local"))
        await this.#assertFitsHere(plan.task, config, folder);
      plan.notes.push(
        `The storage ${folder.name} is a folder on this machine, so the task runs on \`local\`.`,
      );
    }
    await this.#inspect(plan, config, records);
    return { ...plan, notes: [...new Set(plan.notes)], warnings: [...new Set(plan.warnings)] };
  }

  async #named(
    entry: StorageMount,
    facts: { config: Config; records: BucketRecord[]; mayBeLocal: boolean; findPlace(): Promise<Place> },
  ): Promise<Pick<BucketMount, "bucket" | "subPath" | "named">> {
    const { storage } = this.#world;
    const { config, records, mayBeLocal, findPlace } = facts;
    const { name, store, persistent, subPath = "" } = entry;
    if (!name) {
      throw failure(
        "invalid_request",
        `The storage at ${entry.writtenAs ?? entry.destination} has no \`name\`.`,
        {
          next: "Give it the name of a bucket, or a bucket's URL as its `source`.",
        },
      );
    }
    const source = entry.source?.kind === "url" ? null : entry.source;
    if (source) checkSource(source);

    // A name that is in several stores means the one that it meant last.
    const isMeant = (bucket: Bucket) => bucket.name === name && bucket.store === (store ?? bucket.store);
    const record = records.toSorted((a, b) => b.usedAt - a.usedAt).find(({ bucket }) => isMeant(bucket));
    const known = this.#chosen.findLast(isMeant) ?? record?.bucket;
    if (known) {
      const problem = storage.whyUnusable(known.store, config);
      if (problem) {
        throw new AloftError({
          ...problem,
          message: `The storage ${name} is ${bucketUrl(known)}. ${problem.message}`,
        });
      }
      if (record?.bucket === known) assertNotMoved(storage, record);
      this.#chosen.push(known);
      return { bucket: known, subPath, named: { persistent, source } };
    }
    const { cloud, region } = await findPlace();
    const hasAccount = STORE_NAMES.some((one) => one !== "local" && !storage.whyUnusable(one, config));
    const home = mayBeLocal && !hasAccount ? "local" : (cloud ?? "local");
    const bucket = storage.named(store ?? storage.defaultStore(home, config), name, config);
    this.#chosen.push(bucket);
    const isBeside = region !== null && STORE_FACTS[bucket.store].cloud === cloud;
    return { bucket, subPath, named: { persistent, source, ...(isBeside && { region }) } };
  }

  async #bestPlace(task: Task, config: Config): Promise<Place> {
    const [best] = (await survey(this.#world.providers, { ...task, mustStop: false }, config)).options;
    return best?.offer ?? { cloud: task.resources[0]?.cloud ?? null, region: null };
  }

  /** Otherwise the owner of a GPU cluster would hear only that this machine has no GPUs. */
  async #assertFitsHere(task: Task, config: Config, { name }: Bucket): Promise<void> {
    const { providers } = this.#world;
    const { options, rejections } = await survey(providers, { ...task, mustStop: false }, config);
    if (options.length > 0) return;
    const cause = launchFailure(providers, [], rejections);
    if (canClearByWaiting(cause)) return;
    const next = `Only \`local\` was tried, since the storage ${name} is a folder on this machine. To run elsewhere, log in to a store and name it, as in \`store: s3\`.`;
    throw new AloftError({ ...cause, next });
  }

  async #inspect(plan: BucketPlan, config: Config, records: BucketRecord[]): Promise<void> {
    const look = async (mount: BucketMount) => {
      const found = await this.#world.storage.inspect(placeOf(mount), { config, signal: this.#signal });
      return { mount, found };
    };
    const looks = await allToEnd(plan.buckets.map(look));
    const missing = looks.filter(({ found }) => found.state === "missing").map(({ mount }) => mount);
    for (const { bucket, named, mode } of missing) {
      const url = bucketUrl(bucket);
      if (!named || this.#toCreate.has(url) || (mode === "COPY" && !named.source)) continue;
      this.#toCreate.add(url);
      plan.newBuckets.push(url);
      const fate = named.persistent
        ? "stays until `aloft storage delete`"
        : "is deleted when nothing uses it";
      plan.notes.push(`A new bucket ${url} will be created. It ${fate}.`);
    }

    for (const { mount, found } of looks) {
      const { bucket, named, destination } = mount;
      const url = bucketUrl(bucket);
      const record = records.find((one) => bucketUrl(one.bucket) === url);
      if (found.state === "missing" && this.#toCreate.has(url)) {
        if (record?.status === "READY") plan.warnings.push(`${url} has been deleted since it was last used.`);
        continue;
      }
      if (found.state !== "readable") throw unusable(mount, found.state, found.failure);
      if (found.canWrite === false && named?.source) {
        throw failure("permission", `You may read ${url}, but not upload to it.`, { next: OTHER_NAME });
      }
      if (found.canWrite === false && takesWrites(mount)) {
        mount.readOnly = true;
        plan.warnings.push(`You may not write to ${url}, so ${destination} is read-only.`);
      }
      // A policy may allow only some folders, so this is no reason to refuse or to mount it read-only.
      const isInDoubt = found.canWrite === null && !found.isOurs && takesWrites(mount);
      const place = { bucket, path: mount.subPath };
      if (isInDoubt && (await this.#world.storage.refusesWrites(place, { config, signal: this.#signal }))) {
        plan.warnings.push(
          `${url} refused a trial write, so a job that writes to ${destination} may fail. If it only reads, give the storage \`read_only\`.`,
        );
      }
      if (named?.persistent === false && (!found.isOurs || record?.persistent)) {
        const why = found.isOurs ? "an earlier launch asked to keep it" : "Aloft did not create it";
        plan.warnings.push(`\`persistent: false\` will not delete ${url}, since ${why}.`);
      }
    }
  }
}

/** Else a task would start on a new, empty bucket, and the record of the old one would be lost. */
export function assertNotMoved(storage: World["storage"], { bucket, endpoint }: BucketRecord): void {
  const now = storage.endpointOf(bucket);
  if (now === endpoint) return;
  const message = `${bucketUrl(bucket)} is at ${endpoint ?? "AWS"}, but the server now uses ${now ?? "AWS"}.`;
  throw failure("invalid_request", message, {
    code: "endpoint_changed",
    next: `Set the endpoint as it was, and run \`aloft api stop\` so that the server takes it up. ${purgeHint(bucket)}`,
  });
}

export function purgeHint({ name }: Bucket): string {
  return `\`aloft storage delete --purge ${name}\` drops only the record.`;
}

/** What must be there already. A mount, or an upload, makes its own folder. */
export function placeOf({ bucket, subPath, named, mode }: BucketMount): BucketPath {
  return { bucket, path: named || mode !== "COPY" ? "" : subPath };
}

export function takesWrites({ mode, readOnly, preset }: BucketMount): boolean {
  return mode !== "COPY" && !(readOnly ?? preset?.endsWith("_RO"));
}

/** `exec` mounts nothing, and its job must not write to a plain folder that it takes for a bucket. */
export function assertBucketsMounted({ name, buckets }: ClusterRecord, task: Task): void {
  const isMounted = (path: string) => buckets?.mounts.some(({ destination }) => destination === path);
  const lacking = task.storageMounts.find(
    ({ mode, destination }) => mode !== "COPY" && !isMounted(destination),
  );
  if (!lacking) return;
  throw failure(
    "conflict",
    `Cluster ${name} has no bucket at ${lacking.destination}, and \`exec\` mounts none.`,
    {
      code: "not_mounted",
      next: `Run the task with \`aloft launch -c ${name}\`.`,
    },
  );
}

const OTHER_NAME = "A bucket's name may be taken by anyone. If this one is not yours, choose another `name`.";

const isOpenToLocal = ({ cloud }: { cloud: string | null }) => (cloud ?? "local") === "local";

function atUrl(url: string, under = ""): Pick<BucketMount, "bucket" | "subPath"> {
  const { bucket, path } = parseBucketUrl(url);
  return { bucket, subPath: [path, under].filter(Boolean).join("/") };
}

function unusable({ named }: BucketMount, state: "missing" | "denied", cause: AloftError["failure"]) {
  if (!named) return new AloftError(cause);
  const next =
    state === "missing"
      ? "There would be nothing to copy from a new one. Check the `name`, or give the storage a `source`."
      : `${cause.next ?? ""} ${cause.class === "permission" ? OTHER_NAME : ""}`.trim();
  return new AloftError({ ...cause, next });
}

function outOfReach({ name }: Bucket): AloftError {
  return failure(
    "infeasible",
    `The storage ${name} is a folder on this machine, which only \`local\` can reach.`,
    {
      next: "Run the task on `local`, or give the storage a cloud's `store`, such as `store: s3`.",
    },
  );
}
