// Options are in camel case. Results have the keys that the HTTP API and `-o json` have, and times in Unix seconds.
import type { CancelResult, Cluster, Explanation, Job, Progress, TimelineEvent } from "../protocol/api.ts";
import type { JobExplanation, ManagedJobStatus, ManagedTask } from "../protocol/managed-jobs.ts";
import type { ServiceInfo, UpdateMode } from "../protocol/services.ts";

export interface AloftOptions {
  /** A team's server, or `local` for this machine's own. Default: ALOFT_ENDPOINT, the saved login, or else `local`. */
  endpoint?: string;
  /** Default: ALOFT_TOKEN, or the one that was saved for this endpoint. */
  token?: string;
  /** Certificates to trust for the endpoint. Default: ALOFT_CA_FILE, or those that were saved for it. */
  caFile?: string;
  /** Default: ALOFT_HOME, or `~/.aloft`. */
  home?: string;
}

export interface CallOptions {
  /** Rejects the call with the signal's reason. Work that the server has accepted goes on. */
  signal?: AbortSignal;
}

export interface ChangeOptions extends CallOptions {
  /** Told of each step, of warnings, and of the bytes of uploads. */
  onEvent?: (event: TimelineEvent | Progress) => void;
}

/** A task file's path, its text, or the object that the text would spell. */
export type Task = { file: string } | { yaml: string } | { spec: Record<string, unknown> };

export interface TaskOptions extends ChangeOptions {
  /** What relative paths resolve against, and where `.sky.yaml` is looked for. Default: the current folder. */
  cwd?: string;
  /** These override the task, as the flags of the same names do. */
  name?: string;
  infra?: string;
  gpus?: string;
  envs?: Record<string, string>;
  secrets?: Record<string, string>;
}

export interface LogOptions extends CallOptions {
  /** Go on until the job ends. Default: true. */
  follow?: boolean;
  /** Start this many lines before the end. */
  tail?: number;
}

export interface ListOptions extends CallOptions {
  /** Everyone's on a team's server, and not only yours. */
  allUsers?: boolean;
}

export interface Launched {
  /** Null if the task has nothing to run. */
  job_id: number | null;
  request_id: string;
}

/** Where a job is asked for, null stands for a launch that started none, and is refused with `not_found`. */
export interface Clusters {
  /** `names` may hold the patterns `*`, `?` and `[…]`. */
  list(options?: ListOptions & { names?: string[]; refresh?: boolean }): Promise<Cluster[]>;
  /** Makes or reuses the cluster, without asking. Resolves once the task's job is submitted. */
  launch(
    cluster: string,
    task: Task,
    options?: TaskOptions & { retryUntilUp?: boolean; idleMinutesToAutostop?: number; down?: boolean },
  ): Promise<Launched>;
  /** Runs a task on a cluster that is up, with no `setup`. Resolves once its job is submitted. */
  exec(cluster: string, task: Task, options?: TaskOptions): Promise<Launched>;
  start(cluster: string, options?: ChangeOptions): Promise<void>;
  stop(cluster: string, options?: ChangeOptions): Promise<void>;
  /** Resolves once nothing of the cluster is left, as it does if there is no such cluster. */
  down(cluster: string, options?: ChangeOptions): Promise<void>;
  /** The cluster's jobs, newest first. */
  queue(cluster: string, options?: CallOptions): Promise<Job[]>;
  /** The job's output, exactly once, in pieces that need not end where lines do. */
  logs(cluster: string, job: number | null, options?: LogOptions): AsyncIterable<string>;
  /** Resolves when the job has ended, whether or not it succeeded. */
  wait(cluster: string, job: number | null, options?: CallOptions): Promise<Job>;
  cancel(cluster: string, jobs: number[], options?: CallOptions): Promise<CancelResult>;
  why(cluster: string, options?: CallOptions): Promise<Explanation>;
}

/** Jobs that Aloft launches, recovers and cleans up after. */
export interface Jobs {
  /** One entry for each task of a job, the newest job first. `limit` counts jobs. */
  list(
    options?: ListOptions & { ids?: number[]; statuses?: ManagedJobStatus[]; limit?: number },
  ): Promise<ManagedTask[]>;
  /** Resolves once the job is stored. `job_ids` has `numJobs` ids, of which `job_id` is the first. */
  launch(
    task: Task,
    options?: TaskOptions & { numJobs?: number; maxParallel?: number },
  ): Promise<{ job_id: number; job_ids: number[] }>;
  /** One task's output over all its attempts, exactly once. `task` counts a pipeline's from 0. */
  logs(job: number, options?: LogOptions & { task?: number }): AsyncIterable<string>;
  /** Resolves when the job has ended, whether or not it succeeded. */
  wait(job: number, options?: ChangeOptions): Promise<JobExplanation>;
  cancel(jobs: number[], options?: CallOptions): Promise<CancelResult>;
  why(job: number, options?: CallOptions): Promise<JobExplanation>;
}

export interface Deployed {
  version: number;
  endpoint: string | null;
}

/** Replicas of a task, kept alive behind one endpoint. */
export interface Services {
  list(options?: ListOptions & { names?: string[] }): Promise<ServiceInfo[]>;
  /** Resolves once the endpoint exists, which is before any replica is ready. */
  up(service: string, task: Task, options?: TaskOptions): Promise<Deployed>;
  /** Resolves once the new version is stored. */
  update(service: string, task: Task, options?: TaskOptions & { mode?: UpdateMode }): Promise<Deployed>;
  /** Resolves once nothing of the service is left, as it does if there is no such service. */
  down(service: string, options?: ChangeOptions): Promise<void>;
}
