// Keeps the nodes' logins to their buckets fresh. It runs beside the clusters' loops, which a request may hold for
// hours, and so changes no record. The logins themselves are kept only on the nodes.
import { ignore, settlesWithin } from "../base/async.ts";
import { AloftError, type Failure, summarize, toFailure } from "../protocol/failure.ts";
import type { ClusterBuckets, ClusterRecord } from "../state/records.ts";
import { renewBuckets } from "./attach-buckets.ts";
import { issueLogin, needsOf, renewalTime } from "./bucket-logins.ts";
import { isOnItsWayDown } from "./teardown.ts";
import type { World } from "./world.ts";

/** Timers stand still while a machine sleeps, so the clock is looked at this often. */
const LOOK_INTERVAL_MS = 15_000;
const RETRY_MS = 30_000;
const RENEWAL_TIMEOUT_MS = 120_000;

interface Schedule {
  /** The record's `renewAt` that this follows from. A launch or a start sets a new one. */
  since: number;
  dueAt: number;
  problem?: string;
}

export class LoginRenewer {
  readonly #world: World;
  /** By cluster id. A new server has none, and so renews whatever is due by the records. */
  readonly #schedules = new Map<string, Schedule>();
  readonly #underWay = new Set<string>();

  constructor(world: World) {
    this.#world = world;
  }

  async patrol(signal: AbortSignal): Promise<void> {
    const { clock, observer } = this.#world;
    while (!signal.aborted) {
      await this.#startWhatIsDue().catch(observer.bug);
      await clock.sleep(LOOK_INTERVAL_MS, signal).catch(ignore);
    }
  }

  async #startWhatIsDue(): Promise<void> {
    const { store, clock, observer } = this.#world;
    const clusters = await store.clustersWithBuckets();
    const ids = new Set(clusters.map(({ id }) => id));
    for (const id of this.#schedules.keys()) if (!ids.has(id)) this.#schedules.delete(id);
    for (const cluster of clusters) {
      const { id, buckets, status, fleet } = cluster;
      const isRunning =
        status !== "STOPPED" &&
        !isOnItsWayDown(cluster) &&
        fleet?.machines.some(({ state }) => state === "running");
      if (!buckets?.renewAt || !isRunning || this.#underWay.has(id)) continue;
      const known = this.#schedules.get(id);
      const schedule =
        known?.since === buckets.renewAt ? known : { since: buckets.renewAt, dueAt: buckets.renewAt };
      if (schedule.dueAt > clock.now()) continue;
      this.#underWay.add(id);
      void this.#attend(cluster, buckets, schedule)
        .catch(observer.bug)
        .finally(() => this.#underWay.delete(id));
    }
  }

  async #attend(cluster: ClusterRecord, buckets: ClusterBuckets, schedule: Schedule): Promise<void> {
    const { store, clock } = this.#world;
    const timeUp = new AbortController();
    const renewal = this.#renew(cluster, buckets, timeUp.signal);
    if (!(await settlesWithin(renewal, RENEWAL_TIMEOUT_MS, clock)))
      timeUp.abort(new AloftError({ class: "transient", message: "No answer came." }));
    const { dueAt, problem } = await renewal;
    const since = (await store.cluster(cluster.name))?.buckets?.renewAt ?? schedule.since;
    // A launch meanwhile may have had its logins replaced by these, which were made for the mounts before it.
    this.#schedules.set(cluster.id, {
      since,
      dueAt: since === schedule.since ? dueAt : 0,
      problem: problem?.message,
    });
    if (problem?.message === schedule.problem) return;
    await store.commit({
      event: {
        clusterName: cluster.name,
        clusterId: cluster.id,
        managedJob: cluster.managedJob,
        requestId: null,
        at: clock.now(),
        type: problem ? "warning" : "note",
        message: problem ? summarize(problem) : "The nodes' logins to their buckets are renewed again.",
        failure: problem ?? null,
      },
    });
  }

  /** One bucket at a time, so that a store that is down costs no other its login. */
  async #renew(cluster: ClusterRecord, buckets: ClusterBuckets, signal: AbortSignal) {
    const world = this.#world;
    const needs = needsOf(buckets.mounts).filter(
      ({ url, isMounted }) => (isMounted || !buckets.isAttached) && !buckets.grants[url]?.isInUse,
    );
    let dueAt = Infinity;
    let problem: Failure | undefined;
    for (const need of needs) {
      try {
        const access = await issueLogin(world, need, buckets, signal);
        // One that never ends is sent too, since it may take the place of one that does.
        await renewBuckets(world, cluster, [access], { signal, progress: ignore });
        dueAt = Math.min(dueAt, renewalTime([access], world.clock.now()) ?? Infinity);
      } catch (error) {
        const cause = signal.aborted ? signal.reason : error;
        if (!(cause instanceof AloftError)) world.observer.bug(cause);
        const failure = toFailure(cause);
        problem ??= {
          ...failure,
          message: `The nodes' login to ${need.url} could not be renewed. ${failure.message}`,
        };
        dueAt = Math.min(dueAt, world.clock.now() + RETRY_MS);
      }
    }
    return { dueAt, problem };
  }
}
