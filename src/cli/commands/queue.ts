import { Limiter } from "../../base/async.ts";
import { duration } from "../../base/times.ts";
import type { Job } from "../../protocol/api.ts";
import { AloftError } from "../../protocol/failure.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import { ago, nowSeconds, statusSpan } from "../output/format.ts";
import { table } from "../output/table.ts";
import { bold, type Line } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";
import { clusterNotFound, findClusters } from "../selection.ts";

const CLUSTERS_AT_ONCE = 16;

export async function queue(
  ui: Ui,
  names: string[],
  flags: { skipFinished?: boolean; allUsers?: boolean },
): Promise<number> {
  const aloft = connect();
  const { clusters, unmatched } = await findClusters(ui, aloft, names, flags);
  if (clusters.length === 0 && unmatched[0] !== undefined)
    throw new AloftError(clusterNotFound(unmatched[0]));
  for (const name of unmatched) ui.showFailure(clusterNotFound(name));
  if (clusters.length === 0) ui.say("No existing clusters.");

  const limiter = new Limiter(CLUSTERS_AT_ONCE);
  const asking = clusters.map(async ({ name, status }): Promise<[string, Job[]][]> => {
    if (status === "STOPPED" && !names.includes(name)) {
      ui.say(`Cluster ${name} is stopped, so its jobs are not listed.`);
      return [];
    }
    try {
      return [[name, await limiter.run(() => aloft.queue(name, { skip_finished: flags.skipFinished }))]];
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      ui.showFailure(error.failure, `Cannot list the jobs of ${name}`);
      return [];
    }
  });
  const queues = (await ui.progress.during("Fetching jobs", Promise.all(asking))).flat();
  ui.report(Object.fromEntries(queues), () =>
    queues.flatMap(([name, jobs]) => ["", ...queueLines(name, jobs)]).slice(1),
  );
  return unmatched.length > 0 ? EXIT.failure : EXIT.success;
}

function queueLines(cluster: string, jobs: Job[]): Line[] {
  if (jobs.length === 0) return [`No jobs on cluster ${cluster}.`];
  const now = nowSeconds();
  const rows = table(jobs, [
    ["ID", (job) => job.job_id],
    ["NAME", (job) => job.job_name],
    ["USER", (job) => job.username],
    ["SUBMITTED", (job) => ago(job.submitted_at, now)],
    ["STARTED", (job) => ago(job.start_at, now)],
    ["DURATION", (job) => (job.start_at === null ? null : duration((job.end_at ?? now) - job.start_at))],
    ["RESOURCES", (job) => job.resources],
    ["STATUS", (job) => statusSpan(job.status)],
    ["LOG", (job) => job.log_path],
    ["GIT COMMIT", (job) => job.metadata.git_commit?.slice(0, 12)],
  ]);
  return [["Job queue of cluster ", bold(cluster)], ...rows, ...remarksOn(jobs)];
}

/** What the next job in line waits for, and why the latest one failed. */
function remarksOn(jobs: Job[]): Line[] {
  const waiting = jobs.findLast((job) => job.waiting_for);
  const failed = jobs.find((job) => job.status.startsWith("FAILED") && job.failure);
  const remarks: Line[] = [];
  if (waiting) remarks.push(`Job ${waiting.job_id} waits for ${waiting.waiting_for}.`);
  if (failed) remarks.push(`Why job ${failed.job_id} failed: ${failed.failure?.message}`);
  return remarks.length > 0 ? ["", ...remarks] : [];
}
