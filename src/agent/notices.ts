// A notice says that the machine is about to be taken away. Jobs get SIGTERM and the hooks run, so that
// they can checkpoint.
import { rmSync } from "node:fs";
import { ignore, Notifier } from "../base/async.ts";
import { readTextIfExists } from "../base/files.ts";
import { type Notice, nodeLabel } from "../protocol/agent.ts";
import { runHooks } from "./hooks.ts";
import type { Head } from "./queue/head.ts";
import type { JobQueue } from "./queue/job-queue.ts";

const DEFAULT_GRACE_SECONDS = 30;
const SHUTDOWN_MS = 120_000;

export class Notices {
  readonly changes = new Notifier();
  readonly #head: Head;
  readonly #queue: JobQueue;
  #latest: { notice: Notice; endsAt: number } | undefined;
  #areHooksRunning = false;
  #shutdownExpectedUntil = 0;

  constructor(head: Head, queue: JobQueue) {
    this.#head = head;
    this.#queue = queue;
  }

  /** The notice whose time has not yet run out, with the time that is left. */
  get current(): Notice | undefined {
    const leftMs = (this.#latest?.endsAt ?? 0) - performance.now();
    return this.#latest && leftMs > 0 ? { ...this.#latest.notice, graceSeconds: leftMs / 1000 } : undefined;
  }

  get areHooksRunning(): boolean {
    return this.#areHooksRunning;
  }

  /** A pod that its owner deletes is told as one that is preempted is, and must not run the hooks for that. */
  expectShutdown(): void {
    this.#shutdownExpectedUntil = performance.now() + SHUTDOWN_MS;
  }

  /** A worker only keeps it, for its head to fetch. */
  receive(notice: Notice): void {
    const { node } = this.#head;
    const isRepeat = this.current !== undefined;
    if (!isRepeat) this.#latest = { notice, endsAt: performance.now() + notice.graceSeconds * 1000 };
    if (node.settings.current.membership?.index === 0) {
      if (!isRepeat && performance.now() >= this.#shutdownExpectedUntil) void this.#runHooks();
      this.#queue.interrupt(notice);
    }
    this.changes.notify();
  }

  /** Whatever learns of a preemption may write this file: empty, or with the seconds that are left. */
  checkFile(): void {
    const { layout, settings } = this.#head.node;
    const text = readTextIfExists(layout.notice);
    if (text === undefined) return;
    rmSync(layout.notice, { force: true });
    const seconds = Number(text);
    this.receive({
      message: `The ${nodeLabel(settings.current.membership?.index ?? 0)} node got a preemption notice.`,
      graceSeconds: Number.isFinite(seconds) && seconds > 0 ? seconds : DEFAULT_GRACE_SECONDS,
    });
  }

  async next(signal: AbortSignal): Promise<Notice> {
    for (;;) {
      signal.throwIfAborted();
      if (this.current) return this.current;
      await this.changes.next({ signal });
    }
  }

  /** While the head has jobs, a notice to any worker is a notice to them all. */
  async keepListeningToWorkers(): Promise<never> {
    const { store, workers } = this.#head;
    for (;;) {
      await store.changes.until(() => this.#queue.unfinished().length > 0);
      const idle = new AbortController();
      const patience = { limitMs: () => (idle.signal.aborted ? 0 : Infinity) };
      for (const link of workers.all()) {
        link
          .use(patience, (worker) => worker.call("awaitNotice", {}, idle.signal))
          .then((notice) => this.receive(notice), ignore);
      }
      await store.changes.until(() => this.#queue.unfinished().length === 0);
      idle.abort();
    }
  }

  async #runHooks(): Promise<void> {
    this.#areHooksRunning = true;
    await runHooks(this.#head.node, "preemption");
    this.#areHooksRunning = false;
    this.changes.notify();
  }
}
