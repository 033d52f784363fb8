// What the pages can change, and what each change costs. Every one is confirmed first.
import { plural } from "../base/words.ts";
import type { AcceptedRequest, CancelResult, Cluster, Job, RequestUpdate } from "../protocol/api.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { isFinal, type JobCancelResult, type ManagedTask } from "../protocol/managed-jobs.ts";
import type { ServiceInfo, ServiceRemoved } from "../protocol/services.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import { ask, isDisconnection, linesOf, newRequestId, path } from "./data/api.ts";
import { account, mayChange } from "./data/session.ts";

export interface Action {
  verb: string;
  /** Such as `cluster dev`. */
  subject: string;
  consequence: string;
  /** Set if it is someone else's. */
  owner?: string;
  /** Calls `accepted` if the server has taken it on and there is more to wait for. Gives what became of it. */
  run(accepted: () => void): Promise<string>;
}

type Owned = { user_hash: string; user_name: string };

const ownerOf = (thing: Owned) => (thing.user_hash === account()?.id ? undefined : thing.user_name);

export function clusterActions(cluster: Cluster): Action[] {
  if (!mayChange(cluster) || cluster.is_managed || cluster.status === "TERMINATING") return [];
  const { name, nodes } = cluster;
  const about = { subject: `cluster ${name}`, owner: ownerOf(cluster) };
  const machines = nodes === 1 ? "its machine is" : `its ${nodes} machines are`;
  const stop: Action = {
    ...about,
    verb: "Stop",
    consequence: `Its running jobs are ended, and ${machines} shut down. Its disks are kept, and on a cloud are still paid for. \`aloft start ${name}\` brings it back.`,
    run: (accepted) => changeCluster(name, "stop", accepted).then(() => `Cluster ${name} is stopped.`),
  };
  const down: Action = {
    ...about,
    verb: "Take down",
    consequence: `Its jobs are ended, and ${machines} removed, with its disks and all that is on them. This cannot be undone. Named volumes and persistent buckets are kept.`,
    run: (accepted) => changeCluster(name, "down", accepted).then(() => `Cluster ${name} is gone.`),
  };
  return cluster.can_stop && cluster.status !== "STOPPED" ? [stop, down] : [down];
}

async function changeCluster(name: string, kind: "stop" | "down", accepted: () => void): Promise<void> {
  const body = { request_id: newRequestId(), command: `dashboard: ${kind} ${name}` };
  const { request_id: id } = await ask<AcceptedRequest>({ path: path`/clusters/${name}/${kind}`, body });
  accepted();
  try {
    for await (const update of linesOf<RequestUpdate>({ path: path`/requests/${id}/events` })) {
      if (update.type !== "end") continue;
      if (update.request.failure) throw new AloftError(update.request.failure);
      return;
    }
  } catch (error) {
    if (!(error instanceof AloftError && isDisconnection(error.failure))) throw error;
  }
  throw failure(
    "unknown_outcome",
    `The server took on the \`${kind}\` of ${name}, but its end was not heard.`,
    {
      next: "It goes on without this page. The cluster's status shows how far it has come.",
    },
  );
}

export function clusterJobActions(cluster: Cluster, job: Job): Action[] {
  if (!mayChange(cluster) || cluster.is_managed || isJobFinished(job.status)) return [];
  const subject = `job ${job.job_id}${job.job_name ? ` (${job.job_name})` : ""} on ${cluster.name}`;
  async function run(): Promise<string> {
    const body = { request_id: newRequestId(), job_ids: [job.job_id] };
    const { cancelled } = await ask<CancelResult>({
      path: path`/clusters/${cluster.name}/jobs/cancel`,
      body,
    });
    return `Job ${job.job_id} ${cancelled.length > 0 ? "is cancelled" : "had already ended"}.`;
  }
  const consequence =
    "Its processes are ended, and work that it has not saved is lost. The cluster stays up.";
  return [{ verb: "Cancel", subject, consequence, owner: ownerOf(cluster), run }];
}

export function jobActions(task: ManagedTask): Action[] {
  const { job_id: id, job_status: status } = task;
  const isKept = isFinal(status) && task.kept_until !== null;
  if (!mayChange(task) || status === "CANCELLING" || (isFinal(status) && !isKept)) return [];
  async function run(): Promise<string> {
    const { cancelled, freed } = await ask<JobCancelResult>({
      path: "/jobs/cancel",
      body: { job_ids: [id] },
    });
    if (freed.length > 0) return `The machines of job ${id} are being removed.`;
    return `Job ${id} ${cancelled.length > 0 ? "is being cancelled" : "had already ended"}.`;
  }
  const about = { subject: `job ${id} (${task.job_name})`, owner: ownerOf(task), run };
  if (isKept) {
    const consequence = "The machines that it kept after failing are removed, with all that is on them.";
    return [{ ...about, verb: "Clean up", consequence }];
  }
  const consequence =
    "It is ended and will not recover. Its machines are removed, and work that it has not saved elsewhere is lost.";
  return [{ ...about, verb: "Cancel", consequence }];
}

export function serviceActions(service: ServiceInfo): Action[] {
  if (!mayChange(service) || service.status === "SHUTTING_DOWN") return [];
  const { name } = service;
  async function run(): Promise<string> {
    const { outcome } = await ask<ServiceRemoved>({
      path: path`/services/${name}/down`,
      body: { async: true },
    });
    return `Service ${name} is ${outcome === "removing" ? "being taken down" : "gone"}.`;
  }
  const replicas = plural(service.replica_info.length, "replica");
  const consequence = `Its endpoint stops answering, and it is removed with its ${replicas}. This cannot be undone.`;
  return [{ verb: "Take down", subject: `service ${name}`, consequence, owner: ownerOf(service), run }];
}
