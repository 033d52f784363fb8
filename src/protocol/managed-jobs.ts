// The API's bodies about managed jobs. As in api.ts, their keys are public and times are Unix seconds.
import type { CancelResult, ExecBody, PlanRow, TimelineEvent } from "./api.ts";
import type { Failure } from "./failure.ts";
import type { LogExtent } from "./logs.ts";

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

/** SkyPilot's keys for what Aloft has none of: pools, groups, batches, controllers and their files. */
export interface UnusedTaskKeys {
  task_job_id: number | null;
  priority_class: string | null;
  pool: string | null;
  pool_hash: string | null;
  job_id_on_pool_cluster: number | null;
  is_job_group: boolean;
  is_primary_in_job_group: boolean | null;
  root_job_id: number | null;
  parent_job_id: number | null;
  parent_task_id: number | null;
  dynamic_task_index: number | null;
  is_batch: boolean;
  batch_total_batches: number | null;
  batch_completed_batches: number | null;
  controller_pid: number | null;
  controller_pid_started_at: number | null;
  dag_yaml_path: string | null;
  env_file_path: string | null;
  original_user_yaml_path: string | null;
  internal_services: Record<string, string> | null;
  links: Record<string, string>;
}

/** Where a task runs, or where it ended. All are null while it has no machines to run on. */
export interface TaskPlace {
  infra: string | null;
  cloud: string | null;
  region: string | null;
  zone: string | null;
  cluster_resources: string | null;
  cluster_resources_full: string | null;
  /** For each node. */
  accelerators: Record<string, number> | null;
  labels: Record<string, string> | null;
  cluster_name_on_cloud: string | null;
  /** Joined by commas, the head first. */
  node_names: string | null;
}

/** One task of a job. */
export interface ManagedTask extends TaskPlace, UnusedTaskKeys {
  job_id: number;
  task_id: number;
  workspace: string;
  job_name: string;
  task_name: string;
  /** What was asked for, such as `1x[L4:1]`. */
  resources: string;
  submitted_at: number;
  /** `submitted_at` as a name, such as `sky-2027-01-31-18-00-00-123000`. */
  run_timestamp: string;
  start_at: number | null;
  /** When its latest attempt began, which for the first is `start_at`. */
  last_recovered_at: number | null;
  end_at: number | null;
  /** Seconds on machines, over all attempts. */
  job_duration: number;
  recovery_count: number;
  status: ManagedJobStatus;
  /** Of the job as a whole. */
  job_status: ManagedJobStatus;
  /** How a job's tasks follow each other. */
  execution: "serial";
  /** The command line that submitted it, up to 500 characters, with the values of secrets and variables left out. */
  entrypoint: string | null;
  /** Only with `verbose`, for its owner or an admin, and while the job can run or be retried. Secrets are redacted. */
  user_yaml: string | null;
  current_cluster_name: string | null;
  /** Both addresses of each of that cluster's nodes, the head first. */
  internal_external_ips: [string, string][] | null;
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
  submitted_after?: number;
  submitted_before?: number;
  /** Where they run, or last ran: `CLOUD[/REGION[/ZONE]]`, any part of which may be `*`. */
  infra?: string;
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
  /** Fills `user_yaml`. */
  verbose?: boolean;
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

export interface ManagedTaskLog extends LogExtent {
  job: ManagedTask;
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
