import { type Limiter, Notifier } from "../base/async.ts";
import type { Note } from "../clusters/turn.ts";
import type { Failure } from "../protocol/failure.ts";
import { isFinal } from "../protocol/managed-jobs.ts";
import type { JobStatus } from "../protocol/statuses.ts";
import type { Attempt, JobRecord, JobSpec, TaskRecord } from "../state/job-records.ts";
import type { JobChange } from "../state/job-store.ts";
import type { Shutdown } from "../state/records.ts";
import { announcementsOf } from "./announcements.ts";
import type { Announcer } from "./announcer.ts";
import type { Scheduler } from "./scheduler.ts";
import type { JobWorld } from "./world.ts";

/** What the loops of all jobs share. */
export interface Commons {
  world: JobWorld;
  scheduler: Scheduler;
  announcer: Announcer;
  /** The jobs that hold a connection to their head. The rest take turns, through `polls`. */
  attended: Set<number>;
  polls: Limiter;
}

export interface Extras {
  note?: Note;
  /** Told to the webhook though the status has not changed. */
  alert?: Failure;
  done?: JobChange["done"];
}

export type Edit = (task: TaskRecord, job: JobRecord) => void;
export type SentAttempt = Attempt & { sent: NonNullable<Attempt["sent"]> };

/** One job as its loop sees it. All writes go through it. */
export class JobTurn {
  readonly commons: Commons;
  readonly world: JobWorld;
  readonly spec: JobSpec;
  /** When this server took the job up. */
  readonly since: number;
  cancellation: Shutdown | null;
  /** Of the present attempt. It is lost in a restart, which starts the tolerance for silence afresh. */
  contact = noContact();
  #job: JobRecord;
  readonly #wake = new Notifier();
  #isWoken = false;
  #call: AbortController | undefined;

  constructor(commons: Commons, job: JobRecord, spec: JobSpec, cancellation: Shutdown | null) {
    this.commons = commons;
    this.world = commons.world;
    this.#job = job;
    this.spec = spec;
    this.since = this.now();
    this.cancellation = cancellation;
  }

  get job(): JobRecord {
    return this.#job;
  }

  get hasEnded(): boolean {
    return this.#job.tasks.every((task) => isFinal(task.status));
  }

  /** The task under way, or else the last. */
  get index(): number {
    const index = this.#job.tasks.findIndex((task) => !isFinal(task.status));
    return index < 0 ? this.#job.tasks.length - 1 : index;
  }

  get task(): TaskRecord {
    return present(this.#job.tasks[this.index]);
  }

  get work(): JobSpec["tasks"][number] {
    return present(this.spec.tasks[this.index]);
  }

  get attempt(): SentAttempt {
    return sentAttempt(this.task);
  }

  now(): number {
    return this.world.clock.now();
  }

  async change(edit: Edit, { note, alert, done }: Extras = {}): Promise<void> {
    const job = structuredClone(this.#job);
    edit(present(job.tasks[this.index]), job);
    const stored = await this.world.jobStore.commit({
      job,
      note: note && { ...note, failure: note.failure ?? null, at: this.now() },
      announcements: announcementsOf(this.#job, job, this.spec, alert),
      done,
    });
    this.#job = job;
    this.commons.announcer.send(stored);
    this.world.jobChanged(job.id);
  }

  /** Called before the world is read, so that news from then on cuts the next wait short. */
  beginStep(): void {
    this.#isWoken = false;
  }

  wake = (): void => {
    this.#isWoken = true;
    this.#wake.notify();
    this.#call?.abort(WOKEN);
  };

  /** Until news comes, or that long. */
  async pause(timeoutMs: number): Promise<void> {
    if (this.#isWoken || timeoutMs <= 0) return;
    const finite = Number.isFinite(timeoutMs) ? timeoutMs : undefined;
    await this.#wake.next({ timeoutMs: finite, clock: this.world.clock });
  }

  /** For work that cannot be called off, and goes on unheeded once the job is cancelled. */
  async untilCancelled(work: Promise<void>): Promise<void> {
    const settled = new AbortController();
    const finish = () => settled.abort(WOKEN);
    work.then(finish, finish);
    while (!settled.signal.aborted && !this.cancellation) await this.#wake.next({ signal: settled.signal });
    if (settled.signal.aborted) await work;
  }

  /** Gives undefined if news came first. */
  async unlessWoken<T>(call: (signal: AbortSignal) => Promise<T>): Promise<T | undefined> {
    if (this.#isWoken) return undefined;
    this.#call = new AbortController();
    const { signal } = this.#call;
    try {
      return await call(signal);
    } catch (error) {
      if (signal.aborted) return undefined;
      throw error;
    } finally {
      this.#call = undefined;
    }
  }
}

const WOKEN = new Error("The job has news.");

export interface Silence {
  /** Leaves out time in which this server was not asking, as when its machine slept. */
  ms: number;
  triedAt: number;
  tries: number;
  standbyAt: number;
  /** Since when this server's own network has been seen to work. */
  onlineSince: number | null;
}

interface Contact {
  heardAt: number;
  status: JobStatus | null;
  silence: Silence | null;
  /** The head is asked often, since something is amiss. `checkedAt` is when the provider last was. */
  isInDoubt: boolean;
  checkedAt: number;
  /** Its machines may be asked whether a failure was their doing from then on. */
  judgeAt: number | null;
  /** Its output could not be written, so the next call fetches none. */
  isLogStuck: boolean;
  hasWarnedOfLog: boolean;
}

export function noContact(): Contact {
  return {
    heardAt: 0,
    status: null,
    silence: null,
    isInDoubt: false,
    checkedAt: 0,
    judgeAt: null,
    isLogStuck: false,
    hasWarnedOfLog: false,
  };
}

export function sentAttempt({ attempt }: TaskRecord): SentAttempt {
  present(attempt?.sent);
  return attempt as SentAttempt;
}

export function present<T>(value: T | null | undefined): T {
  if (value === null || value === undefined)
    throw new Error("A job's record lacks a part that it must have.");
  return value;
}
