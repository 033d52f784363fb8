// Stopping and removing. Either stays owed, and on record, until the provider has confirmed it.

import { ignore } from "../base/async.ts";
import { waitLeft } from "../base/clock.ts";
import { plural } from "../base/words.ts";
import { AloftError, type Failure, failure, summarize, toFailure } from "../protocol/failure.ts";
import type { ClusterRecord, Order, Shutdown } from "../state/records.ts";
import { guardHostedServer } from "./hosted-server.ts";
import { announceStop } from "./keep-awake.ts";
import { deleteMachines, shrinkMachines, stopMachines } from "./machines.ts";
import { backoffMs } from "./retry.ts";
import { failureNote, type Turn } from "./turn.ts";
import { flushBeforeDown, flushBeforeStop, mayLoseWrites } from "./unsent-writes.ts";
import type { World } from "./world.ts";

const FIRST_RETRY_MS = 2000;
const MAX_RETRY_MS = 120_000;

export function nextTryAt({ dueAt }: NonNullable<ClusterRecord["owed"]>, now: number): number {
  return now + waitLeft(dueAt, now, MAX_RETRY_MS);
}

export async function assertCanStop({ providers }: World, cluster: ClusterRecord): Promise<void> {
  const offer = cluster.fleet?.allocation.offer;
  if (!offer || (await providers.canStop(offer))) return;
  const what = offer.spot ? "A spot cluster" : offer.canStop === false ? "This kind of cluster" : "A cluster";
  throw failure(
    "unsupported",
    `${what} on ${providers.displayName(offer.cloud)} cannot be stopped, only removed.`,
    {
      next: `Use \`aloft down ${cluster.name}\`, or \`aloft autostop --down ${cluster.name}\`.`,
    },
  );
}

/** Stopped, or without its autodown, a job's cluster could outlive the job or have it run again. */
export function refuseIfManaged(turn: Turn): void {
  const job = turn.exists() ? turn.cluster.managedJob : undefined;
  if (job === undefined) return;
  throw failure("conflict", `Cluster ${turn.name} belongs to managed job ${job}, and goes when that ends.`, {
    next: `\`aloft jobs cancel ${job}\` removes it sooner.`,
  });
}

/** Only its service changes a replica. `exec` is for looking into one, and `down --purge` is the last resort. */
export function refuseIfReplica({ name, service }: ClusterRecord, order: Order): void {
  if (service === undefined || order.kind === "exec") return;
  if (order.kind === "launch" && order.managed?.service === service) return;
  if (order.kind === "down" && (order.isByJob || order.purge)) return;
  throw failure("conflict", `Cluster ${name} is a replica of service ${service}.`, {
    next: `\`aloft serve down ${service} --replica-id ID\` replaces a replica, and \`aloft serve down ${service}\` removes them all.`,
  });
}

export async function stop(turn: Turn, order: Extract<Order, { kind: "stop" }>): Promise<void> {
  if (turn.cluster.status === "TERMINATING") throw beingRemoved(turn.cluster);
  refuseIfManaged(turn);
  await assertCanStop(turn.world, turn.cluster);
  await flushBeforeStop(turn, await letHeadPrepare(turn, "stop", order));
  await turn.save({ cluster: { failure: null, owed: { action: "stop", tries: 0, dueAt: turn.now() } } });
  await settleOrThrow(turn);
}

export async function down(turn: Turn, order: Extract<Order, { kind: "down" }>): Promise<void> {
  if (!turn.exists()) return;
  await guardHostedServer(turn, order);
  const job = turn.cluster.managedJob;
  if (job !== undefined && !order.isByJob) {
    await turn.warn(
      `Unless managed job ${job} has ended, it will go on with new machines. \`aloft jobs cancel ${job}\` ends it.`,
    );
  }
  // A refusal should come before the hooks, which take the removal for certain.
  const hasHooks = turn.cluster.hooks.some((hook) => hook.events.includes("down"));
  if (hasHooks && !order.graceful && !mayLoseWrites(order)) await flushBeforeDown(turn, order, false);
  const wasPrepared = await letHeadPrepare(turn, "down", order);
  await flushBeforeDown(turn, order, wasPrepared && order.graceful !== null);
  await turn.save({
    cluster: { status: "TERMINATING", owed: { action: "remove", tries: 0, dueAt: turn.now() } },
  });
  const problem = await settleOwed(turn);
  if (!problem) return;
  if (!order.purge) throw new AloftError(problem);
  const message = `Cluster ${turn.name} was purged from the record, but its machines may remain: ${summarize(problem)}`;
  await turn.forget({ type: "warning", message, failure: problem });
}

/** Hooks and a graceful end. A head that cannot be reached does not hold up the teardown. Tells if it was. */
async function letHeadPrepare(turn: Turn, event: "stop" | "down", { graceful }: Shutdown): Promise<boolean> {
  const { hooks, status, fleet } = turn.cluster;
  const hasHooks = hooks.some((hook) => hook.events.includes(event));
  // The head must know that what follows is no preemption.
  const mustBeTold = event === "down" && hooks.some((hook) => hook.events.includes("preemption"));
  if (
    !(hasHooks || graceful || mustBeTold) ||
    isOnItsWayDown(turn.cluster) ||
    !fleet?.machines.length ||
    status === "STOPPED"
  )
    return false;
  if (hasHooks || graceful)
    await turn.step(graceful ? "Waiting for the jobs to end" : `Running the \`${event}\` hooks`);
  try {
    const { problems } = await turn.call(0, "prepareShutdown", {
      requestId: turn.request.id,
      event,
      graceful,
    });
    await turn.warn(...problems);
    return true;
  } catch (error) {
    turn.signal.throwIfAborted();
    if (!(error instanceof AloftError)) throw error;
    if (!hasHooks && !graceful) return false;
    await turn.warn(
      `${hasHooks ? "The hooks were not run" : "The jobs were not waited for"}: ${summarize(error.failure)}`,
    );
    return false;
  }
}

export function isOnItsWayDown({ owed }: ClusterRecord): boolean {
  return owed !== null && owed.action !== "trim";
}

export async function settleOrThrow(turn: Turn): Promise<void> {
  const problem = await settleOwed(turn);
  if (problem) throw new AloftError(problem);
}

/** Does what the cluster is owed. If that fails, the next try is scheduled and the failure is returned. */
export async function settleOwed(turn: Turn): Promise<Failure | undefined> {
  const owed = turn.exists() ? turn.cluster.owed : null;
  if (!owed) return undefined;
  const isFirstTry = owed.tries === 0;
  try {
    await { stop: stopNow, remove: removeNow, trim: trimNow }[owed.action](turn, isFirstTry);
  } catch (error) {
    turn.signal.throwIfAborted();
    if (!(error instanceof AloftError)) turn.world.observer.bug(error);
    const problem = unfinished(turn.name, owed.action, toFailure(error));
    const dueAt = turn.now() + backoffMs(owed.tries, turn.world.clock.random(), FIRST_RETRY_MS, MAX_RETRY_MS);
    const isNews = problem.message !== turn.cluster.problem?.message;
    const cluster = { problem, step: null, owed: { ...owed, tries: owed.tries + 1, dueAt } };
    await turn.save({ cluster, note: isNews ? failureNote(problem, "note") : undefined });
    return problem;
  }
  // A stop may leave a trim to be done.
  return settleOwed(turn);
}

async function stopNow(turn: Turn, announce: boolean): Promise<void> {
  if (turn.cluster.fleet) {
    await dismissSurplus(turn);
    const status = turn.cluster.status === "STOPPED" ? "STOPPED" : "INIT";
    if (announce) await turn.step(`Stopping ${turn.name}`, { cluster: { status } });
    await announceStop(turn);
    await stopMachines(turn);
  }
  const owed = turn.cluster.fleet?.surplus ? { action: "trim" as const, tries: 0, dueAt: 0 } : null;
  await turn.save({
    cluster: { status: "STOPPED", owed, problem: null },
    fleet: turn.cluster.fleet ? { changedAt: turn.now(), doubtUntil: null } : undefined,
    note: { type: "done", message: `Cluster ${turn.name} is stopped.` },
  });
}

async function trimNow(turn: Turn, announce: boolean): Promise<void> {
  const { surplus, allocation } = turn.fleet;
  if (!surplus) return turn.save({ cluster: { owed: null } });
  await dismissSurplus(turn);
  if (announce)
    await turn.step(`Removing ${plural(allocation.nodes - surplus.from, "node")} of ${turn.name}`);
  await shrinkMachines(turn, surplus.from);
  await dropSurplus(turn);
}

/** From here on nothing is sent to them, and no launch takes them up again. */
async function dismissSurplus(turn: Turn): Promise<void> {
  const { surplus, machines } = turn.fleet;
  if (!surplus) return;
  const members = machines.filter(({ index }) => index < surplus.from);
  if (surplus.state === "leaving" && members.length === machines.length) return;
  // If the head has heard of them and cannot be told now, the next health check tells it.
  if (surplus.state === "joining" && surplus.billed > 0)
    await turn.call(0, "narrow", { nodes: surplus.from, isTrial: false }).catch(ignore);
  await turn.save({ fleet: { surplus: { ...surplus, state: "leaving" }, machines: members } });
}

/** The caller has made sure that none of those machines exists. */
export async function dropSurplus(turn: Turn): Promise<void> {
  const { allocation, surplus } = turn.fleet;
  const { owed } = turn.cluster;
  const nodes = surplus?.from ?? allocation.nodes;
  await turn.save({
    cluster: { owed: owed?.action === "trim" ? null : owed, problem: null },
    fleet: { allocation: { ...allocation, nodes }, surplus: undefined, changedAt: turn.now() },
    note: { type: "done", message: `Cluster ${turn.name} has ${plural(nodes, "node")}.` },
  });
}

async function removeNow(turn: Turn, announce: boolean): Promise<void> {
  if (!turn.cluster.fleet) return turn.forget({ type: "note", message: `Nothing is left of ${turn.name}.` });
  if (announce) await turn.step(`Removing ${turn.name}`, { cluster: { status: "TERMINATING" } });
  await deleteMachines(turn);
  await turn.forget({ type: "done", message: `Cluster ${turn.name} is removed.` });
}

const UNDONE = { stop: "stopped", remove: "removed", trim: "rid of its extra nodes" };

function unfinished(name: string, action: keyof typeof UNDONE, cause: Failure): Failure {
  const giveUp = action === "remove" ? ` \`aloft down --purge ${name}\` forgets the cluster instead.` : "";
  return {
    ...cause,
    message: `Cluster ${name} could not be ${UNDONE[action]}. ${cause.message}`,
    next: `${cause.next ?? ""} Aloft keeps trying for as long as its server runs.${giveUp}`.trim(),
  };
}

export function beingRemoved({ name, problem }: ClusterRecord) {
  return failure("conflict", `Cluster ${name} is being removed.`, {
    code: "cluster_not_up",
    detail: problem ? summarize(problem) : undefined,
    next: `See \`aloft why ${name}\`.`,
  });
}
