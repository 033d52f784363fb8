// A simulated cloud as one server process sees it. It keeps to provider.ts, and does nothing more for the caller.
import type { Clock } from "../../../src/base/clock.ts";
import { type AloftError, failure } from "../../../src/protocol/failure.ts";
import type { Allocation, Machine, Operation, Provider } from "../../../src/providers/provider.ts";
import { type SimCloud, SimMachine } from "./cloud.ts";
import type { Call, Fault } from "./faults.ts";
import type { Simulation } from "./simulation.ts";
import { MINUTE, SECOND } from "./time.ts";

const ERRORS: Partial<Record<Fault, Parameters<typeof failure>>> = {
  capacity: ["capacity", "There is no such hardware there now."],
  quota: ["quota", "The quota is used up.", { next: "Ask for a higher quota." }],
  invalid: ["invalid_request", "The image does not exist.", { scope: { place: "cloud", shape: "any" } }],
  denied: ["permission", "A policy forbids the use of this region."],
  expired: ["auth", "The login has expired.", { next: "Log in again." }],
  throttled: ["transient", "There are too many requests."],
  lost_request: ["unknown_outcome", "The request timed out."],
  lost_reply: ["unknown_outcome", "The request timed out."],
  lands_late: ["unknown_outcome", "The request timed out."],
  garbled: ["unrecognized", "The cloud gave an error.", { detail: "E_TEAPOT" }],
  refused: ["conflict", "The machine is locked by another operation."],
};
const TAKE_EFFECT: Fault[] = ["lost_reply", "garbled"];
/** These may strike after some of the nodes. */
const PARTIAL: Fault[] = ["capacity", "quota", "refused"];
/** The cloud turns these away at the door. */
const TURNED_AWAY: Fault[] = ["denied", "expired", "throttled", "invalid"];

export function simProvider(sim: Simulation, cloud: SimCloud, clock: Clock): Provider {
  const { name, canStop, consistencyMs } = cloud.spec;
  const { random, time } = sim;
  const travel = (signal?: AbortSignal) => clock.sleep(sim.delayMs(20, 800), signal);

  /** An account sees only its own machines. */
  const everOf = ({ nameOnCloud }: Allocation, account = cloud.account) =>
    cloud.named(nameOnCloud).filter((machine) => machine.account === account);
  const liveOf = (allocation: Allocation, account = cloud.account) =>
    everOf(allocation, account).filter((machine) => machine.state !== "gone");

  function strike(call: Call, allocation?: Allocation) {
    const { region, zone, instanceType, spot } = allocation?.offer ?? {};
    const target = { call, cloud: name, region, zone, instanceType, spot };
    const struck = sim.faults.strike(target);
    sim.events.emit("call", target, struck?.fault);
    if (struck || (call !== "account" && call !== "list")) {
      const what = allocation ? ` ${allocation.nameOnCloud} (${instanceType}, ${zone ?? region})` : "";
      sim.log(name, `${call}${what}${struck ? `: ${struck.fault}` : ""}`);
    }
    return struck;
  }

  function errorOf(fault: Fault, code?: string): AloftError {
    const [failureClass, message, rest] = ERRORS[fault] as Parameters<typeof failure>;
    return failure(failureClass, message, { ...rest, code });
  }

  async function read(call: Call, allocation?: Allocation, signal?: AbortSignal) {
    await travel(signal);
    const fault = strike(call, allocation)?.fault;
    if (fault && fault !== "stale") throw errorOf(fault === "lost_request" ? "throttled" : fault);
    return { isStale: fault === "stale" };
  }

  /** Does `act` to as many of the nodes as the fault, if any, lets through. Returns the error to give. */
  function change(call: Call, allocation: Allocation, act: (nodes: number) => void): AloftError | undefined {
    const struck = strike(call, allocation);
    if (!struck || TAKE_EFFECT.includes(struck.fault)) act(allocation.nodes);
    if (!struck) return undefined;
    const { fault, afterNodes } = struck;
    if (PARTIAL.includes(fault)) act(afterNodes ?? random.between(0, allocation.nodes - 1));
    if (fault === "lands_late" && consistencyMs === 0) act(allocation.nodes);
    else if (fault === "lands_late")
      time.after(random.between(consistencyMs / 2, consistencyMs - 1), () => act(allocation.nodes));
    return errorOf(fault, call === "create" && TURNED_AWAY.includes(fault) ? "nothing_created" : undefined);
  }

  async function powerOn(
    call: Call,
    allocation: Allocation,
    { signal }: Operation,
    act: (nodes: number, account: string | null, bootMs: number) => void,
  ): Promise<Machine[]> {
    signal.throwIfAborted();
    const { account } = cloud;
    const bootMs = sim.delayMs(2 * SECOND, 20 * SECOND);
    const error = change(call, allocation, (nodes) => act(nodes, account, bootMs));
    await travel(signal);
    if (error) throw error;
    const machines = () => liveOf(allocation, account);
    while (machines().some((machine) => machine.state === "changing"))
      await clock.sleep(5 * SECOND * sim.slowness, signal);
    const isLost = machines().length < allocation.nodes || machines().some(({ state }) => state === "broken");
    if (isLost && call === "start") throw failure("not_found", "A machine is lost.", { code: "node_gone" });
    if (isLost || machines().some((machine) => machine.state !== "running"))
      throw failure("capacity", "A machine was taken away as it started.");
    return machines()
      .flatMap((machine) => machine.viewAt(time.now) ?? [])
      .sort((a, b) => a.index - b.index);
  }

  function make(allocation: Allocation, from: number, operation: Operation): Promise<Machine[]> {
    return powerOn("create", allocation, operation, (nodes, account, bootMs) => {
      // Only the idempotency key keeps a repeated request from making more machines.
      const made = liveOf(allocation, account).filter((one) => one.allocation.id === allocation.id);
      for (let index = from; index < nodes; index++) {
        if (made.some((machine) => machine.index === index)) continue;
        const machine = new SimMachine(sim, cloud, account, allocation, index);
        cloud.add(machine);
        machine.boot(bootMs);
      }
    });
  }

  async function powerOff(call: "stop" | "delete", allocation: Allocation, { signal }: Operation, from = 0) {
    await travel(signal);
    const error = change(call, allocation, (nodes) => {
      for (const machine of liveOf(allocation).filter(({ index }) => index >= from && index < nodes)) {
        if (call === "delete") machine.become("gone", "server");
        else if (machine.state !== "broken") machine.become("stopped", "server");
      }
    });
    if (error) throw error;
    if (call === "delete" && from === 0) for (const { agent } of everOf(allocation)) agent.lastWords = null;
  }

  return {
    shareBuckets: async (_allocation, uses) => uses.map(() => sim.sharesBuckets),
    capabilities: { stop: canStop, inertFields: [], consistencyMs, bootMs: MINUTE },
    places: async () => [name],
    check: async () => ({ enabled: true, found: [], failures: [] }),

    async account() {
      if (cloud.spec.hasAccounts) await read("account");
      return cloud.account;
    },

    async offers(wanted) {
      await read("offers");
      const allows = (asked: string | null, actual: string | null) => asked === null || asked === actual;
      const offers = cloud
        .offers(wanted.useSpot ?? false)
        .filter((offer) => allows(wanted.region, offer.region) && allows(wanted.zone, offer.zone))
        .filter((offer) => allows(wanted.instanceType, offer.instanceType))
        .filter((offer) => wanted.accelerator?.name === offer.accelerator?.name);
      const message = `The catalog of ${name} has nothing that fits.`;
      return { offers, rejections: offers.length > 0 ? [] : [{ class: "infeasible", message }] };
    },

    create: (allocation, operation) => make(allocation, 0, operation),
    grow: make,
    shrink: (allocation, to, operation) => powerOff("delete", allocation, operation, to),

    start: (allocation, operation) =>
      powerOn("start", allocation, operation, (nodes, account, bootMs) => {
        for (const machine of liveOf(allocation, account))
          if (machine.index < nodes && machine.state === "stopped") machine.boot(bootMs);
      }),

    async stop(allocation, operation) {
      if (!canStop) throw new Error(`${name} was asked to stop a machine, which it cannot do.`);
      await powerOff("stop", allocation, operation);
    },

    delete: (allocation, operation) => powerOff("delete", allocation, operation),

    async list(allocation, { signal }) {
      const { isStale } = await read("list", allocation, signal);
      const asOf = time.now - (isStale ? consistencyMs : 0);
      return everOf(allocation).flatMap((machine) => machine.viewAt(asOf) ?? []);
    },

    async lastWords(allocation, { signal }) {
      await read("list", allocation, signal);
      const words = everOf(allocation).findLast(({ agent }) => agent.lastWords)?.agent.lastWords;
      return words ? JSON.stringify(words) : null;
    },

    async discover(installation) {
      await read("list");
      const found = cloud.machines
        .filter((machine) => machine.state !== "gone" && machine.account === cloud.account)
        .filter((machine) => machine.allocation.installation === installation)
        .map(({ allocation }) => [allocation.id, allocation] as const);
      return { allocations: [...new Map(found).values()], failures: [] };
    },

    connect() {
      throw new Error("Simulated agents are reached through `World.agents`.");
    },
  };
}
