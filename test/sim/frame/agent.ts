// The agent of a simulated machine.
import { Notifier } from "../../../src/base/async.ts";
import type { Clock } from "../../../src/base/clock.ts";
import {
  type CallName,
  type CallReply,
  type CallRequest,
  type IdleReport,
  type LastWords,
  type MountedBucket,
  START_GRACE_MINUTES,
} from "../../../src/protocol/agent.ts";
import { type Failure, failure } from "../../../src/protocol/failure.ts";
import { isJobFinished, type JobStatus } from "../../../src/protocol/statuses.ts";
import type { Autostop } from "../../../src/task/types.ts";
import type { SimMachine } from "./cloud.ts";
import { describe, newsOf, numberAfter, type SimJob } from "./script.ts";
import type { Simulation } from "./simulation.ts";
import { MINUTE, SECOND } from "./time.ts";

type Handlers = { [Name in CallName]?: (request: CallRequest<Name>) => CallReply<Name> };

const nodeLost = (message: string, code = "node_lost"): Failure => ({ class: "system", code, message });

export class SimAgent {
  /** These are on the disk, and outlast a stop. */
  readonly jobs: SimJob[] = [];
  autostop: Autostop | null = null;
  mounted: MountedBucket[] = [];
  #topology: CallRequest<"lead"> | undefined;
  #expectsStart = false;
  /** These are with the provider, and outlast the machine. */
  lastWords: LastWords | null = null;

  readonly #sim: Simulation;
  readonly #machine: SimMachine;
  readonly #changes = new Notifier();
  #listensFrom = Infinity;
  #retiring: IdleReport["retiring"] = null;
  #idleSince = 0;
  #cancelIdleTimer = () => {};

  constructor(sim: Simulation, machine: SimMachine) {
    this.#sim = sim;
    this.#machine = machine;
  }

  get isListening(): boolean {
    return this.#machine.state === "running" && this.#sim.time.now >= this.#listensFrom;
  }

  unfinishedJobs(): SimJob[] {
    return this.jobs.filter((job) => !isJobFinished(job.status));
  }

  powerOn(): void {
    this.#listensFrom = this.#sim.time.now + this.#sim.delayMs(0, 6 * SECOND);
    this.#retiring = null;
    const graceMinutes = this.#expectsStart ? START_GRACE_MINUTES - (this.autostop?.idleMinutes ?? 0) : 0;
    this.#restartIdleTimer(Math.max(0, graceMinutes) * MINUTE);
  }

  powerOff(): void {
    const cause = nodeLost(
      "The cluster was stopped or restarted before the job had finished.",
      "node_restarted",
    );
    for (const job of this.unfinishedJobs()) this.#finish(job, "FAILED_DRIVER", cause);
    const head = this.#peer(0)?.agent;
    const isMember = head && this.#machine.index < (head.#topology?.nodes.length ?? Infinity);
    if (isMember && head !== this) head.#missWorker(this.#machine);
  }

  /** Holds a `watchJob` call until there is something that its caller has not seen. */
  async awaitNews(request: CallRequest<"watchJob">, clock: Clock, signal: AbortSignal): Promise<void> {
    const job = this.#submitted(request.submissionId);
    if (job?.status !== request.seenStatus || isJobFinished(job.status) || request.waitMs === 0) return;
    if (job.log.length > (request.offset ?? Infinity)) return;
    await this.#changes.next({ timeoutMs: request.waitMs, clock, signal });
  }

  /** On any node, it reaches the whole job. */
  receiveNotice(message: string): void {
    const head = this.#peer(0)?.agent;
    for (const job of head?.unfinishedJobs() ?? [])
      if (head) head.#finish(job, "FAILED_DRIVER", { class: "capacity", code: "preempted", message });
  }

  /** As a machine that shuts down does, just before it goes. */
  killScripts(): void {
    for (const job of this.unfinishedJobs()) if (job.status !== "PENDING") this.#exit(job, 137);
  }

  answer<Name extends CallName>(name: Name, request: CallRequest<Name>): CallReply<Name> {
    const handler = this.#handlers[name];
    if (!handler) throw new Error(`The simulated agent does not answer \`${name}\`.`);
    return handler(request);
  }

  readonly #handlers: Handlers = {
    report: () => this.#report(),
    join: () => this.#report(),
    lead: (topology) => {
      this.#topology = topology;
      const silent = topology.nodes.flatMap((_, index) =>
        this.#peer(index)?.agent.isListening ? [] : index,
      );
      const unreachable = silent.map(
        (index): Failure => ({ class: "unreachable", message: `The head cannot reach worker${index}.` }),
      );
      return { idle: this.#idle(), unreachable };
    },
    prepareBuckets: () => ({ lacksRclone: null, hasJobs: this.unfinishedJobs().length > 0 }),
    probeBucket: () => ({
      lacksRclone: null,
      hasJobs: this.unfinishedJobs().length > 0,
      isReadable: this.#sim.time.now >= this.#sim.stores.identityWorksFrom,
    }),
    attachBuckets: ({ attachments, keepOthers }) => {
      this.#assertNotRetiring();
      const isReplaced = (mount: MountedBucket) =>
        attachments.some((one) => one.destination === mount.destination);
      const added = attachments
        .filter(({ mode }) => mode !== "COPY")
        .map(({ destination, access: { url, expiresAt } }) => ({ destination, url, expiresAt }));
      this.mounted = [...this.mounted.filter((mount) => keepOthers && !isReplaced(mount)), ...added];
      return { mounted: this.mounted };
    },
    renewBuckets: ({ accesses }) => {
      this.mounted = this.mounted.map((mount) => {
        const { expiresAt } = accesses.find(({ url }) => url === mount.url) ?? mount;
        return { ...mount, expiresAt };
      });
      return { mounted: this.mounted };
    },
    // A simulated script writes no files.
    flushBuckets: () => ({ unsent: [] }),
    narrow: ({ nodes, isTrial }) => {
      if (this.unfinishedJobs().some((job) => job.header.nodes > nodes))
        throw failure("conflict", "A job needs those nodes.", { code: "nodes_in_use" });
      if (!isTrial && this.#topology)
        this.#topology = { ...this.#topology, nodes: this.#topology.nodes.slice(0, nodes) };
      return {};
    },
    idle: () => this.#idle(),
    workersLost: ({ indexes }) => {
      this.#loseWorker(Math.min(...indexes));
      return {};
    },
    setPolicy: ({ autostop }) => {
      this.#assertNotRetiring();
      this.autostop = autostop;
      this.#expectsStart = false;
      this.#restartIdleTimer();
      return {};
    },
    submit: (request) => describe(this.#submitted(request.header.submissionId) ?? this.#submit(request)),
    watchJob: ({ submissionId, offset }) => newsOf(this.#submitted(submissionId), offset),
    giveNotice: ({ message }) => {
      this.receiveNotice(message);
      return {};
    },
    jobs: ({ skipFinished }) => (skipFinished ? this.unfinishedJobs() : this.jobs).map(describe).reverse(),
    jobLog: (request) => {
      const job = request.job === "latest" ? this.jobs.at(-1) : this.jobs[request.job - 1];
      if (!job) throw failure("not_found", `There is no job ${request.job}.`);
      return { job: describe(job), start: 0, size: 0, complete: isJobFinished(job.status), files: [] };
    },
    cancel: ({ ids, all }) => {
      const chosen = this.unfinishedJobs().filter((job) => all || ids.includes(job.id));
      const finished = ids.filter((id) => this.jobs[id - 1] && !chosen.some((job) => job.id === id));
      for (const job of chosen) this.#finish(job, "CANCELLED");
      const unknown = ids.filter((id) => !this.jobs[id - 1]);
      return { cancelled: chosen.map((job) => job.id), already_finished: finished, not_found: unknown };
    },
    expectStart: () => {
      this.#expectsStart = true;
      return {};
    },
    prepareShutdown: ({ graceful }) => {
      if (graceful) for (const job of this.unfinishedJobs()) this.#finish(job, "CANCELLED");
      return { problems: [] };
    },
  };

  #report() {
    const devices = this.#machine.allocation.offer.accelerator ? [0] : [];
    return { nodeId: this.#machine.id, cpus: 8, devices, port: 7000, terminals: 0 };
  }

  #peer(index: number): SimMachine | undefined {
    const { cloud, allocation } = this.#machine;
    return cloud.named(allocation.nameOnCloud).findLast((other) => other.index === index);
  }

  #submitted(submissionId: string): SimJob | undefined {
    return this.jobs.find((job) => job.header.submissionId === submissionId);
  }

  /** Does nothing if the machine has been off in between. */
  #later(delayMs: number, act: () => void): () => void {
    const { boots } = this.#machine;
    return this.#sim.time.after(delayMs, () => {
      if (this.#machine.state === "running" && this.#machine.boots === boots) act();
    });
  }

  #submit(request: CallRequest<"submit">): SimJob {
    this.#assertNotRetiring();
    if (!this.#topology) throw failure("conflict", "The cluster's launch has not finished.");
    if (request.header.nodes > this.#topology.nodes.length)
      throw failure("infeasible", "The job needs more than the cluster has.");
    const times = { startedAt: null, workingSince: null, endedAt: null };
    const unset = { ...times, exitCode: null, failure: null, waitingFor: null, log: "" };
    const id = this.jobs.length + 1;
    const job: SimJob = { ...request, ...unset, id, status: "PENDING", submittedAt: this.#sim.time.now };
    this.jobs.push(job);
    this.#announce(job);
    return job;
  }

  /** First in, first out, and each node has one GPU. */
  #schedule(): void {
    const jobs = this.unfinishedJobs();
    const next = jobs.find((job) => job.status === "PENDING");
    if (!next || this.#machine.state !== "running" || this.#retiring) return;
    if (next.header.accelerator && jobs.some((job) => job.id < next.id && job.header.accelerator)) return;
    next.startedAt = this.#sim.time.now;
    this.#runScript(next, next.scripts.setup === null ? "RUNNING" : "SETTING_UP");
    const limit = next.header.managed?.limit;
    if (limit) {
      this.#later(limit.seconds * SECOND, () => {
        if (!isJobFinished(next.status)) this.#finish(next, "FAILED", limit.failure);
      });
    }
    for (let index = 1; index < next.header.nodes; index++) {
      const worker = this.#peer(index);
      if (worker && worker.state !== "running") this.#missWorker(worker);
    }
  }

  #runScript(job: SimJob, status: "SETTING_UP" | "RUNNING"): void {
    const isRun = status === "RUNNING";
    const script = isRun ? job.scripts.run : job.scripts.setup;
    Object.assign(job, { status, workingSince: isRun ? this.#sim.time.now : null });
    this.#announce(job);
    this.#later(isRun ? this.#sim.checkpoints.leftMs(job) : numberAfter("sleep", script) * SECOND, () => {
      // A rank on a machine that is away never reports its end.
      const ranks = Array.from({ length: job.header.nodes }, (_, index) => this.#peer(index));
      if (job.status !== status || ranks.some((rank) => rank?.state !== "running")) return;
      const exitCode = numberAfter("exit", script);
      if (exitCode === 0 && !isRun) this.#runScript(job, "RUNNING");
      else this.#exit(job, exitCode);
    });
  }

  #exit(job: SimJob, exitCode: number): void {
    job.exitCode = exitCode;
    const cause: Failure = { class: "task", message: `The script exited with code ${exitCode}.` };
    if (exitCode === 0) this.#finish(job, "SUCCEEDED");
    else this.#finish(job, job.status === "RUNNING" ? "FAILED" : "FAILED_SETUP", cause);
  }

  #missWorker(worker: SimMachine): void {
    for (const job of this.unfinishedJobs()) {
      job.waitingFor = `worker${worker.index}, which does not answer`;
      this.#print(job, `worker${worker.index} does not answer`);
    }
    const lastJob = this.jobs.length;
    const silenceMs = (this.#topology?.workerSilenceSeconds ?? 0) * SECOND;
    this.#later(silenceMs, () => this.#loseWorker(worker.index, lastJob));
  }

  #loseWorker(index: number, lastJob = Infinity): void {
    for (const job of this.unfinishedJobs()) {
      if (job.status !== "PENDING" && job.header.nodes > index && job.id <= lastJob)
        this.#finish(job, "FAILED_DRIVER", nodeLost(`worker${index} was lost.`));
    }
  }

  #finish(job: SimJob, status: JobStatus, cause: Failure | null = null): void {
    Object.assign(job, { status, failure: cause, endedAt: this.#sim.time.now });
    this.#sim.checkpoints.noteEnd(job, this.#sim.time.now);
    this.#announce(job);
    if (job.header.managed && status === "SUCCEEDED") this.#leaveLastWords(null);
  }

  #leaveLastWords(leftAt: number | null): void {
    const jobs = this.jobs.map((job) => ({ submissionId: job.header.submissionId, ...newsOf(job, 0) }));
    this.lastWords = { leftAt, jobs };
  }

  #print(job: SimJob, line: string): void {
    job.log += `${this.#machine.id}: ${line}\n`;
    this.#changes.notify();
  }

  #announce(job: SimJob): void {
    this.#sim.log("agent", `job ${job.id} on ${this.#machine.id} is ${job.status}`);
    this.#print(job, job.status);
    this.#sim.events.emit("job", job, this.#machine);
    this.#restartIdleTimer();
    this.#later(0, () => this.#schedule());
  }

  #isBusy(): boolean {
    return this.autostop?.waitFor !== "none" && this.unfinishedJobs().length > 0;
  }

  #idleMs({ idleMinutes }: Autostop): number {
    const job = this.jobs.findLast(({ header }) => header.managed);
    const linger = job?.header.managed?.lingerSeconds;
    const seconds = job?.failure?.class === "task" ? linger?.afterFailure : linger?.usually;
    return Math.max(seconds === undefined ? idleMinutes * MINUTE : seconds * SECOND, 3 * SECOND);
  }

  #idle(): IdleReport {
    const { autostop } = this;
    const busyWith = autostop && this.#isBusy() ? "a job is running" : null;
    const leftMs =
      autostop && !busyWith ? this.#idleSince + this.#idleMs(autostop) - this.#sim.time.now : null;
    const firesInSeconds = leftMs === null ? null : Math.max(0, leftMs / SECOND);
    return { retiring: this.#retiring, busyWith, firesInSeconds, autostop };
  }

  #restartIdleTimer(delayMs = 0): void {
    this.#cancelIdleTimer();
    this.#idleSince = this.#sim.time.now + delayMs;
    const { autostop } = this;
    if (!autostop || this.#isBusy() || this.#retiring) return;
    this.#cancelIdleTimer = this.#later(delayMs + this.#idleMs(autostop), () => this.#retire(autostop.down));
  }

  /** The hooks take a while. Then the workers go, and last the head. */
  #retire(down: boolean): void {
    const { random } = this.#sim;
    this.#retiring = down ? "down" : "stop";
    this.#expectsStart = true;
    this.#sim.log("agent", `${this.#machine.id} is idle: ${this.#retiring}`);
    this.#later(random.between(0, 15 * SECOND), () => {
      if (down) this.#leaveLastWords(this.#sim.time.now);
      for (let index = 1; index < (this.#topology?.nodes.length ?? 0); index++) {
        const worker = this.#peer(index);
        if (worker?.state === "running") worker.become(down ? "gone" : "stopped", "agent");
      }
      this.#later(random.between(0, 3 * SECOND), () =>
        this.#machine.become(down ? "gone" : "stopped", "agent"),
      );
    });
  }

  #assertNotRetiring(): void {
    if (this.#retiring)
      throw failure("conflict", "The cluster was idle, and is going.", { code: "autostopping" });
  }
}
