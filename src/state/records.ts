// What the server stores. These are plain JSON, and part of the stored format: changing one takes a migration.

import type { Config } from "../config/load.ts";
import type { UnsentWrites } from "../protocol/agent.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import type { Bucket, StorageStatus } from "../protocol/buckets.ts";
import type { Failure } from "../protocol/failure.ts";
import type { Offer } from "../protocol/offer.ts";
import type { Role } from "../protocol/roles.ts";
import type { ClusterStatus, RequestStatus } from "../protocol/statuses.ts";
import type { Allocation, Machine } from "../providers/provider.ts";
import type { Autostop, Hook, Resources, StorageMount, StorageSource, Task, Volume } from "../task/types.ts";

export interface User {
  id: string;
  name: string;
}

export type Demand = Pick<Task, "resources" | "ordered" | "numNodes"> &
  Partial<Pick<Task, "inputs" | "volumes">>;

/** A cluster's machines. It has at most one set, which stays on record until it is known to be gone. */
export interface Fleet {
  allocation: Allocation;
  /** The alternative that it was made for. */
  resources: Resources;
  /** The identity that owns it. */
  account: string | null;
  /** The settings that it is reached with. */
  config: Config;
  /** `releasing` is final: these machines will never be used again. */
  state: "creating" | "created" | "releasing";
  /** As last seen. */
  machines: Machine[];
  /** When Aloft last created, started or stopped them, or saw them stop. Listings may lag behind that. */
  changedAt: number;
  /** Until when a create or start that got no clear answer may still take effect. `open`: one is under way. */
  doubtUntil: number | "open" | null;
  /** The server that was logged in to for its container image, if any. */
  registry?: string;
  /**
   * During a resize, the allocation's nodes from this index on are no part of the cluster, and their removal is owed.
   * `leaving` is final. `billed` is how many of them are known to exist.
   */
  surplus?: { from: number; state: "joining" | "leaving"; billed: number };
}

export interface ClusterRecord {
  id: string;
  name: string;
  user: User;
  /** The managed job that it was made for. That job decides what becomes of it, and when it goes. */
  managedJob?: number;
  /** The service that it is a replica of, which likewise decides. */
  service?: string;
  status: ClusterStatus;
  /** Once set, the cluster's disks may hold work, and only its owner or its autodown may delete them. */
  everUp: boolean;
  demand: Demand;
  fleet: Fleet | null;
  /**
   * What is to be done once no request is under way, and tried again until it is. A launch or a start notes
   * its own undoing here before it begins, so that no way of failing can leave machines running.
   * `trim` removes the fleet's surplus, which a `stop` also goes on to do.
   */
  owed: { action: "stop" | "remove" | "trim"; tries: number; dueAt: number } | null;
  /** Lets the head into its workers. */
  secret: string;
  autostop: Autostop | null;
  hooks: Hook[];
  ports: string[];
  /** As last seen, if the provider gives the ports addresses of their own. */
  endpoints?: Record<string, string | null>;
  buckets?: ClusterBuckets;
  /** The URLs of all the temporary buckets that it has had. A launch that leaves one out does not delete it. */
  temporaryBuckets?: string[];
  /** The last setup that was submitted, for `--fast`. */
  setup: { hash: string; jobId: number } | null;
  createdAt: number;
  launchedAt: number;
  statusChangedAt: number;
  step: { message: string; startedAt: number } | null;
  lastEvent: string | null;
  /** Why the last launch or start failed. What follows from that goes in `problem`, and never replaces it. */
  failure: Failure | null;
  /** What is wrong now. */
  problem: Failure | null;
  lastCommand: string | null;
  creation: { command: string | null; yaml: string | null };
  /** Time and money up to `running.since`, from when the machines have been billed at `running.hourlyCost`. */
  usage: { seconds: number; cost: number; running: { since: number; hourlyCost: number } | null };
}

/** An entry of `file_mounts`, with the bucket that it was found to mean when its task was submitted. */
export interface BucketMount
  extends Pick<StorageMount, "destination" | "mode">,
    Partial<Pick<StorageMount, "preset" | "readOnly" | "cacheOptions">> {
  bucket: Bucket;
  subPath: string;
  /** Set if it goes by a `name`, and so is created if missing. `region` is where. */
  named?: { persistent: boolean; source: Exclude<StorageSource, { kind: "url" }> | null; region?: string };
  /** An earlier launch's, which the nodes keep for its jobs. */
  isLeftOver?: boolean;
}

/** It holds no login. */
export interface ClusterBuckets {
  mounts: BucketMount[];
  /** False until every node has them all. No job is submitted meanwhile. */
  isAttached: boolean;
  /** Set by a growth, until they are attached: how many nodes have had their copies already. */
  copiedNodes?: number;
  /** The settings that the stores are reached with. */
  config: Config;
  /** By URL, the buckets that have been opened to the nodes' identity, and whether they are mounted with it. */
  grants: Record<string, { at: number; isInUse: boolean }>;
  /** When the logins that the nodes were given at their last launch or start are due. Null if none ends. */
  renewAt: number | null;
  /** What each node's cache held when a `stop` or `down` last heard from it. */
  unsent?: UnsentOnNode[];
  /** The nodes that did not answer when they were last asked that. */
  silentNodes?: number[];
}

export interface UnsentOnNode extends UnsentWrites {
  node: number;
}

export interface BucketRecord {
  bucket: Bucket;
  /** Who first named it. Missing on those from before there were users. */
  user?: User;
  /** The settings that it was last used with. */
  config: Config;
  /** Of a store with S3's API, where the same name at another endpoint is another bucket. */
  endpoint: string | null;
  /** Until it has been `READY`, the bucket may or may not exist. */
  status: Exclude<StorageStatus, "DELETING">;
  /** Its deletion has begun, and is tried again until it is done. */
  isCondemned: boolean;
  /** False only if every launch that named it said so. */
  persistent: boolean;
  /** Whether it carries this installation's mark. Null until it has been seen. */
  isOurs: boolean | null;
  /** Why the last try at creating, filling or deleting it failed. */
  problem: Failure | null;
  createdAt: number;
  usedAt: number;
  lastCommand: string | null;
}

export interface VolumeRecord {
  volume: Volume;
  user: User;
  /** The settings that it is made with. */
  config: Config;
  /** While it is `creating` or `deleting`, its storage may or may not exist. */
  state: "creating" | "created" | "deleting";
  /** Why the last try at creating or deleting failed. */
  problem: Failure | null;
  createdAt: number;
  attachedAt: number | null;
  lastCommand: string | null;
}

export interface Attempt {
  offer: Offer;
  failure: Failure;
}

export interface Work {
  task: Task;
  git: { token?: string; sshKeyPath?: string };
  buckets?: BucketMount[];
  /** Set when the task's sources are copies that the ignore rules have been through, with where they came from. */
  snapshot?: { envs: Record<string, string>; commit: string | null; isCheckout?: boolean };
}

/** What makes a launch one attempt of a managed job, or a replica of a service. */
export interface ManagedLaunch {
  job?: number;
  service?: string;
  /** Places to try first, or last. */
  placement: Placement;
  lingerSeconds: { usually: number; afterFailure: number };
  /** What the task may still use up, and what to say when it has. */
  limits: { seconds?: number; dollars?: number; failure: Failure }[];
}

export interface Placement {
  /** Tried before all others, in this order. */
  first?: Offer[];
  preferred?: Offer;
  avoided?: Offer;
}

export interface Shutdown {
  graceful: { timeoutSeconds: number | null } | null;
}

export type Order =
  | ({
      kind: "launch";
      config: Config;
      yaml: string;
      retryUntilUp: boolean;
      noSetup: boolean;
      fast: boolean;
      resize?: boolean;
      managed?: ManagedLaunch;
    } & Work)
  | ({ kind: "exec" /** Set for a remote caller. */; remote?: { isAdmin: boolean } } & Work)
  | {
      kind: "start";
      config: Config;
      autostop: Autostop | "off" | null;
      retryUntilUp: boolean;
      force: boolean;
    }
  | ({ kind: "stop" } & Shutdown)
  | ({ kind: "down"; purge: boolean; discardWrites?: boolean; isByJob?: true } & Shutdown)
  | { kind: "autostop"; autostop: Autostop | null };

export interface RequestRecord {
  id: string;
  clusterName: string;
  kind: Order["kind"];
  user: User;
  /** The user's role when they asked. Missing on what a job or a service asks for itself. */
  role?: Role;
  command: string | null;
  status: RequestStatus;
  /** Dropped when the request ends, since it may hold secrets. */
  order: Order | null;
  /** The places that have failed in this round of failover. */
  attempts: Attempt[];
  found?: Found;
  /** Noted before the job is sent. From then on it may go to that cluster only, or it could run twice. */
  submittedTo: {
    clusterId: string;
    withSetup: boolean;
    envs: Record<string, string>;
    commit: string | null;
  } | null;
  jobId: number | null;
  /** Set as soon as it is known, which is before the request has been undone and has ended. */
  failure: Failure | null;
  createdAt: number;
  finishedAt: number | null;
}

/** What a launch has seen of its cluster at some time. */
export interface Found {
  /** Whether there was one to resize, other than one that this launch has made. */
  wasThere?: boolean;
  wasDown?: true;
  wasStopped?: true;
}

export interface QueuedRequest extends RequestRecord {
  isCancelled: boolean;
}

export interface NewEvent {
  clusterName: string;
  clusterId: string | null;
  requestId: string | null;
  managedJob?: number;
  at: number;
  type: TimelineEvent["type"];
  message: string;
  failure: Failure | null;
}

/** A cluster that is gone, for `cost-report`. */
export interface PastCluster extends Pick<ClusterRecord, "id" | "name" | "user" | "launchedAt" | "usage"> {
  offer: Offer;
  nodes: number;
  removedAt: number;
}
