// What `launch` and `exec` share once the server has accepted them.
import type { Client } from "../client/client.ts";
import { failureOf } from "../client/follow-request.ts";
import type { AcceptedRequest, Job } from "../protocol/api.ts";
import { AloftError } from "../protocol/failure.ts";
import {
  announceRequest,
  followJob,
  followRequest,
  JOB_GOES_ON,
  jobHints,
  REQUEST_GOES_ON,
  requestHints,
} from "./attach.ts";
import { EXIT, exitCodeOfJob } from "./exit-codes.ts";
import type { Ui } from "./output/ui.ts";
import { refreshAliases } from "./refresh-aliases.ts";

export interface RunFlags {
  async?: boolean;
  detachRun?: boolean;
}

/** `clusterHints` are shown once the cluster is there, whatever becomes of the job. */
export async function runTask(
  ui: Ui,
  aloft: Client,
  accepted: AcceptedRequest,
  flags: RunFlags,
  clusterHints?: () => Promise<Record<string, string>>,
): Promise<number> {
  const { request_id, cluster_name } = accepted;
  const report = (job_id: number | null, job?: Job) =>
    ui.report({ cluster_name, request_id, job_id, job: job ?? null });
  ui.interruption.says(REQUEST_GOES_ON, requestHints(request_id));
  ui.warn(accepted.warnings);
  if (flags.async) {
    announceRequest(ui, accepted);
    ui.hint(requestHints(request_id));
    report(null);
    return EXIT.success;
  }

  const request = await followRequest(ui, aloft, request_id);
  const { job_id } = request;
  const removal = clusterHints && { "Delete the cluster": `aloft down ${cluster_name}` };
  if (job_id !== null) ui.interruption.says(JOB_GOES_ON, { ...jobHints(cluster_name, job_id), ...removal });
  else
    ui.interruption.says("Interrupted. The request had ended.", { "See how": `aloft why ${cluster_name}` });
  // A launch that failed may have left a cluster to look into.
  if (clusterHints) await refreshAliases(ui, aloft);
  const failure = failureOf(request);
  if (failure) throw new AloftError(failure);

  // Hints are worth neither a delay to the log nor a failure.
  const lastHints = clusterHints?.().catch(() => ({}));
  let job: Job | undefined;
  if (job_id !== null) {
    ui.print(`Job submitted, ID: ${job_id}`);
    if (!flags.detachRun) job = await followJob(ui, aloft, cluster_name, job_id);
    // SkyPilot repeats the id only after a launch, so a script that greps `exec` for "ID:" expects one line.
    if (clusterHints) ui.print(`Job ID: ${job_id}`);
  }
  const isDetached = job_id !== null && flags.detachRun;
  if (!ui.results.isClosed)
    ui.hint({ ...(isDetached && jobHints(cluster_name, job_id)), ...(await lastHints) });
  report(job_id, job);
  return job ? exitCodeOfJob(job.status) : EXIT.success;
}
