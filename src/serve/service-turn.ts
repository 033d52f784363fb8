// One service's record, and the only way to write it. Its loops and the user's commands take turns here.
import type { Report } from "../balancer/contract.ts";
import { Limiter, Notifier } from "../base/async.ts";
import type { Clock } from "../base/clock.ts";
import type { Note } from "../clusters/turn.ts";
import { failure } from "../protocol/failure.ts";
import type { NewEvent } from "../state/records.ts";
import type { Replica, ServiceRecord } from "../state/service-records.ts";
import { capWaits, type Draft, forgetTheSpent, isUnchanged } from "./changes.ts";
import { timelineOf } from "./names.ts";
import type { ServeWorld } from "./world.ts";

const WOKEN = failure("cancelled", "There is news.");

/** A wake-up aborts the signal of the step that is under way, so none is lost between a read and a pause. */
export class Alarm {
  #step = new AbortController();

  beginStep(): AbortSignal {
    if (this.#step.signal.aborted) this.#step = new AbortController();
    return this.#step.signal;
  }

  ring(): void {
    this.#step.abort(WOKEN);
  }
}

/** Ends early, and without an error, when the signal aborts. */
export function pause(clock: Clock, signal: AbortSignal, timeoutMs: number): Promise<void> {
  return new Notifier().next({ clock, signal, timeoutMs: Math.max(0, timeoutMs) });
}

/** What the services share. */
export interface Commons {
  /** Held from choosing a replica's port until it is on record. */
  portChoice: Limiter;
  records(): ServiceRecord[];
}

export class ServiceTurn {
  readonly world: ServeWorld;
  readonly commons: Commons;
  readonly alarm = new Alarm();
  /** Of the replicas that are being driven. */
  readonly replicaAlarms = new Map<number, Alarm>();
  readonly changes = new Notifier();
  /** The balancer's last word. Null while it is not known to run. */
  heard: { report: Report; at: number } | null = null;
  /** When the last decisions were taken. */
  decidedAt = 0;
  isGone = false;
  readonly #writes = new Limiter(1);
  #record: ServiceRecord;

  constructor(world: ServeWorld, commons: Commons, record: ServiceRecord) {
    this.world = world;
    this.commons = commons;
    this.#record = record;
  }

  get record(): ServiceRecord {
    return this.#record;
  }

  replica(id: number): Replica | undefined {
    return this.#record.replicas.find((replica) => replica.id === id);
  }

  /** `edit` is given the record as it is by then. What it does is written whole, or not at all. */
  change(edit: (draft: Draft) => void): Promise<void> {
    return this.#writes.run(async () => {
      if (this.isGone) return;
      const before = this.#record;
      const draft: Draft = { service: structuredClone(before), now: this.world.clock.now(), notes: [] };
      capWaits(draft);
      edit(draft);
      forgetTheSpent(draft);
      if (isUnchanged(before, draft)) return;
      await this.world.store.saveService(draft.service, this.#eventsOf(draft.notes));
      this.#record = draft.service;
      this.#announce(before);
      await this.#removeFilesDroppedSince(before).catch(this.world.observer.bug);
    });
  }

  /** Does nothing if the replica has since been moved on by someone else. */
  changeReplica(seen: Replica, edit: (draft: Draft, replica: Replica) => void): Promise<void> {
    return this.change((draft) => {
      const replica = draft.service.replicas.find(({ id }) => id === seen.id);
      if (replica?.stage === seen.stage && replica.removals === seen.removals) edit(draft, replica);
    });
  }

  /** Drops the record, once its machines and its balancer are gone. */
  forget(): Promise<void> {
    return this.#writes.run(async () => {
      const { store, files, observer } = this.world;
      const { id, name, versions } = this.#record;
      await files.removeLogs(id).catch(observer.bug);
      for (const { snapshotId } of versions) await files.removeSnapshot(snapshotId).catch(observer.bug);
      await store.removeService(name, this.#eventsOf([{ type: "done", message: "The service is removed." }]));
      this.isGone = true;
      this.#announce(this.#record);
    });
  }

  #eventsOf(notes: Note[]): NewEvent[] {
    const { id, name } = this.#record;
    const about = {
      clusterName: timelineOf(name),
      clusterId: id,
      requestId: null,
      at: this.world.clock.now(),
    };
    return notes.map((note) => ({ ...about, ...note, failure: note.failure ?? null }));
  }

  #announce(before: ServiceRecord): void {
    for (const { id, stage, removals, retryAt } of before.replicas) {
      const after = this.replica(id);
      if (after?.stage !== stage || after.removals !== removals || after.retryAt !== retryAt)
        this.replicaAlarms.get(id)?.ring();
    }
    this.alarm.ring();
    this.changes.notify();
    this.world.serviceChanged(before.name);
  }

  async #removeFilesDroppedSince(before: ServiceRecord): Promise<void> {
    const { files } = this.world;
    for (const { id } of before.replicas) if (!this.replica(id)) await files.removeLogs(before.id, id);
    const kept = this.#record.versions.map(({ snapshotId }) => snapshotId);
    for (const { snapshotId } of before.versions)
      if (!kept.includes(snapshotId)) await files.removeSnapshot(snapshotId);
  }
}
