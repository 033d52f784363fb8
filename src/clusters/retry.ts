// The one retry policy, for every provider.
import type { Clock } from "../base/clock.ts";
import { AloftError, type Failure, type FailureClass } from "../protocol/failure.ts";

export const PASSING_FAULTS: FailureClass[] = ["transient", "eventual_consistency", "unknown_outcome"];

/** How long a passing fault is put up with. */
export const READ_DEADLINE_MS = 15_000;
export const CHANGE_DEADLINE_MS = 120_000;

/** Doubles from `firstMs` to `maxMs`, less up to half, so that those who failed together do not return together. */
export function backoffMs(tries: number, random: number, firstMs: number, maxMs: number): number {
  return Math.round(Math.min(firstMs * 2 ** tries, maxMs) * (1 - random / 2));
}

export interface RetryOptions {
  clock: Clock;
  signal: AbortSignal;
  deadlineMs: number;
  /** The deadline counts from the first fault, for work that may rightly take longer than that. */
  isSlow?: boolean;
  classes?: FailureClass[];
  onRetry?(failure: Failure): Promise<void>;
}

/** Denied access is never repeated: a provider reloads its credentials itself before it reports `auth`. */
export async function withRetries<T>(work: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { clock, signal, deadlineMs, classes = PASSING_FAULTS, onRetry } = options;
  let deadline = options.isSlow ? undefined : clock.now() + deadlineMs;
  for (let tries = 0; ; tries++) {
    signal.throwIfAborted();
    try {
      return await work();
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof AloftError) || !classes.includes(error.failure.class)) throw error;
      // A clock that has been set back must not put the deadline off.
      deadline = Math.min(deadline ?? Infinity, clock.now() + deadlineMs);
      const pauseMs = backoffMs(tries, clock.random(), 500, 15_000);
      if (clock.now() + pauseMs > deadline) throw error;
      await onRetry?.(error.failure);
      await clock.sleep(pauseMs, signal);
    }
  }
}
