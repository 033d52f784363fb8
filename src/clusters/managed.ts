// What is asked about a cluster outside its requests, mostly by its managed job or service. Nothing here changes a record.
import { ignore } from "../base/async.ts";
import { type LastWords, lastWordsSchema, nodeLabel } from "../protocol/agent.ts";
import { AloftError, type Failure, failure } from "../protocol/failure.ts";
import type { Allocation, Operation, Provider } from "../providers/provider.ts";
import type { Market } from "../state/job-records.ts";
import type { ClusterRecord, Fleet } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import type { World } from "./world.ts";

/** Null if the head left none. Throws if that cannot be told. */
export async function readLastWords(
  world: World,
  fleet: Fleet,
  signal: AbortSignal,
): Promise<LastWords | null> {
  const text = await askAsOwner(world, fleet, signal, (provider, ...args) => provider.lastWords(...args));
  if (text === null) return null;
  try {
    return lastWordsSchema.parse(JSON.parse(text));
  } catch {
    return { leftAt: world.clock.now(), jobs: [] };
  }
}

/** Null if the provider does not know, or cannot be asked: the loss is a fact either way. */
export async function readWhyLost(world: World, fleet: Fleet, signal: AbortSignal): Promise<Failure | null> {
  if (!(await world.providers.get(fleet.allocation.offer.cloud)).whyLost) return null;
  try {
    return await askAsOwner(
      world,
      fleet,
      signal,
      async (provider, ...args) => (await provider.whyLost?.(...args)) ?? null,
    );
  } catch (error) {
    if (error instanceof AloftError) return null;
    throw error;
  }
}

/** Throws if the provider cannot be asked. */
export async function assertProviderAnswers(world: World, fleet: Fleet, signal: AbortSignal): Promise<void> {
  await askAsOwner(world, fleet, signal, (provider, ...args) => provider.list(...args));
}

async function askAsOwner<T>(
  { providers }: World,
  { allocation, config, account }: Fleet,
  signal: AbortSignal,
  ask: (provider: Provider, allocation: Allocation, operation: Operation) => Promise<T>,
): Promise<T> {
  const provider = await providers.get(allocation.offer.cloud);
  const answer = await ask(provider, allocation, {
    config,
    signal,
    progress: ignore,
    record: async () => {},
  });
  if ((await provider.account(config)) === account) return answer;
  throw failure("auth", `The job's machines belong to the identity ${account}, which is not in use.`, {
    code: "wrong_account",
    next: `Log in as ${account} again.`,
  });
}

/** Evidence from the provider that machines were lost. Silence, or a provider that cannot be asked, is none. */
export function lossOf(cluster: ClusterRecord | undefined): Failure | undefined {
  const lost = (message: string): Failure => ({ class: "capacity", code: "machine_lost", message });
  if (!cluster?.fleet || cluster.status === "TERMINATING") return lost("Its cluster was removed.");
  if (cluster.status === "STOPPED") return lost("Its machines were stopped.");
  const { machines, allocation } = cluster.fleet;
  for (let index = 0; index < allocation.nodes; index++) {
    const machine = machines.find((candidate) => candidate.index === index);
    if (machine?.cause && machine.state !== "running") return machine.cause;
    const who = allocation.nodes === 1 ? "Its machine" : `Its ${nodeLabel(index)} node`;
    if (!machine) return lost(`${who} is gone.`);
    if (machine.state === "stopped" || machine.state === "broken") return lost(`${who} has stopped.`);
  }
  return undefined;
}

export function inMarket(task: Task, market: Market | null): Task {
  if (!market) return task;
  return { ...task, resources: task.resources.map((wanted) => ({ ...wanted, useSpot: market === "spot" })) };
}

/** A job or a service keeps trying by itself, and has no cluster for its owner to look into. */
export function forOwnRetries(cause: Failure): Failure {
  const steps = cause.next?.split("\n").filter((step) => !step.includes("--retry-until-up"));
  return { ...cause, next: steps?.join("\n") || undefined };
}

export function isManaged({ managedJob, service }: ClusterRecord): boolean {
  return managedJob !== undefined || service !== undefined;
}

/** A spot machine that is being taken away kills its job first, and shows as lost a moment later. */
export const SPOT_SETTLE_MS = 5000;
