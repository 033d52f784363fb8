// The remote calls that are under way, so that a stream or a tunnel ends when its caller's right to it does.
import type { Clock } from "../../base/clock.ts";
import type { Caller } from "../visit.ts";

const EXPIRY_CHECK_MS = 1000;

export class OpenCalls {
  readonly #clock: Clock;
  /** By user id. Each call has a `Caller` of its own, which maps to the way to cut it. */
  readonly #calls = new Map<string, Map<Caller, () => void>>();
  #expiryCheck: NodeJS.Timeout | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  countOf(userId: string): number {
    return this.#calls.get(userId)?.size ?? 0;
  }

  /** Gives the function to call once it is over. */
  add(caller: Caller, cut: () => void): () => void {
    const own = this.#calls.get(caller.user.id) ?? new Map();
    this.#calls.set(caller.user.id, own.set(caller, cut));
    this.#expiryCheck ??= setInterval(() => this.#endExpired(), EXPIRY_CHECK_MS).unref();
    return () => own.delete(caller);
  }

  /** Spares the call that asked for this, which is owed its reply. */
  end(by: Caller | undefined, isAffected: (caller: Caller) => boolean): void {
    for (const own of this.#calls.values()) {
      for (const [caller, cut] of own) {
        if (caller === by || !isAffected(caller)) continue;
        own.delete(caller);
        cut();
      }
    }
  }

  #endExpired(): void {
    const now = this.#clock.now();
    this.end(undefined, ({ token }) => token !== undefined && token.expiresAt <= now);
  }
}
