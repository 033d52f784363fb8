// The way in to the services: a command changes a record, and that service's loops then make it so.

import { Limiter } from "../base/async.ts";
import { AloftError, type Failure, failure, summarize } from "../protocol/failure.ts";
import type { ServiceDownBody, ServiceRemoved } from "../protocol/services.ts";
import { type Actor, assertOwns } from "../state/owners.ts";
import type { Replica, ServiceRecord, VersionSpec } from "../state/service-records.ts";
import { addVersion, type Draft, enter, retire } from "./changes.ts";
import { replicaOfCluster, replicaOfRequest, timelineOf } from "./names.ts";
import { driveService } from "./service-loop.ts";
import { type Commons, ServiceTurn } from "./service-turn.ts";
import { isMember, latestOf, versionOf } from "./standing.ts";
import type { ServeWorld } from "./world.ts";

export interface Submission {
  name: string;
  requestId: string;
  spec: VersionSpec;
}

/** When an old replica is taken down in an update, the new version gets this long to take its place. */
const RIGHT_OF_WAY_MS = 120_000;

export function noSuchService(name: string): AloftError {
  return failure("not_found", `There is no service named ${name}.`, {
    code: "service_not_found",
    next: "`aloft serve status` lists your services.",
  });
}

export class Serving {
  readonly #world: ServeWorld;
  readonly #turns = new Map<string, ServiceTurn>();
  readonly #submissions = new Limiter(1);
  readonly #commons: Commons = { portChoice: new Limiter(1), records: () => this.list() };

  constructor(world: ServeWorld) {
    this.#world = world;
  }

  /** Takes up whatever the last server left. It must end before anything is submitted. */
  async resume(): Promise<void> {
    const { store, files, observer } = this.#world;
    const records = await store.services();
    const snapshots = records.flatMap(({ versions }) => versions.map(({ snapshotId }) => snapshotId));
    await files.prune({ services: records.map(({ id }) => id), snapshots }).catch(observer.bug);
    // All are known before any is driven, as each keeps off the others' ports.
    for (const record of records)
      this.#turns.set(record.name, new ServiceTurn(this.#world, this.#commons, record));
    for (const turn of this.#turns.values()) this.#drive(turn);
  }

  list(): ServiceRecord[] {
    return [...this.#turns.values()].filter(({ isGone }) => !isGone).map(({ record }) => record);
  }

  find(name: string): ServiceRecord | undefined {
    return this.#turn(name)?.record;
  }

  /** The version that a request has made, if it has been seen before. */
  versionMadeBy(name: string, requestId: string): number | undefined {
    return this.find(name)?.submissions.find((one) => one.requestId === requestId)?.version;
  }

  assertMayChange(name: string, actor: Actor): void {
    const service = this.find(name);
    if (service) assertOwns(actor, `Service ${name}`, service.user);
  }

  assertIsFree(name: string): void {
    const service = this.find(name);
    if (!service) return;
    if (service.shutdown) throw beingRemoved(name);
    throw failure("conflict", `There is already a service named ${name}.`, {
      code: "service_exists",
      next: `Change it with \`aloft serve update ${name} TASK\`, or choose another name.`,
    });
  }

  assertCanUpdate(name: string, { listen }: VersionSpec["rules"]): void {
    const service = this.find(name);
    if (!service) throw noSuchService(name);
    if (service.shutdown) throw beingRemoved(name);
    const { host } = latestOf(service).rules.listen;
    const { port } = service.balancer;
    if (listen.host === host && (listen.port ?? port) === port) return;
    throw failure("conflict", `An update cannot move service ${name} from ${host}, port ${port}.`, {
      next: "Set `load_balancer.host` and `port` as they were, or bring up another service.",
    });
  }

  /** Gives the version's number. */
  create({ name, requestId, spec }: Submission, actor: Actor): Promise<number> {
    return this.#submit(name, requestId, actor, async () => {
      this.assertIsFree(name);
      const { clock } = this.#world;
      const turn = new ServiceTurn(this.#world, this.#commons, {
        id: clock.uuid(),
        name,
        user: actor.user,
        createdAt: clock.now(),
        firstReadyAt: null,
        versions: [],
        provenVersion: null,
        submissions: [],
        replicas: [],
        nextReplicaId: 1,
        preemptions: [],
        balancer: { port: null, revision: 0, problem: null },
        shutdown: null,
      });
      await turn.change((draft) => addVersion(draft, spec, requestId));
      this.#drive(turn);
    });
  }

  update({ name, requestId, spec }: Submission, actor: Actor): Promise<number> {
    return this.#submit(name, requestId, actor, async () => {
      await this.#turn(name)?.change((draft) => {
        this.assertCanUpdate(name, spec.rules);
        addVersion(draft, spec, requestId);
      });
    });
  }

  /** Resolves once the balancer listens. A service that never got that far has no machines, and is taken back. */
  async awaitEndpoint(name: string, actor: Actor): Promise<void> {
    const turn = this.#turn(name);
    if (!turn) throw noSuchService(name);
    while (turn.record.balancer.port === null) {
      const { problem } = turn.record.balancer;
      if (turn.record.shutdown) throw beingRemoved(name);
      if (problem) {
        await this.down(name, { purge: true }, actor);
        throw new AloftError(problem);
      }
      await turn.changes.next();
    }
  }

  /** Throws what could not be removed. That stays on record, and is tried again. */
  async down(name: string, body: ServiceDownBody, actor: Actor): Promise<ServiceRemoved> {
    this.assertMayChange(name, actor);
    const { replica_id: id, purge = false } = body;
    const turn = this.#turn(name);
    if (!turn) return { outcome: "not_found", warnings: [] };
    const timeline = () => this.#world.store.timeline(timelineOf(name));
    const lastEvent = (await timeline()).at(-1)?.id ?? 0;
    await turn.change((draft) => (id === undefined ? shutDown(draft, purge) : evict(draft, id, purge)));
    if (body.async) return { outcome: "removing", warnings: [] };

    for (;;) {
      const { replicas, balancer } = turn.record;
      const left = replicas.filter((one) => one.stage !== "gone" && (id === undefined || one.id === id));
      if (turn.isGone || (id !== undefined && left.length === 0)) break;
      if (left.length > 0 && left.every(({ problem }) => problem)) throw stillRunning(name, left);
      if (left.length === 0 && balancer.problem && !purge) throw stillListening(name, balancer.problem);
      await turn.changes.next();
    }
    const news = (await timeline()).filter((event) => event.id > lastEvent && event.type === "warning");
    return { outcome: "removed", warnings: news.map(({ message }) => message) };
  }

  requestChanged(id: string): void {
    const owner = replicaOfRequest(id);
    if (!owner) return;
    for (const turn of this.#turns.values())
      if (turn.record.id === owner.serviceId) turn.replicaAlarms.get(owner.replica)?.ring();
  }

  clusterChanged(name: string): void {
    const owner = replicaOfCluster(name);
    if (owner) this.#turns.get(owner.service)?.replicaAlarms.get(owner.replica)?.ring();
  }

  #turn(name: string): ServiceTurn | undefined {
    const turn = this.#turns.get(name);
    return turn?.isGone ? undefined : turn;
  }

  #submit(name: string, requestId: string, actor: Actor, store: () => Promise<void>): Promise<number> {
    return this.#submissions.run(async () => {
      this.assertMayChange(name, actor);
      if (this.versionMadeBy(name, requestId) === undefined) await store();
      const version = this.versionMadeBy(name, requestId);
      if (version === undefined) throw noSuchService(name);
      return version;
    });
  }

  #drive(turn: ServiceTurn): void {
    const { name } = turn.record;
    this.#turns.set(name, turn);
    void driveService(turn).then(() => this.#turns.get(name) === turn && this.#turns.delete(name));
  }
}

function shutDown(draft: Draft, purge: boolean): void {
  const { service, notes } = draft;
  if (!service.shutdown) notes.push({ type: "step", message: "Taking the service down." });
  service.shutdown = { purge: purge || !!service.shutdown?.purge };
  service.balancer.problem = null;
  for (const replica of service.replicas) removeNow(draft, replica, purge);
}

/** Each command gets a try of its own. */
function removeNow(draft: Draft, replica: Replica, purge: boolean): void {
  replica.isPurged ||= purge;
  replica.problem = null;
  if (replica.stage === "removing") replica.removals++;
  else if (replica.stage !== "gone") enter(draft, replica, "removing");
}

function evict(draft: Draft, id: number, purge: boolean): void {
  const { service, now, notes } = draft;
  const replica = service.replicas.find((candidate) => candidate.id === id);
  if (!replica) throw noSuchReplica(service.name, id);
  if (replica.stage === "gone" && !purge) {
    throw failure("conflict", `Replica ${id} has failed, and only its reason and log are left.`, {
      next: "Add --purge to drop them.",
    });
  }
  if (!isMember(replica)) {
    if (purge || replica.stage === "removing") removeNow(draft, replica, purge);
    return;
  }
  notes.push({ type: "step", message: `Replica ${id} is taken down by its owner.` });
  const latest = latestOf(service);
  if (replica.version !== latest.number && !latest.halt)
    versionOf(service, replica.version).backoff.until = now + RIGHT_OF_WAY_MS;
  replica.isPurged = purge;
  retire(draft, replica);
}

function noSuchReplica(name: string, id: number): AloftError {
  return failure("not_found", `Service ${name} has no replica ${id}.`, {
    code: "replica_not_found",
    next: `\`aloft serve status ${name}\` lists its replicas.`,
  });
}

function beingRemoved(name: string): AloftError {
  return failure("conflict", `Service ${name} is being removed.`, { next: `See \`aloft why ${name}\`.` });
}

function stillRunning(name: string, replicas: Replica[]): AloftError {
  const problems = replicas.flatMap(({ problem }) => problem ?? []);
  const ids = replicas.map(({ id }) => id).join(", ");
  return failure(
    problems[0]?.class ?? "system",
    `Service ${name} may still have machines, of replica ${ids}.`,
    {
      code: "cleanup_failed",
      detail: problems.map(summarize).join("\n"),
      next: problems[0]?.next,
    },
  );
}

function stillListening(name: string, cause: Failure): AloftError {
  return failure(
    cause.class,
    `The replicas of ${name} are gone, but its load balancer could not be stopped.`,
    {
      code: "cleanup_failed",
      detail: summarize(cause),
      next: `Aloft keeps trying. \`aloft serve down ${name} --purge\` forgets it instead.`,
    },
  );
}
