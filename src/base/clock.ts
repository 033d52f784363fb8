import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";

/** Time and chance. The loops take them from here, so that a simulation can replace both. */
export interface Clock {
  /** Unix milliseconds. */
  now(): number;
  /** Rejects with the signal's reason when it aborts. */
  sleep(durationMs: number, signal?: AbortSignal): Promise<void>;
  /** In [0, 1). */
  random(): number;
  uuid(): string;
}

/** Longer timeouts overflow, and fire at once. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  async sleep(durationMs, signal) {
    try {
      await setTimeout(Math.min(durationMs, MAX_TIMEOUT_MS), undefined, { signal });
    } catch {
      throw signal?.reason;
    }
  },
  random: () => Math.random(),
  uuid: () => randomUUID(),
};

/** What is left of a wait that was at most `longestMs`. More means that the clock was set back, which ends it. */
export function waitLeft(until: number, now: number, longestMs: number): number {
  return until - now > longestMs ? 0 : Math.max(0, until - now);
}
