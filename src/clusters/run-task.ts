// Sends a task's files and job to a cluster that is up. The job runs at most once, whatever fails.

import { createHash } from "node:crypto";
import type { JobHeader } from "../protocol/agent.ts";
import { AloftError, failure, isFailure } from "../protocol/failure.ts";
import { hostsOf } from "../protocol/offer.ts";
import type { ManagedLaunch, Order } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { demandOn } from "./demand.ts";
import { isNewsOfChange, openPorts } from "./machines.ts";
import { mountBuckets, remountBuckets } from "./mount-buckets.ts";
import { PASSING_FAULTS, withRetries } from "./retry.ts";
import type { Turn } from "./turn.ts";
import { usageAt } from "./usage.ts";
import type { Shipment } from "./world.ts";

const SUBMIT_DEADLINE_MS = 5000;

type TaskOrder = Extract<Order, { kind: "launch" | "exec" }>;

/** Whoever only changes the number of nodes does not mean to lose their mounts. */
export function keepsBuckets({ resize, buckets }: Extract<Order, { kind: "launch" }>): boolean {
  return !!resize && !buckets?.length;
}

export async function runTask(turn: Turn, order: TaskOrder): Promise<void> {
  const { task } = order;
  const sent = turn.request.submittedTo;
  if (sent && (!turn.exists() || turn.cluster.id !== sent.clusterId)) throw mayHaveRun(turn.name);
  const accelerator = demandOn(turn.cluster, task);
  const ports = task.resources.flatMap((wanted) => wanted.ports);
  if (order.kind === "launch" && !sent) {
    if (keepsBuckets(order)) await remountBuckets(turn, order.config);
    else await mountBuckets(turn, order.buckets ?? [], order.config);
    await openPorts(turn, ports);
  }

  const plan = sent ?? {
    clusterId: turn.cluster.id,
    ...(await ship(turn, order)),
    withSetup: order.kind === "launch" && task.setup !== null && !(await skipsSetup(turn, order)),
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
  await turn.warn(...warnings);
  const changed = sentFiles === 0 ? "none had changed" : `${sentFiles} sent`;
  await turn.save({ note: { type: "done", message: `Files are synced (${changed}).` } });
  return { envs, commit };
}

/** `--fast` skips a setup that the cluster has already been through, and passed. */
async function skipsSetup(turn: Turn, order: Extract<Order, { kind: "launch" }>): Promise<boolean> {
  const { setup } = turn.cluster;
  if (order.noSetup) return true;
  if (!order.fast || turn.request.found?.wasDown || setup?.hash !== setupHash(order.task)) return false;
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
