import { type Clock, systemClock } from "./clock.ts";

/** Wakes those who wait for something to change. */
export class Notifier {
  readonly #listeners = new Set<() => void>();

  notify(): void {
    for (const listener of [...this.#listeners]) listener();
  }

  /** Resolves at the next `notify`, after `timeoutMs`, or when `signal` aborts. It never rejects. */
  next({ timeoutMs, signal, clock = systemClock }: WaitOptions = {}): Promise<void> {
    if (signal?.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = timeoutMs === undefined ? undefined : new AbortController();
      const wake = () => {
        this.#listeners.delete(wake);
        signal?.removeEventListener("abort", wake);
        timer?.abort(WOKEN);
        resolve();
      };
      this.#listeners.add(wake);
      signal?.addEventListener("abort", wake);
      if (timeoutMs !== undefined) clock.sleep(timeoutMs, timer?.signal).then(wake, ignore);
    });
  }

  /** Resolves once `condition` holds. It is looked at now, and at each `notify`. */
  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.next();
  }
}

interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
  clock?: Clock;
}

/** Aborting without a reason would build an exception, stack and all, at every wake-up. */
const WOKEN = "woken";

export function ignore(): void {}

export const NEVER_ABORTED: AbortSignal = new AbortController().signal;

/** Waits for `work`, but no longer than `timeoutMs`. Tells whether it settled in time. */
export async function settlesWithin(
  work: Promise<unknown>,
  timeoutMs: number,
  clock = systemClock,
): Promise<boolean> {
  const timer = new AbortController();
  const settled = work.then(ignore, ignore).then(() => true);
  const late = clock.sleep(timeoutMs, timer.signal).then(() => false);
  try {
    return await Promise.race([settled, late]);
  } finally {
    timer.abort(WOKEN);
  }
}

/** Like `Promise.all`, but a failure is thrown only when all the work has ended, so none is left running. */
export async function allToEnd<T>(work: readonly Promise<T>[]): Promise<T[]> {
  const results = await Promise.allSettled(work);
  return results.map((result) => {
    if (result.status === "rejected") throw result.reason;
    return result.value;
  });
}

/** Lets at most `limit` pieces of work run at once, in order of arrival. */
export class Limiter {
  #free: number;
  readonly #waiting: (() => void)[] = [];

  constructor(limit: number) {
    this.#free = limit;
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await work();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    }
  }
}

/** Does `work` for `limit` items at a time. As in `allToEnd`, every item has its turn, even after one has failed. */
export function mapToEnd<Item, Result>(
  items: readonly Item[],
  limit: number,
  work: (item: Item, index: number) => Promise<Result>,
): Promise<Result[]> {
  const limiter = new Limiter(limit);
  return allToEnd(items.map((item, index) => limiter.run(() => work(item, index))));
}
