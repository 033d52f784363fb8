import type { CallName, CallReply, CallRequest } from "../protocol/agent.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import { type Failure, failure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord, Fleet, RequestRecord } from "../state/records.ts";
import type { Change } from "../state/store.ts";
import { accrueUsage, billsFor, pastCluster } from "./usage.ts";
import type { Reach, World } from "./world.ts";

export interface Note {
  type: TimelineEvent["type"];
  message: string;
  failure?: Failure;
}

export interface Update {
  cluster?: Partial<ClusterRecord>;
  fleet?: Partial<Fleet>;
  request?: Partial<RequestRecord>;
  note?: Note;
}

/** One piece of a loop's work on one cluster: a request, a refresh, or something owed. All writes go through it. */
export class Turn implements Reach {
  readonly world: World;
  readonly name: string;
  signal: AbortSignal;
  #cluster: ClusterRecord | undefined;
  #request: RequestRecord | undefined;
  /** Outlasts the record, so that the last word on a cluster is still part of its timeline. */
  #clusterId: string | null;
  #managedJob: number | undefined;

  constructor(
    world: World,
    name: string,
    signal: AbortSignal,
    cluster?: ClusterRecord,
    request?: RequestRecord,
  ) {
    this.world = world;
    this.name = name;
    this.signal = signal;
    this.#cluster = cluster;
    this.#request = request;
    this.#clusterId = cluster?.id ?? null;
    this.#managedJob = cluster?.managedJob;
  }

  exists(): boolean {
    return this.#cluster !== undefined;
  }

  get cluster(): ClusterRecord {
    if (!this.#cluster) throw noSuchCluster(this.name);
    return this.#cluster;
  }

  get fleet(): Fleet {
    const { fleet } = this.cluster;
    if (fleet) return fleet;
    throw failure("conflict", `Cluster ${this.name} has no machines.`, {
      next: `See \`aloft why ${this.name}\`.`,
    });
  }

  get request(): RequestRecord {
    if (!this.#request) throw new Error("This turn serves no request.");
    return this.#request;
  }

  now(): number {
    return this.world.clock.now();
  }

  progress = (message: string, bytes: number, totalBytes: number): void => {
    if (!this.#request) return;
    this.world.observer.progressed(this.#request.id, {
      type: "progress",
      message,
      bytes,
      total_bytes: totalBytes,
    });
  };

  call<Name extends CallName>(
    node: number,
    name: Name,
    request: CallRequest<Name>,
  ): Promise<CallReply<Name>> {
    return this.world.agents.call(this.cluster, node, name, request, this);
  }

  async create(cluster: ClusterRecord, note: Note): Promise<void> {
    this.#clusterId = cluster.id;
    this.#managedJob = cluster.managedJob;
    await this.#commit({ cluster: this.#withNote(cluster, note) }, note);
  }

  async save({ cluster: fields, fleet, request, note }: Update): Promise<void> {
    const change: Change = request ? { request: { ...this.request, ...request } } : {};
    if (fields || fleet || (note && this.#cluster)) {
      const next = { ...this.cluster, ...fields, ...(fleet && { fleet: { ...this.fleet, ...fleet } }) };
      if (next.status !== this.cluster.status) next.statusChangedAt = this.now();
      change.cluster = this.#withNote({ ...next, usage: accrueUsage(next, this.now()) }, note);
    }
    await this.#commit(change, note);
  }

  /** Drops the record. The caller has made sure that no machine goes with it, or was told not to care. */
  async forget(note: Note): Promise<void> {
    await this.#commit({ removal: { name: this.name, past: pastCluster(this.cluster, this.now()) } }, note);
  }

  step(message: string, update: Omit<Update, "note"> = {}): Promise<void> {
    return this.save({ ...update, note: { type: "step", message } });
  }

  async warn(...messages: string[]): Promise<void> {
    for (const message of messages) await this.save({ note: { type: "warning", message } });
  }

  #withNote(cluster: ClusterRecord, note: Note | undefined): ClusterRecord {
    if (!note) return cluster;
    const isAside = note.type === "note" || note.type === "warning";
    const step = note.type === "step" ? { message: note.message, startedAt: this.now() } : null;
    return { ...cluster, lastEvent: note.message, step: isAside ? cluster.step : step };
  }

  async #commit(change: Change, note: Note | undefined): Promise<void> {
    const { store, observer } = this.world;
    const requestId = this.#request?.id ?? null;
    const owner = { clusterId: this.#clusterId, managedJob: this.#managedJob };
    const about = { clusterName: this.name, ...owner, requestId, at: this.now() };
    const before = this.#cluster;
    const after = change.removal ? undefined : (change.cluster ?? this.#cluster);
    const event = note && { ...about, ...note, failure: note.failure ?? null };
    const whole = { ...change, event, bills: billsFor(this.#cluster, after, about.at) };
    await store.commit(whole);
    observer.recorded?.(whole);
    this.#cluster = after;
    this.#request = change.request ?? this.#request;
    if (requestId) observer.requestChanged(requestId);
    const isResized = after?.everUp && after.fleet?.allocation.nodes !== before?.fleet?.allocation.nodes;
    if (after?.status === before?.status && !isResized) return;
    await this.warn(...(await observer.statusChanged(this.name, this.#cluster)));
  }
}

export function failureNote(failed: Failure, type: Note["type"] = "failure"): Note {
  return { type, message: summarize(failed), failure: failed };
}

export function noSuchCluster(name: string) {
  return failure("not_found", `There is no cluster named ${name}.`, {
    code: "cluster_not_found",
    next: "`aloft status` lists your clusters.",
  });
}
