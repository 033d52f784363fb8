// Says which jobs may launch now. It keeps nothing that a restart could not work out again.
//
// Launches run side by side up to a limit. Once some hardware has run short, those that want it take turns in
// order of priority, and a request that has just failed is not sent again for every job that shares it.
import { ignore } from "../base/async.ts";
import { type Clock, waitLeft } from "../base/clock.ts";
import { backoffMs } from "../clusters/retry.ts";
import type { Failure } from "../protocol/failure.ts";

const CONCURRENT_LAUNCHES = 32;
const FIRST_PAUSE_MS = 5000;
const MAX_PAUSE_MS = 120_000;

export interface Ticket {
  job: number;
  priority: number;
  /** Jobs with the same `hardware` compete, and those with the same `request` would fail alike. */
  need: { hardware: string; request: string } | null;
  array: { id: number; limit: number } | null;
  onTurn(): void;
}

export type Outcome = { got: "rented" | "owned" } | { lacked: Failure };

export type Obstacle =
  { kind: "array"; limit: number } | { kind: "shortage"; cause: Failure } | { kind: "launches" };

interface Shortage {
  /** How many may try at once. It grows with each success on a cloud, where order matters less than speed. */
  width: number;
  pauses: Map<string, { until: number; tries: number; cause: Failure }>;
}

export class Scheduler {
  readonly #clock: Clock;
  /** Best first. */
  #line: Ticket[] = [];
  readonly #waiting = new Map<number, Ticket>();
  readonly #launching = new Map<number, { ticket: Ticket; releases: number }>();
  readonly #shortages = new Map<string, Shortage>();
  /** The jobs of each array that have begun and not ended. */
  readonly #begun = new Map<number, Set<number>>();
  #releases = 0;
  #timer: AbortController | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** If not, the job is in line, and hears when it may. Either way it must `leave` in the end. */
  mayLaunch(ticket: Ticket): boolean {
    if (this.#launching.has(ticket.job)) return true;
    if (this.#waiting.has(ticket.job)) return false;
    // All that are in line are held up by something, so a job that is not takes nobody's turn.
    if (!this.#obstacle(ticket)) {
      this.#admit(ticket);
      return true;
    }
    this.#enqueue(ticket);
    return false;
  }

  obstacleOf(job: number): Obstacle | undefined {
    const ticket = this.#waiting.get(job);
    return ticket && this.#obstacle(ticket);
  }

  /** A job that lacked machines keeps its place in line. */
  leave(job: number, outcome?: Outcome): void {
    if (this.#waiting.delete(job)) this.#line = this.#line.filter((ticket) => ticket.job !== job);
    const launch = this.#launching.get(job);
    if (!launch) return;
    this.#launching.delete(job);
    const { ticket, releases } = launch;
    if (ticket.need && outcome) this.#learn(ticket.need, outcome, releases !== this.#releases);
    if (ticket.need && outcome && "lacked" in outcome) this.#enqueue(ticket);
    this.#advance();
  }

  joinArray(array: number, job: number): void {
    this.#begun.set(array, (this.#begun.get(array) ?? new Set()).add(job));
  }

  leaveArray(array: number, job: number): void {
    const members = this.#begun.get(array);
    if (!members?.delete(job)) return;
    if (members.size === 0) this.#begun.delete(array);
    this.#advance();
  }

  /** Machines have been given back, so what was full may not be. */
  noteRelease(): void {
    this.#releases++;
    if (this.#shortages.size === 0) return;
    for (const { pauses } of this.#shortages.values()) for (const pause of pauses.values()) pause.until = 0;
    this.#advance();
  }

  #learn({ hardware, request }: NonNullable<Ticket["need"]>, outcome: Outcome, isStale: boolean): void {
    const shortage = this.#shortages.get(hardware) ?? { width: 1, pauses: new Map() };
    if ("got" in outcome) {
      shortage.pauses.delete(request);
      if (outcome.got === "rented") shortage.width++;
      return;
    }
    const tries = shortage.pauses.get(request)?.tries ?? 0;
    const pauseMs = isStale ? 0 : backoffMs(tries, this.#clock.random(), FIRST_PAUSE_MS, MAX_PAUSE_MS);
    shortage.pauses.set(request, {
      until: this.#clock.now() + pauseMs,
      tries: tries + 1,
      cause: outcome.lacked,
    });
    this.#shortages.set(hardware, { ...shortage, width: 1 });
  }

  #obstacle({ job, need, array }: Ticket): Obstacle | undefined {
    const members = array && this.#begun.get(array.id);
    if (members && members.size >= array.limit && !members.has(job))
      return { kind: "array", limit: array.limit };
    const shortage = need && this.#shortages.get(need.hardware);
    if (shortage) {
      const pause = shortage.pauses.get(need.request);
      const isPaused = pause !== undefined && waitLeft(pause.until, this.#clock.now(), MAX_PAUSE_MS) > 0;
      if (isPaused || this.#rivals(need.hardware) >= shortage.width) {
        return pause ? { kind: "shortage", cause: pause.cause } : { kind: "launches" };
      }
    }
    return this.#launching.size >= CONCURRENT_LAUNCHES ? { kind: "launches" } : undefined;
  }

  #rivals(hardware: string): number {
    let count = 0;
    for (const { ticket } of this.#launching.values()) if (ticket.need?.hardware === hardware) count++;
    return count;
  }

  #enqueue(ticket: Ticket): void {
    const isAhead = ({ priority, job }: Ticket) =>
      priority > ticket.priority || (priority === ticket.priority && job < ticket.job);
    this.#line.splice(this.#line.findLastIndex(isAhead) + 1, 0, ticket);
    this.#waiting.set(ticket.job, ticket);
  }

  #admit(ticket: Ticket): void {
    this.#launching.set(ticket.job, { ticket, releases: this.#releases });
    if (ticket.array) this.joinArray(ticket.array.id, ticket.job);
  }

  #advance(): void {
    for (let index = 0; this.#launching.size < CONCURRENT_LAUNCHES; ) {
      const ticket = this.#line[index];
      if (!ticket) break;
      if (this.#obstacle(ticket)) {
        index++;
        continue;
      }
      this.#line.splice(index, 1);
      this.#waiting.delete(ticket.job);
      this.#admit(ticket);
      ticket.onTurn();
    }
    if (this.#line.length === 0 && this.#launching.size === 0) this.#shortages.clear();
    this.#setTimer();
  }

  #setTimer(): void {
    this.#timer?.abort(null);
    const now = this.#clock.now();
    const pauses = [...this.#shortages.values()].flatMap((shortage) => [...shortage.pauses.values()]);
    const next = pauses.reduce(
      (soonest, { until }) => (waitLeft(until, now, MAX_PAUSE_MS) > 0 ? Math.min(soonest, until) : soonest),
      Infinity,
    );
    if (next === Infinity) return;
    this.#timer = new AbortController();
    this.#clock.sleep(next - now, this.#timer.signal).then(() => this.#advance(), ignore);
  }
}
