import { Limiter } from "../base/async.ts";
import { failure } from "../protocol/failure.ts";
import type { Role } from "../protocol/roles.ts";
import { isRequestFinished } from "../protocol/statuses.ts";
import { assertOwns, isOwn, requestIdTaken } from "../state/owners.ts";
import type { Order, RequestRecord, User } from "../state/records.ts";
import { ClusterLoop } from "./cluster-loop.ts";
import { isResizingOne } from "./found.ts";
import { isManaged } from "./managed.ts";
import { assertCanStop, isOnItsWayDown, refuseIfReplica } from "./teardown.ts";
import { noSuchCluster } from "./turn.ts";
import type { World } from "./world.ts";

/** Events wake the loops. This is the safety net, for what happens with nobody connected. */
const PATROL_INTERVAL_MS = 60_000;
const PRUNE_EVERY_PATROLS = 60;
const CONCURRENT_REFRESHES = 16;

export interface NewRequest {
  id: string;
  clusterName: string;
  user: User;
  /** Left out by a job or a service, which asks for itself. */
  role?: Role;
  command: string | null;
  order: Order;
}

/** The way in to the clusters: requests are stored first, and a loop for each cluster then carries them out. */
export class Clusters {
  readonly #world: World;
  readonly #loops = new Map<string, ClusterLoop>();
  /** Of two users who launch one new name, the second finds the first's request. */
  readonly #entrance = new Limiter(1);

  constructor(world: World) {
    this.#world = world;
  }

  /** Takes up whatever the last server left. `refreshed` resolves once clusters that may have stopped are looked at. */
  async resume(): Promise<{ refreshed: Promise<void> }> {
    const { store } = this.#world;
    for (const request of await store.unfinishedRequests()) this.#loop(request.clusterName);
    const clusters = await store.clusters();
    for (const cluster of clusters) if (cluster.owed) this.#loop(cluster.name);
    const mayHaveStopped = clusters.filter(
      (cluster) => cluster.autostop && cluster.status !== "STOPPED" && !isManaged(cluster),
    );
    return { refreshed: this.refresh(mayHaveStopped.map(({ name }) => name)) };
  }

  async patrol(signal: AbortSignal): Promise<void> {
    const { clock, store, observer } = this.#world;
    for (let round = 0; !signal.aborted; round++) {
      try {
        await clock.sleep(PATROL_INTERVAL_MS, signal);
        // Managed jobs and services watch their own clusters.
        const clusters = await store.clusters({ managed: false });
        await this.refresh(clusters.filter((cluster) => !cluster.owed).map(({ name }) => name));
        if (round % PRUNE_EVERY_PATROLS === 0) await store.prune(clock.now());
      } catch (error) {
        if (!signal.aborted) observer.bug(error);
      }
    }
  }

  /** Giving an id again returns the request that it named. */
  submit(request: NewRequest): Promise<RequestRecord> {
    return request.role ? this.#entrance.run(() => this.#submit(request)) : this.#submit(request);
  }

  async #submit({ id, clusterName, user, role, command, order }: NewRequest): Promise<RequestRecord> {
    const { store, clock } = this.#world;
    const known = await store.request(id);
    if (known) {
      if (isOwn({ user }, known.user) && known.clusterName === clusterName && known.kind === order.kind)
        return known;
      throw requestIdTaken(id);
    }
    // Read in this order, a launch is seen either as a request or as the cluster that it has made.
    const queued = await store.unfinishedRequests(clusterName);
    const cluster = await store.cluster(clusterName);
    const isAwaited = queued.length > 0;
    const holder = cluster ?? queued.find(({ kind }) => kind === "launch");
    if (role && holder) assertOwns({ user, role }, `Cluster ${clusterName}`, holder.user);
    if (!cluster && !isAwaited && order.kind !== "launch" && order.kind !== "down")
      throw noSuchCluster(clusterName);
    if (cluster) refuseIfReplica(cluster, order);
    // A stop that is bound to be refused must not cancel a launch first.
    if (cluster && order.kind === "stop") await assertCanStop(this.#world, cluster);

    const request: RequestRecord = {
      id,
      clusterName,
      kind: order.kind,
      user,
      role,
      command,
      status: "PENDING",
      order,
      attempts: [],
      ...(isResizingOne(order, cluster) && { found: { wasThere: true } }),
      submittedTo: null,
      jobId: null,
      failure: null,
      createdAt: clock.now(),
      finishedAt: null,
    };
    await store.addRequest(request);
    this.#loop(clusterName).requestArrived(request);
    return request;
  }

  async cancel(request: RequestRecord): Promise<void> {
    if (isRequestFinished(request.status)) return;
    const isTeardown = request.kind === "stop" || request.kind === "down";
    const cluster = isTeardown && (await this.#world.store.cluster(request.clusterName));
    if (cluster && isOnItsWayDown(cluster)) {
      throw failure(
        "conflict",
        `The \`${request.kind}\` of ${request.clusterName} has begun, and cannot be taken back.`,
      );
    }
    await this.#world.store.markCancelled(request.id);
    this.#loop(request.clusterName).requestCancelled(request.id);
  }

  async refresh(names: string[]): Promise<void> {
    const limiter = new Limiter(CONCURRENT_REFRESHES);
    await Promise.all(names.map((name) => limiter.run(() => this.#loop(name).refresh())));
  }

  #loop(name: string): ClusterLoop {
    const running = this.#loops.get(name);
    if (running) return running;
    const loop = new ClusterLoop(this.#world, name);
    this.#loops.set(name, loop);
    void loop.run(() => this.#loops.delete(name));
    return loop;
  }
}
