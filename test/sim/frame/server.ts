// One life of the server process: the production loops, wired to the simulation. After a crash, nothing that it
// was waiting for ever answers, so none of its code runs again, not even a `finally`.
import type { Clock } from "../../../src/base/clock.ts";
import { Buckets } from "../../../src/buckets/buckets.ts";
import { Clusters } from "../../../src/clusters/clusters.ts";
import { LoginRenewer } from "../../../src/clusters/renew-logins.ts";
import { SharedBlocks } from "../../../src/clusters/shared-blocks.ts";
import type { World } from "../../../src/clusters/world.ts";
import { Jobs } from "../../../src/jobs/jobs.ts";
import type { JobWorld } from "../../../src/jobs/world.ts";
import type { ProviderContext } from "../../../src/providers/provider.ts";
import { Providers } from "../../../src/providers/registry.ts";
import { Serving } from "../../../src/serve/serving.ts";
import type { JobChange } from "../../../src/state/job-store.ts";
import type { NewEvent } from "../../../src/state/records.ts";
import type { ServiceRecord } from "../../../src/state/service-records.ts";
import type { Change } from "../../../src/state/store.ts";
import { simBalancers } from "./balancers.ts";
import { SimNetwork } from "./network.ts";
import { simProvider } from "./provider.ts";
import type { Simulation } from "./simulation.ts";

export const INSTALLATION = "simulated";

/** A crash beside one of these is the same as a crash beside the nearest write. */
const READS = [
  "cluster",
  "clusters",
  "request",
  "unfinishedRequests",
  "places",
  "account",
  "bucket",
  "buckets",
  "clustersWithBuckets",
  "services",
  "timeline",
  "requestEvents",
];

const never = () => new Promise<never>(() => {});

export class SimServer {
  readonly world: World;
  readonly clusters: Clusters;
  readonly jobs: Jobs;
  readonly buckets: Buckets;
  readonly #serving: Serving;
  #resumed = Promise.resolve();
  isAlive = true;
  readonly #sim: Simulation;

  constructor(sim: Simulation) {
    this.#sim = sim;
    const { time, random } = sim;
    const clock: Clock = {
      now: () => time.now + sim.clockErrorMs,
      sleep: (durationMs, signal) => time.sleep(durationMs, signal, () => this.isAlive),
      random: () => random.next(),
      uuid: () => random.uuid(),
    };
    const registrations = sim.clouds.map((cloud) => ({
      name: cloud.spec.name,
      displayName: cloud.spec.name,
      load: async () => this.guard(simProvider(sim, cloud, clock)),
    }));
    const network = new SimNetwork(sim, clock, (name) => void this.clusters.refresh([name]));
    const call = this.guard(network).call;

    this.world = {
      clock,
      store: this.#guardStore(sim.store, clock, (change: Change) => sim.committed(change)),
      installation: INSTALLATION,
      providers: new Providers(registrations, {} as ProviderContext),
      blocks: new SharedBlocks(),
      agents: { call, disconnect: (cluster) => network.disconnect(cluster) },
      storage: sim.stores.seenBy(clock, (target) => this.guard(target)),
      fetchRepository: async () => {},
      async shipFiles(cluster, _work, _withMounts, reach) {
        await call(cluster, 0, "report", {}, reach);
        return { envs: {}, commit: null, sentFiles: 1, warnings: [] };
      },
      sendRclone: async (cluster, node, _build, reach) =>
        void (await call(cluster, node, "report", {}, reach)),
      sshKeys: async () => ({ hostKey: "host", authorizedKey: "user" }),
      observer: {
        requestChanged: (id) => {
          this.jobs.requestChanged(id);
          this.#serving.requestChanged(id);
          this.buckets.usersChanged();
        },
        progressed: () => {},
        statusChanged: async (name, cluster) => {
          this.jobs.clusterChanged(name, cluster);
          this.#serving.clusterChanged(name);
          this.buckets.usersChanged();
          return [];
        },
        bug: (error) => sim.events.emit("bug", error),
      },
    };
    this.clusters = new Clusters(this.world);
    const jobWorld = this.#jobWorld();
    this.jobs = new Jobs(jobWorld);
    this.buckets = new Buckets(this.world, jobWorld.jobStore);
    this.#serving = new Serving({
      ...this.world,
      clusters: this.clusters,
      balancers: this.guard(simBalancers(sim, clock)),
      files: this.guard(sim.serviceDisk),
      isPortFree: async () => true,
      serviceChanged: () => {},
    });
  }

  /** The real server takes no command before it has read its services. */
  async serving(): Promise<Serving> {
    await this.#resumed;
    return this.#serving;
  }

  start(): void {
    this.clusters
      .resume()
      .then(({ refreshed }) => refreshed)
      .catch(this.world.observer.bug);
    void this.clusters.patrol(new AbortController().signal);
    if (this.#sim.hasBuckets) {
      void this.buckets.patrol(new AbortController().signal);
      void new LoginRenewer(this.world).patrol(new AbortController().signal);
    }
    if (this.#sim.hasServices) this.#resumed = this.#serving.resume().catch(this.world.observer.bug);
    if (!this.#sim.hasJobs) return;
    this.jobs.resume().catch(this.world.observer.bug);
    void this.jobs.keepTidy(new AbortController().signal);
  }

  #jobWorld(): JobWorld {
    const sim = this.#sim;
    const { writeLog, removeLogs, removeSnapshot, pruneSnapshots } = this.guard(sim.jobDisk);
    const logSize = (job: number, task: number) => sim.jobDisk.logOf(job, task).length;
    const outside: Pick<JobWorld, "deliver"> = {
      deliver: async (announcement) => void sim.events.emit("announcement", announcement),
    };
    return {
      ...this.world,
      clusters: this.clusters,
      jobStore: this.#guardStore(sim.jobStore, this.world.clock, (change: JobChange) =>
        sim.committedJob(change),
      ),
      files: { logSize, writeLog, removeLogs, removeSnapshot, pruneSnapshots },
      deliver: this.guard(outside).deliver,
      budgetRefusal: async () => sim.budgetRefusal,
      jobChanged: () => {},
    };
  }

  #guardStore<T extends object, C>(store: T, clock: Clock, committed: (change: C) => void): T {
    const sim = this.#sim;
    return this.guard(store, async (method, args, invoke) => {
      if (sim.storeLatencyMs > 0) await clock.sleep(sim.random.between(0, sim.storeLatencyMs));
      const result = await invoke();
      if (method === "commit") committed(args[0] as C);
      if (method === "saveService") {
        const [service, events] = args as [ServiceRecord, NewEvent[]];
        sim.committedService(service.name, service, events);
      }
      if (method === "removeService")
        sim.committedService(args[0] as string, undefined, args[1] as NewEvent[]);
      if (sim.storeLatencyMs > 0) await clock.sleep(sim.random.between(0, sim.storeLatencyMs));
      return result;
    });
  }

  /** Lets the server crash before and after each method of `target`, all of which must be asynchronous. */
  guard<T extends object>(
    target: T,
    around = (_method: string, _args: unknown[], invoke: () => Promise<unknown>) => invoke(),
  ): T {
    return new Proxy(target, {
      get: (_, key) => {
        const member = Reflect.get(target, key);
        if (typeof member !== "function") return member;
        const method = String(key);
        return async (...args: unknown[]) => {
          if (!this.#survives("before", method)) return never();
          try {
            return await around(method, args, () => member.apply(target, args));
          } finally {
            if (!this.#survives("after", method)) await never();
          }
        };
      },
    });
  }

  #survives(side: "before" | "after", method: string): boolean {
    if (this.isAlive && !READS.includes(method) && this.#sim.crashesAt(`${side} ${method}`))
      this.#sim.crash(`${side} ${method}`);
    return this.isAlive;
  }
}
