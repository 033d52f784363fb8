import { uptime } from "node:os";

/** Some systems give their uptime in whole seconds. */
const LEAST_JUMP_MS = 5000;

/** Setting the clock moves this. Sleep does not, since the uptime counts that too. */
const bootedAt = () => Date.now() - uptime() * 1000;

/** The time of day, and word of when it has been set, so that a limit or an idle time is neither cut nor stretched. */
export class WallClock {
  readonly #listeners: ((byMs: number) => void)[] = [];
  #bootedAt = bootedAt();

  /** `listener` has moved its stored times by when `now` returns. */
  onJump(listener: (byMs: number) => void): void {
    this.#listeners.push(listener);
  }

  now(): number {
    this.check();
    return Date.now();
  }

  check(): void {
    const before = this.#bootedAt;
    this.#bootedAt = bootedAt();
    const byMs = Math.round(this.#bootedAt - before);
    if (Math.abs(byMs) >= LEAST_JUMP_MS) for (const listener of this.#listeners) listener(byMs);
  }
}
