// Asking for a task's clusters, and giving them back.
import { inMarket } from "../clusters/managed.ts";
import { isRequestFinished } from "../protocol/statuses.ts";
import type { Berth, JobRecord, Leftover, Market } from "../state/job-records.ts";
import type { Order, Placement, RequestRecord } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { variablesOf } from "./announcements.ts";
import type { JobTurn } from "./job-turn.ts";
import { newClusterName, newRequestId } from "./names.ts";
import { limitsOf } from "./verdicts.ts";

/** Until a job arrives, this keeps a cluster from outliving a server that never comes back. */
const GUARD_MINUTES = 10;
const DEFAULT_AUTODOWN_SECONDS = 600;

export function newBerth(turn: JobTurn, market: Market | null): Berth {
  const { clock } = turn.world;
  return {
    cluster: newClusterName(clock, turn.task.name, turn.job.id),
    requestId: newRequestId(clock, turn.job.id),
    market,
    askedAt: turn.now(),
    machines: null,
  };
}

/** Makes the berth's request unless it has been made, and gives it once it has ended. */
export async function launchOn(turn: JobTurn, berth: Berth, purpose: "run" | "hold") {
  const request = await ensure(turn, berth, () => launchOrder(turn, berth, purpose));
  return isRequestFinished(request.status) ? request : undefined;
}

export async function machinesOf(turn: JobTurn, berth: Berth): Promise<Berth["machines"]> {
  const cluster = await turn.world.store.cluster(berth.cluster);
  if (berth.machines || !cluster?.fleet || !cluster.everUp) return berth.machines;
  const { offer, nodes, nameOnCloud, labels } = cluster.fleet.allocation;
  const inOrder = cluster.fleet.machines.toSorted((a, b) => a.index - b.index);
  const names = {
    nameOnCloud,
    labels,
    nodes: inOrder.map(({ id, internalIp, externalIp }) => ({ id, internalIp, externalIp })),
  };
  return { offer, nodes, billedSince: cluster.usage.running?.since ?? cluster.launchedAt, names };
}

export function giveBack(turn: JobTurn, job: JobRecord, berth: Berth, terms: Partial<Leftover> = {}): void {
  const requestId = newRequestId(turn.world.clock, job.id);
  const usual = { keepUntil: null, holdsUp: true };
  job.leftovers.push({ cluster: berth.cluster, requestId, ...usual, ...terms });
}

export interface Cleanup {
  /** Some cluster has yet to have its first try, or must be gone before the next attempt. */
  isInTheWay: boolean;
  /** Some cluster has yet to have its first try. */
  isUntried: boolean;
  nextDueAt: number;
}

/** Never waits. A removal that fails is tried again by the cluster's own loop. */
export async function clearLeftovers(turn: JobTurn): Promise<Cleanup> {
  const { store, clock } = turn.world;
  const cleanup = { isInTheWay: false, isUntried: false, nextDueAt: Infinity };
  for (const leftover of turn.job.leftovers) {
    const { cluster: name, keepUntil, holdsUp } = leftover;
    const replace = (next: Leftover[]) =>
      turn.change((_task, job) => {
        job.leftovers = job.leftovers.flatMap((other) => (other.cluster === name ? next : [other]));
      });
    if (keepUntil !== null && keepUntil > turn.now() && !turn.cancellation && (await store.cluster(name))) {
      cleanup.nextDueAt = Math.min(cleanup.nextDueAt, keepUntil);
      continue;
    }
    const request = await ensure(turn, leftover, () => ({
      kind: "down",
      purge: false,
      graceful: null,
      // Machines that were kept have had their time.
      discardWrites: keepUntil !== null,
      isByJob: true,
    }));
    const cluster = isRequestFinished(request.status) ? await store.cluster(name) : null;
    if (cluster === undefined) {
      await replace([]);
    } else if (cluster?.owed?.action === "remove") {
      // A host that cannot be reached may never be again, and its job cannot wait for ever.
      cleanup.isInTheWay ||= holdsUp && cluster.problem?.class !== "unreachable";
    } else {
      cleanup.isInTheWay = cleanup.isUntried = true;
      if (!cluster) continue;
      // Someone cancelled the request before it began.
      await replace([{ ...leftover, requestId: newRequestId(clock, turn.job.id) }]);
      turn.wake();
    }
  }
  return cleanup;
}

async function ensure(
  { world, job, spec }: JobTurn,
  { cluster, requestId }: Pick<Berth, "cluster" | "requestId">,
  order: () => Order,
): Promise<RequestRecord> {
  const about = { id: requestId, clusterName: cluster, user: job.user, command: spec.command };
  return (await world.store.request(requestId)) ?? world.clusters.submit({ ...about, order: order() });
}

function launchOrder(turn: JobTurn, { market }: Berth, purpose: "run" | "hold"): Order {
  const { job, task: record, work } = turn;
  const { git, snapshot, config, yaml } = work;
  const { jobRecovery, envs } = work.task;
  const task: Task = {
    ...inMarket(work.task, market),
    name: record.name,
    envs: { ...envs, ...variablesOf(job, record) },
    autostop: { idleMinutes: GUARD_MINUTES, down: true, waitFor: "jobs" },
    ...(purpose === "hold" && { setup: null, run: null, workdir: null, fileMounts: [], hooks: [] }),
  };
  const usually = work.config.jobs?.autodown_seconds ?? DEFAULT_AUTODOWN_SECONDS;
  const managed = {
    job: job.id,
    placement: placementOf(turn, market),
    lingerSeconds: { usually, afterFailure: Math.max(usually, jobRecovery?.keepOnFailureSeconds ?? 0) },
    limits: limitsOf(jobRecovery, record.used),
  };
  return {
    kind: "launch",
    task,
    git,
    snapshot,
    buckets: purpose === "run" ? work.buckets : undefined,
    config,
    yaml,
    retryUntilUp: false,
    noSetup: false,
    fast: false,
    managed,
  };
}

function placementOf({ task, work }: JobTurn, market: Market | null): Placement {
  if (market) return { preferred: (market === "spot" && task.pace?.lastSpot) || undefined };
  if (!task.previous) return { preferred: work.planned };
  const { offer, cause } = task.previous;
  if (work.task.jobRecovery?.strategy === "FAILOVER") return { preferred: offer };
  // The job's own failure is nothing against the place.
  return { avoided: cause?.class === "task" ? undefined : offer };
}
