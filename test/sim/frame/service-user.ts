// The commands of `aloft serve`, as a user gives them. Each gives the failure that it was refused with, if any.
import { AloftError, type Failure } from "../../../src/protocol/failure.ts";
import type { ServiceDownBody, UpdateMode } from "../../../src/protocol/services.ts";
import type { Serving, Submission } from "../../../src/serve/serving.ts";
import type { Replica, ServiceRecord, VersionSpec } from "../../../src/state/service-records.ts";
import { answers } from "./balancer.ts";
import type { Simulation } from "./simulation.ts";
import { taskOf, type Wish } from "./user.ts";

export interface ServiceWish extends Wish {
  replicas?: number;
  rules?: Partial<VersionSpec["rules"]>;
  mode?: UpdateMode;
}

const FOR_EVER = "sleep 9999999";
/** What a version's `run` does. Those that turn ready and then fail do so within `min_ready_seconds`. */
export const BUILDS = {
  good: `warm 15; ${FOR_EVER}`,
  crashes: "warm 15; sleep 5; exit 1",
  neverReady: `warm 9999999; ${FOR_EVER}`,
  readyThenCrashes: "warm 15; sleep 25; exit 1",
  readyThenHangs: `warm 15; hang 15; ${FOR_EVER}`,
};

export const USER = { user: { id: "user", name: "user" }, role: "user" } as const;
const USUAL_RULES: Omit<VersionSpec["rules"], "minReplicas" | "maxReplicas"> = {
  probe: {
    path: "/",
    initialDelaySeconds: 90,
    timeoutSeconds: 15,
    intervalSeconds: 10,
    failureToleranceSeconds: 40,
    postData: null,
    headers: {},
  },
  targetQps: null,
  targetConcurrency: null,
  minReadySeconds: 40,
  upscaleDelaySeconds: 20,
  downscaleDelaySeconds: 60,
  overprovision: 0,
  onDemandBaseReplicas: 0,
  onDemandFallback: false,
  fallbackHoldSeconds: 0,
  spotPlacer: null,
  port: 8080,
  loadBalancing: "least_load",
  streamTimeoutSeconds: 120,
  listen: { host: "127.0.0.1", port: null },
  tokenSecret: null,
  holdSeconds: 120,
  drainSeconds: 30,
  tls: null,
};

/** The replicas whose heads would answer a request now, whatever Aloft believes. */
export function answering(sim: Simulation, service: ServiceRecord): Replica[] {
  return service.replicas.filter(({ cluster, machines }) =>
    sim.liveMachines(cluster).some((machine) => machines && answers(machine, machines.port, sim.time.now)),
  );
}

export class SimServiceUser {
  readonly #sim: Simulation;

  constructor(sim: Simulation) {
    this.#sim = sim;
  }

  up(name: string, wish: ServiceWish = {}): Promise<Failure | null> {
    return this.#submit("up", name, wish, async (serving, submission) => {
      await serving.create(submission, USER);
      await serving.awaitEndpoint(name, USER);
    });
  }

  update(name: string, wish: ServiceWish): Promise<Failure | null> {
    return this.#submit("update", name, wish, (serving, submission) => serving.update(submission, USER));
  }

  down(name: string, body: ServiceDownBody = {}): Promise<Failure | null> {
    if (body.replica_id) this.#sim.events.emit("eviction", name, body.replica_id);
    return this.#give(`down ${name} ${JSON.stringify(body)}`, (serving) => serving.down(name, body, USER));
  }

  load(name: string, requestsPerSecond: number): void {
    this.#sim.log("user", `sends ${name} ${requestsPerSecond} requests a second`);
    this.#sim.traffic.set(name, requestsPerSecond);
  }

  #submit(
    verb: string,
    name: string,
    wish: ServiceWish,
    act: (serving: Serving, submission: Submission) => Promise<unknown>,
  ): Promise<Failure | null> {
    const { random, serviceDisk } = this.#sim;
    const { replicas = 1, rules, mode = "rolling", ...task } = wish;
    const requestId = random.uuid();
    const spec: VersionSpec = {
      task: taskOf({ run: BUILDS.good, ...task }),
      rules: { ...USUAL_RULES, minReplicas: replicas, maxReplicas: replicas, ...rules },
      mode,
      git: {},
      config: {},
      yaml: "",
      command: `serve ${verb}`,
      snapshotId: requestId,
      tls: null,
      tokenHash: null,
    };
    return this.#give(`${verb} ${name} ${JSON.stringify(wish)}`, async (serving) => {
      if (serving.versionMadeBy(name, requestId) === undefined) serviceDisk.snapshots.add(spec.snapshotId);
      try {
        await act(serving, { name, requestId, spec });
      } catch (error) {
        if (serving.versionMadeBy(name, requestId) === undefined)
          serviceDisk.snapshots.delete(spec.snapshotId);
        throw error;
      }
    });
  }

  async #give(command: string, act: (serving: Serving) => Promise<unknown>): Promise<Failure | null> {
    this.#sim.log("user", `serve ${command}`);
    try {
      await this.#sim.ask(async (server) => act(await server.serving()));
      return null;
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      this.#sim.log("user", `is told: ${error.message}`);
      return error.failure;
    }
  }
}
