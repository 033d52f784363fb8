// `launch`, `start`, `exec` and `autostop`. Each can be begun again from the top after a crash.
import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/load.ts";
import { fitOnCluster, namesNoResources } from "../planner/fit.ts";
import { AloftError, failure, isFailure } from "../protocol/failure.ts";
import { hostsOf } from "../protocol/offer.ts";
import type { BucketMount, ClusterRecord, Order } from "../state/records.ts";
import { bringUp, inRounds, learnTrueStatus } from "./bring-up.ts";
import { requireBuckets } from "./bucket-logins.ts";
import { assertOpenTo, underOwnersLimits } from "./closed-clusters.ts";
import { demandOn, nextDemand, refuseUnhonoured } from "./demand.ts";
import { discardMachines, failureOf } from "./failover.ts";
import { fillBuckets } from "./fill-buckets.ts";
import { noteIfDown, noteIfResizingOne } from "./found.ts";
import { refuseAutostopOfServer } from "./hosted-server.ts";
import { isNewsOfChange } from "./machines.ts";
import { mendBuckets, remountBuckets } from "./mount-buckets.ts";
import { noEffectInExec, noEffectOfResources } from "./no-effect.ts";
import { refresh } from "./refresh.ts";
import { assertCanResize, resize, resumeGrowth } from "./resize.ts";
import { keepsBuckets, runTask } from "./run-task.ts";
import { sizeFor, sizeOf } from "./size.ts";
import { assertBucketsMounted } from "./task-buckets.ts";
import { bindVolumes } from "./task-volumes.ts";
import { assertCanStop, beingRemoved, refuseIfManaged, settleOrThrow } from "./teardown.ts";
import type { Turn } from "./turn.ts";

type OrderOf<Kind> = Extract<Order, { kind: Kind }>;

export async function launch(turn: Turn, stored: OrderOf<"launch">): Promise<void> {
  if (turn.request.submittedTo) return runTask(turn, stored);
  // Since a job that is now retried was submitted, its volumes may have been made anew.
  const task = await bindVolumes(turn.world.store, stored.task);
  const config = settingsOn(turn, stored.config);
  const order = { ...stored, task, config };
  if (turn.exists() && turn.cluster.managedJob !== order.managed?.job) throw nameIsTaken(turn.cluster);
  if (turn.exists() && turn.cluster.service !== order.managed?.service) throw nameIsTaken(turn.cluster);
  if (order.resize) await noteIfResizingOne(turn, order);
  let isFirstRound = true;
  await despiteStaleRecord(turn, async () => {
    const preferred = turn.exists() && turn.cluster.everUp ? turn.fleet.allocation.offer : undefined;
    const placement = order.managed?.placement ?? { preferred };
    await inRounds(turn, order.retryUntilUp, async () => {
      if (order.resize) await resumeGrowth(turn, task);
      await finishEarlierResize(turn);
      if (turn.exists() && turn.cluster.status !== "UP") await learnTrueStatus(turn);
      if (turn.exists() && turn.cluster.status === "TERMINATING") await settleOrThrow(turn);
      if (!turn.exists() && turn.request.found?.wasThere) throw wentBeforeResize(turn.name);
      await admitOnCluster(turn, order);
      if (isFirstRound) await prepare(turn, order);
      isFirstRound = false;
      if (order.resize || order.fast) await noteIfDown(turn);
      // Whoever only changes the number of nodes does not mean to lose their hooks.
      const hooks = order.resize && task.hooks.length === 0 ? null : task.hooks;
      await bringUp(turn, { config, autostop: task.autostop, hooks, placement });
      if (order.resize) await resize(turn, task);
    });
    await runTask(turn, order);
  });
}

/** A new one would be of another kind, at a price that nobody has agreed to. */
function wentBeforeResize(name: string): AloftError {
  return failure("not_found", `Cluster ${name} went away before it could be resized.`, {
    code: "cluster_not_found",
    next: `\`aloft why ${name}\` says why. Launch it anew.`,
  });
}

/** Puts a new cluster on record, or throws if the one that exists cannot take the order. */
async function admitOnCluster(turn: Turn, order: OrderOf<"launch">): Promise<void> {
  if (!turn.exists())
    return turn.create(newCluster(turn, order), { type: "step", message: "Finding a place" });
  if (!turn.cluster.everUp) return adoptDemand(turn, order);
  refuseUnhonoured(turn.cluster, order.config);
  if (order.resize) await assertCanResize(turn.world, turn.cluster, order.task);
  else demandOn(turn.cluster, order.task);
}

async function finishEarlierResize(turn: Turn): Promise<void> {
  if (turn.exists() && turn.cluster.fleet?.surplus) await settleOrThrow(turn);
}

/** Before any machine is paid for. */
async function prepare(turn: Turn, order: OrderOf<"launch">): Promise<void> {
  const { task, buckets = [], config, managed } = order;
  const { world, signal, progress } = turn;
  if (turn.cluster.everUp) await turn.warn(...noEffectOfResources(turn.cluster, task));
  if (task.workdir?.kind === "git" && turn.cluster.status !== "UP") {
    await turn.step("Fetching the git repository");
    await world.fetchRepository(order, signal);
  }
  // A managed job's buckets were made and filled when it was submitted.
  if (!managed)
    await fillBuckets(world, buckets, config, { signal, progress, tell: (note) => turn.save({ note }) });
  const { cluster } = turn;
  const isGrowing = order.resize && sizeFor(cluster, task) > sizeOf(cluster);
  if (cluster.status === "UP" && !isGrowing) return;
  const needed = (mount: BucketMount) => !mount.isLeftOver && (isGrowing || mount.mode !== "COPY");
  const kept = cluster.buckets?.mounts.filter(needed) ?? [];
  await requireBuckets(turn, keepsBuckets(order) ? kept : buckets, config);
}

/** The cluster may have been made, by someone else, since the request was accepted. */
function settingsOn(turn: Turn, config: Config): Config {
  if (!turn.exists()) return config;
  assertOpenTo(turn.world.providers, turn.cluster, config.remote);
  return underOwnersLimits(config, turn.cluster);
}

export async function start(turn: Turn, stored: OrderOf<"start">): Promise<void> {
  refuseIfManaged(turn);
  const order = { ...stored, config: settingsOn(turn, stored.config) };
  await inRounds(turn, order.retryUntilUp, async () => {
    if (turn.cluster.status !== "TERMINATING") await finishEarlierResize(turn);
    await learnTrueStatus(turn);
    if (turn.cluster.status === "TERMINATING") throw beingRemoved(turn.cluster);
    if (turn.cluster.status === "UP" && !order.force && order.autostop === null) return;
    await requireMountedBuckets(turn, order);
    await bringUp(turn, { config: order.config, autostop: order.autostop, hooks: null });
  });
  await remountBuckets(turn, order.config);
}

async function requireMountedBuckets(turn: Turn, { config }: OrderOf<"start">): Promise<void> {
  const mounts = turn.cluster.buckets?.mounts.filter(({ mode }) => mode !== "COPY") ?? [];
  await requireBuckets(turn, mounts, config).catch((error) => {
    const cause = failureOf(turn, error);
    const without = `\`aloft launch -c ${turn.name} true\` starts the cluster without its buckets.`;
    throw new AloftError({ ...cause, next: `${cause.next ?? ""} ${without}`.trim() });
  });
}

export async function exec(turn: Turn, order: OrderOf<"exec">): Promise<void> {
  if (turn.request.submittedTo) return runTask(turn, order);
  assertOpenTo(turn.world.providers, turn.cluster, order.remote);
  await despiteStaleRecord(turn, async () => {
    await requireUp(turn);
    assertBucketsMounted(turn.cluster, order.task);
    const { cluster } = turn;
    await turn.warn(...noEffectOfResources(cluster, order.task), ...noEffectInExec(cluster, order.task));
    await mendBuckets(turn);
    await runTask(turn, order);
  });
}

export async function setAutostop(turn: Turn, { autostop }: OrderOf<"autostop">): Promise<void> {
  refuseIfManaged(turn);
  await despiteStaleRecord(turn, async () => {
    await requireUp(turn);
    refuseAutostopOfServer(turn.cluster, autostop);
    if (autostop && !autostop.down) await assertCanStop(turn.world, turn.cluster);
    await turn.call(0, "setPolicy", { autostop, hooks: turn.cluster.hooks });
    const message = autostop
      ? `Cluster ${turn.name} will be ${autostop.down ? "removed" : "stopped"} after ${autostop.idleMinutes} idle minute${autostop.idleMinutes === 1 ? "" : "s"}.`
      : `Autostop of cluster ${turn.name} is cancelled.`;
    await turn.save({ cluster: { autostop }, note: { type: "done", message } });
  });
}

/** UP is taken on trust, which saves asking the provider. If the nodes say otherwise, the work starts over. */
async function despiteStaleRecord(turn: Turn, work: () => Promise<void>): Promise<void> {
  const seemedUp = turn.exists() && turn.cluster.status === "UP";
  try {
    await work();
  } catch (error) {
    const isSuspicious = isNewsOfChange(error) || isFailure(error, "unreachable");
    if (!seemedUp || !isSuspicious || turn.request.submittedTo || !turn.exists()) throw error;
    // It may be a new node that did not answer, and those are not bought twice.
    if (turn.cluster.owed && turn.cluster.everUp) throw error;
    await refresh(turn);
    // Unreachable for the second time in a row is an answer. A third try would only keep the user waiting.
    if (turn.exists() && turn.cluster.problem?.class === "unreachable") throw error;
    await work();
  }
}

async function requireUp(turn: Turn): Promise<void> {
  if (turn.cluster.status !== "UP") await refresh(turn);
  if (turn.cluster.status !== "UP") throw notUp(turn.cluster);
}

export function notUp(cluster: ClusterRecord): AloftError {
  const { name, status, problem, step } = cluster;
  if (status === "TERMINATING") return beingRemoved(cluster);
  if (status === "INIT" && problem) return new AloftError(problem);
  const next = status === "STOPPED" ? `Run \`aloft start ${name}\`.` : `See \`aloft why ${name}\`.`;
  return failure("conflict", `Cluster ${name} is ${status}, not UP.`, {
    code: "cluster_not_up",
    detail: step?.message,
    next,
  });
}

function nameIsTaken({ name, managedJob }: ClusterRecord): AloftError {
  const owner = managedJob === undefined ? "is not this job's" : `belongs to managed job ${managedJob}`;
  return failure("conflict", `Cluster ${name} ${owner}.`, { next: "Use another name with `-c`." });
}

async function adoptDemand(turn: Turn, { task, resize }: OrderOf<"launch">): Promise<void> {
  const { fleet } = turn.cluster;
  const demand = nextDemand(turn.cluster, task, resize);
  if (namesNoResources(task) && isDeepStrictEqual(demand, turn.cluster.demand)) return;
  const cluster = { demand };
  const fits =
    fleet &&
    isDeepStrictEqual(fleet.allocation.volumes ?? [], demand.volumes ?? []) &&
    fleet.allocation.nodes === demand.numNodes * hostsOf(fleet.allocation.offer) &&
    !("mismatches" in fitOnCluster(task, { ...fleet, ...fleet.allocation }, fleet.allocation.nodes));
  if (!fleet || fits) return turn.save({ cluster });
  await turn.step("Removing the machines of an earlier launch, which do not fit this one", {
    cluster: { ...cluster, owed: { action: "remove", tries: 0, dueAt: 0 } },
  });
  await discardMachines(turn);
}

function newCluster(turn: Turn, { task, yaml, managed }: OrderOf<"launch">): ClusterRecord {
  const { clock } = turn.world;
  const { user, command } = turn.request;
  const now = turn.now();
  return {
    id: clock.uuid(),
    name: turn.name,
    user,
    managedJob: managed?.job,
    service: managed?.service,
    status: "INIT",
    everUp: false,
    demand: {
      resources: task.resources,
      ordered: task.ordered,
      numNodes: task.numNodes,
      inputs: task.inputs,
      volumes: task.volumes,
    },
    fleet: null,
    owed: { action: "remove", tries: 0, dueAt: 0 },
    secret: clock.uuid() + clock.uuid(),
    autostop: null,
    hooks: [],
    ports: [],
    setup: null,
    createdAt: now,
    launchedAt: now,
    statusChangedAt: now,
    step: null,
    lastEvent: null,
    failure: null,
    problem: null,
    lastCommand: command,
    creation: { command, yaml },
    usage: { seconds: 0, cost: 0, running: null },
  };
}
