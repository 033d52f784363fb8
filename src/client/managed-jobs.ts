import { ignore } from "../base/async.ts";
import type { PreviewBody, Progress } from "../protocol/api.ts";
import type {
  AcceptedJobs,
  JobCancelBody,
  JobCancelResult,
  JobExplanation,
  JobLaunchBody,
  JobPreview,
  JobQueueQuery,
  JobQueueReport,
  ManagedTask,
  ManagedTaskLog,
} from "../protocol/managed-jobs.ts";
import { type Connection, newRequestId } from "./connection.ts";
import { followLog, type LogOptions } from "./follow-log.ts";
import { jsonLines } from "./json-lines.ts";
import { isDropped } from "./link.ts";

/** Jobs that Aloft launches, recovers and cleans up after. */
export class ManagedJobs {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** What a launch would do. Nothing is created. */
  preview(body: PreviewBody): Promise<JobPreview> {
    return this.#connection.postTask("/api/jobs/preview", "preview", body);
  }

  /** Returns once the jobs are stored and their files copied. `onProgress` hears of uploads to buckets. */
  async launch(
    job: Omit<JobLaunchBody, "request_id">,
    onProgress?: (progress: Progress) => void,
  ): Promise<AcceptedJobs> {
    const body = { ...job, request_id: await newRequestId() };
    const over = new AbortController();
    // The launch does not depend on its progress being seen.
    if (onProgress) this.#followUploads(body.request_id, onProgress, over.signal).catch(ignore);
    try {
      return await this.#connection.postTask("/api/jobs", "launch", body, { onProgress });
    } finally {
      over.abort();
    }
  }

  async #followUploads(id: string, onProgress: (progress: Progress) => void, signal: AbortSignal) {
    const path = `/api/jobs/submissions/${id}/progress`;
    const response = await this.#connection.stream({ method: "GET", path, signal, endless: true });
    for await (const progress of jsonLines<Progress>(response)) onProgress(progress);
  }

  /** A new job from the files and settings of one that did not succeed. */
  async retry(job: number): Promise<AcceptedJobs> {
    const body = { request_id: await newRequestId() };
    return this.#connection.json({ method: "POST", path: `/api/jobs/${job}/retry`, body });
  }

  async queue({ ids, ...query }: JobQueueQuery = {}): Promise<JobQueueReport> {
    // A query string cannot tell an empty list from none.
    if (ids?.length === 0 || query.statuses?.length === 0) return { tasks: [], counts: {} };
    return this.#connection.json({
      method: "GET",
      path: "/api/jobs",
      query: { ...query, ids: ids?.map(String) },
    });
  }

  cancel(body: JobCancelBody): Promise<JobCancelResult> {
    return this.#connection.json({ method: "POST", path: "/api/jobs/cancel", body });
  }

  /** Gives the events that came `after` that one. With `wait`, it answers once there are some, the job has ended, or over TCP a while has passed. */
  async why(
    job: number | "latest",
    { signal, ...query }: { after?: number; wait?: boolean; signal?: AbortSignal } = {},
  ): Promise<JobExplanation> {
    const call = { method: "GET", path: `/api/jobs/${job}/why`, signal } as const;
    try {
      return await this.#connection.json({ ...call, query, waits: query.wait });
    } catch (error) {
      if (!isDropped(error)) throw error;
      return this.#connection.json({ ...call, query: { ...query, wait: false } });
    }
  }

  /** Yields one task's output over all its attempts, exactly once, and returns the task as it then is. */
  logs(
    job: number,
    task = 0,
    options: Omit<LogOptions<ManagedTaskLog>, "file" | "rank"> = {},
  ): AsyncGenerator<Buffer, ManagedTask> {
    return followLog<ManagedTaskLog>(this.#connection, `/api/jobs/${job}/tasks/${task}`, options);
  }
}
