// The life of named buckets. Each is on record before it is made, and until it is known to be gone.

import { ignore, Limiter, Notifier } from "../base/async.ts";
import { assertNotMoved, purgeHint } from "../clusters/task-buckets.ts";
import type { World } from "../clusters/world.ts";
import type { Config } from "../config/load.ts";
import type { StorageDeleteBody, StorageDeleted } from "../protocol/buckets.ts";
import { AloftError, failure, isFailure, summarize, toFailure } from "../protocol/failure.ts";
import { assertUnused, type Dependents, findDependents } from "../state/dependents.ts";
import type { JobStore } from "../state/job-store.ts";
import { type Actor, assertOwns } from "../state/owners.ts";
import type { BucketMount, BucketRecord } from "../state/records.ts";
import { bucketUrl } from "../storage/storage.ts";

const RETRY_INTERVAL_MS = 60_000;
/** News comes in bursts, and each look reads every unfinished job. */
const REST_MS = 250;
const IN_USE = "storage_in_use";

export interface Claim {
  buckets?: BucketMount[];
  config: Config;
}

interface Use {
  actor: Actor;
  command: string | null;
}

const urlsIn = (mounts: BucketMount[] = []) => mounts.map(({ bucket }) => bucketUrl(bucket));
const isTemporary = ({ named }: BucketMount) => named?.persistent === false;

export class Buckets {
  readonly #world: World;
  readonly #jobStore: JobStore;
  /** Held to claim a bucket or to mark it for deletion, so that none gains a user on its way out. */
  readonly #gate = new Limiter(1);
  /** Submissions that are not stored yet. A crash ends them, and so frees their buckets. */
  readonly #claims = new Set<string[]>();
  readonly #deletions = new Map<string, Promise<StorageDeleted["outcome"]>>();
  readonly #failedAt = new Map<string, number>();
  readonly #wake = new Notifier();
  #isWoken = false;
  #hasTemporary = false;

  constructor(world: World, jobStore: JobStore) {
    this.#world = world;
    this.#jobStore = jobStore;
  }

  /** Deletes the temporary buckets that nothing uses, and finishes what a crash or an outage cut short. */
  async patrol(signal: AbortSignal): Promise<void> {
    const { clock, observer } = this.#world;
    while (!signal.aborted) {
      this.#isWoken = false;
      await this.#collect().catch(observer.bug);
      if (!this.#isWoken) await this.#wake.next({ timeoutMs: RETRY_INTERVAL_MS, clock, signal });
      await clock.sleep(REST_MS, signal).catch(ignore);
    }
  }

  /** A cluster, a request or a job may have ended. */
  usersChanged(): void {
    if (!this.#hasTemporary) return;
    this.#isWoken = true;
    this.#wake.notify();
  }

  users(): Promise<(url: string) => Dependents> {
    return findDependents(this.#world.store, this.#jobStore, {
      ofWork: ({ buckets }) => urlsIn(buckets),
      ofCluster: ({ buckets, temporaryBuckets = [] }) => [...urlsIn(buckets?.mounts), ...temporaryBuckets],
    });
  }

  /** Puts the named buckets on record, and keeps all from being deleted while `submit` stores work that uses them. */
  async admit<Result>(claims: Claim[], use: Use, submit: () => Promise<Result>): Promise<Result> {
    const urls = claims.flatMap(({ buckets }) => urlsIn(buckets));
    if (urls.length === 0) return submit();
    // The task's last run may have ended a moment ago.
    const temporary = claims.flatMap(({ buckets }) => urlsIn(buckets?.filter(isTemporary)));
    await Promise.allSettled(temporary.map((url) => this.#deletions.get(url)));
    try {
      await this.#gate.run(async () => {
        for (const mount of claims.flatMap(({ buckets = [] }) => buckets))
          await this.#assertMayUse(mount, use.actor);
        for (const { buckets = [], config } of claims) {
          for (const mount of buckets) await this.#record(mount, config, use);
        }
        this.#claims.add(urls);
      });
      return await submit();
    } finally {
      this.#claims.delete(urls);
      this.#hasTemporary ||= temporary.length > 0;
      this.usersChanged();
    }
  }

  async delete({ url, purge, async: isAsync }: StorageDeleteBody, actor: Actor): Promise<StorageDeleted> {
    const isPermitted = ({ user }: BucketRecord) => {
      assertOwns(actor, url, user);
      return true;
    };
    const record = await this.#condemn(url, isPermitted);
    if (!record) return { outcome: "not_found", warnings: [] };
    const deletion = this.#finish(record);
    if (isAsync && !purge) {
      deletion.catch(ignore);
      return { outcome: "deleting", warnings: [] };
    }
    try {
      return { outcome: await deletion, warnings: [] };
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      if (!purge) {
        const hint = purgeHint(record.bucket);
        const next = error.failure.next ?? "";
        throw new AloftError({
          ...error.failure,
          next: next.includes(hint) ? next : `${next} ${hint}`.trim(),
        });
      }
      if (await this.#condemn(url, isPermitted)) await this.#world.store.removeBucket(url);
      return { outcome: "forgotten", warnings: [`${url} may remain: ${summarize(error.failure)}`] };
    }
  }

  /** To name a bucket is to fill it and to have a say in its deletion. By its URL, another's may be read. */
  async #assertMayUse({ bucket, named, mode, readOnly }: BucketMount, actor: Actor): Promise<void> {
    if (!named && (mode === "COPY" || readOnly)) return;
    const url = bucketUrl(bucket);
    const known = await this.#world.store.bucket(url);
    const next = `Give your bucket another name. To read this one, write \`source: ${url}\` and \`mode: COPY\`.`;
    if (known) assertOwns(actor, url, known.user, next);
  }

  async #record({ bucket, named }: BucketMount, config: Config, { actor, command }: Use): Promise<void> {
    const { store, storage, clock } = this.#world;
    const url = bucketUrl(bucket);
    const known = await store.bucket(url);
    if (known?.isCondemned) {
      throw failure("conflict", `${url} is being deleted.`, {
        next: `\`aloft storage delete ${bucket.name}\` waits for that.`,
      });
    }
    if (!named) return;
    if (known) assertNotMoved(storage, known);
    // Whoever has asked to keep a bucket must not lose it to a later task.
    const persistent = named.persistent || !!known?.persistent;
    const endpoint = storage.endpointOf(bucket);
    const use = { config, endpoint, persistent, usedAt: clock.now(), lastCommand: command };
    if (known) return store.updateBucket(url, use);
    const blank = { status: "INIT", isOurs: null, isCondemned: false, problem: null } as const;
    return store.addBucket(url, { bucket, user: actor.user, createdAt: clock.now(), ...blank, ...use });
  }

  /** Marks it for deletion, which is refused while it is in use. */
  #condemn(url: string, isMeant: (record: BucketRecord) => boolean): Promise<BucketRecord | undefined> {
    const { store } = this.#world;
    return this.#gate.run(async () => {
      const record = await store.bucket(url);
      if (!record || !isMeant(record)) return undefined;
      if ([...this.#claims].some((urls) => urls.includes(url)))
        throw failure("conflict", `${url} is in use by a launch that is being submitted.`, { code: IN_USE });
      assertUnused(url, IN_USE, (await this.users())(url));
      await store.updateBucket(url, { isCondemned: true });
      return record;
    });
  }

  #finish(record: BucketRecord): Promise<StorageDeleted["outcome"]> {
    const url = bucketUrl(record.bucket);
    const deletion = this.#deletions.get(url) ?? this.#remove(url).finally(() => this.#deletions.delete(url));
    this.#deletions.set(url, deletion);
    return deletion;
  }

  async #remove(url: string): Promise<StorageDeleted["outcome"]> {
    const { store, storage, clock } = this.#world;
    // Since it was last read, it may have been deleted and made anew for another task.
    const record = await store.bucket(url);
    if (!record?.isCondemned) return "not_found";
    const { bucket, config, isOurs, persistent } = record;
    try {
      if (isOurs !== false) assertNotMoved(storage, record);
      const outcome = isOurs === false ? "kept" : await storage.delete(bucket, { config });
      await store.removeBucket(url);
      this.#failedAt.delete(url);
      return ({ deleted: "deleted", kept: "forgotten", missing: "not_found" } as const)[outcome];
    } catch (error) {
      // A deletion that was turned down must not happen by surprise once it is allowed.
      const isTurnedDown =
        persistent && isFailure(error, "auth", "permission", "invalid_request", "infeasible");
      const cause = toFailure(error);
      const problem = { ...cause, message: `${url} could not be deleted. ${cause.message}` };
      this.#failedAt.set(url, clock.now());
      await store.updateBucket(url, { isCondemned: !isTurnedDown, problem });
      throw new AloftError(problem);
    }
  }

  async #collect(): Promise<void> {
    const { store, clock, observer } = this.#world;
    const records = (await store.buckets()).filter(
      ({ persistent, isCondemned }) => !persistent || isCondemned,
    );
    if (records.length === 0) {
      this.#hasTemporary &&= this.#isWoken;
      return;
    }
    this.#hasTemporary = true;
    const usersOf = await this.users();
    for (const { bucket } of records) {
      const url = bucketUrl(bucket);
      const { clusters, jobs, services = [] } = usersOf(url);
      const isResting = clock.now() < (this.#failedAt.get(url) ?? -Infinity) + RETRY_INTERVAL_MS;
      if (clusters.length + jobs.length + services.length > 0 || isResting) continue;
      void this.#condemn(url, ({ persistent, isCondemned }) => !persistent || isCondemned)
        .then((record) => record && this.#finish(record))
        // A failure stays on the record.
        .catch((error) => error instanceof AloftError || observer.bug(error));
    }
  }
}
