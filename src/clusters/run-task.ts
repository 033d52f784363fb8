// Sends a task's files and job to a cluster that is up. The job runs at most once, whatever fails.

import { createHash } from "node:crypto";
import { fitOnCluster } from "../planner/fit.ts";
import type { JobHeader } from "../protocol/agent.ts";
import { AloftError, failure, isFailure } from "../protocol/failure.ts";
import { type Accelerator, hostsOf } from "../protocol/offer.ts";
import type { ClusterRecord, ManagedLaunch, Order } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { isNewsOfChange, openPorts } from "./machines.ts";
import { mountBuckets, remountBuckets } from "./mount-buckets.ts";
import { PASSING_FAULTS, withRetries } from "./retry.ts";
import { assertMounted } from "./task-volumes.ts";
import type { Turn } from "./turn.ts";
import { usageAt } from "./usage.ts";
import type { Shipment } from "./world.ts";

const SUBMIT_DEADLINE_MS = 5000;

type TaskOrder = Extract<Order, { kind: "launch" | "exec" }>;

/** What the task's job asks of each node. Throws if the cluster cannot give that. */
export function demandOn(cluster: ClusterRecord, task: Task): Accelerator | null {
  const { name, fleet } = cluster;
  if (!fleet) return null;
  assertMounted(cluster, task);
  const fit = fitOnCluster(
    task,
    { offer: fleet.allocation.offer, resources: fleet.resources },
    fleet.allocation.nodes,
  );
  if ("accelerator" in fit) return fit.accelerator;
  const lacksNodes = task.numNodes * hostsOf(fleet.allocation.offer) > fleet.allocation.nodes;
  const resize = lacksNodes
    ? ` \`aloft launch -c ${name} --resize --num-nodes ${task.numNodes}\` adds nodes.`
    : "";
  throw failure(
    "infeasible",
    `The task does not fit cluster ${name}, and a cluster keeps its place and its kind of machine.`,
    {
      code: "resources_mismatch",
      detail: fit.mismatches.join("\n"),
      next: `Ask for what ${name} has, or launch a cluster that fits with \`aloft launch -c NEW_NAME\`.${resize}`,
    },
  );
}

export async function runTask(turn: Turn, order: TaskOrder, wasUp: boolean): Promise<void> {
  const { task } = order;
  const sent = turn.request.submittedTo;
  if (sent && (!turn.exists() || turn.cluster.id !== sent.clusterId)) throw mayHaveRun(turn.name);
  const accelerator = demandOn(turn.cluster, task);
  const ports = task.resources.flatMap((wanted) => wanted.ports);
  if (order.kind === "launch" && !sent) {
    const { buckets = [], config, resize } = order;
    // Whoever only changes the number of nodes does not mean to lose their mounts.
    if (resize && buckets.length === 0) await remountBuckets(turn, config);
    else await mountBuckets(turn, buckets, config);
    await openPorts(turn, ports);
  }

  const plan = sent ?? {
    clusterId: turn.cluster.id,
    ...(await ship(turn, order)),
    withSetup: order.kind === "launch" && task.setup !== null && !(await skipsSetup(turn, order, wasUp)),
  };
  const cluster = { lastCommand: turn.request.command };
  if (task.run === null && !plan.withSetup) return turn.save({ cluster });
  await turn.save({ cluster, request: { submittedTo: plan } });

  const { id: submissionId, user } = turn.request;
  const metadata: Record<string, string> = plan.commit ? { git_commit: plan.commit } : {};
  const managed = order.kind === "launch" && order.managed ? termsOf(turn, order.managed) : undefined;
  const { offer } = turn.fleet.allocation;
  const header = {
    submissionId,
    name: task.name,
    user,
    nodes: task.numNodes * hostsOf(offer),
    hosts: offer.hosts,
    accelerator,
    metadata,
    managed,
  };
  const variables = [plan.envs, task.envs, task.secrets].flatMap((group) => Object.entries(group));
  const scripts = { setup: plan.withSetup ? task.setup : null, run: task.run, variables };
  let mayHaveArrived = sent !== null;
  const submit = () =>
    turn.call(0, "submit", { header, scripts }).catch((error) => {
      mayHaveArrived ||= isFailure(error, "unreachable") && error.failure.code !== "not_connected";
      throw error;
    });

  try {
    const retry = { clock: turn.world.clock, signal: turn.signal, deadlineMs: SUBMIT_DEADLINE_MS };
    const { job_id: jobId } = await withRetries(submit, {
      ...retry,
      classes: [...PASSING_FAULTS, "unreachable"],
    });
    await turn.save({
      cluster: plan.withSetup ? { setup: { hash: setupHash(task), jobId } } : undefined,
      request: { jobId },
      note: { type: "job", message: `Job ${jobId} was submitted.` },
    });
  } catch (error) {
    if (!(error instanceof AloftError) || turn.signal.aborted) throw error;
    // A head that answers `autostopping` has looked for the job, and does not have it.
    if (!mayHaveArrived || error.failure.code === "autostopping") {
      await turn.save({ request: { submittedTo: null } });
      throw error;
    }
    if (isNewsOfChange(error)) throw mayHaveRun(turn.name);
    const check = `The job may have arrived: look at \`aloft queue ${turn.name}\` before you submit it again.`;
    throw new AloftError({ ...error.failure, next: `${error.failure.next ?? ""} ${check}`.trim() });
  }
}

/** Whichever limit the job would reach first, as a time that its node can count. */
function termsOf(turn: Turn, { lingerSeconds, limits }: ManagedLaunch): JobHeader["managed"] {
  const { usage } = turn.cluster;
  const spent = usageAt(usage, turn.now()).cost;
  const secondsFor = (dollars: number) => ((dollars - spent) / (usage.running?.hourlyCost ?? 0)) * 3600;
  const [limit = null] = limits
    .map(({ seconds, dollars = Infinity, failure }) => ({ seconds: seconds ?? secondsFor(dollars), failure }))
    .filter(({ seconds }) => Number.isFinite(seconds))
    .sort((a, b) => a.seconds - b.seconds);
  return { lingerSeconds, limit };
}

async function ship(turn: Turn, order: TaskOrder): Promise<Pick<Shipment, "envs" | "commit">> {
  const withMounts = order.kind === "launch" && order.task.fileMounts.some(({ kind }) => kind === "local");
  if (!order.task.workdir && !withMounts) return { envs: {}, commit: null };
  await turn.step("Syncing files");
  const { envs, commit, sentFiles, warnings } = await turn.world.shipFiles(
    turn.cluster,
    order,
    withMounts,
    turn,
  );
  for (const warning of warnings) await turn.warn(warning);
  const changed = sentFiles === 0 ? "none had changed" : `${sentFiles} sent`;
  await turn.save({ note: { type: "done", message: `Files are synced (${changed}).` } });
  return { envs, commit };
}

/** `--fast` skips a setup that the cluster has already been through, and passed. */
async function skipsSetup(
  turn: Turn,
  order: Extract<Order, { kind: "launch" }>,
  wasUp: boolean,
): Promise<boolean> {
  const { setup } = turn.cluster;
  if (order.noSetup) return true;
  if (!order.fast || !wasUp || setup?.hash !== setupHash(order.task)) return false;
  const { job } = await turn.call(0, "jobLog", { job: setup.jobId });
  return job.status === "RUNNING" || job.status === "SUCCEEDED" || job.status === "FAILED";
}

/** The hash is shown in `status`, so it leaves out what secrets may have gone into. */
function setupHash({ setup, fileMounts, hooks }: Task): string {
  return createHash("sha256")
    .update(JSON.stringify([setup, fileMounts.length, hooks]))
    .digest("hex");
}

function mayHaveRun(name: string): AloftError {
  return failure(
    "unknown_outcome",
    `The job was sent to cluster ${name}, which went away before its answer was recorded.`,
    {
      next: "It may have run, so Aloft did not send it again. Check for its results before you do.",
    },
  );
}
