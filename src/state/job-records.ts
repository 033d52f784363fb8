// What the server stores about managed jobs. As in records.ts, changing any of this takes a migration.
import type { Config } from "../config/load.ts";
import type { Failure } from "../protocol/failure.ts";
import type { ManagedJobStatus } from "../protocol/managed-jobs.ts";
import type { Json, Offer } from "../protocol/offer.ts";
import type { Machine } from "../providers/provider.ts";
import type { User, Work } from "./records.ts";

/** What was submitted. The jobs of an array, and retries, share one. It holds secrets, and goes when none needs it. */
export interface JobSpec {
  id: string;
  /** `planned` is where a pipeline that hands data on costs least in all. */
  tasks: (Work & { config: Config; yaml: string; planned?: Offer })[];
  webhook: string | null;
  command: string | null;
}

export interface JobRecord {
  id: number;
  specId: string;
  name: string;
  user: User;
  /** The start of the command line that submitted it. The spec has all of it, but does not last. */
  command?: string;
  priority: number;
  submittedAt: number;
  /** `first` is the id of the array's first job. A retry keeps its rank, and is not counted against the limit. */
  array: { first: number; rank: number; size: number; maxParallel: number | null };
  retryOf: number | null;
  /** They run in this order. */
  tasks: TaskRecord[];
  /** Clusters that are no longer needed, and not yet known to be gone. */
  leftovers: Leftover[];
}

export interface TaskRecord {
  name: string;
  /** SKYPILOT_TASK_ID. */
  taskId: string;
  /** Such as `1x[L4:1]`. */
  requested: string;
  commit: string | null;
  status: ManagedJobStatus;
  /** Why it did not succeed. Written once. */
  failure: Failure | null;
  startedAt: number | null;
  endedAt: number | null;
  /** Set from when it needs machines until it has them. `cause` is why the last launch failed. */
  waiting: { since: number; cause: Failure | null } | null;
  attempt: Attempt | null;
  /** Machines got while the attempt goes on, for the task to move to. */
  standby: Berth | null;
  /** Where the last attempt ran, and what ended it. */
  previous: {
    cluster: string;
    offer: Offer;
    nodes: number;
    names?: MachineNames;
    cause: Failure | null;
  } | null;
  /** The latest attempts that ran and have ended, oldest first. Absent until there is one. */
  history?: PastAttempt[];
  counts: { launches: number; recoveries: number; errorRestarts: number; unexplainedInARow: number };
  /** Of the attempts that have ended. */
  used: { seconds: number; cost: number; logBytes: number };
  pace: Pace | null;
}

export type Market = "spot" | "on_demand";

/** A cluster that a task has asked for. It is recorded before the request is made. */
export interface Berth {
  cluster: string;
  requestId: string;
  /** Null: as the task's resources say. */
  market: Market | null;
  askedAt: number;
  machines: { offer: Offer; nodes: number; billedSince: number; names?: MachineNames } | null;
}

/** What machines go by at their provider. The cluster's own record goes when they do. */
export interface MachineNames {
  nameOnCloud: string;
  labels: Record<string, string>;
  /** The head first. */
  nodes: Pick<Machine, "id" | "internalIp" | "externalIp">[];
}

export interface Attempt extends Berth {
  /** Set once the job may have reached the cluster. From then on only evidence ends the attempt. */
  sent: {
    at: number;
    /** Where its output begins in the task's log. */
    logStart: number;
    /** The log's size when it was found to have a gap. */
    gapAt: number | null;
    /** When `run` was first seen under way. */
    workingSince: number | null;
    /** When it was last known to be alive, to within some minutes. */
    seenAt: number;
    unreachable: { since: number; cause: Failure } | null;
    /** Why Aloft is moving the task off these machines. */
    leaving: string | null;
  } | null;
}

export interface PastAttempt {
  number: number;
  waitingSince: number;
  startedAt: number;
  endedAt: number;
  offer: Offer;
  nodes: number;
  cost: number;
  /** Why the task had to start over. Null if the task ended with this attempt. */
  setback: { kind: "lost" | "moved" | "failed"; cause: Failure } | null;
}

export interface Leftover {
  cluster: string;
  /** Of its `down`. */
  requestId: string;
  keepUntil: number | null;
  /** Whether the next attempt must wait until it is gone, because something may still be running on it. */
  holdsUp: boolean;
}

/** How a task stands against its deadline. */
export interface Pace {
  dueAt: number;
  workSeconds: number;
  /** Work that the attempts which have ended are taken to have saved. */
  savedSeconds: number;
  checkpointSeconds: number;
  /** As given, or the longest that was seen if that is more. */
  changeoverSeconds: number;
  /** An hour of all the task's nodes, at the cheapest offer. Null until they have been looked up. */
  prices: { spot: number | null; onDemand: number | null } | null;
  /** The spot policy's memory. */
  history: object;
  /** The zones in that memory, the one last found up first. */
  zones: string[];
  /** Where spot was last had. */
  lastSpot: Offer | null;
  /** No launch on that market is tried before then. */
  notBefore: Record<Market, number>;
}

/** A status change that someone asked to hear of, kept until they have. */
export type Announcement = { jobId: number } & (
  | { kind: "webhook"; url: string; body: Json }
  | { kind: "callback"; script: string; variables: Record<string, string> }
);
