// Carries one job from its first phase to its end. It can begin at any point, as every step of it is safe
// to repeat: that is how a restarted agent takes over the jobs of the last one.
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { ignore, NEVER_ABORTED, settlesWithin } from "../../base/async.ts";
import { plural } from "../../base/words.ts";
import { nodeLabel, unsentInWords } from "../../protocol/agent.ts";
import { type Failure, summarize, toFailure } from "../../protocol/failure.ts";
import { isJobFinished } from "../../protocol/statuses.ts";
import { TERM_GRACE_MS } from "../steps/step.ts";
import type { StepHost } from "../steps/step-host.ts";
import type { Head } from "./head.ts";
import type { JobRecord } from "./job-store.ts";
import { MergedLog } from "./merged-log.ts";
import type { Slot } from "./placement.ts";
import { begunRanks, logFolder, logPrefix, type Rank, ranksOf, stepSpec } from "./ranks.ts";
import { exitCodesOf, type Outcome, verdictOf } from "./verdict.ts";

/** Ranks whose peer has failed have nothing worth saving, and hold GPUs. */
const PEER_FAILED_GRACE_MS = 5000;
/** Once the job's fate is sealed, a silent worker is not worth a long wait. */
const SILENCE_WHEN_ENDING_MS = 10_000;
const QUIET_UPLOAD_MS = 1000;
const QUOTED_LINES = 10;
const MAX_QUOTED_BYTES = 2000;

export class JobRun {
  /** Undefined for a job that only has processes left to end. */
  readonly log: MergedLog | undefined;
  readonly #head: Head;
  readonly #job: Readonly<JobRecord>;
  readonly #releasedNodes = new Set<number>();
  readonly #reportedSilent = new Set<number>();
  readonly #fullDisks = new Set<number>();
  readonly #kills = new Map<string, Promise<void>>();
  #isEnding = false;
  #isUploading = false;

  constructor(head: Head, job: Readonly<JobRecord>) {
    this.#head = head;
    this.#job = job;
    const { home, logs } = head.node.layout;
    const path = join(logs, logFolder(job), "run.log");
    this.log = job.isLogComplete ? undefined : new MergedLog(home, path, head.store.file(job.id, "merge"));
  }

  /** GPUs are held until the processes that used them are gone, so the next job never finds them occupied. */
  heldSlots(): Slot[] {
    return this.#job.slots.filter((slot) => !this.#releasedNodes.has(slot.node));
  }

  waitingFor(): string | null {
    const silent = [...this.#reportedSilent].filter((node) => this.#head.workers.link(node).isSilent);
    if (silent.length > 0) return `an answer from ${silent.map(nodeLabel).join(", ")}`;
    return this.#isUploading ? "its writes to be uploaded" : null;
  }

  async run(): Promise<void> {
    const { store } = this.#head;
    if (isJobFinished(this.#job.status) && this.#job.status !== "SUCCEEDED") this.cancel();
    if (this.log) await this.#runPhases(this.log);
    await this.#releaseNodes();
    store.update(this.#job, { isSettled: true });
  }

  /** The caller has already given the job its final status. */
  cancel(graceMs = TERM_GRACE_MS): void {
    this.#endRanks(graceMs);
  }

  async #runPhases(log: MergedLog): Promise<void> {
    const job = this.#job;
    const { store, topology } = this.#head;
    let outcomes = await this.#runPhase(log);
    if (job.phase === "setup" && job.scripts?.run != null && !verdictOf(job.id, outcomes, topology())) {
      store.update(job, { phase: "run", status: "RUNNING" });
      outcomes = await this.#runPhase(log);
    }
    const unsaved = await this.#awaitUploads(outcomes, log);
    const verdict = await this.#verdict(outcomes, unsaved);
    const ending = isJobFinished(job.status)
      ? {}
      : { ...verdict, endedAt: this.#head.node.clock.now(), scripts: null };
    if (log.problem) log.note(`Some output could not be written to this log: ${log.problem}`);
    const logWarning = this.#logWarning();
    store.update(job, { ...ending, exitCodes: exitCodesOf(outcomes), logWarning, isLogComplete: true });
    log.close();
  }

  /** Gives why the job's writes are not all in their buckets, if they are not. Every node has the same mounts. */
  async #awaitUploads(outcomes: Outcome[], log: MergedLog): Promise<Failure | undefined> {
    const { buckets, store, topology } = this.#head;
    if (!buckets.takesWrites || this.#job.status === "CANCELLED") return undefined;
    const ranks = begunRanks(this.#job, topology());
    const nodes = new Set(ranks.map((rank) => rank.node));
    for (const { lost, rank } of outcomes) if (lost) nodes.delete(rank.node);

    const settle = async (node: number): Promise<Failure[]> => {
      const where = topology().nodes.length > 1 ? `On ${nodeLabel(node)}: ` : "";
      const steps = ranks.filter((rank) => rank.node === node).map((rank) => rank.step);
      const { failure, open } = await this.#host(node)
        .settleWrites(steps)
        .catch((error) => ({ failure: uploadsUnknown(error), open: [] }));
      if (this.#job.isLogComplete) return [];
      for (const writes of open)
        log.note(`${where}${unsentInWords(writes)}, which another process has open.`);
      if (failure) log.note(where + summarize(failure));
      return failure ? [{ ...failure, message: where + failure.message }] : [];
    };
    const settled = Promise.all([...nodes].map(settle));
    if (!(await settlesWithin(settled, QUIET_UPLOAD_MS))) {
      log.note("Waiting for the job's writes to be uploaded.");
      this.#isUploading = true;
    }
    // A cancel ends the wait, and the uploads go on by themselves.
    const over = new AbortController();
    void settled.then(() => over.abort());
    while (!over.signal.aborted && this.#job.cancelRequest === null)
      await store.changes.next({ signal: over.signal });
    this.#isUploading = false;
    return over.signal.aborted ? (await settled).flat()[0] : undefined;
  }

  async #verdict(outcomes: Outcome[], unsaved: Failure | undefined): Promise<Partial<JobRecord>> {
    const { id, header } = this.#job;
    const verdict = verdictOf(id, outcomes, this.#head.topology());
    if (!verdict && !unsaved) return { status: "SUCCEEDED" };
    if (!verdict)
      return { status: unsaved?.code === "node_lost" ? "FAILED_DRIVER" : "FAILED", failure: unsaved };
    const { status, culprit } = verdict;
    const failure = this.#withLogWarning(verdict.failure);
    // The machines of a managed job will be gone by the time that anyone asks.
    const isQuoted = header.managed && failure.class === "task";
    const detail = isQuoted ? await this.#lastLines(culprit).catch(() => "") : "";
    // The script's own failure comes first, but its cluster must not be removed for that as if nothing were left.
    const hasUnsent = unsaved?.code === "upload_failed" && failure.class === "task";
    const both = hasUnsent && { code: unsaved.code, message: `${failure.message} ${summarize(unsaved)}` };
    return { status, failure: { ...failure, ...both, ...(detail && { detail }) } };
  }

  #logWarning(): string | undefined {
    const nodes = [...this.#fullDisks].sort((a, b) => a - b).map(nodeLabel);
    const where = this.#head.topology().nodes.length > 1 ? ` on ${nodes.join(", ")}` : "";
    if (nodes.length > 0) return `The disk was full or failing${where}, so output may be missing.`;
    return this.log?.problem && `Some output could not be written to the log: ${this.log.problem}`;
  }

  /** A full disk is a likely cause, and what the script said of it may be lost. */
  #withLogWarning(failure: Failure): Failure {
    const warning = failure.class === "task" && this.#logWarning();
    return warning ? { ...failure, message: `${failure.message} ${warning}` } : failure;
  }

  async #lastLines({ node, step }: Rank): Promise<string> {
    const host = this.#host(node);
    const { start, size } = await host.logExtent(step, QUOTED_LINES);
    const offset = Math.max(start, size - MAX_QUOTED_BYTES);
    return (await text(host.output(step, { offset, follow: false, signal: NEVER_ABORTED }))).trimEnd();
  }

  async #runPhase(log: MergedLog): Promise<Outcome[]> {
    const ranks = this.#currentRanks();
    // No rank starts until every node answers. One that never does is reported by its own rank, below.
    const reached = await Promise.allSettled(ranks.map((rank) => this.#host(rank.node).reach()));
    if (reached.some((result) => result.status === "rejected")) this.#endRanks(PEER_FAILED_GRACE_MS);
    return Promise.all(ranks.map((rank) => this.#runRank(rank, log, ranks.length > 1)));
  }

  async #runRank(rank: Rank, log: MergedLog, hasPeers: boolean): Promise<Outcome> {
    const host = this.#host(rank.node);
    const topology = this.#head.topology();
    let merging = Promise.resolve();
    let outcome: Outcome;
    try {
      const pid = await host.start(rank.step, this.#isEnding ? null : stepSpec(this.#job, rank, topology));
      const output = host.output(rank.step, {
        offset: log.offsetOf(rank.logName),
        follow: true,
        signal: NEVER_ABORTED,
      });
      merging = log
        .merge(rank.logName, logPrefix(this.#job, rank, pid, topology), output, hasPeers)
        .catch((error) => {
          log.note(
            `The rest of the output of ${nodeLabel(rank.node)} is missing: ${summarize(toFailure(error))}`,
          );
        });
      const { killed, endedMsAgo, logSize: _, wasDiskFull, ...ending } = await host.ended(rank.step);
      if (wasDiskFull) this.#fullDisks.add(rank.node);
      const wasHeldBack = pid === 0 && this.#isEnding;
      outcome = { rank, ...ending, killed: killed || wasHeldBack, endedAt: Date.now() - endedMsAgo };
    } catch (error) {
      const cause = toFailure(error);
      const lost = summarize(cause).replace(/\.$/, "");
      const refusal = cause.code === "mount_failed" ? cause : undefined;
      outcome = { rank, exitCode: null, lost, refusal, killed: false, endedAt: Date.now() };
    }
    if (outcome.exitCode !== 0) this.#endRanks(PEER_FAILED_GRACE_MS, outcome.lost ? undefined : rank);
    await merging;
    return outcome;
  }

  /** A worker that is away has its part ended when it comes back, however late that is. */
  #endRanks(graceMs: number, spared?: Rank): void {
    if (this.#isEnding) return;
    this.#isEnding = true;
    for (const { node, step } of this.#currentRanks()) {
      if (node === spared?.node) continue;
      this.#kills.set(`${node}/${step}`, this.#patientHost(node).kill(step, graceMs).catch(ignore));
    }
  }

  async #releaseNodes(): Promise<void> {
    const ranks = begunRanks(this.#job, this.#head.topology());
    const release = async (node: number) => {
      for (const { step } of ranks.filter((rank) => rank.node === node)) {
        await this.#kills.get(`${node}/${step}`);
        await this.#patientHost(node).release(step).catch(ignore);
      }
      this.#releasedNodes.add(node);
      this.#head.store.changes.notify();
    };
    await Promise.all([...new Set(ranks.map((rank) => rank.node))].map(release));
  }

  #currentRanks(): Rank[] {
    return this.#job.phase ? ranksOf(this.#job, this.#job.phase, this.#head.topology()) : [];
  }

  #host(node: number): StepHost {
    const { workerSilenceSeconds } = this.#head.topology();
    const limitMs = () =>
      Math.min(workerSilenceSeconds * 1000, this.#isEnding ? SILENCE_WHEN_ENDING_MS : Infinity);
    const onSilent = () => {
      if (this.#reportedSilent.has(node)) return;
      this.#reportedSilent.add(node);
      this.log?.note(
        `${nodeLabel(node)} does not answer. The job fails if that lasts ${plural(limitMs() / 1000, "second")}.`,
      );
    };
    return this.#head.workers.steps(node, { limitMs, onSilent });
  }

  #patientHost(node: number): StepHost {
    return this.#head.workers.steps(node, { limitMs: () => Infinity });
  }
}

function uploadsUnknown(error: unknown): Failure {
  return {
    class: "system",
    code: "node_lost",
    message: "The node could not confirm that the job's writes were uploaded.",
    detail: summarize(toFailure(error)),
    next: "Check what the buckets hold.",
  };
}
