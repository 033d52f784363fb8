// Commands, as a user gives them. Each resolves with its request once that has ended.
import type { Config } from "../../../src/config/load.ts";
import { AloftError } from "../../../src/protocol/failure.ts";
import { isRequestFinished } from "../../../src/protocol/statuses.ts";
import type { BucketMount, Order, RequestRecord } from "../../../src/state/records.ts";
import type { Change } from "../../../src/state/store.ts";
import { loadTaskFile } from "../../../src/task/load.ts";
import type { Autostop, Resources, Task } from "../../../src/task/types.ts";
import type { Simulation } from "./simulation.ts";

export interface Wish
  extends Partial<
    Pick<Resources, "cloud" | "region" | "zone" | "instanceType" | "useSpot" | "maxHourlyCost">
  > {
  gpu?: string;
  nodes?: number;
  setup?: string;
  run?: string | null;
  autostop?: Autostop | "off" | null;
  retryUntilUp?: boolean;
  resize?: boolean;
  fast?: boolean;
  buckets?: BucketMount[];
  hooks?: Task["hooks"];
  config?: Config;
}

export type Outcome = Pick<RequestRecord, "id" | "status" | "failure" | "jobId">;

const REPLY_MS = 10;
const EMPTY_TASK = loadTaskFile({ cwd: "/" }).tasks[0] as Task;

export function taskOf(wish: Wish): Task {
  const {
    gpu,
    nodes = 1,
    setup = null,
    run = "sleep 10",
    autostop = null,
    hooks = [],
    retryUntilUp: _,
    buckets: __,
    resize: ___,
    config: ____,
    fast: _____,
    ...place
  } = wish;
  const accelerator = gpu ? { name: gpu, count: 1, byMemory: null } : null;
  const resources = { ...EMPTY_TASK.resources[0], ...place, accelerator } as Resources;
  return { ...EMPTY_TASK, resources: [resources], numNodes: nodes, setup, run, autostop, hooks };
}

export function idleFor(idleMinutes: number, action: "stop" | "down" = "stop"): Autostop {
  return { idleMinutes, down: action === "down", waitFor: "jobs_and_ssh" };
}

export class SimUser {
  readonly #sim: Simulation;
  readonly #name: string;
  #lastRequestId = "";

  constructor(sim: Simulation, name: string) {
    this.#sim = sim;
    this.#name = name;
  }

  launch(cluster: string, wish: Wish = {}): Promise<Outcome> {
    const flags = {
      retryUntilUp: !!wish.retryUntilUp,
      noSetup: false,
      fast: !!wish.fast,
      resize: wish.resize,
    };
    const order = {
      kind: "launch" as const,
      task: taskOf(wish),
      git: {},
      config: wish.config ?? {},
      yaml: "",
      ...flags,
    };
    return this.#order(cluster, { ...order, buckets: wish.buckets }, wish);
  }

  exec(cluster: string, wish: Wish = {}): Promise<Outcome> {
    return this.#order(cluster, { kind: "exec", task: taskOf(wish), git: {} }, wish);
  }

  start(cluster: string, wish: Pick<Wish, "autostop" | "retryUntilUp"> & { force?: boolean } = {}) {
    const { autostop = null, retryUntilUp = false, force = false } = wish;
    return this.#order(cluster, { kind: "start", config: {}, autostop, retryUntilUp, force }, wish);
  }

  stop(cluster: string, flags: { graceful?: boolean } = {}): Promise<Outcome> {
    return this.#order(
      cluster,
      { kind: "stop", graceful: flags.graceful ? { timeoutSeconds: 60 } : null },
      flags,
    );
  }

  down(cluster: string, flags: { purge?: boolean } = {}): Promise<Outcome> {
    return this.#order(cluster, { kind: "down", purge: !!flags.purge, graceful: null }, flags);
  }

  autostop(cluster: string, autostop: Autostop | null): Promise<Outcome> {
    return this.#order(cluster, { kind: "autostop", autostop }, { autostop });
  }

  async refresh(cluster: string) {
    this.#sim.log(this.#name, `status --refresh ${cluster}`);
    await this.#sim.ask((server) => server.clusters.refresh([cluster]));
    return this.#sim.records.get(cluster);
  }

  /** Cancels this user's latest request. False if that was refused. */
  async cancel(): Promise<boolean> {
    const id = this.#lastRequestId;
    this.#sim.log(this.#name, `api cancel ${id.slice(0, 8)}`);
    try {
      await this.#sim.ask(async ({ world, clusters }) => {
        const request = await world.store.request(id);
        if (request) await clusters.cancel(request);
      });
      return true;
    } catch (error) {
      if (error instanceof AloftError) return false;
      throw error;
    }
  }

  async #order(clusterName: string, order: Order, flags: object): Promise<Outcome> {
    const sim = this.#sim;
    const id = sim.random.uuid();
    this.#lastRequestId = id;
    const label = `${order.kind} ${clusterName} [${id.slice(0, 8)}]`;
    sim.log(this.#name, `${label} ${JSON.stringify(flags)}`);

    const outcome = await new Promise<Outcome>((resolve, reject) => {
      const listen = ({ request }: Change) => {
        if (request?.id === id && isRequestFinished(request.status)) end(request);
      };
      const end = (result: Outcome) => {
        sim.events.off("commit", listen);
        resolve(result);
      };
      sim.events.on("commit", listen);
      const user = { id: this.#name, name: this.#name };
      const role = "user";
      sim
        .ask(({ clusters, buckets }) =>
          buckets.admit(
            order.kind === "launch" ? [order] : [],
            { actor: { user, role }, command: label },
            () => clusters.submit({ id, clusterName, user, role, command: label, order }),
          ),
        )
        .catch((error) => {
          if (error instanceof AloftError) end({ id, status: "FAILED", failure: error.failure, jobId: null });
          else reject(error);
        });
    });
    await sim.sleep(REPLY_MS);
    sim.log(this.#name, `${label} ${outcome.status} ${outcome.failure?.message ?? ""}`);
    return outcome;
  }
}
