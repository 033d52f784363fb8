// Finds what carries this installation's label but has no record: after a `down --purge`, or a restored backup.
import { ignore } from "../base/async.ts";
import type { Config } from "../config/load.ts";
import { AloftError, type Failure } from "../protocol/failure.ts";
import { hourlyCostOfMachines } from "../protocol/offer.ts";
import type { Allocation, Machine, Operation } from "../providers/provider.ts";
import { CHANGE_DEADLINE_MS, READ_DEADLINE_MS, withRetries } from "./retry.ts";
import { enabledPlaces } from "./survey.ts";
import type { World } from "./world.ts";

/** Late enough not to slow the command that started the server. */
const FIRST_LOOK_MS = 2000;
const LOOK_INTERVAL_MS = 15 * 60_000;
/** A warning should not outlast its cause for long. */
const RECHECK_INTERVAL_MS = 60_000;

export interface Orphan {
  allocation: Allocation;
  /** Empty if only what goes with machines is left, such as a disk or a firewall rule. Null if unknown. */
  machines: Machine[] | null;
}

export interface Findings {
  orphans: Orphan[];
  /** Where nobody could look, so that no orphans there proves nothing. */
  failures: Failure[];
}

export function hourlyCostOf({ allocation, machines }: Orphan): number {
  const billed = machines?.filter((machine) => machine.state !== "stopped").length ?? allocation.nodes;
  return hourlyCostOfMachines(allocation.offer, billed);
}

export class Sweeper {
  readonly #world: World;
  #orphans: Orphan[] = [];

  constructor(world: World) {
    this.#world = world;
  }

  /** As of the last look. */
  get orphans(): Orphan[] {
    return this.#orphans;
  }

  async patrol(settings: () => Promise<Config>, signal: AbortSignal): Promise<void> {
    const { clock, observer } = this.#world;
    for (let pauseMs = FIRST_LOOK_MS; !signal.aborted; ) {
      try {
        await clock.sleep(pauseMs, signal);
        await this.look(await settings(), signal);
      } catch (error) {
        if (!(error instanceof AloftError) && !signal.aborted) observer.bug(error);
      }
      pauseMs = this.#orphans.length > 0 ? RECHECK_INTERVAL_MS : LOOK_INTERVAL_MS;
    }
  }

  async look(config: Config, signal: AbortSignal): Promise<Findings> {
    const { providers } = this.#world;
    const clouds = [...(await enabledPlaces(providers, config)).keys()];
    const all = await Promise.all(clouds.map((cloud) => this.#lookAt(cloud, config, signal)));
    this.#orphans = all.flatMap((found) => found.orphans);
    return { orphans: this.#orphans, failures: all.flatMap((found) => found.failures) };
  }

  /** No record ever takes up an allocation that has none, so an orphan cannot have become a cluster's. */
  async remove({ allocation }: Orphan, config: Config, signal: AbortSignal): Promise<void> {
    const { providers, clock } = this.#world;
    const provider = await providers.get(allocation.offer.cloud);
    const remove = () => provider.delete(allocation, operationWith(config, signal));
    await withRetries(remove, { clock, signal, deadlineMs: CHANGE_DEADLINE_MS });
    this.#orphans = this.#orphans.filter((other) => other.allocation.id !== allocation.id);
  }

  async #lookAt(cloud: string, config: Config, signal: AbortSignal): Promise<Findings> {
    const { providers, clock, installation } = this.#world;
    const retry = { clock, signal, deadlineMs: READ_DEADLINE_MS };
    try {
      const provider = await providers.get(cloud);
      const discover = () => withRetries(() => provider.discover(installation, config), retry);
      const first = await discover();
      // An allocation is on record before it exists, so the records are read after the provider.
      const recorded = new Set((await this.#world.store.clusters()).map(({ fleet }) => fleet?.allocation.id));
      const suspects = new Set(first.allocations.map(({ id }) => id).filter((id) => !recorded.has(id)));
      if (suspects.size === 0) return { orphans: [], failures: first.failures };

      // A cluster that was removed between those two reads is no orphan.
      const { allocations, failures } = await discover();
      const orphans: Orphan[] = [];
      for (const allocation of allocations.filter(({ id }) => suspects.has(id))) {
        const list = () => provider.list(allocation, operationWith(config, signal));
        orphans.push({ allocation, machines: await withRetries(list, retry).catch(() => null) });
      }
      return { orphans, failures };
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof AloftError)) throw error;
      const cause = error.failure;
      const message = `${providers.displayName(cloud)} could not be searched. ${cause.message}`;
      return { orphans: [], failures: [{ ...cause, message }] };
    }
  }
}

function operationWith(config: Config, signal: AbortSignal): Operation {
  return { config, signal, progress: ignore, record: async () => {} };
}
