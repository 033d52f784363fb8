// What a simulated script does, and how its job is reported.
//
// `sleep N` is its seconds of work, and `exit N` its ending. With `checkpoint N` it saves that often, and when it is
// given notice, under its SKYPILOT_TASK_ID. The next attempt goes on from there. A replica answers from `warm N`
// seconds after its start, and with `hang N` stops answering N seconds after that.
import type { CallRequest, JobNews } from "../../../src/protocol/agent.ts";
import type { Job } from "../../../src/protocol/api.ts";
import { type Failure, summarize } from "../../../src/protocol/failure.ts";
import { isJobFinished, type JobStatus } from "../../../src/protocol/statuses.ts";
import { SECOND } from "./time.ts";

export interface SimJob extends CallRequest<"submit"> {
  id: number;
  status: JobStatus;
  submittedAt: number;
  startedAt: number | null;
  /** When `run` began. */
  workingSince: number | null;
  endedAt: number | null;
  exitCode: number | null;
  failure: Failure | null;
  waitingFor: string | null;
  log: string;
}

export function numberAfter(
  word: "sleep" | "exit" | "checkpoint" | "warm" | "hang",
  script: string | null,
): number {
  return Number(new RegExp(`${word} (\\d+)`).exec(script ?? "")?.[1] ?? 0);
}

/** Only a managed job has one here. */
export function taskIdOf({ scripts }: SimJob): string | undefined {
  return scripts.variables.find(([name]) => name === "SKYPILOT_TASK_ID")?.[1];
}

/** Stands for a bucket. */
export class Checkpoints {
  readonly #savedMs = new Map<string | undefined, number>();

  leftMs(job: SimJob): number {
    return numberAfter("sleep", job.scripts.run) * SECOND - (this.#savedMs.get(taskIdOf(job)) ?? 0);
  }

  noteEnd(job: SimJob, now: number): void {
    const everyMs = numberAfter("checkpoint", job.scripts.run) * SECOND;
    if (everyMs === 0 || job.workingSince === null) return;
    const workedMs = now - job.workingSince;
    const lostMs = job.failure?.code === "preempted" ? 0 : workedMs % everyMs;
    this.#savedMs.set(taskIdOf(job), (this.#savedMs.get(taskIdOf(job)) ?? 0) + workedMs - lostMs);
  }
}

export function newsOf(job: SimJob | undefined, offset: number | null): JobNews {
  if (!job) return { job: null, log: { start: 0, size: 0, data: "" }, isOver: true };
  const size = job.log.length;
  const start = Math.min(offset ?? size, size);
  const data = Buffer.from(job.log.slice(start)).toString("base64");
  return { job: describe(job), log: { start, size, data }, isOver: isJobFinished(job.status) };
}

export function describe(job: SimJob): Job {
  const { header, exitCode } = job;
  return {
    job_id: job.id,
    job_name: header.name,
    username: header.user.name,
    user_hash: header.user.id,
    submitted_at: job.submittedAt / SECOND,
    start_at: job.startedAt && job.startedAt / SECOND,
    end_at: job.endedAt && job.endedAt / SECOND,
    resources: `${header.nodes}x`,
    status: job.status,
    log_path: `~/sky_logs/${job.id}`,
    metadata: header.metadata,
    links: {},
    exit_codes: exitCode === null ? null : Array(header.nodes).fill(exitCode),
    waiting_for: isJobFinished(job.status) ? null : job.waitingFor,
    log_warning: null,
    failure_reason: job.failure && summarize(job.failure),
    failure: job.failure,
  };
}
