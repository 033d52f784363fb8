// Keeps a service's balancer running and in step with the record, and listens to it.
import type { Backend, Front, Report } from "../balancer/contract.ts";
import { ignore } from "../base/async.ts";
import { failureNote } from "../clusters/turn.ts";
import { AloftError, type Failure, failure, toFailure } from "../protocol/failure.ts";
import { capacityOf } from "./autoscaler.ts";
import { roleOf } from "./plan.ts";
import { pause, type ServiceTurn } from "./service-turn.ts";
import { latestOf, situationOf, versionOf } from "./standing.ts";

const CALL_LIMIT_MS = 120_000;
/** A balancer that dies as soon as it starts is not started again without a break. */
const MIN_LIFE_MS = 1000;

export class BalancerLink {
  readonly #turn: ServiceTurn;
  /** The orders that the recorded revision stands for, and those that the balancer has. */
  #numbered: string | undefined;
  #inForce: string | undefined;
  #withheld: number[] = [];
  #watching: AbortController | undefined;
  #isStopped = false;

  constructor(turn: ServiceTurn) {
    this.#turn = turn;
  }

  /** Tells whether the balancer runs, with the orders that the record calls for. */
  async sync(): Promise<boolean> {
    const turn = this.#turn;
    const { front, backends } = await this.#orders();
    // The rest of a cluster's record changes often, and has no bearing on how it is reached.
    const essence = JSON.stringify([
      { ...front, port: null, reservedPorts: null },
      backends.map(({ cluster, ...rest }) => [rest, cluster.id, cluster.fleet?.machines]),
    ]);
    if (essence === this.#inForce) return true;
    // Noted first, so that a later server never uses the number again.
    if (essence !== this.#numbered) await this.#note({ revision: turn.record.balancer.revision + 1 });
    this.#numbered = essence;
    const orders = { revision: turn.record.balancer.revision, front, backends };
    const problem = await this.#attempt(async (signal) => {
      const { port, report } = await turn.world.balancers.apply(turn.record.id, orders, signal);
      this.#inForce = essence;
      this.#withheld = backends.filter(({ role }) => role === "withheld").map(({ id }) => id);
      // The watch may have overtaken this answer, and does not repeat what it has said.
      if (report.revision === turn.heard?.report.revision) turn.alarm.ring();
      else this.#hear(report);
      await this.#note({ port });
      if (!this.#watching) void this.#watch();
    });
    if (problem) this.#inForce = undefined;
    return !problem;
  }

  /** Whether the balancer is known to send the replica nothing more, and to have nothing there. */
  isDrained(replica: number): boolean {
    const backends = this.#turn.heard?.report.backends;
    if (!backends) return false;
    const backend = backends.find(({ id }) => id === replica);
    return !backend || (this.#withheld.includes(replica) && backend.inFlight === 0);
  }

  /** Gives what kept it from stopping. */
  async stop(): Promise<Failure | null> {
    if (this.#isStopped) return null;
    const { world, record } = this.#turn;
    this.#watching?.abort(null);
    const problem = await this.#attempt((signal) => world.balancers.stop(record.id, signal));
    this.#isStopped = !problem;
    return problem;
  }

  async #orders(): Promise<{ front: Front; backends: Backend[] }> {
    const { record, world } = this.#turn;
    const situation = situationOf(record, world.clock.now());
    const backends: Backend[] = [];
    for (const { id, stage, version, machines, cluster: name } of record.replicas) {
      if ((stage !== "running" && stage !== "draining") || !machines) continue;
      const cluster = await world.store.cluster(name);
      if (!cluster?.fleet) continue;
      const { rules } = versionOf(record, version);
      const weight = capacityOf(latestOf(record).rules, machines.offer.accelerator);
      const role = stage === "draining" ? "withheld" : roleOf(version, situation);
      backends.push({ id, cluster, port: machines.port, probe: rules.probe, weight, role });
    }
    const { rules, tls, tokenHash } = latestOf(record);
    const front = {
      host: rules.listen.host,
      port: record.balancer.port ?? rules.listen.port,
      reservedPorts: this.#turn.commons.records().flatMap(({ balancer }) => balancer.port ?? []),
      policy: rules.loadBalancing,
      streamTimeoutSeconds: rules.streamTimeoutSeconds,
      holdSeconds: rules.holdSeconds,
      tls,
      tokenHash,
    };
    return { front, backends };
  }

  #hear(report: Report): void {
    const turn = this.#turn;
    if (report.revision < (turn.heard?.report.revision ?? 0)) return;
    turn.heard = { report, at: turn.world.clock.now() };
    turn.alarm.ring();
  }

  async #watch(): Promise<void> {
    const turn = this.#turn;
    const { balancers, clock } = turn.world;
    this.#watching = new AbortController();
    const { signal } = this.#watching;
    const earliestEnd = clock.now() + MIN_LIFE_MS;
    await balancers.watch(turn.record.id, (report) => this.#hear(report), signal).catch(ignore);
    turn.heard = null;
    await pause(clock, signal, earliestEnd - clock.now());
    this.#watching = this.#inForce = undefined;
    if (signal.aborted) return;
    const message = "The load balancer has gone, and is being started again.";
    await turn.change(({ notes }) => void notes.push({ type: "warning", message })).catch(ignore);
    turn.alarm.ring();
  }

  #note(fields: { revision: number } | { port: number }): Promise<void> {
    return this.#turn.change(({ service }) => void Object.assign(service.balancer, fields));
  }

  /** Records how the call went, and gives its failure. */
  async #attempt(call: (signal: AbortSignal) => Promise<void>): Promise<Failure | null> {
    const { clock, observer } = this.#turn.world;
    const limit = new AbortController();
    const late = () => limit.abort(failure("unreachable", "The load balancer does not answer."));
    clock.sleep(CALL_LIMIT_MS, limit.signal).then(late, ignore);
    let problem: Failure | null = null;
    try {
      await call(limit.signal);
    } catch (error) {
      const cause = limit.signal.aborted ? limit.signal.reason : error;
      if (!(cause instanceof AloftError)) observer.bug(cause);
      problem = toFailure(cause);
    }
    limit.abort(null);
    await this.#turn.change(({ service, notes }) => {
      if (problem?.message === service.balancer.problem?.message) return;
      service.balancer.problem = problem;
      if (problem) notes.push(failureNote(problem));
    });
    return problem;
  }
}
