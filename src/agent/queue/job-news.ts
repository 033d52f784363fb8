// What the server learns about a managed job: by asking, or from what a node that removed itself left behind.

import { buffer } from "node:stream/consumers";
import { NEVER_ABORTED } from "../../base/async.ts";
import { readGrowingFile } from "../../base/growing-file.ts";
import type { CallRequest, JobNews, LastWords } from "../../protocol/agent.ts";
import type { Notices } from "../notices.ts";
import type { Head } from "./head.ts";
import type { JobLogs } from "./job-logs.ts";
import type { JobQueue } from "./job-queue.ts";
import type { JobRecord } from "./job-store.ts";

const MAX_LOG_BYTES = 2 ** 20;
const NO_SUCH_JOB: JobNews = { job: null, log: { start: 0, size: 0, data: "" }, isOver: true };

export class JobReporter {
  readonly #head: Head;
  readonly #queue: JobQueue;
  readonly #logs: JobLogs;
  readonly #notices: Notices;

  constructor(head: Head, queue: JobQueue, logs: JobLogs, notices: Notices) {
    this.#head = head;
    this.#queue = queue;
    this.#logs = logs;
    this.#notices = notices;
  }

  /** Answers once there is something that the caller has not seen, or after `waitMs`. */
  async watch(request: CallRequest<"watchJob">, callerLeft: AbortSignal): Promise<JobNews> {
    const { submissionId, offset, seenStatus, waitMs } = request;
    const job = this.#queue.submitted(submissionId);
    if (!job) return NO_SUCH_JOB;
    const hasOutput = () => offset !== null && this.#logs.merged(job).size() > offset;
    const until = performance.now() + waitMs;
    while (job.status === seenStatus && !hasOutput() && !this.#isOver(job) && !callerLeft.aborted) {
      const timeoutMs = until - performance.now();
      if (timeoutMs <= 0) break;
      const woken = new AbortController();
      const { signal } = woken;
      const liveLog = this.#queue.runOf(job.id)?.log;
      await Promise.race([
        this.#head.store.changes.next({ signal, timeoutMs }),
        this.#notices.changes.next({ signal }),
        ...(liveLog ? [liveLog.changed(signal)] : []),
      ]);
      woken.abort(null);
    }
    return this.#news(job, offset ?? Infinity);
  }

  /** Resolves once a managed job has succeeded, and its log is whole. */
  async nextSuccess(): Promise<void> {
    const { store } = this.#head;
    const hasSucceeded = (job: Readonly<JobRecord>) =>
      job.header.managed && job.status === "SUCCEEDED" && job.isLogComplete;
    await store.changes.until(() => store.all().some(hasSucceeded));
  }

  /** Undefined if the node has had no managed job. */
  async lastWords(maxLogBytes: number, leftAt: number | null): Promise<LastWords | undefined> {
    const jobs: LastWords["jobs"] = [];
    for (const job of this.#head.store.all().filter(({ header }) => header.managed)) {
      const news = await this.#news(job, Math.max(0, this.#logs.merged(job).size() - maxLogBytes));
      jobs.push({ submissionId: job.header.submissionId, ...news });
    }
    return jobs.length > 0 ? { leftAt, jobs } : undefined;
  }

  #isOver(job: Readonly<JobRecord>): boolean {
    // What a script started may still be saving its work after the script itself has gone.
    const isCheckpointing = !job.isSettled || this.#notices.areHooksRunning;
    return job.isLogComplete && !(this.#notices.current && isCheckpointing);
  }

  async #news(job: Readonly<JobRecord>, offset: number): Promise<JobNews> {
    // Read before the size, so that a job that is over is never given with an earlier size.
    const state = { job: this.#queue.describe(job), isOver: this.#isOver(job) };
    const log = this.#logs.merged(job);
    const size = log.size();
    const start = Math.min(offset, size);
    const part = { ...log, size: () => Math.min(size, start + MAX_LOG_BYTES) };
    const data = await buffer(readGrowingFile(part, { offset: start, follow: false, signal: NEVER_ABORTED }));
    return { ...state, log: { start, size, data: data.toString("base64") } };
  }
}
