// The one way in to buckets. It keeps no records, and a store's SDK is loaded only when that store is used.
//
//   const storage = new Storage({ home, installation });
//   a URL:   const { bucket, path } = parseBucketUrl(url);      await storage.inspect({ bucket, path }, call);
//   a name:  const bucket = storage.named(entry.store ?? storage.defaultStore(cloud, config), entry.name, config);
//            record `bucket`, then:  await storage.ensure(bucket, call);  await storage.upload(bucket, source, call);
//   a node:  await storage.identity(bucket, call)  or  await storage.access(bucket, canWrite, call)
//
// Every call can be repeated, after a crash too, and fails with an `AloftError` or with its signal's reason.
import { setMaxListeners } from "node:events";
import { ignore } from "../base/async.ts";
import { type Clock, systemClock } from "../base/clock.ts";
import type { Config } from "../config/load.ts";
import { AloftError, type Failure, failure, isFailure, toFailure } from "../protocol/failure.ts";
import type { BucketAccess, BucketUse } from "../protocol/storage.ts";
import { STORE_LOGINS } from "../providers/registry.ts";
import type { Store } from "../task/types.ts";
import { defaultAccount } from "./azure/accounts.ts";
import {
  type Bucket,
  type BucketPath,
  bucketUrl,
  checkBucketName,
  STORE_FACTS,
  STORE_NAMES,
  type StoreName,
  supportedStore,
} from "./bucket.ts";
import { type Driver, type DriverContext, firstOf } from "./driver.ts";
import { tolerate } from "./errors.ts";
import { openFolder } from "./folder.ts";
import { s3Site } from "./s3/sites.ts";
import { type LocalSource, rootsOf } from "./upload/sources.ts";
import { Upload, type UploadProgress, type UploadResult } from "./upload/upload.ts";
import { whyUnusable } from "./usable.ts";

export {
  type Bucket,
  type BucketPath,
  bucketUrl,
  parseBucketUrl,
  STORE_NAMES,
  type StoreName,
} from "./bucket.ts";
export type { LocalSource, UploadProgress, UploadResult };

export interface Call {
  config: Config;
  signal?: AbortSignal;
}

export interface Found {
  state: "readable";
  /** What the path names. A bucket's root is a `prefix`, even when it is empty. */
  kind: "object" | "prefix";
  /** Null where only a write would tell. */
  canWrite: boolean | null;
  /** It was read with no login, since the user has none that opens it. */
  isAnonymous: boolean;
  /** This installation created it. */
  isOurs: boolean;
  region: string | null;
}

export type Inspection = Found | { state: "missing" | "denied"; failure: Failure };

interface Opened {
  driver: Driver;
  context: DriverContext;
  abort(reason: unknown): void;
}

const DRIVERS = {
  s3: async (context) => (await import("./s3/bundle.ts")).openS3(context),
  gcs: async (context) => (await import("./gcs/bundle.ts")).openGcs(context),
  azure: async (context) => (await import("./azure/bundle.ts")).openAzure(context),
  folder: async (context) => openFolder(context),
} satisfies Record<string, (context: DriverContext) => Promise<Driver>>;

const MAY_BE_PUBLIC: StoreName[] = ["s3", "gcs", "azure"];

/** For a provider's `shareBuckets`. Undefined for a store that is no cloud's own, such as R2. */
export function bucketUse({ store, name, account }: Bucket, canWrite: boolean): BucketUse | undefined {
  const { api } = STORE_FACTS[store];
  return api === store ? { api, bucket: name, canWrite, ...(account && { account }) } : undefined;
}

/** Throws if a local source is missing or of the wrong kind, so that no bucket is made for it. */
export function checkSource(source: LocalSource): void {
  if (!source.uploadedFrom) rootsOf(source);
}

export class Storage {
  readonly #world: Pick<DriverContext, "home" | "installation" | "clock" | "logins">;
  /** By URL, the last `ensure` or `delete` in line. */
  readonly #turns = new Map<string, Promise<unknown>>();

  /** `installation` marks the buckets that it creates. */
  constructor(world: { home: string; installation: string; clock?: Clock }) {
    this.#world = { clock: systemClock, logins: STORE_LOGINS, ...world };
  }

  /** Why a bucket cannot be made there: no login, or the config forbids it. It asks no store. */
  whyUnusable(store: StoreName, config: Config): Failure | undefined {
    return whyUnusable(store, config, this.#world.logins);
  }

  /** Where a store with S3's API is now taken to be, which the environment decides. Null for its usual place. */
  endpointOf({ store }: Bucket): string | null {
    return STORE_FACTS[store].api === "s3" ? s3Site(store, this.#world.logins).endpoint : null;
  }

  /** For a task on `cloud`: that cloud's store, else the first usable one. Only `local` nodes can reach a folder. */
  defaultStore(cloud: string, config: Config): StoreName {
    const usable = STORE_NAMES.filter((store) => store !== "local" && !this.whyUnusable(store, config));
    const store = usable.find((name) => STORE_FACTS[name].cloud === cloud) ?? usable[0];
    if (store) return store;
    if (cloud === "local" && !config.remote) return "local";
    throw failure(
      "infeasible",
      `There is no store for a bucket that ${cloud === "local" ? "nodes" : `nodes on ${cloud}`} can reach.`,
      {
        next: "Log in to AWS, GCP, Azure or R2. For another store with S3's API, set AWS_ENDPOINT_URL_S3 and its keys.",
      },
    );
  }

  /** The bucket that a storage's `name` means. Throws if the name is invalid, or the store cannot be used. */
  named(typed: Store | StoreName, name: string, config: Config): Bucket {
    const store = supportedStore(typed);
    checkBucketName(store, name);
    const problem = this.whyUnusable(store, config);
    if (problem) throw new AloftError(problem);
    return { store, name, ...(store === "azure" && { account: defaultAccount(config, this.#world.logins) }) };
  }

  /** Throws only if the answer is not known, as when the store is down. */
  async inspect({ bucket, path }: BucketPath, call: Call): Promise<Inspection> {
    try {
      return await this.#reading(bucket, call, (opened) => describe(opened, path));
    } catch (error) {
      if (!isFailure(error, "not_found", "permission", "auth")) throw error;
      return { state: error.failure.class === "not_found" ? "missing" : "denied", failure: error.failure };
    }
  }

  /** For a store that does not tell who may write. No object is made. False if it is still not known. */
  refusesWrites({ bucket, path }: BucketPath, call: Call): Promise<boolean> {
    const key = [path, ".aloft-trial"].filter(Boolean).join("/");
    return this.#using(bucket, call, false, async ({ driver }) => (await driver.refusesPut?.(key)) ?? false);
  }

  /** Creates the bucket, private and marked, unless it exists. `region` must be one of the store's own cloud. */
  ensure(bucket: Bucket, call: Call & { region?: string }): Promise<Found> {
    return this.#inTurn(bucket, call, async (opened) => {
      const { driver } = opened;
      if (await exists(driver)) await driver.finishCreating?.();
      else await driver.create(call.region);
      return describe(opened, "");
    });
  }

  /** Deletes the bucket and all in it, if this installation created it. Any other is `kept`, untouched. */
  delete(bucket: Bucket, call: Call): Promise<"deleted" | "missing" | "kept"> {
    return this.#inTurn(bucket, call, async ({ driver }) => {
      if (!(await exists(driver))) return "missing";
      if ((await driver.owner()) !== this.#world.installation) return "kept";
      await driver.remove();
      return "deleted";
    });
  }

  /** Sends what has changed, to the bucket's root or to the folder `under`. It deletes nothing. */
  async upload(
    bucket: Bucket,
    source: LocalSource,
    call: Call & { under?: string; onProgress?: (progress: UploadProgress) => void },
  ): Promise<UploadResult> {
    return this.#using(bucket, call, false, ({ driver, context, abort }) =>
      new Upload(driver, context, call.onProgress).run(rootsOf(source, call.under), abort),
    );
  }

  /**
   * For a node with no identity: a token for this bucket alone where the store has such, else the store's keys.
   * Call it again before `expiresAt`. A public bucket that the user's login does not open is read anonymously,
   * unless it is to be written to. `path` is for a login that may read only that part.
   */
  access(bucket: Bucket, canWrite: boolean, call: Call & { path?: string }): Promise<BucketAccess> {
    const issue = async ({ driver }: Opened) => {
      await kindAt(driver, bucket, call.path ?? "");
      const grant = await driver.grant(canWrite);
      if (grant.isUnscoped) assertMayHoldLogin(bucket, call.config);
      return { url: bucketUrl(bucket), bucket: bucket.name, ...grant };
    };
    return canWrite ? this.#using(bucket, call, false, issue) : this.#reading(bucket, call, issue);
  }

  /** For a node whose own identity opens the bucket. It holds no secret. */
  identity(bucket: Bucket, call: Call): Promise<BucketAccess> {
    return this.#reading(bucket, call, async ({ driver }) => ({
      url: bucketUrl(bucket),
      bucket: bucket.name,
      store: driver.identity(),
      expiresAt: null,
    }));
  }

  /** With the user's login, and failing that with none. */
  async #reading<T>(bucket: Bucket, call: Call, work: (opened: Opened) => Promise<T>): Promise<T> {
    try {
      return await this.#using(bucket, call, false, work);
    } catch (refusal) {
      if (!isFailure(refusal, "auth", "permission") || !MAY_BE_PUBLIC.includes(bucket.store)) throw refusal;
      return this.#using(bucket, call, true, work).catch((error: unknown) => {
        // Azure tells strangers that a private container does not exist.
        const isVeiled = bucket.store === "azure" && isFailure(error, "not_found");
        throw isVeiled || isFailure(error, "auth", "permission") ? refusal : error;
      });
    }
  }

  #inTurn<T>(bucket: Bucket, call: Call, work: (opened: Opened) => Promise<T>): Promise<T> {
    const url = bucketUrl(bucket);
    const result = Promise.resolve(this.#turns.get(url)).then(() => this.#using(bucket, call, false, work));
    const turn: Promise<unknown> = result
      .then(ignore, ignore)
      .then(() => this.#turns.get(url) === turn && this.#turns.delete(url));
    this.#turns.set(url, turn);
    return result;
  }

  async #using<T>(bucket: Bucket, call: Call, isAnonymous: boolean, work: (opened: Opened) => Promise<T>) {
    call.signal?.throwIfAborted();
    const operation = new AbortController();
    setMaxListeners(0, operation.signal);
    const cancel = () => operation.abort(call.signal?.reason);
    call.signal?.addEventListener("abort", cancel);
    const context = { ...this.#world, bucket, config: call.config, signal: operation.signal, isAnonymous };
    let driver: Driver | undefined;
    try {
      driver = await DRIVERS[STORE_FACTS[bucket.store].api](context);
      return await work({ driver, context, abort: (reason) => operation.abort(reason) });
    } catch (error) {
      call.signal?.throwIfAborted();
      throw error instanceof AloftError ? error : new AloftError(toFailure(error), { cause: error });
    } finally {
      call.signal?.removeEventListener("abort", cancel);
      driver?.close?.();
    }
  }
}

/** A plain user's nodes get the server's own login only where an admin has said so. */
function assertMayHoldLogin(bucket: Bucket, { remote }: Config): void {
  if (!remote || remote.isAdmin || remote.sharedStores.includes(bucket.store)) return;
  const message = `Your nodes could reach ${bucketUrl(bucket)} only with the server's own login, which opens more than that bucket.`;
  throw failure("permission", message, {
    code: "forbidden",
    next: `Ask an admin to add ${bucket.store} to \`shared_store_logins\` in the server's server.yaml. A public bucket needs no login if it is \`read_only\`.`,
  });
}

async function exists(driver: Driver): Promise<boolean> {
  const look = async () => firstOf(driver.list("", 1));
  return (await look().then(() => true, tolerate("not_found"))) ?? false;
}

async function kindAt(driver: Driver, bucket: Bucket, path: string): Promise<Found["kind"]> {
  if (path && (await driver.stat(path).catch(tolerate("permission")))) return "object";
  if ((await firstOf(driver.list(path && `${path}/`, 1))) || !path) return "prefix";
  throw failure("not_found", `There is nothing at ${bucketUrl(bucket)}/${path}.`, {
    next: "Check the path.",
  });
}

async function describe({ driver, context }: Opened, path: string): Promise<Found> {
  const { bucket, installation, isAnonymous } = context;
  const kind = await kindAt(driver, bucket, path);
  const [facts, owner] = await Promise.all([driver.facts(), isAnonymous ? undefined : driver.owner()]);
  const canWrite = isAnonymous ? false : facts.canWrite;
  return {
    state: "readable",
    kind,
    canWrite,
    isAnonymous,
    isOurs: owner === installation,
    region: facts.region,
  };
}
