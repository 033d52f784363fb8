import { EventEmitter } from "node:events";
import { sql } from "kysely";
import { openDatabase } from "../../../src/state/database.ts";
import type { Announcement, JobRecord, JobSpec } from "../../../src/state/job-records.ts";
import { type JobChange, JobStore } from "../../../src/state/job-store.ts";
import type { ClusterRecord, NewEvent } from "../../../src/state/records.ts";
import type { ServiceRecord } from "../../../src/state/service-records.ts";
import { type Change, Store } from "../../../src/state/store.ts";
import type { SimBalancer } from "./balancer.ts";
import { type Actor, CLOUDS, type MachineState, SimCloud, type SimMachine } from "./cloud.ts";
import { type Fault, Faults, type Target } from "./faults.ts";
import { JobDisk } from "./job-disk.ts";
import { Random } from "./random.ts";
import { Checkpoints, type SimJob } from "./script.ts";
import { SimServer } from "./server.ts";
import { ServiceDisk } from "./service-disk.ts";
import { SimStores } from "./stores.ts";
import { HOUR, SECOND, START, VirtualTime } from "./time.ts";
import { Traffic } from "./traffic.ts";

const TIME_LIMIT_HOURS = 6;
const SETTLING_LIMIT_MS = HOUR;
const ROUNDS_PER_LOGIN = 15;

interface Events {
  boot: [server: SimServer];
  crash: [point: string];
  /** `before` is the record that the change replaces. */
  commit: [change: Change, before: ClusterRecord | undefined];
  call: [target: Target, fault: Fault | undefined];
  machine: [machine: SimMachine, before: MachineState, by: Actor];
  job: [job: SimJob, head: SimMachine];
  managed: [change: JobChange, before: JobRecord | undefined];
  submission: [spec: JobSpec];
  cancellation: [job: number];
  /** The machine is about to be taken away. */
  doomed: [machine: SimMachine];
  announcement: [announcement: Announcement];
  service: [service: ServiceRecord, before: ServiceRecord | undefined];
  serviceGone: [service: ServiceRecord];
  /** Its owner asks for a replica to be taken down. */
  eviction: [service: string, replica: number];
  bug: [error: unknown];
}

export interface Invariant {
  name: string;
  /** For what must hold throughout: listens to `sim.events`, and calls `broken` if it does not. */
  watch?(sim: Simulation, broken: (how: string) => void): void;
  /** For what must come to hold once faults cease: says what is still wrong. */
  unsettled?(sim: Simulation): Promise<string[]> | string[];
}

export class Violation extends Error {
  readonly invariant: string;

  constructor(invariant: string, how: string) {
    super(`${invariant}: ${how}`);
    this.invariant = invariant;
  }
}

type Database = Awaited<ReturnType<typeof openDatabase>>;

let database: Promise<Database> | undefined;

/** Emptying one database is much quicker than making another, so a process runs one simulation at a time. */
async function emptyDatabase(): Promise<Database> {
  database ??= openDatabase(":memory:");
  const db = await database;
  const tables = await sql<{ name: string }>`select name from sqlite_master where type = 'table'`.execute(db);
  for (const { name } of tables.rows) {
    const kept = name === "facts" ? sql`where key not in ('format', 'installation')` : sql``;
    await sql`delete from ${sql.table(name)} ${kept}`.execute(db);
  }
  return db;
}

export class Simulation {
  readonly time = new VirtualTime();
  readonly events = new EventEmitter<Events>().setMaxListeners(0);
  readonly clouds = CLOUDS.map((spec) => new SimCloud(spec));
  readonly random: Random;
  readonly faults: Faults;
  /** The real one. Reading it here takes no time, and works while the server is down. */
  readonly database: Database;
  readonly store: Store;
  readonly jobStore: JobStore;
  readonly jobDisk = new JobDisk();
  readonly stores = new SimStores();
  readonly checkpoints = new Checkpoints();
  /** The clusters and managed jobs as last committed. */
  readonly records = new Map<string, ClusterRecord>();
  readonly managed = new Map<number, JobRecord>();
  readonly services = new Map<string, ServiceRecord>();
  /** Those that run, by their service's id. */
  readonly balancers = new Map<string, SimBalancer>();
  readonly serviceDisk = new ServiceDisk();
  readonly traffic = new Traffic();
  readonly trace: string[] = [];
  /** Asked at points such as `before commit` and `after create`. */
  crashesAt: (point: string) => boolean = () => false;
  downtimeMs = () => 5 * SECOND;
  /** A database across a network lets other work slip in between two queries. */
  storeLatencyMs = 0;
  /** How far the server's clock is ahead of the true time. */
  clockErrorMs = 0;
  dialTimeoutMs = 5 * SECOND;
  /** Scales the time that calls and boots take. */
  slowness = 1;
  /** Whether the server runs the loops of managed jobs. */
  /** Why no job may begin. */
  budgetRefusal = null;
  hasJobs = false;
  hasServices = false;
  /** Whether it runs those of buckets, and whether the clouds open buckets to their nodes. */
  hasBuckets = false;
  sharesBuckets = false;
  hasPlantedBug = false;
  #server: SimServer | undefined;
  readonly #invariants: Invariant[];
  #unanswered = 0;
  #ending: { error?: unknown } | undefined;

  static async create(seed: number, invariants: Invariant[], db?: Database): Promise<Simulation> {
    return new Simulation(seed, invariants, db ?? (await emptyDatabase()));
  }

  private constructor(seed: number, invariants: Invariant[], db: Database) {
    this.random = new Random(seed);
    this.faults = new Faults(this.random);
    this.database = db;
    this.store = new Store(db);
    this.jobStore = new JobStore(db);
    this.#invariants = invariants;
    for (const { name, watch } of invariants) watch?.(this, (how) => this.fail(new Violation(name, how)));
  }

  /** Starts the server, and lets time pass until `story` ends. Throws at the first broken invariant. */
  async run(story: () => Promise<void>, hours = TIME_LIMIT_HOURS): Promise<void> {
    this.#boot();
    this.time.after(hours * HOUR, () => this.fail(new Error(`The story did not end within ${hours} hours.`)));
    story().then(
      () => (this.#ending ??= {}),
      (error) => this.fail(error),
    );
    await this.time.run(() => this.#ending !== undefined);
    if (this.#ending?.error) throw this.#ending.error;
  }

  fail(error: unknown): void {
    if (!this.#ending) this.log("BROKEN", String(error));
    this.#ending ??= { error };
  }

  log(who: string, message: string): void {
    this.trace.push(
      `${((this.time.now - START) / SECOND).toFixed(3).padStart(9)} ${who.padEnd(7)} ${message}`,
    );
  }

  cloud(name: string): SimCloud {
    const cloud = this.clouds.find(({ spec }) => spec.name === name);
    if (!cloud) throw new Error(`No cloud is named ${name}.`);
    return cloud;
  }

  /** Every machine that there has ever been. */
  machines(): SimMachine[] {
    return this.clouds.flatMap((cloud) => cloud.machines);
  }

  liveMachines(clusterName?: string): SimMachine[] {
    return this.machines().filter(
      ({ state, allocation }) => state !== "gone" && (!clusterName || allocation.clusterName === clusterName),
    );
  }

  isUnderOtherAccount = ({ fleet }: ClusterRecord): boolean =>
    fleet !== null && fleet.account !== this.cloud(fleet.allocation.offer.cloud).account;

  delayMs(lowMs: number, highMs: number): number {
    return this.random.between(lowMs, highMs) * this.slowness;
  }

  sleep(durationMs: number): Promise<void> {
    return this.time.sleep(durationMs);
  }

  async until(condition: () => unknown, everyMs = 100): Promise<void> {
    while (!(await condition())) await this.sleep(everyMs);
  }

  /** As a client does: waits for a server, and asks again if it dies before it has answered. */
  ask<T>(question: (server: SimServer) => Promise<T>): Promise<T> {
    this.#unanswered++;
    const answer = new Promise<T>((resolve, reject) => {
      const put = (server: SimServer) =>
        void question(server)
          .finally(() => this.events.off("boot", put))
          .then(resolve, reject);
      this.events.on("boot", put);
      if (this.#server?.isAlive) put(this.#server);
    });
    return answer.finally(() => this.#unanswered--);
  }

  crash(point = "now"): void {
    if (!this.#server?.isAlive) return;
    this.#server.isAlive = false;
    this.log("server", `crashes ${point}`);
    this.events.emit("crash", point);
    this.time.after(this.downtimeMs(), () => this.#boot());
  }

  /** Ends every fault, and waits for all that must then come to hold. */
  async settle(): Promise<void> {
    this.faults.clear();
    this.crashesAt = () => false;
    for (const cloud of this.clouds) cloud.delisted.clear();
    this.log("faults", "cease");
    // A command that a user has given is not in the store until a server has taken it.
    await this.until(() => this.#server?.isAlive && this.#unanswered === 0, SECOND);
    const deadline = this.time.now + SETTLING_LIMIT_MS;
    for (let round = 0; ; round++) {
      if (round % ROUNDS_PER_LOGIN === 0) this.#logInAsOwners();
      const violation = await this.#firstUnsettled();
      if (!violation) return;
      if (this.time.now > deadline) throw violation;
      await this.sleep(20 * SECOND);
    }
  }

  /** For the server's store. */
  committed(change: Change): void {
    const { cluster, removal, event } = change;
    const name = cluster?.name ?? removal?.name ?? "";
    const before = this.records.get(name);
    if (cluster) this.records.set(name, cluster);
    if (removal) this.records.delete(name);
    if (event) this.log(event.clusterName, `${event.type}: ${event.message}`);
    if (before?.status !== cluster?.status) this.log(name, `is ${cluster?.status ?? "off the record"}`);
    this.events.emit("commit", change, before);
  }

  committedJob(change: JobChange): void {
    const { job, note } = change;
    const before = this.managed.get(job.id);
    this.managed.set(job.id, job);
    const [was, is] = [before, job].map((record) => record?.tasks.map(({ status }) => status).join());
    if (note) this.log(`job ${job.id}`, `${note.type}: ${note.message}`);
    if (was !== is) this.log(`job ${job.id}`, `is ${is}`);
    this.events.emit("managed", change, before);
  }

  /** With no record, the service has been removed. */
  committedService(name: string, service: ServiceRecord | undefined, events: NewEvent[]): void {
    const before = this.services.get(name);
    for (const { type, message } of events) this.log(name, `${type}: ${message}`);
    if (service) {
      this.services.set(name, service);
      this.events.emit("service", service, before);
    } else if (before) {
      this.services.delete(name);
      this.events.emit("serviceGone", before);
    }
  }

  /** A cluster can be tended only under the account that made it, so the user takes turns. */
  #logInAsOwners(): void {
    for (const { fleet } of [...this.records.values()].filter(this.isUnderOtherAccount)) {
      if (!fleet) continue;
      this.log("user", `logs in as ${fleet.account}`);
      this.cloud(fleet.allocation.offer.cloud).account = fleet.account;
    }
  }

  async #firstUnsettled(): Promise<Violation | undefined> {
    for (const { name, unsettled } of this.#invariants) {
      const [how] = (await unsettled?.(this)) ?? [];
      if (how) return new Violation(name, how);
    }
    return undefined;
  }

  #boot(): void {
    this.log("server", "starts");
    this.#server = new SimServer(this);
    this.#server.start();
    this.events.emit("boot", this.#server);
  }
}
