// The API's bodies about managed jobs. As in api.ts, their keys are public and times are Unix seconds.
import type { CancelResult, ExecBody, PlanRow, TimelineEvent } from "./api.ts";
import type { Failure } from "./failure.ts";

const UNFINISHED = ["PENDING", "STARTING", "RUNNING", "RECOVERING", "CANCELLING"] as const;
const FINAL = [
  "SUCCEEDED",
  "CANCELLED",
  "FAILED",
  "FAILED_SETUP",
  "FAILED_PRECHECKS",
  "FAILED_NO_RESOURCE",
  "FAILED_CONTROLLER",
] as const;
export const MANAGED_JOB_STATUSES = [...UNFINISHED, ...FINAL] as const;
export type ManagedJobStatus = (typeof UNFINISHED)[number] | (typeof FINAL)[number];

export function isFinal(status: ManagedJobStatus): boolean {
  return !UNFINISHED.some((unfinished) => unfinished === status);
}

export const MAX_ARRAY_SIZE = 10_000;

export interface JobLaunchBody extends ExecBody {
  num_jobs?: number;
  max_parallel?: number;
  /** Overrides the setting `jobs.webhook`. */
  webhook?: string;
}

export interface JobPreview {
  name: string;
  tasks: { name: string; num_nodes: number; candidates: PlanRow[]; notes: string[] }[];
  /** Why the job would fail its prechecks. */
  failure: Failure | null;
  /** The URLs of the buckets that would be created. */
  new_buckets: string[];
  warnings: string[];
}

export interface AcceptedJobs {
  job_ids: number[];
  warnings: string[];
}

/** One task of a job. */
export interface ManagedTask {
  job_id: number;
  task_id: number;
  workspace: string;
  job_name: string;
  task_name: string;
  /** What was asked for, such as `1x[L4:1]`. */
  resources: string;
  submitted_at: number;
  start_at: number | null;
  end_at: number | null;
  /** Seconds on machines, over all attempts. */
  job_duration: number;
  recovery_count: number;
  status: ManagedJobStatus;
  /** Of the job as a whole. */
  job_status: ManagedJobStatus;
  pool: string | null;
  is_primary_in_job_group: boolean | null;
  batch_total_batches: number | null;
  batch_completed_batches: number | null;
  current_cluster_name: string | null;
  job_id_on_pool_cluster: number | null;
  infra: string | null;
  cloud: string | null;
  region: string | null;
  zone: string | null;
  cluster_resources: string | null;
  /** `DONE` once nothing is left to clean up. */
  schedule_state: "WAITING" | "LAUNCHING" | "ALIVE" | "ALIVE_BACKOFF" | "DONE";
  /** The most telling of `failure_reason`, `waiting_for` and `cleanup_failure`. */
  details: string | null;
  waiting_for: string | null;
  /** Since when its head has not answered. The job may well be running. */
  unreachable_since: number | null;
  failure_reason: string | null;
  failure: Failure | null;
  /** Why a cluster of the job has not been removed yet. */
  cleanup_failure: Failure | null;
  /** Until when `current_cluster_name` is kept after a failure. */
  kept_until: number | null;
  metadata: Record<string, string>;
  user_name: string;
  user_hash: string;
  priority: number;
  job_rank: number;
  num_jobs: number;
  retry_of: number | null;
  /** US dollars so far, at list prices. */
  cost: number;
  deadline: DeadlineReport | null;
}

export interface DeadlineReport {
  due_at: number;
  /** Seconds, by the task's own `duration`. */
  work_left: number;
  /** Seconds that could still be lost with the deadline met. */
  slack: number;
  market: "spot" | "on_demand" | null;
  /** What the work so far would have cost on on-demand machines. */
  on_demand_cost: number | null;
}

export interface JobQueueQuery {
  statuses?: ManagedJobStatus[];
  skip_finished?: boolean;
  /** By the time of submission. */
  after?: number;
  before?: number;
  name?: string;
  /** Anyone's. */
  ids?: number[];
  /** A part of the name, in any case. */
  search?: string;
  /** Those of the user of this name, in place of the caller's. */
  user?: string;
  all_users?: boolean;
  /** For the next page: the last id of the one before. */
  before_id?: number;
  /** Counts jobs, not tasks. */
  limit?: number;
}

export interface JobQueueReport {
  /** The newest job first, and its tasks in order. */
  tasks: ManagedTask[];
  /** How many jobs match, whatever `limit` and `before_id` are. */
  counts: Partial<Record<ManagedJobStatus, number>>;
}

export interface JobExplanation {
  job_id: number;
  name: string;
  status: ManagedJobStatus;
  /** Nothing is left to do for it, so `events` will not grow. */
  done: boolean;
  waiting_for: string | null;
  failure_reason: string | null;
  failure: Failure | null;
  next: string | null;
  tasks: ManagedTask[];
  events: TimelineEvent[];
}

export interface ManagedTaskLog {
  job: ManagedTask;
  /** The byte at which `tail` begins. */
  start: number;
  size: number;
  complete: boolean;
}

export interface JobCancelResult extends CancelResult {
  /** Jobs that had ended but still had machines, which now go. */
  freed: number[];
}

/** Exactly one of `job_ids`, `name` and `all`. */
export interface JobCancelBody {
  job_ids?: number[];
  name?: string;
  all?: boolean;
  /** `name` and `all` reach everyone's jobs, and not only the caller's. For admins. */
  all_users?: boolean;
  graceful?: boolean;
  graceful_timeout?: number;
}
