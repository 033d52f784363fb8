import { Notifier } from "../base/async.ts";
import { type AloftError, failure } from "../protocol/failure.ts";
import { mayChange } from "../state/owners.ts";
import type { QueuedRequest, RequestRecord } from "../state/records.ts";
import { carryOut } from "./carry-out.ts";
import { refresh } from "./refresh.ts";
import { nextTryAt, settleOwed } from "./teardown.ts";
import { Turn } from "./turn.ts";
import type { World } from "./world.ts";

const PAUSE_AFTER_BUG_MS = 5000;

type Activity = { abort: AbortController } & (
  | { request: RequestRecord }
  | { request?: undefined; isUndoing?: boolean }
);

/** Whether `later` makes `earlier` pointless, so that it should not be waited for. */
function supersedes(later: RequestRecord, earlier: RequestRecord): boolean {
  if (later.role && !mayChange({ user: later.user, role: later.role }, earlier.user)) return false;
  const discards = ({ order }: RequestRecord) => order?.kind === "down" && !!order.discardWrites;
  if (discards(later) && earlier.kind === "down") return !discards(earlier);
  if (later.kind === "down") return earlier.kind !== "down" && earlier.kind !== "autostop";
  return later.kind === "stop" && earlier.kind !== "down" && earlier.kind !== "stop";
}

function cancellation(by?: RequestRecord): AloftError {
  return failure(
    "cancelled",
    by
      ? `The request was cancelled by \`aloft ${by.kind} ${by.clusterName}\`.`
      : "The request was cancelled.",
  );
}

/**
 * The only writer of one cluster's record. It does one thing at a time: the oldest request, else what the
 * cluster is owed, else a refresh. It keeps nothing that matters in memory, and ends when there is nothing to do.
 */
export class ClusterLoop {
  readonly #world: World;
  readonly #name: string;
  readonly #wake = new Notifier();
  #isWoken = false;
  #activity: Activity | undefined;
  #refreshAt: number | undefined;
  #refreshWaiters: (() => void)[] = [];

  constructor(world: World, name: string) {
    this.#world = world;
    this.#name = name;
  }

  /** Calls `onIdle` in the same tick as it decides to end, so that no wake-up is lost. */
  async run(onIdle: () => void): Promise<void> {
    const { clock, observer } = this.#world;
    for (;;) {
      this.#isWoken = false;
      const nextAt = await this.#takeTurn().catch((error) => {
        observer.bug(error);
        this.#releaseWaiters();
        return clock.now() + PAUSE_AFTER_BUG_MS;
      });
      this.#activity = undefined;
      if (this.#isWoken) continue;
      if (nextAt === undefined) return onIdle();
      if (nextAt > clock.now()) await this.#wake.next({ timeoutMs: nextAt - clock.now(), clock });
    }
  }

  requestArrived(request: RequestRecord): void {
    const activity = this.#activity;
    if (activity?.request) {
      if (supersedes(request, activity.request)) activity.abort.abort(cancellation(request));
    } else if (!activity?.isUndoing || request.kind === "down") {
      activity?.abort.abort(cancellation(request));
    }
    this.#awaken();
  }

  requestCancelled(id: string): void {
    if (this.#activity?.request?.id === id) this.#activity.abort.abort(cancellation());
    this.#awaken();
  }

  /** Resolves when the record is fresh, or at once if a request is changing the cluster anyway. */
  refresh(): Promise<void> {
    this.#refreshAt = 0;
    this.#awaken();
    if (this.#activity?.request || this.#activity?.isUndoing) return Promise.resolve();
    return new Promise((resolve) => this.#refreshWaiters.push(resolve));
  }

  #awaken(): void {
    this.#isWoken = true;
    this.#wake.notify();
  }

  /** Returns when there is next something to do. */
  async #takeTurn(): Promise<number | undefined> {
    const { store, clock } = this.#world;
    const cluster = await store.cluster(this.#name);
    const [queued, ...later] = await store.unfinishedRequests(this.#name);
    // What was read may already be out of date, and could not be aborted by what has just arrived.
    if (this.#isWoken) return 0;

    const abort = new AbortController();
    if (queued) {
      const { isCancelled, ...request } = queued;
      const successor = later.find(
        (other: QueuedRequest) => !other.isCancelled && supersedes(other, request),
      );
      if (isCancelled || successor) abort.abort(cancellation(successor));
      this.#activity = { abort, request };
      this.#releaseWaiters();
      await carryOut(new Turn(this.#world, this.#name, abort.signal, cluster, request), () =>
        this.#beginUndoing(),
      );
      return 0;
    }

    const turn = new Turn(this.#world, this.#name, abort.signal, cluster);
    const owedAt = cluster?.owed ? nextTryAt(cluster.owed, clock.now()) : undefined;
    const dueAt = this.#refreshAt === 0 ? 0 : (owedAt ?? this.#refreshAt);
    if (dueAt === undefined || dueAt > clock.now()) return dueAt;
    const waiters = this.#refreshWaiters.splice(0);
    this.#refreshAt = undefined;
    this.#activity = { abort };
    try {
      if (cluster?.owed) await settleOwed(turn);
      else this.#lookAgainAt(await refresh(turn));
    } catch (error) {
      if (!abort.signal.aborted) throw error;
    } finally {
      for (const resolve of waiters) resolve();
    }
    return 0;
  }

  #lookAgainAt(time: number | undefined): void {
    this.#refreshAt ??= time;
  }

  #beginUndoing(): AbortSignal {
    this.#activity = { abort: new AbortController(), isUndoing: true };
    return this.#activity.abort.signal;
  }

  #releaseWaiters(): void {
    for (const resolve of this.#refreshWaiters.splice(0)) resolve();
  }
}
