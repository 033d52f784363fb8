// The life of named volumes. Each is on record before its storage is made, and until that is known to be gone.

import { ignore, Limiter } from "../base/async.ts";
import { READ_DEADLINE_MS, withRetries } from "../clusters/retry.ts";
import { enabledPlaces } from "../clusters/survey.ts";
import { usableVolume, volumeNamesIn } from "../clusters/task-volumes.ts";
import type { World } from "../clusters/world.ts";
import type { Config } from "../config/load.ts";
import { AloftError, type Failure, failure, isFailure, summarize, toFailure } from "../protocol/failure.ts";
import type { VolumeDeleteBody, VolumeDeleted } from "../protocol/volumes.ts";
import type { VolumeCondition } from "../providers/provider.ts";
import { assertUnused, type Dependents, findDependents } from "../state/dependents.ts";
import type { JobStore } from "../state/job-store.ts";
import { type Actor, assertOwns } from "../state/owners.ts";
import type { VolumeRecord } from "../state/records.ts";
import type { Task, Volume, VolumeSpec } from "../task/types.ts";
import { assertUnchanged, driverOf, planVolume } from "./plan.ts";

const RETRY_INTERVAL_MS = 60_000;
const LOOK_TIMEOUT_MS = 10_000;

export interface Application {
  spec: VolumeSpec;
  config: Config;
  actor: Actor;
  command: string | null;
}

interface Use {
  actor: Actor;
  command: string | null;
  /** The volumes that anyone may mount. */
  shared: string[] | undefined;
}

export class Volumes {
  readonly #world: World;
  readonly #jobStore: JobStore;
  /** Held to change a record or to store a new user, so that no volume gains one on its way out. */
  readonly #gate = new Limiter(1);
  /** The calls to providers that are under way, by the volume's id. */
  readonly #settling = new Map<string, Promise<void>>();

  constructor(world: World, jobStore: JobStore) {
    this.#world = world;
    this.#jobStore = jobStore;
  }

  /** Finishes what a crash or an outage cut short. */
  async patrol(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.settleAll().catch(this.#world.observer.bug);
      await this.#world.clock.sleep(RETRY_INTERVAL_MS, signal).catch(ignore);
    }
  }

  /** Failures are left on the records. */
  async settleAll(): Promise<void> {
    const unsettled = (await this.#world.store.volumes()).filter(({ state }) => state !== "created");
    await Promise.allSettled(unsettled.map(({ volume }) => this.settle(volume)));
  }

  users(): Promise<(volume: string) => Dependents> {
    return findDependents(this.#world.store, this.#jobStore, {
      ofWork: ({ task }) => volumeNamesIn(task.volumes),
      ofCluster: ({ demand, fleet }) =>
        volumeNamesIn([...(demand.volumes ?? []), ...(fleet?.allocation.volumes ?? [])]),
    });
  }

  async inspect(volume: Volume): Promise<VolumeCondition> {
    const driver = await driverOf(this.#world.providers, volume.cloud);
    const signal = AbortSignal.timeout(LOOK_TIMEOUT_MS);
    return driver.inspect(volume, signal).catch((error) => {
      if (!signal.aborted) throw error;
      throw failure("unreachable", `No answer came about volume ${volume.name}.`, {
        next: `Run \`aloft check ${volume.cloud}\`.`,
      });
    });
  }

  /** Warnings about storage that Aloft made and has no record of, as after a purge. It may still be billed. */
  async strays(config: Config): Promise<string[]> {
    const { providers, store, installation } = this.#world;
    const recorded = async () => (await store.volumes()).map(({ volume }) => volume);
    const warnings: string[] = [];
    for (const cloud of (await enabledPlaces(providers, config)).keys()) {
      const { volumes: driver } = await providers.get(cloud);
      warnings.push(...((await driver?.strays(installation, config, recorded)) ?? []));
    }
    return warnings;
  }

  /** Runs `submit`, which stores work that needs the tasks' volumes, while none of them can be deleted. */
  admit<Result>(
    tasks: Task[],
    { actor, command, shared }: Use,
    submit: () => Promise<Result>,
  ): Promise<Result> {
    const { store, clock } = this.#world;
    const names = volumeNamesIn(tasks.flatMap((task) => task.volumes));
    if (names.length === 0) return submit();
    return this.#gate.run(async () => {
      const records = await Promise.all(names.map((name) => usableVolume(store, name)));
      // Whoever mounts a volume can write to it.
      for (const { volume, user } of records.filter(({ volume }) => !shared?.includes(volume.name))) {
        const next = "Use a volume of your own, or ask an admin to list this one in `shared_volumes`.";
        assertOwns(actor, `Volume ${volume.name}`, user, next);
      }
      for (const record of records) {
        await store.saveVolume({ ...record, problem: null, attachedAt: clock.now(), lastCommand: command });
      }
      return submit();
    });
  }

  /** The record that `add` would store, or the one that is there. */
  async plan({
    spec,
    config,
    actor,
    command,
  }: Application): Promise<{ record: VolumeRecord; isNew: boolean }> {
    const known = await this.#known(spec, actor);
    if (known) return { record: known, isNew: false };
    const volume = await this.#patiently(() => planVolume(this.#world, spec, config));
    const history = { createdAt: this.#world.clock.now(), attachedAt: null, lastCommand: command };
    return {
      record: { volume, config, user: actor.user, state: "creating", problem: null, ...history },
      isNew: true,
    };
  }

  /** Puts the volume on record, for `settle` to make. */
  async add(application: Application): Promise<{ record: VolumeRecord; isNew: boolean }> {
    const planned = await this.plan(application);
    if (!planned.isNew) return planned;
    return this.#gate.run(async () => {
      const rival = await this.#known(application.spec, application.actor);
      if (rival) return { record: rival, isNew: false };
      await this.#world.store.saveVolume(planned.record);
      return planned;
    });
  }

  async delete(
    name: string,
    { id, purge, async: isAsync }: VolumeDeleteBody,
    actor: Actor,
  ): Promise<VolumeDeleted> {
    const record = await this.#current({ name, id });
    if (!record) return { outcome: "not_found", warnings: [] };
    const { volume, user } = record;
    assertOwns(actor, `Volume ${name}`, user);
    await this.#assertUnused(name);
    try {
      await this.#assertNoOtherUsers(volume);
      await this.#change(volume, async (current) => {
        await this.#assertUnused(name);
        return { ...current, state: "deleting", problem: null };
      });
      const settled = this.settle(volume);
      if (isAsync && !purge) {
        settled.catch(ignore);
        return { outcome: "deleting", warnings: [] };
      }
      await settled;
      return { outcome: volume.deletesData ? "deleted" : "forgotten", warnings: [] };
    } catch (error) {
      if (!(error instanceof AloftError) || error.failure.code === "volume_in_use") throw error;
      if (purge) return this.#purge(volume, error.failure);
      const goesOn = (await this.#current(volume))?.state === "deleting" ? "Aloft keeps trying. " : "";
      const hint = `${goesOn}\`aloft volumes delete --purge ${name}\` drops only the record.`;
      throw new AloftError({ ...error.failure, next: `${error.failure.next ?? ""} ${hint}`.trim() });
    }
  }

  /** Makes or deletes the storage, as the record says. */
  settle(volume: Volume): Promise<void> {
    const earlier = this.#settling.get(volume.id);
    const work = (earlier ?? Promise.resolve()).catch(ignore).then(() => this.#settle(volume));
    this.#settling.set(volume.id, work);
    return work.finally(() => {
      if (this.#settling.get(volume.id) === work) this.#settling.delete(volume.id);
    });
  }

  async #settle(volume: Volume): Promise<void> {
    const record = await this.#current(volume);
    if (!record || record.state === "created") return;
    const conclude = (fields: Partial<VolumeRecord>) =>
      this.#change(volume, async (now) => (now.state === record.state ? { ...now, ...fields } : now));
    const driver = await driverOf(this.#world.providers, volume.cloud);
    try {
      if (record.state === "creating") {
        await this.#patiently(() => driver.create(volume, record.config));
        return await conclude({ state: "created", problem: null });
      }
      if (volume.deletesData) await this.#patiently(() => driver.delete(volume));
      await this.#change(volume, async () => null);
    } catch (error) {
      // A deletion that was turned down has done nothing, and must not happen by surprise once it is allowed.
      const isTurnedDown = record.state === "deleting" && isFailure(error, "permission", "invalid_request");
      await conclude({ state: isTurnedDown ? "created" : record.state, problem: toFailure(error) });
      throw error;
    }
  }

  async #purge(volume: Volume, cause: Failure): Promise<VolumeDeleted> {
    await this.#change(volume, async () => {
      await this.#assertUnused(volume.name);
      return null;
    });
    const warning = `Volume ${volume.name} was purged from the record, but ${volume.nameOnCloud} may remain: ${summarize(cause)}`;
    return { outcome: "forgotten", warnings: [warning] };
  }

  async #assertUnused(name: string): Promise<void> {
    assertUnused(`Volume ${name}`, "volume_in_use", (await this.users())(name));
  }

  async #assertNoOtherUsers(volume: Volume): Promise<void> {
    const { users } = await this.#patiently(() => this.inspect(volume));
    if (users.length === 0) return;
    await this.#assertUnused(volume.name);
    throw failure(
      "conflict",
      `Volume ${volume.name} is in use by ${users.join(", ")}, of which Aloft has no record.`,
      {
        code: "volume_in_foreign_use",
        next: "Wait until it is free.",
      },
    );
  }

  async #known(spec: VolumeSpec, actor: Actor): Promise<VolumeRecord | undefined> {
    const record = await this.#world.store.volume(spec.name);
    if (record) assertOwns(actor, `Volume ${spec.name}`, record.user);
    if (record?.state === "deleting") {
      throw failure("conflict", `Volume ${spec.name} is being deleted.`, {
        next: `\`aloft volumes delete ${spec.name}\` waits for that.`,
      });
    }
    if (record) assertUnchanged(record.volume, spec);
    return record;
  }

  async #current({ name, id }: Pick<Volume, "name" | "id">): Promise<VolumeRecord | undefined> {
    const record = await this.#world.store.volume(name);
    return record?.volume.id === id ? record : undefined;
  }

  /** Null drops the record. Nothing happens if it has gone already. */
  #change(volume: Volume, next: (record: VolumeRecord) => Promise<VolumeRecord | null>): Promise<void> {
    const { store } = this.#world;
    return this.#gate.run(async () => {
      const record = await this.#current(volume);
      if (!record) return;
      const changed = await next(record);
      await (changed ? store.saveVolume(changed) : store.removeVolume(volume.name));
    });
  }

  #patiently<Result>(call: () => Promise<Result>): Promise<Result> {
    const signal = new AbortController().signal;
    return withRetries(call, { clock: this.#world.clock, signal, deadlineMs: READ_DEADLINE_MS });
  }
}
