// Making and removing a cluster's nodes. An allocation's notes say which host each node is on.
import * as z from "zod";
import { NO_CONTAINER } from "../../agent/container/order.ts";
import { allToEnd, Limiter } from "../../base/async.ts";
import type { PoolHost } from "../../config/node-pools.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import { ONE_MACHINE } from "../runtime/channel.ts";
import type { RemoteAgent } from "../runtime/remote-agent.ts";
import { CONNECTION_LOST } from "../runtime/ssh-errors.ts";
import { nodeId, nodeSpecOf } from "../shared-host.ts";
import type { Hosts } from "./hosts.ts";
import { hostsFor, type SeenHost } from "./placement.ts";
import { hasRemains, LEDGER, NODES_FOLDER } from "./probe.ts";

const LOOPBACK = "127.0.0.1";

/** All that is needed to reach a node, whatever becomes of the pool's file. */
const seatSchema = z.object({
  index: z.int(),
  host: z.object({
    address: z.string(),
    user: z.string().nullable(),
    identityFile: z.string().nullable(),
    port: z.int().nullable(),
  }),
  internalIp: z.string(),
  externalIp: z.string(),
});
export type Seat = z.infer<typeof seatSchema>;

export function seatsOf({ notes }: Allocation): Seat[] {
  return notes === null ? [] : z.object({ seats: z.array(seatSchema) }).parse(notes).seats;
}

export function whyFixed(allocation: Allocation): string | undefined {
  const isIsolated = seatsOf(allocation).some(({ internalIp }) => internalIp === LOOPBACK);
  return isIsolated && allocation.nodes === 1
    ? "Its host has no address that other hosts can reach."
    : undefined;
}

export function machineOf(allocation: Allocation, seat: Seat, state: Machine["state"]): Machine {
  const { index, internalIp, externalIp } = seat;
  return { id: nodeId(allocation, index), index, state, internalIp, externalIp };
}

export const nodeHome = (id: string) => `${NODES_FOLDER}/${id}`;

export class Nodes {
  readonly #hosts: Hosts;
  readonly #agent: RemoteAgent;

  constructor(hosts: Hosts, agent: RemoteAgent) {
    this.#hosts = hosts;
    this.#agent = agent;
  }

  async seat(index: number, { host, internalIp }: SeenHost, config: Operation["config"]): Promise<Seat> {
    return {
      index,
      host,
      internalIp: internalIp ?? LOOPBACK,
      externalIp: await this.#hosts.hostname(host, config),
    };
  }

  /** The nodes before index `from` are there already, and are left alone. */
  async create(allocation: Allocation, operation: Operation, from = 0): Promise<Machine[]> {
    const { config } = operation;
    const seats = new Map(seatsOf(allocation).map((seat) => [seat.index, seat]));
    const recording = new Limiter(1);
    const record = () => recording.run(() => operation.record({ seats: [...seats.values()] }));

    const tried = new Set<string>();
    for (const seen of await allToEnd(
      [...seats.values()].map(({ host }) => this.#hosts.probe(host, config)),
    )) {
      tried.add(seen.identity);
    }
    let survey: ReturnType<Hosts["survey"]> | undefined;
    const takeNextHost = async (index: number) => {
      survey ??= this.#hosts.survey(this.#poolOf(allocation, operation), config);
      const fitting = hostsFor(allocation.offer, allocation.nodes, (await survey).seen);
      const next = fitting.find((seen) => !tried.has(seen.identity));
      if (!next) return undefined;
      tried.add(next.identity);
      const seat = await this.seat(index, next, config);
      seats.set(index, seat);
      return seat;
    };

    for (let index = from; index < allocation.nodes; index++) {
      if (seats.has(index) || (await takeNextHost(index))) continue;
      const [unseen] = (await survey)?.failures ?? [];
      throw unseen ? new AloftError(unseen) : poolIsFull(allocation);
    }
    await record();

    const place = async (seat: Seat): Promise<Machine> => {
      try {
        await this.#createOn(allocation, seat, operation);
        return machineOf(allocation, seat, "running");
      } catch (error) {
        const lacksDocker = error instanceof AloftError && error.failure.code === NO_CONTAINER;
        if (!isFailure(error, "capacity") && !lacksDocker) throw error;
        // Another host may do better. This one leaves the record only when nothing of ours is on it.
        await this.remove(allocation, seat, operation);
        const next = await takeNextHost(seat.index);
        if (!next) throw error;
        await record();
        return place(next);
      }
    };
    return allToEnd([...seats.values()].filter(({ index }) => index >= from).map(place));
  }

  async shrink(allocation: Allocation, to: number, operation: Operation): Promise<void> {
    const seats = seatsOf(allocation);
    const leaving = seats.filter(({ index }) => index >= to);
    await allToEnd(leaving.map((seat) => this.remove(allocation, seat, operation)));
    await operation.record({ seats: seats.filter(({ index }) => index < to) });
  }

  async remove(allocation: Allocation, { index, host }: Seat, operation: Operation): Promise<void> {
    const channel = this.#hosts.channel(host, operation.config);
    const id = nodeId(allocation, index);
    try {
      // Asked first, so that a host on which the runtime cannot work is not a reason to fail.
      if (!(await hasRemains(channel, id, operation.signal))) return;
      await this.#agent.run(channel, ["remove", nodeHome(id)], operation);
    } finally {
      this.#hosts.forget([host]);
    }
  }

  async #createOn(
    allocation: Allocation,
    { index, host, internalIp }: Seat,
    operation: Operation,
  ): Promise<void> {
    const { hardware } = await this.#hosts.probe(host, operation.config);
    const spec = {
      ...nodeSpecOf(allocation, index, hardware),
      ledger: LEDGER,
      listenAddress: internalIp,
      inheritBashrc: true,
    };
    try {
      const channel = this.#hosts.channel(host, operation.config);
      await this.#agent.run(channel, ["create", NODES_FOLDER, JSON.stringify(spec)], operation);
    } catch (error) {
      const isCutOff = error instanceof AloftError && error.failure.code === CONNECTION_LOST;
      throw isCutOff ? new AloftError({ ...error.failure, class: "unknown_outcome" }) : error;
    } finally {
      this.#hosts.forget([host]);
    }
  }

  #poolOf({ offer }: Allocation, { config }: Operation): PoolHost[] {
    const pool = this.#hosts.pools(config).find(({ name }) => name === offer.region);
    if (pool) return pool.hosts;
    throw failure("invalid_request", `There is no longer an SSH pool named ${offer.region}.`, {
      next: "Run `aloft check ssh`.",
      scope: WHOLE_REGION,
    });
  }
}

function poolIsFull({ offer, nodes }: Allocation): AloftError {
  const hosts = nodes === 1 ? "no host" : `fewer than ${nodes} hosts`;
  return failure("capacity", `Pool ${offer.region} has ${hosts} with ${offer.instanceType} free.`, {
    next: "Remove a cluster that holds its GPUs, or wait for them with `--retry-until-up`.",
    scope: ONE_MACHINE,
  });
}
