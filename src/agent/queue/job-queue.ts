import { ignore } from "../../base/async.ts";
import { systemClock } from "../../base/clock.ts";
import type { CallRequest, Notice } from "../../protocol/agent.ts";
import type { CancelResult, Job } from "../../protocol/api.ts";
import { type Failure, failure, summarize } from "../../protocol/failure.ts";
import { isJobFinished, type JobStatus } from "../../protocol/statuses.ts";
import type { Head } from "./head.ts";
import { JobRun } from "./job-run.ts";
import type { JobRecord } from "./job-store.ts";
import { place } from "./placement.ts";
import { gpuDemand, logFolder } from "./ranks.ts";

const LIMIT_SLACK_MS = 250;
const NODE_RESTARTED: Failure = {
  class: "system",
  code: "node_restarted",
  message: "The cluster was stopped or restarted before the job had finished.",
  next: "Submit the job again.",
};

/** The head's queue. Strictly first in, first out: a job that waits holds back all that came later. */
export class JobQueue {
  readonly #head: Head;
  readonly #runs = new Map<number, JobRun>();
  #isPaused = false;

  constructor(head: Head) {
    this.#head = head;
    head.node.clock.onJump((byMs) => head.store.shiftTimes(byMs));
  }

  /** Takes over what an earlier agent left, and schedules from then on. */
  async keepRunning(): Promise<never> {
    const { store, node } = this.#head;
    for (const job of store.all()) {
      if (!isJobFinished(job.status) && job.epoch !== node.epoch)
        this.#finish(job, "FAILED_DRIVER", { failure: NODE_RESTARTED });
      if (job.phase && !job.isSettled) this.#run(job);
    }
    for (;;) {
      this.#schedule();
      await store.changes.next();
    }
  }

  /** For a cluster on its way down. */
  pause(): void {
    this.#isPaused = true;
  }

  submitted(submissionId: string): Readonly<JobRecord> | undefined {
    return this.#head.store.all().find((job) => job.header.submissionId === submissionId);
  }

  submit({ header, scripts }: CallRequest<"submit">): Readonly<JobRecord> {
    const { store, node, topology } = this.#head;
    const job = {
      header,
      scripts,
      hasSetup: scripts.setup !== null,
      status: "PENDING" as const,
      epoch: node.epoch,
      submittedAt: node.clock.now(),
      startedAt: null,
      endedAt: null,
      phase: null,
      slots: [],
      exitCodes: null,
      failure: null,
      cancelRequest: null,
      isLogComplete: false,
      isSettled: false,
    };
    if (!place(demandOf({ id: 0, ...job }), topology().nodes, [])) {
      throw failure(
        "infeasible",
        `The job needs ${describeDemand(header)}, which is more than the cluster has.`,
      );
    }
    return store.add(job);
  }

  cancel({ requestId, ids, all, users }: CallRequest<"cancel">): CancelResult {
    const { store } = this.#head;
    const repeated = store.all().filter((job) => job.cancelRequest === requestId);
    const chosen = new Set([...ids, ...repeated.map((job) => job.id)]);
    const meant = this.unfinished().filter((job) => users?.includes(job.header.user.id) ?? true);
    if (all) for (const job of meant) chosen.add(job.id);
    if (!all && chosen.size === 0) {
      const latest = meant.findLast((job) => job.status !== "PENDING");
      if (latest) chosen.add(latest.id);
    }

    const result: CancelResult = { cancelled: [], already_finished: [], not_found: [] };
    for (const id of [...chosen].sort((a, b) => a - b)) {
      const job = store.get(id);
      if (job && !isJobFinished(job.status)) {
        this.#finish(job, "CANCELLED", { cancelRequest: requestId });
        this.#runs.get(id)?.cancel();
      }
      result[!job ? "not_found" : job.cancelRequest === requestId ? "cancelled" : "already_finished"].push(
        id,
      );
    }
    return result;
  }

  /** However a job ends after this, it has not finished its work: exiting 0 may only mean that it has saved it. */
  interrupt({ message, graceSeconds }: Notice): void {
    const failure: Failure = { class: "capacity", code: "preempted", message };
    for (const job of this.unfinished()) {
      this.#finish(job, "FAILED_DRIVER", { failure });
      this.#runs.get(job.id)?.cancel(graceSeconds * 1000);
    }
  }

  unfinished(): Readonly<JobRecord>[] {
    return this.#head.store.all().filter((job) => !isJobFinished(job.status));
  }

  /** Jobs whose scripts have yet to exit, cancelled ones included. */
  active(): Readonly<JobRecord>[] {
    return this.#head.store.all().filter((job) => !job.isLogComplete);
  }

  runOf(id: number): JobRun | undefined {
    return this.#runs.get(id);
  }

  /** `first` is the job at the front of the queue, which a listing works out once. */
  describe(job: Readonly<JobRecord>, first = this.firstPending()): Job {
    const seconds = (unixMs: number | null) => (unixMs === null ? null : unixMs / 1000);
    const inQueue =
      first === job ? `room for ${describeDemand(job.header)}` : `job ${first?.id}, which is ahead of it`;
    const ifRunning = isJobFinished(job.status) ? null : (this.#runs.get(job.id)?.waitingFor() ?? null);
    return {
      job_id: job.id,
      job_name: job.header.name,
      username: job.header.user.name,
      user_hash: job.header.user.id,
      submitted_at: job.submittedAt / 1000,
      start_at: seconds(job.startedAt),
      end_at: seconds(job.endedAt),
      resources: describeDemand(job.header),
      status: job.status,
      log_path: `~/sky_logs/${logFolder(job)}`,
      metadata: job.header.metadata,
      links: {},
      exit_codes: job.exitCodes,
      waiting_for: job.status === "PENDING" ? inQueue : ifRunning,
      log_warning: job.logWarning ?? null,
      failure_reason: job.failure && summarize(job.failure),
      failure: job.failure,
    };
  }

  firstPending(): Readonly<JobRecord> | null {
    return this.#head.store.all().find((job) => job.status === "PENDING") ?? null;
  }

  #schedule(): void {
    const { store, topology } = this.#head;
    for (let job = this.firstPending(); job && !this.#isPaused; job = this.firstPending()) {
      const held = [...this.#runs.values()].flatMap((run) => run.heldSlots());
      const avoided = hasTpu(job) && job.scripts?.run !== null ? this.#nodesWithBusyTpus() : [];
      const slots = place({ ...demandOf(job), avoided }, topology().nodes.slice(0, job.clusterNodes), held);
      if (!slots) return;
      const first = job.hasSetup
        ? ({ phase: "setup", status: "SETTING_UP" } as const)
        : ({ phase: "run", status: "RUNNING" } as const);
      store.update(job, { ...first, slots, startedAt: this.#head.node.clock.now() });
      this.#run(job);
    }
  }

  /** A TPU serves one job at a time. Its hosts are freed together, so that no job gets parts of two slices. */
  #nodesWithBusyTpus(): number[] {
    const holders = this.#head.store
      .all()
      .filter((job) => this.#runs.get(job.id)?.heldSlots().length && hasTpu(job));
    return holders.flatMap((job) => job.slots.map((slot) => slot.node));
  }

  /** A bug in a run is left to end the agent, whose successor takes the job up again. */
  #run(job: Readonly<JobRecord>): void {
    const run = new JobRun(this.#head, job);
    this.#runs.set(job.id, run);
    const ended = new AbortController();
    this.#enforceLimit(job, ended.signal).catch(ignore);
    void run.run().then(() => {
      ended.abort();
      this.#runs.delete(job.id);
    });
  }

  async #enforceLimit(job: Readonly<JobRecord>, ended: AbortSignal): Promise<void> {
    const limit = job.header.managed?.limit;
    if (!limit) return;
    const leftMs = () => {
      const now = this.#head.node.clock.now();
      return (job.startedAt ?? 0) + limit.seconds * 1000 - now;
    };
    while (leftMs() > 0) await systemClock.sleep(leftMs(), ended);
    // A job that ended in time while there was no agent gets a moment to be seen.
    await systemClock.sleep(LIMIT_SLACK_MS, ended);
    if (isJobFinished(job.status)) return;
    this.#finish(job, "FAILED", { failure: limit.failure });
    this.#runs.get(job.id)?.cancel();
  }

  #finish(job: Readonly<JobRecord>, status: JobStatus, details: Partial<JobRecord>): void {
    const neverRan = job.phase === null ? { isLogComplete: true, isSettled: true } : {};
    this.#head.store.update(job, {
      status,
      endedAt: this.#head.node.clock.now(),
      scripts: null,
      ...neverRan,
      ...details,
    });
  }
}

/** A job with only a setup holds no GPUs. */
function demandOf(job: Readonly<JobRecord>) {
  return { nodes: job.header.nodes, gpus: job.scripts?.run === null ? 0 : gpuDemand(job) };
}

const hasTpu = ({ header }: Readonly<JobRecord>) => /^tpu-/i.test(header.accelerator?.name ?? "");

function describeDemand({ nodes, hosts = 1, accelerator }: JobRecord["header"]): string {
  return `${nodes / hosts}x[${accelerator ? `${accelerator.name}:${accelerator.count}` : "CPU:1+"}]`;
}
