// Stands in for `AgentPool`: one server process's connections to the simulated agents.
import type { Clock } from "../../../src/base/clock.ts";
import type { Agents, Reach } from "../../../src/clusters/world.ts";
import { type CallName, type CallReply, type CallRequest, nodeLabel } from "../../../src/protocol/agent.ts";
import { failure } from "../../../src/protocol/failure.ts";
import type { ClusterRecord } from "../../../src/state/records.ts";
import type { SimMachine } from "./cloud.ts";
import type { Simulation } from "./simulation.ts";
import { SECOND } from "./time.ts";

const KEEPALIVE_MS = 20 * SECOND;

export class SimNetwork implements Agents {
  readonly #sim: Simulation;
  readonly #clock: Clock;
  readonly #links = new Set<SimMachine>();

  constructor(sim: Simulation, clock: Clock, onLost: (clusterName: string) => void) {
    this.#sim = sim;
    this.#clock = clock;
    sim.events.on("machine", (machine) => {
      if (!this.#links.delete(machine)) return;
      void clock
        .sleep(sim.random.between(0, KEEPALIVE_MS))
        .then(() => onLost(machine.allocation.clusterName));
    });
  }

  async call<Name extends CallName>(
    cluster: ClusterRecord,
    node: number,
    name: Name,
    request: CallRequest<Name>,
    { signal }: Reach,
  ): Promise<CallReply<Name>> {
    const sim = this.#sim;
    const recorded = cluster.fleet?.machines.find((machine) => machine.index === node);
    const { offer, nameOnCloud = "" } = cluster.fleet?.allocation ?? {};
    const machine =
      offer &&
      sim
        .cloud(offer.cloud)
        .named(nameOnCloud)
        .find(({ id }) => id === recorded?.id);
    const what = `${nodeLabel(node)} node of ${cluster.name}`;
    if (!machine) throw failure("not_found", `There is no ${what}.`, { code: "node_gone" });

    await this.#clock.sleep(50 * sim.slowness, signal);
    const { cloud, region, zone } = machine.allocation.offer;
    const target = { call: "agent" as const, cloud, region, zone, message: name };
    const fault = sim.faults.strike(target)?.fault;
    sim.events.emit("call", target, fault);
    if (fault) sim.log("network", `${name} to ${machine.id}: ${fault}`);
    if (!fault && machine.cloud.spec.knowsDeadNodes && ["gone", "broken"].includes(machine.state))
      throw failure("not_found", `The ${what} is gone.`, { code: "node_gone" });
    if (fault === "unreachable" || !machine.agent.isListening || machine.address !== recorded?.externalIp) {
      await this.#clock.sleep(sim.dialTimeoutMs, signal);
      const hop = fault === "unreachable" ? "The jump host bastion" : `The ${what}`;
      throw failure("unreachable", `${hop} does not answer.`, {
        code: "not_connected",
        next: "Check that it is up, and try again.",
      });
    }

    this.#links.add(machine);
    if (name === "watchJob") {
      await machine.agent.awaitNews(request as CallRequest<"watchJob">, this.#clock, signal);
      if (!machine.agent.isListening) {
        await this.#clock.sleep(sim.random.between(0, KEEPALIVE_MS), signal);
        throw failure("unreachable", `The connection to the ${what} broke.`);
      }
    }
    const reply = machine.agent.answer(name, request);
    if (fault) throw failure("unreachable", `The connection to the ${what} broke.`);
    signal.throwIfAborted();
    return reply;
  }

  disconnect({ fleet }: ClusterRecord, from = 0): void {
    if (!fleet) return;
    const { id, offer, nameOnCloud } = fleet.allocation;
    for (const machine of this.#sim.cloud(offer.cloud).named(nameOnCloud))
      if (machine.allocation.id === id && machine.index >= from) this.#links.delete(machine);
  }
}
