// Every call to a provider about a cluster's machines, with the record kept around it.
import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/load.ts";
import {
  type Failure,
  type FailureClass,
  failure,
  isFailure,
  summarize,
  toFailure,
} from "../protocol/failure.ts";
import type { BucketUse } from "../protocol/storage.ts";
import type { Allocation, Machine, Operation, Provider } from "../providers/provider.ts";
import { CHANGE_DEADLINE_MS, READ_DEADLINE_MS, withRetries } from "./retry.ts";
import type { Turn } from "./turn.ts";

/** After any other error, what was asked for may yet happen. */
const CLEAR_ANSWERS: FailureClass[] = [
  "capacity",
  "quota",
  "auth",
  "permission",
  "invalid_request",
  "transient",
  "eventual_consistency",
  "infeasible",
  "unsupported",
  "not_found",
  "conflict",
];

type Call<T> = (provider: Provider, allocation: Allocation, operation: Operation) => Promise<T>;

export function providerOf(turn: Turn): Promise<Provider> {
  return turn.world.providers.get(turn.fleet.allocation.offer.cloud);
}

/** In another account the machines would seem to be gone, so nothing is asked or believed there. */
async function assertOwner(turn: Turn, config = turn.fleet.config): Promise<void> {
  const { account, allocation } = turn.fleet;
  const current = await (await providerOf(turn)).account(config);
  if (current === account) return;
  const cloud = turn.world.providers.displayName(allocation.offer.cloud);
  throw failure(
    "auth",
    `Cluster ${turn.name} belongs to the ${cloud} identity ${account}, but ${current} is in use.`,
    {
      code: "wrong_account",
      next: `Log in to ${cloud} as ${account} again. Aloft keeps the cluster on record meanwhile.`,
    },
  );
}

/** Before the cluster's settings are replaced by `config`. */
export function assertOwnerUnder(turn: Turn, config: Config): Promise<void> {
  const retry = { clock: turn.world.clock, signal: turn.signal, deadlineMs: READ_DEADLINE_MS };
  return withRetries(() => assertOwner(turn, config), retry);
}

async function callProvider<T>(turn: Turn, deadlineMs: number, call: Call<T>): Promise<T> {
  const provider = await providerOf(turn);
  const operation: Operation = {
    config: turn.fleet.config,
    signal: turn.signal,
    progress: turn.progress,
    record: (notes) => turn.save({ fleet: { allocation: { ...turn.fleet.allocation, notes } } }),
    waiting: async (message) => {
      if (turn.cluster.step?.message !== message) await turn.step(message);
    },
  };
  let reported: string | undefined;
  const onRetry = async (fault: Failure) => {
    const message = `Trying again after: ${summarize(fault)}`;
    if (turn.cluster.step && message !== reported)
      await turn.save({ note: { type: "note", message, failure: fault } });
    reported = message;
  };
  const attempt = async () => {
    await assertOwner(turn);
    return call(provider, turn.fleet.allocation, operation);
  };
  const isSlow = deadlineMs === CHANGE_DEADLINE_MS;
  return withRetries(attempt, { clock: turn.world.clock, signal: turn.signal, deadlineMs, isSlow, onRetry });
}

/** For a call whose finding nothing is taken as proof: the account may have changed while it was under way. */
function callAsOwner<T>(turn: Turn, deadlineMs: number, call: Call<T>): Promise<T> {
  return callProvider(turn, deadlineMs, async (...args) => {
    const result = await call(...args);
    await assertOwner(turn);
    return result;
  });
}

async function endOfWindow(turn: Turn): Promise<number> {
  return turn.now() + (await providerOf(turn)).capabilities.consistencyMs;
}

/** A call that was under way when the server died may take effect for as long as one that timed out just now. */
async function doubtUntil(turn: Turn): Promise<number | null> {
  const stored = turn.fleet.doubtUntil;
  if (stored === null) return null;
  const until = await endOfWindow(turn);
  // Later than that, the clock has been set back, and the window begins again.
  if (stored !== "open" && stored <= until) return stored;
  await turn.save({ fleet: { doubtUntil: until } });
  return until;
}

/** Makes machines run. Without a clear answer that may still happen later, and the record says until when. */
async function powerOn(turn: Turn, call: Call<Machine[]>): Promise<void> {
  await callProvider(turn, CHANGE_DEADLINE_MS, async (provider, allocation, operation) => {
    const earlier = await doubtUntil(turn);
    await turn.save({ fleet: { doubtUntil: "open" } });
    let machines: Machine[];
    try {
      machines = await call(provider, allocation, operation);
    } catch (error) {
      const isUnclear = turn.signal.aborted || !CLEAR_ANSWERS.includes(toFailure(error).class);
      await turn.save({
        fleet: { doubtUntil: isUnclear ? await endOfWindow(turn) : earlier, changedAt: turn.now() },
      });
      throw error;
    }
    await turn.save({ fleet: { state: "created", machines, doubtUntil: earlier, changedAt: turn.now() } });
  });
}

/** Acts at once to stop the bill, and again once nothing that was sent earlier can still land. */
async function powerOff(turn: Turn, call: Call<void>, from = 0): Promise<void> {
  const until = await doubtUntil(turn);
  const isInDoubt = until !== null && until > turn.now();
  turn.world.agents.disconnect(turn.cluster, from);
  await callAsOwner(turn, CHANGE_DEADLINE_MS, call);
  if (!isInDoubt) return;
  if (until > turn.now()) {
    await turn.step("Making sure that a request which got no answer does not bring up a machine late");
    await turn.world.clock.sleep(until - turn.now(), turn.signal);
  }
  await callAsOwner(turn, CHANGE_DEADLINE_MS, call);
}

/** `onDoubt` is called at each error that may have left something behind. */
export function createMachines(turn: Turn, onDoubt: () => void): Promise<void> {
  return make(turn, onDoubt, (provider, ...args) => provider.create(...args));
}

export function growMachines(turn: Turn, from: number, onDoubt: () => void): Promise<void> {
  return make(turn, onDoubt, (provider, allocation, operation) => {
    if (!provider.grow) throw new Error("This provider cannot add nodes.");
    return provider.grow(allocation, from, operation);
  });
}

export function shrinkMachines(turn: Turn, to: number): Promise<void> {
  const shrink: Call<void> = (provider, allocation, operation) => {
    if (!provider.shrink) throw new Error("This provider cannot remove nodes.");
    return provider.shrink(allocation, to, operation);
  };
  return powerOff(turn, shrink, to);
}

function make(turn: Turn, onDoubt: () => void, call: Call<Machine[]>): Promise<void> {
  return powerOn(turn, async (...args) => {
    try {
      return await call(...args);
    } catch (error) {
      if (toFailure(error).code !== "nothing_created") onDoubt();
      throw error;
    }
  });
}

export function startMachines(turn: Turn): Promise<void> {
  return powerOn(turn, (provider, ...args) => provider.start(...args));
}

export function stopMachines(turn: Turn): Promise<void> {
  return powerOff(turn, (provider, ...args) => provider.stop(...args));
}

export async function deleteMachines(turn: Turn): Promise<void> {
  if (turn.fleet.state !== "releasing") await turn.save({ fleet: { state: "releasing" } });
  await powerOff(turn, (provider, ...args) => provider.delete(...args));
}

/** Tells for each bucket whether the nodes' own identity was given the use of it. */
export function shareBuckets(turn: Turn, uses: BucketUse[]): Promise<boolean[]> {
  return callProvider(turn, READ_DEADLINE_MS, async (provider, allocation, operation) => {
    const waiting = (message: string) => turn.save({ note: { type: "note", message } });
    return (await provider.shareBuckets?.(allocation, uses, { ...operation, waiting })) ?? [];
  });
}

/** Adds to the cluster's open ports. */
export async function openPorts(turn: Turn, wanted: string[]): Promise<void> {
  if (wanted.length === 0) return;
  const ports = [...new Set([...turn.cluster.ports, ...wanted])];
  if ((await providerOf(turn)).openPorts) {
    await turn.step("Opening ports");
    await callProvider(turn, CHANGE_DEADLINE_MS, async (provider, allocation, operation) =>
      provider.openPorts?.(allocation, ports, operation),
    );
  }
  await turn.save({ cluster: { ports } });
  await noteEndpoints(turn);
}

export async function noteEndpoints(turn: Turn): Promise<void> {
  const { ports } = turn.cluster;
  if (ports.length === 0 || !(await providerOf(turn)).endpoints) return;
  const endpoints = await callProvider(turn, READ_DEADLINE_MS, async (provider, allocation, operation) =>
    provider.endpoints?.(allocation, ports, operation),
  );
  if (!isDeepStrictEqual(endpoints, turn.cluster.endpoints)) await turn.save({ cluster: { endpoints } });
}

/** `isSettled`: the listing was asked for late enough to show everything that Aloft has done. */
export async function listMachines(
  turn: Turn,
): Promise<{ machines: Machine[]; settlesAt: number; isSettled: boolean }> {
  const { consistencyMs } = (await providerOf(turn)).capabilities;
  if (turn.fleet.changedAt > turn.now()) await turn.save({ fleet: { changedAt: turn.now() } });
  const settlesAt = Math.max(turn.fleet.changedAt, (await doubtUntil(turn)) ?? 0) + consistencyMs;
  const isSettled = consistencyMs === 0 || turn.now() >= settlesAt;
  const machines = await callAsOwner(turn, READ_DEADLINE_MS, (provider, ...args) => provider.list(...args));
  return { machines: machines.toSorted((a, b) => a.index - b.index), settlesAt, isSettled };
}

/** Whether the node says, or shows, that the record is out of date. */
export function isNewsOfChange(error: unknown): boolean {
  const code = isFailure(error, "conflict", "not_found") ? error.failure.code : undefined;
  return code === "autostopping" || code === "node_gone" || code === "node_stopped";
}
