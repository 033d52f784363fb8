// Serves a job's logs: the merged one, or one rank's own, wherever in the cluster that is.
import { join } from "node:path";
import { fileSize, type GrowingFile, readGrowingFile, tailOffset } from "../../base/growing-file.ts";
import { type CallRequest, nodeLabel, type StreamRequest } from "../../protocol/agent.ts";
import type { JobLog } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import type { Head } from "./head.ts";
import type { JobQueue } from "./job-queue.ts";
import type { JobRecord } from "./job-store.ts";
import { begunRanks, logFolder, type Rank } from "./ranks.ts";

type Choice = { file?: string; rank?: number };
const isMerged = ({ file, rank }: Choice) => rank === undefined && (file === undefined || file === "run.log");

export class JobLogs {
  readonly #head: Head;
  readonly #queue: JobQueue;

  constructor(head: Head, queue: JobQueue) {
    this.#head = head;
    this.#queue = queue;
  }

  async describe(request: CallRequest<"jobLog">): Promise<JobLog> {
    const record = this.#find(request.job);
    // Read before the size, so that a complete log is never given with an earlier size.
    const { isLogComplete: complete } = record;
    const job = this.#queue.describe(record);
    const files = begunRanks(record, this.#head.topology()).map((rank) => rank.logName);
    if (isMerged(request)) {
      const log = this.merged(record);
      const size = log.size();
      return { job, files, complete, size, start: await tailOffset(log.path, size, request.tail) };
    }
    const rank = this.#rank(record, request);
    const extent = rank ? await this.#host(rank).logExtent(rank.step, request.tail) : { start: 0, size: 0 };
    return { job, files, complete, ...extent };
  }

  async *read(request: StreamRequest<"log">, signal: AbortSignal): AsyncGenerator<Buffer> {
    const job = this.#find(request.job);
    const { offset, follow } = request;
    const until = async (condition: () => unknown) => {
      while (follow && !condition() && !job.isLogComplete && !signal.aborted) {
        await this.#head.store.changes.next({ signal });
      }
    };
    if (isMerged(request)) {
      await until(() => job.phase);
      const log = this.merged(job);
      if (!log.isComplete() || log.size() > offset) yield* readGrowingFile(log, { offset, follow, signal });
      return;
    }
    await until(() => this.#rank(job, request));
    const rank = this.#rank(job, request);
    if (!rank) return;
    yield* this.#host(rank).output(rank.step, { offset, follow: follow && !job.isLogComplete, signal });
    // A step that has printed nothing may not have begun, and the reader then asks again. Any other has ended.
    if ((await this.#host(rank).logExtent(rank.step)).size > 0) await until(() => false);
    else if (follow && !job.isLogComplete) await this.#head.store.changes.next({ signal, timeoutMs: 100 });
  }

  #find(id: number | "latest"): Readonly<JobRecord> {
    const { store, topology } = this.#head;
    const job = id === "latest" ? store.all().at(-1) : store.get(id);
    if (job) return job;
    const cluster = topology().cluster.cluster_name;
    throw failure("not_found", `Cluster ${cluster} has no ${id === "latest" ? "jobs" : `job ${id}`}.`, {
      code: "job_not_found",
      next: `\`aloft queue ${cluster}\` lists its jobs.`,
    });
  }

  merged(job: Readonly<JobRecord>): GrowingFile {
    const path = join(this.#head.node.layout.logs, logFolder(job), "run.log");
    const settled = { path, size: () => fileSize(path), isComplete: () => true, changed: async () => {} };
    return this.#queue.runOf(job.id)?.log ?? settled;
  }

  /** Undefined for a rank that has not begun. */
  #rank(job: Readonly<JobRecord>, { file, rank }: Choice): Rank | undefined {
    const begun = begunRanks(job, this.#head.topology());
    if (rank !== undefined && rank < job.header.nodes) {
      return begun.find((candidate) => candidate.phase === "run" && candidate.rank === rank);
    }
    const named = begun.find((candidate) => candidate.logName === file);
    if (named) return named;
    const message =
      rank === undefined
        ? `Job ${job.id} has no log named ${file}.`
        : `Job ${job.id} has no rank ${rank}: its last is ${job.header.nodes - 1}.`;
    throw failure("invalid_request", message);
  }

  #host(rank: Rank) {
    if (rank.node >= this.#head.topology().nodes.length) {
      throw failure("not_found", `That log was on ${nodeLabel(rank.node)}, which has been removed.`, {
        next: "The job's merged log holds its lines too.",
      });
    }
    return this.#head.workers.steps(rank.node, { limitMs: () => 5000 });
  }
}
