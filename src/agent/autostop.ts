// Stops or removes an idle cluster. This is the head's own work, and needs no server.

import { ignore, Notifier, settlesWithin } from "../base/async.ts";
import {
  type CallRequest,
  HASTY_FLUSH_SECONDS,
  type IdleReport,
  START_GRACE_MINUTES,
  type UnsentWrites,
  unsentInWords,
} from "../protocol/agent.ts";
import { failure } from "../protocol/failure.ts";
import type { AgentClient } from "../transport/agent-client.ts";
import { runHooks } from "./hooks.ts";
import { type Activity, busyWith } from "./idleness.ts";
import type { Head } from "./queue/head.ts";
import type { JobQueue } from "./queue/job-queue.ts";
import type { Usage } from "./usage.ts";

/** Even at 0 minutes, the command that ended the last job gets to read how it went. */
const MIN_IDLE_MS = 3000;
/** Workers' terminals send no event, and a suspended machine's timers run late. */
const CHECK_INTERVAL_MS = 15_000;
const WORKER_QUERY_TIMEOUT_MS = 5000;
const UPLOAD_RETRY_MS = 2000;
const LOG_READER_TIMEOUT_MS = 60_000;

export interface Departure {
  /** Whether a preemption notice has already set off the hooks. */
  isUnderNotice(): boolean;
  leaveLastWords(): Promise<void>;
  retire(down: boolean, workersGone: Promise<unknown>): Promise<void>;
}

export class Autostop {
  readonly #head: Head;
  readonly #queue: JobQueue;
  readonly #usage: Usage;
  readonly #departure: Departure;
  readonly #wake = new Notifier();
  #workerTerminals = 0;
  #wasBusy = false;
  /** What an autostop that is due waits for. It does not set the idle time back. */
  #uploads: string | null = null;
  #teardown: { requestId: string; problems: Promise<string[]> } | undefined;
  #ordersUnderWay = 0;

  constructor(head: Head, queue: JobQueue, usage: Usage, departure: Departure) {
    this.#head = head;
    this.#queue = queue;
    this.#usage = usage;
    this.#departure = departure;
    const { settings, epoch, manifest } = head.node;
    const { retiring, idle, expectsStart } = settings.current;
    const isNewRun = idle?.epoch !== epoch;
    if (retiring ? retiring.starts !== manifest.starts : expectsStart && isNewRun) this.#awaitStart();
    else if (isNewRun) this.#resetTimer();
    head.node.clock.onJump((byMs) => {
      const { idle } = settings.current;
      if (idle) settings.updateIfPossible({ idle: { ...idle, since: idle.since + byMs } });
    });
  }

  setPolicy({ autostop, hooks }: CallRequest<"setPolicy">): void {
    this.assertNotRetiring();
    const { settings, epoch, clock } = this.#head.node;
    settings.update({ autostop, hooks, idle: { since: clock.now(), epoch }, expectsStart: false });
    this.#wake.notify();
  }

  expectStart(): void {
    this.#head.node.settings.updateIfPossible({ expectsStart: true });
  }

  assertNotRetiring(): void {
    const { retiring } = this.#head.node.settings.current;
    if (!retiring) return;
    const message = `The cluster was idle, and is ${retiring.event === "down" ? "removing" : "stopping"} itself.`;
    throw failure("conflict", message, {
      code: "autostopping",
      next: "Run `aloft launch`, which waits for that.",
    });
  }

  report(): IdleReport {
    const { autostop, retiring } = this.#head.node.settings.current;
    const busy = this.#busyWith() ?? (autostop && this.#uploads);
    const firesInSeconds = autostop && !busy ? Math.max(0, this.#remainingMs() / 1000) : null;
    return { retiring: retiring?.event ?? null, busyWith: busy, firesInSeconds, autostop };
  }

  /** Before the server stops or removes the cluster. Only the first event of a teardown runs its hooks. */
  prepareShutdown(order: CallRequest<"prepareShutdown">): Promise<string[]> {
    const isRetiring = this.#head.node.settings.current.retiring !== null;
    if (this.#teardown && (isRetiring || this.#teardown.requestId === order.requestId))
      return this.#teardown.problems;
    this.#ordersUnderWay++;
    const problems = this.#obey(order).finally(() => {
      this.#ordersUnderWay--;
      this.#resetTimer();
      this.#wake.notify();
    });
    this.#teardown = { requestId: order.requestId, problems };
    return problems;
  }

  async keepWatching(): Promise<void> {
    const { settings, manifest } = this.#head.node;
    for (const source of [this.#head.store.changes, this.#usage.changes]) void this.#forward(source);
    while (!settings.current.retiring) {
      await this.#countWorkerTerminals();
      const wasDue = !this.#wasBusy && this.#isDue();
      const areWritesSafe = !wasDue || (await this.#awaitUploads());
      if (areWritesSafe) this.#uploads = null;
      const { autostop } = settings.current;
      const isBusy = this.#isBusy();
      if (isBusy !== this.#wasBusy) this.#resetTimer();
      this.#wasBusy = isBusy;
      if (!areWritesSafe) {
        await this.#wake.next({ timeoutMs: UPLOAD_RETRY_MS });
      } else if (autostop && wasDue && this.#isDue()) {
        const event = autostop.down ? "down" : "stop";
        settings.updateIfPossible({ retiring: { event, hooksBegun: false, starts: manifest.starts } });
      } else {
        const timeoutMs = isBusy ? CHECK_INTERVAL_MS : Math.min(CHECK_INTERVAL_MS, this.#remainingMs());
        await this.#wake.next({ timeoutMs: autostop ? timeoutMs : undefined });
      }
    }
    await this.#retire(settings.current.retiring);
  }

  #busyWith(): string | null {
    const { autostop } = this.#head.node.settings.current;
    return autostop && busyWith(autostop.waitFor, this.#activity());
  }

  #isBusy = () => this.#ordersUnderWay > 0 || this.#busyWith() !== null;
  #isDue = () => !this.#isBusy() && this.#remainingMs() <= 0;

  async #awaitUploads(): Promise<boolean> {
    if (!this.#head.buckets.takesWrites) return true;
    this.#uploads ??= "writes to its buckets are being uploaded";
    const stuck = (await this.#flushEveryNode(null)).find(({ files }) => files > 0);
    if (stuck) this.#uploads = unsentInWords(stuck) + (stuck.reason ? ` (${stuck.reason})` : "");
    return !stuck;
  }

  /** A worker that does not answer sees to its own uploads when it is told to go. */
  async #flushEveryNode(limitSeconds: number | null): Promise<UnsentWrites[]> {
    const { buckets, workers } = this.#head;
    if (!buckets.takesWrites) return [];
    const ofWorkers = workers.all().map(async (link) => {
      const ask = link.use({ limitMs: () => 0 }, (worker) => worker.call("flushBuckets", { limitSeconds }));
      return (await ask.catch(ignore))?.unsent ?? [];
    });
    return (await Promise.all([buckets.flush(limitSeconds), ...ofWorkers])).flat();
  }

  async #forward(source: Notifier): Promise<never> {
    for (;;) {
      await source.next();
      this.#wake.notify();
    }
  }

  async #obey({ requestId, event, graceful }: CallRequest<"prepareShutdown">): Promise<string[]> {
    const problems: string[] = [];
    const startedAt = performance.now();
    if (graceful) {
      this.#queue.cancel({ requestId, ids: [], all: true });
      const timeoutMs = (graceful.timeoutSeconds ?? Infinity) * 1000;
      const ended = this.#head.store.changes.until(() => this.#queue.active().length === 0);
      if (!(await settlesWithin(ended, timeoutMs)))
        problems.push("Some jobs had not ended when the graceful timeout ran out.");
    }
    if (!this.#departure.isUnderNotice()) problems.push(...(await runHooks(this.#head.node, event)));

    const allowed = graceful ? graceful.timeoutSeconds : HASTY_FLUSH_SECONDS;
    const spent = graceful ? (performance.now() - startedAt) / 1000 : 0;
    // The server then asks what is left, and decides what that means.
    await this.#flushEveryNode(allowed === null ? null : Math.max(0, allowed - spent));
    return problems;
  }

  async #retire(retiring: { event: "stop" | "down"; hooksBegun: boolean; starts: number }): Promise<void> {
    const { node, workers, topology } = this.#head;
    const down = retiring.event === "down";
    this.#queue.pause();
    node.settings.updateIfPossible({ retiring: { ...retiring, hooksBegun: true } });
    // A hook that an earlier agent began is not run twice.
    const problems = retiring.hooksBegun ? Promise.resolve([]) : runHooks(node, retiring.event);
    this.#teardown = { requestId: "", problems };
    await problems;

    // Those who follow a job that a hard limit is about to end would never finish reading.
    if (this.#queue.active().length === 0) {
      const unread = this.#usage.changes.until(() => this.#usage.counts.logReaders === 0);
      await settlesWithin(unread, LOG_READER_TIMEOUT_MS);
    }
    if (down) await this.#departure.leaveLastWords();
    // A worker that never answers stays on the server's record, which shows the cluster as partly up.
    const patience = { limitMs: () => topology().workerSilenceSeconds * 1000 };
    const departures: Promise<void>[] = [];
    const dismiss = async (worker: AgentClient) => {
      await worker.call("retire", { down });
      departures.push(worker.closed);
    };
    await Promise.all(workers.all().map((link) => link.use(patience, dismiss).catch(ignore)));
    await this.#departure.retire(down, Promise.all(departures));
  }

  async #countWorkerTerminals(): Promise<void> {
    const links = this.#head.workers.all();
    const counts = this.#head.node.settings.current.autostop?.waitFor === "jobs_and_ssh";
    let total = 0;
    if (counts && links.length > 0 && this.#queue.active().length === 0) {
      const ask = links.map(async (link) => {
        const { terminals } = await link.use({ limitMs: () => 0 }, (worker) => worker.call("report", {}));
        total += terminals;
      });
      await settlesWithin(Promise.allSettled(ask), WORKER_QUERY_TIMEOUT_MS);
    }
    this.#workerTerminals = total;
  }

  #activity(): Activity {
    const { terminals, transfers } = this.#usage.counts;
    const jobIds = this.#queue.active().map((job) => job.id);
    return { jobIds, terminals: terminals + this.#workerTerminals, transfers };
  }

  #remainingMs(): number {
    const now = this.#head.node.clock.now();
    const { autostop, idle } = this.#head.node.settings.current;
    if (!autostop) return Infinity;
    // Jobs are looked at too, as one may have started or ended while there was no agent to see it.
    const counted = (job: { startedAt: number | null; endedAt: number | null }) =>
      (autostop.waitFor === "none" ? job.startedAt : (job.endedAt ?? job.startedAt)) ?? 0;
    // The times of an earlier run of the node may be those of another clock.
    const since = this.#head.store
      .all()
      .filter((job) => job.epoch === this.#head.node.epoch)
      .reduce((latest, job) => Math.max(latest, counted(job)), idle?.since ?? 0);
    return since + Math.max(this.#lingerMs() ?? autostop.idleMinutes * 60_000, MIN_IDLE_MS) - now;
  }

  #lingerMs(): number | undefined {
    const job = this.#head.store.all().findLast(({ header }) => header.managed);
    const linger = job?.header.managed?.lingerSeconds;
    return linger && (job.failure?.class === "task" ? linger.afterFailure : linger.usually) * 1000;
  }

  /** For a node that was stopped and has been started. The start ends with `setPolicy`, which ends the grace. */
  #awaitStart(): void {
    const { settings, epoch, clock } = this.#head.node;
    const idleMs = (settings.current.autostop?.idleMinutes ?? 0) * 60_000;
    const since = clock.now() + Math.max(0, START_GRACE_MINUTES * 60_000 - idleMs);
    settings.updateIfPossible({ retiring: null, idle: { since, epoch }, expectsStart: true });
  }

  #resetTimer(): void {
    const { settings, epoch, clock } = this.#head.node;
    const { idle, expectsStart } = settings.current;
    // The end of a job that the stop cut short must not cost a start its grace.
    const earliest = expectsStart && idle?.epoch === epoch ? idle.since : 0;
    settings.updateIfPossible({ idle: { since: Math.max(clock.now(), earliest), epoch } });
  }
}
