// What every `status` needs, worked out once for all who ask until it changes.
import { enabledPlaces } from "../../clusters/survey.ts";
import type { World } from "../../clusters/world.ts";
import type { Cluster, StatusReport } from "../../protocol/api.ts";
import { summarize, toFailure } from "../../protocol/failure.ts";
import type { JobStore } from "../../state/job-store.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { settingsFor } from "../settings.ts";
import type { Visit } from "../visit.ts";
import { clusterView } from "./clusters.ts";

/** Nothing tells of an edit to a config file, or of an agent's new process. This is less than a command takes to start. */
const FRESH_MS = 50;
const period = () => Math.floor(performance.now() / FRESH_MS);

export interface ShownCluster {
  record: ClusterRecord;
  view: Cluster;
}

type Infra = Pick<StatusReport, "enabled_infra" | "warnings">;

/** Keeps one value for each key, for as long as the edition is the same. A failure is not kept. */
class Memo<Value> {
  readonly #kept = new Map<unknown, { edition: number | string; value: Promise<Value> }>();

  get(key: unknown, edition: number | string, compute: () => Promise<Value>): Promise<Value> {
    const kept = this.#kept.get(key);
    if (kept?.edition === edition) return kept.value;
    const value = compute();
    this.#kept.set(key, { edition, value });
    value.catch(() => this.#kept.delete(key));
    return value;
  }
}

/** What it gives is shared, and must not be changed. */
export class Overview {
  readonly #world: World;
  readonly #jobStore: JobStore;
  readonly #records = new Memo<ClusterRecord[]>();
  readonly #clusters = new Memo<readonly ShownCluster[]>();
  readonly #jobs = new Memo<{ unfinished: Record<string, number>; keepingMachines: number[] }>();
  readonly #infra = new Memo<Infra>();

  constructor(world: World, jobStore: JobStore) {
    this.#world = world;
    this.#jobStore = jobStore;
  }

  /** Everyone's, but for those of jobs and services. */
  clusters(): Promise<readonly ShownCluster[]> {
    const { store, providers } = this.#world;
    const edition = store.clustersEdition;
    return this.#clusters.get(null, `${edition} ${period()}`, async () => {
      const records = await this.#records.get(null, edition, () => store.clusters({ managed: false }));
      const show = async (record: ClusterRecord) => ({ record, view: await clusterView(providers, record) });
      return Promise.all(records.map(show));
    });
  }

  jobs(owner: string | undefined) {
    return this.#jobs.get(owner, this.#jobStore.edition, async () => ({
      unfinished: await this.#jobStore.count({ skip_finished: true, owner }),
      keepingMachines: await this.#jobStore.keepingMachines(owner),
    }));
  }

  /** A broken config file is a warning here, since the user must still be able to see what is running. */
  infra(visit: Visit): Promise<Infra> {
    const { role, isRemote } = visit.caller;
    return this.#infra.get(isRemote && role, period(), async () => {
      try {
        const { config, warnings } = await settingsFor(visit);
        const places = await enabledPlaces(this.#world.providers, config);
        return { enabled_infra: [...places.values()].flat(), warnings };
      } catch (error) {
        return { enabled_infra: [], warnings: [summarize(toFailure(error))] };
      }
    });
  }
}
