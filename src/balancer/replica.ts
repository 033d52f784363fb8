// One backend as the balancer knows it: the way there, its health and its load.

import { isDeepStrictEqual } from "node:util";
import { Notifier } from "../base/async.ts";
import { MAX_TIMEOUT_MS } from "../base/clock.ts";
import type { Providers } from "../providers/registry.ts";
import { Connections } from "./connections.ts";
import type { Backend, BackendReport } from "./contract.ts";
import { log } from "./log.ts";
import { runProbe, type Verdict } from "./probe.ts";
import { DIRECT, type Route } from "./route.ts";
import { Tunnel } from "./tunnel.ts";

/** One that is not ready is asked again after a tenth of the time that it has been so, within these bounds. */
const QUICKEST_MS = 100;
const SLOWEST_MS = 2000;

export class Replica {
  backend: Backend;
  readonly connections: Connections;
  inFlight = 0;
  /** When it was last chosen, in requests. */
  lastTurn = 0;
  readonly #route: Route;
  readonly #onChange: () => void;
  readonly #closed = new AbortController();
  readonly #wake = new Notifier();
  #health: { isReady: boolean; since: number; reason: string | null } | null = null;
  #hasBeenReady = false;
  #probing: AbortController | undefined;
  /** Set from a failed connection until a probe that began after it has ended. */
  #doubt: { verdict: Promise<Verdict>; settle(verdict: Verdict): void } | undefined;

  constructor(backend: Backend, providers: Providers, onChange: () => void) {
    this.backend = backend;
    this.#onChange = onChange;
    const isHere = backend.cluster.fleet?.allocation.offer.cloud === "local" && !backend.isTunnelled;
    this.#route = isHere ? DIRECT : new Tunnel(providers, () => this.backend.cluster);
    this.connections = new Connections(this.#route, backend.port);
    void this.#keepProbing();
  }

  get isUsable(): boolean {
    return this.#health?.isReady === true && !this.#doubt;
  }

  /** A probe is about to tell whether it is usable. */
  get isUndecided(): boolean {
    return this.#health === null || (this.#health.isReady && this.#doubt !== undefined);
  }

  /** False if `backend` is at another place, and so needs a `Replica` of its own. */
  update(backend: Backend): boolean {
    const placeOf = ({ cluster, port, isTunnelled }: Backend) => [
      cluster.fleet?.allocation.id,
      port,
      !isTunnelled,
    ];
    if (!isDeepStrictEqual(placeOf(backend), placeOf(this.backend))) return false;
    if (!isDeepStrictEqual(backend.probe, this.backend.probe)) this.#wake.notify();
    this.backend = backend;
    return true;
  }

  /** Takes it out of use until a new probe has had its say. */
  doubt(): Promise<Verdict> {
    if (this.#closed.signal.aborted) return Promise.resolve({ outcome: "silent", reason: null });
    if (!this.#doubt) {
      let settle!: (verdict: Verdict) => void;
      const verdict = new Promise<Verdict>((resolve) => {
        settle = resolve;
      });
      this.#doubt = { verdict, settle };
      this.connections.dropIdle(0);
      this.#probing?.abort();
      this.#wake.notify();
    }
    return this.#doubt.verdict;
  }

  report(): BackendReport {
    const health = this.#health && {
      isReady: this.#health.isReady,
      forMs: Math.round(performance.now() - this.#health.since),
      reason: this.#health.reason,
    };
    return { id: this.backend.id, health, hasBeenReady: this.#hasBeenReady, inFlight: this.inFlight };
  }

  close(): void {
    this.#closed.abort();
    this.#probing?.abort();
    this.#doubt?.settle({ outcome: "silent", reason: null });
    this.connections.close();
    this.#route.close?.();
  }

  async #keepProbing(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      const doubt = this.#doubt;
      const startedAt = performance.now();
      this.#probing = new AbortController();
      const verdict = await runProbe(this.#route, this.connections, this.backend, this.#probing);
      this.#probing = undefined;
      if (signal.aborted || doubt !== this.#doubt) continue;
      this.#doubt = undefined;
      doubt?.settle(verdict);
      this.#record(verdict);
      if (!this.#doubt) await this.#wake.next({ timeoutMs: this.#pauseMs(), signal });
      const tooSoonMs = startedAt + QUICKEST_MS - performance.now();
      if (tooSoonMs > 0) await this.#wake.next({ timeoutMs: tooSoonMs, signal });
    }
  }

  #record({ outcome, reason }: Verdict): void {
    const isReady = outcome === "ready";
    if (this.#health?.isReady === isReady) {
      this.#health.reason = reason;
    } else {
      this.#health = { isReady, since: performance.now(), reason };
      log(`Replica ${this.backend.id} is ${isReady ? "ready." : `not ready. ${reason}`}`);
    }
    this.#hasBeenReady ||= isReady;
    this.#onChange();
  }

  #pauseMs(): number {
    const intervalMs = Math.min(this.backend.probe.intervalSeconds * 1000, MAX_TIMEOUT_MS);
    if (!this.#health || this.#health.isReady) return intervalMs;
    return Math.min((performance.now() - this.#health.since) / 10, SLOWEST_MS, intervalMs);
  }
}
