// What Aloft asks of a kind of infrastructure. Every method is safe to repeat, and throws only
// `AloftError`s whose class and scope tell failover what to do. test/support/conformance.ts checks this.
import type { Duplex } from "node:stream";
import type { ContainerOrder } from "../agent/container/order.ts";
import type { Build } from "../base/build.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { Config } from "../config/load.ts";
import type { Failure } from "../protocol/failure.ts";
import type { Json, Offer } from "../protocol/offer.ts";
import type { BucketUse } from "../protocol/storage.ts";
import type { Resources, Volume, VolumeMount, VolumeSpec } from "../task/types.ts";

export interface Capabilities {
  /** An offer can still say that it cannot be stopped. */
  stop: boolean;
  /** Of the fields that few providers can honour, those that this one does. A launch refuses the others. */
  honours?: readonly ("image" | "disks" | "acceleratorArgs")[];
  /** How a `docker:` image is run: by the machine's Docker, in a `connect` that is given an order, or by `create`. */
  containers?: "docker" | "own";
  /** Fields of `resources` that mean nothing here. A launch that sets one is warned. */
  inertFields: readonly (keyof Resources)[];
  /** How long a create may take to show in `list`. Until then, an empty listing proves nothing. */
  consistencyMs: number;
  /** How long a machine that is listed as running may take to accept a connection. Default: 0. */
  bootMs?: number;
}

export interface ProviderCheck {
  enabled: boolean;
  /** What was found, a line each. */
  found: string[];
  failures: Failure[];
}

export interface OfferSearch {
  offers: Offer[];
  /**
   * Why places were left out: `infeasible` if they could never serve the request, `capacity` if they are
   * full now, or the class of whatever kept them from being looked at.
   */
  rejections: Failure[];
  /** What the user should know about the offers, such as that their prices are old. */
  notes?: string[];
}

/** The GPUs of one model on one of the user's own machines, as they are now. */
export interface GpuStock {
  /** The pool, context or cluster. */
  region: string | null;
  node: string;
  cpus: number | null;
  memoryGb: number | null;
  model: string;
  deviceMemoryGb: number | null;
  total: number;
  free: number;
}

/** One set of machines. It is recorded before `create` is called, and until they are known to be gone. */
export interface Allocation {
  /** A UUID, and the idempotency key of the create. */
  id: string;
  /** Labels every machine, so that two installations in one account leave each other alone. */
  installation: string;
  clusterName: string;
  /** Lower-case letters, digits and hyphens; at most 35 characters; never used twice. */
  nameOnCloud: string;
  /** How many machines: the task's `num_nodes` times the offer's `hosts`. */
  nodes: number;
  offer: Offer;
  labels: Record<string, string>;
  /** What the task asked for, such as its image. Absent in an allocation that was discovered. */
  resources?: Resources;
  /** What every node mounts. Absent if there is nothing. `delete` removes the ephemeral ones, and no others. */
  volumes?: VolumeMount[];
  /** The provider's own notes, as last given to `Operation.record`. Null at first. */
  notes: Json;
}

export interface Machine {
  id: string;
  /** The head is 0. */
  index: number;
  /** `changing` is on the way to running or stopped. `broken` still exists but will not get there. */
  state: "running" | "stopped" | "changing" | "broken";
  /** The address by which the cluster's other nodes reach it. */
  internalIp: string;
  /** The address by which the user reaches it. */
  externalIp: string;
  /**
   * Why it does not run, if the provider knows. The class `task` blames the job, as for running out of memory,
   * and the code `machine_failed` does once it keeps happening.
   */
  cause?: Failure;
}

export type Endpoints = Record<string, string | null>;

export interface Operation {
  config: Config;
  signal: AbortSignal;
  /** Stores `allocation.notes` durably. Call it before doing anything that the allocation alone would not find again. */
  record(notes: Json): Promise<void>;
  progress(message: string, bytes: number, totalBytes: number): void;
  /** Says what a create is waiting for, such as its turn in a queue. It shows in `status` and `why`. */
  waiting?(message: string): Promise<void>;
  /** Has `connect` make the node's container first, unless it is made. */
  container?: ContainerOrder;
}

export interface VolumeCondition {
  /** Why it cannot be mounted now. */
  problem: Failure | null;
  /** Whatever has it mounted, under the provider's names, whether Aloft's or not. */
  users: string[];
}

export interface VolumeDriver {
  readonly types: readonly string[];
  /** Settles where the volume goes and under what name, and throws what `create` would. Nothing is made. */
  plan(spec: VolumeSpec, identity: Pick<Volume, "id" | "installation">, config: Config): Promise<Volume>;
  create(volume: Volume, config: Config): Promise<void>;
  /** Throws rather than give a partial answer. */
  inspect(volume: Volume, signal: AbortSignal): Promise<VolumeCondition>;
  /** Resolves when its storage is gone. After `permission` or `invalid_request`, that is untouched. */
  delete(volume: Volume): Promise<void>;
  /** A sentence for each piece of storage that `create` made for the installation, and that `recorded` then lacks. */
  strays(installation: string, config: Config, recorded: () => Promise<Volume[]>): Promise<string[]>;
  /** The volumes that come and go with the allocation, found without any network call. */
  ephemeralOf(allocation: Allocation): Promise<Volume[]>;
}

export interface Provider {
  readonly capabilities: Capabilities;
  /** Without it, a task that has `volumes` is refused here. */
  readonly volumes?: VolumeDriver;

  /** The places that are configured, such as `["ssh/lab"]`, found without any network call. Empty: not enabled. */
  places(config: Config): Promise<string[]>;
  /** Tests credentials and reach. */
  check(config: Config): Promise<ProviderCheck>;
  /** The identity in use now. A cluster is touched only under the one that made it. Null if there are no accounts. */
  account(config: Config): Promise<string | null>;
  /** A place where the nodes could not mount all of `volumes` is a rejection. */
  offers(request: Resources, nodes: number, config: Config, volumes?: VolumeMount[]): Promise<OfferSearch>;
  /** For providers with a fixed stock. `region` narrows it to one pool, context or cluster. */
  gpus?(region: string | null, config: Config): Promise<{ stock: GpuStock[]; failures: Failure[] }>;

  /**
   * Resolves when all the nodes run. After an error some may exist, and the caller deletes them, unless its code
   * is `nothing_created`. Give that when the first request was turned away: a delete would be turned away too.
   */
  create(allocation: Allocation, operation: Operation): Promise<Machine[]>;
  /** Every machine that exists. Throws rather than give a partial answer. */
  list(allocation: Allocation, operation: Operation): Promise<Machine[]>;
  start(allocation: Allocation, operation: Operation): Promise<Machine[]>;
  stop(allocation: Allocation, operation: Operation): Promise<void>;
  /** Resolves when nothing made for the allocation is left. What is already gone is no error. */
  delete(allocation: Allocation, operation: Operation): Promise<void>;
  /**
   * Makes the nodes from index `from` on, and gives every machine once all run. `allocation.nodes` is the new size.
   * It never makes or starts an earlier node. Errors are as for `create`, and the caller then shrinks it back.
   * A provider has both this and `shrink`, or its clusters cannot be resized.
   */
  grow?(allocation: Allocation, from: number, operation: Operation): Promise<Machine[]>;
  /**
   * Resolves when nothing is left of the nodes from index `to` on, whether they ran, were stopped or were never made.
   * `allocation.nodes` is still the old size. The others are untouched, and a later `grow` may use the indexes again.
   */
  shrink?(allocation: Allocation, to: number, operation: Operation): Promise<void>;
  /** A sentence on why this allocation cannot be brought to `nodes`, found without any network call. */
  whyFixed?(allocation: Allocation, nodes: number, config: Config): Promise<string | undefined>;
  /**
   * What the head left, as JSON, of how its managed jobs ended. It lasts until `delete`, which ends the head first.
   * A later head of the same allocation does not hide it. Null if there is none. Throws if that cannot be told, since a finished job would be run again.
   */
  lastWords(allocation: Allocation, operation: Operation): Promise<string | null>;
  /**
   * Why machines are being taken or have gone, where `list` cannot say since nothing is left of them. It may wait a
   * few seconds for a report that is on its way. Null if the reason is not known.
   */
  whyLost?(allocation: Allocation, operation: Operation): Promise<Failure | null>;
  /**
   * Lets the world reach the head's ports, given as ranges such as `8000-8010`. Each launch that has ports calls
   * it with all that the cluster has been asked for. `delete` removes what it makes.
   */
  openPorts?(allocation: Allocation, ports: string[], operation: Operation): Promise<void>;
  /** The address of each open port, or null while it has none. Default: the head's `externalIp` and the port. */
  endpoints?(allocation: Allocation, ports: string[], operation: Operation): Promise<Endpoints>;
  /**
   * Lets the nodes' own identity use those buckets, and tells for each whether that was granted. Call it once the
   * machines exist, with an operation that records. It never takes an earlier grant back, which `delete` does.
   *
   * - Pass `s3` only for AWS's own: a bucket of that name at another endpoint cannot be told from it.
   * - False is no error. The bucket is another cloud's or may not be shared, and `waiting` is told why not. An
   *   identity that the user supplied is never changed, so it gives false, though it may have access already.
   * - True is not yet access. A grant spreads in seconds on AWS, in two to seven minutes or more on GCP, and in up
   *   to ten on Azure, and until then requests are denied on and off. A rule that denies, such as a bucket's own
   *   policy, still wins. So try it from each node, and keep another login at hand.
   * - It covers a bucket's objects. rclone must neither check for the bucket nor set an ACL.
   */
  shareBuckets?(allocation: Allocation, uses: BucketUse[], operation: Operation): Promise<boolean[]>;
  /** Everything that carries the installation's label, in a form that `delete` accepts. */
  discover(installation: string, config: Config): Promise<{ allocations: Allocation[]; failures: Failure[] }>;

  /**
   * A byte stream to the machine's agent, which is delivered, started or upgraded first if need be.
   * A broken path is `unreachable` (or `auth`), naming the hop: thrown, or as the stream's error.
   */
  connect(allocation: Allocation, machine: Machine, operation: Operation): Promise<Duplex>;
  /** The agent's pid, where the machine is this one. */
  agentPid?(machine: Machine): number | null;
  /** The names by which this provider itself calls `ssh`. No cluster's SSH alias may take one over. */
  hostNames?(config: Config): Promise<string[]>;
}

/** What a provider is given when it is first used. */
export interface ProviderContext {
  home: string;
  catalog: Catalog;
  /** The agent's bundle, which goes to every node. */
  agent: { content: Buffer; build: Build };
}

/** For `discover`. Each machine says how many there were when it was made, and the largest number covers them all. */
export function widestOfEach(allocations: Allocation[]): Allocation[] {
  const widest = new Map<string, Allocation>();
  for (const found of allocations)
    if (found.nodes >= (widest.get(found.id)?.nodes ?? 0)) widest.set(found.id, found);
  return [...widest.values()];
}
