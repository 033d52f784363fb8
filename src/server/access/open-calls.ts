// The remote calls that are under way, so that a stream or a tunnel ends when its caller's right to it does.
import type { Duplex } from "node:stream";
import type { Clock } from "../../base/clock.ts";
import type { Caller } from "../visit.ts";

const EXPIRY_CHECK_MS = 1000;

export class OpenCalls {
  readonly #clock: Clock;
  /** By user id. Each call has a `Caller` of its own, which maps to its connection. */
  readonly #calls = new Map<string, Map<Caller, Duplex>>();
  #expiryCheck: NodeJS.Timeout | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  countOf(userId: string): number {
    return this.#calls.get(userId)?.size ?? 0;
  }

  /** Gives the function to call once it is over. */
  add(caller: Caller, connection: Duplex): () => void {
    const own = this.#calls.get(caller.user.id) ?? new Map();
    this.#calls.set(caller.user.id, own.set(caller, connection));
    this.#expiryCheck ??= setInterval(() => this.#endExpired(), EXPIRY_CHECK_MS).unref();
    return () => own.delete(caller);
  }

  /** Spares the call that asked for this, which is owed its reply. */
  end(by: Caller | undefined, isAffected: (caller: Caller) => boolean): void {
    for (const own of this.#calls.values()) {
      for (const [caller, connection] of own) {
        // A call that was queued behind another on a lost connection is never told that it is over.
        const isOver = connection.destroyed || (caller !== by && isAffected(caller));
        if (!isOver) continue;
        own.delete(caller);
        connection.destroy();
      }
    }
  }

  #endExpired(): void {
    const now = this.#clock.now();
    this.end(undefined, ({ token }) => token !== undefined && token.expiresAt <= now);
  }
}
