import type { Client } from "../../client/client.ts";
import { isFailure } from "../../protocol/failure.ts";
import { isJobFinished } from "../../protocol/statuses.ts";
import { followJob, JOB_GOES_ON, jobHints } from "../attach.ts";
import { connect } from "../connect.ts";
import { HOOK_EVENTS } from "../definitions/options.ts";
import { EXIT, exitCodeOfJob, usageError } from "../exit-codes.ts";
import { statusSpan } from "../output/format.ts";
import { timelineLine } from "../output/timeline.ts";
import type { Ui } from "../output/ui.ts";
import { parseJobIds } from "../selection.ts";

export const FOLLOWING_TAIL_LINES = 1000;

interface LogsFlags {
  follow?: boolean;
  tail?: number;
  rank?: number;
  syncDown?: boolean;
  status?: boolean;
  provision?: boolean;
  worker?: number;
  hook?: string | true;
  autostop?: boolean;
}

export async function logs(ui: Ui, args: string[], flags: LogsFlags): Promise<number> {
  const { cluster, ids, hook } = readArguments(args, flags);
  if (flags.syncDown && (flags.tail ?? 0) > 0)
    ui.warn(["--sync-down saves whole logs, whatever --tail says."]);
  const aloft = connect();
  if (hook) return showHookLog(ui, aloft, cluster, hook === true ? undefined : hook, flags.tail);
  if (flags.provision) return showProvisioning(ui, aloft, cluster, flags.tail);
  if (flags.syncDown) return (await import("./sync-down.ts")).syncDown(ui, aloft, cluster, ids);

  const jobId = ids[0] ?? "latest";
  if (flags.status) return showStatus(ui, aloft, cluster, jobId);
  const { follow = true, rank } = flags;
  const lines = flags.tail ?? (follow && rank === undefined ? FOLLOWING_TAIL_LINES : 0);
  ui.interruption.says(JOB_GOES_ON, jobHints(cluster, jobId));
  const job = await followJob(ui, aloft, cluster, jobId, {
    follow,
    rank,
    tail: lines > 0 ? lines : undefined,
  });
  if (job) ui.report(job);
  return job && isJobFinished(job.status) ? exitCodeOfJob(job.status) : EXIT.success;
}

function readArguments(args: string[], flags: LogsFlags) {
  let [cluster, ...words] = args;
  let hook = flags.autostop ? "stop" : flags.hook;
  if (typeof hook === "string" && !HOOK_EVENTS.includes(hook.toLowerCase())) {
    if (cluster !== undefined)
      throw usageError(`--hook takes one of ${HOOK_EVENTS.join(", ")}, not ${hook}.`);
    // In `logs --hook dev`, the flag has taken the cluster's name.
    [cluster, hook] = [hook, true];
  }
  if (!cluster) throw usageError("Give the name of a cluster.");
  const ids = parseJobIds(words);
  if (flags.worker !== undefined && !flags.provision) {
    throw usageError("--worker needs --provision.", "For one node's part of a job's log, use --rank.");
  }
  if (ids.length > 0 && (hook || flags.provision))
    throw usageError("--provision and --hook take no job ids.");
  if (ids.length > 1 && !flags.syncDown) throw usageError("Several jobs can be named only with --sync-down.");
  return { cluster, ids, hook };
}

async function showStatus(ui: Ui, aloft: Client, cluster: string, id: number | "latest"): Promise<number> {
  try {
    const { job } = await aloft.job(cluster, id);
    ui.report(job, () => [[`Job ${job.job_id}: `, statusSpan(job.status)]]);
    return exitCodeOfJob(job.status);
  } catch (error) {
    const isMissing = isFailure(error, "not_found") && error.failure.code === "job_not_found";
    // Scripts written for SkyPilot read this line.
    if (isMissing && id !== "latest" && !ui.wantsJson) await ui.stdout.write(`Job ${id}: None\n`);
    throw error;
  }
}

const lastOf = <T>(items: T[], count = 0) => (count > 0 ? items.slice(-count) : items);

async function showProvisioning(ui: Ui, aloft: Client, cluster: string, tail?: number): Promise<number> {
  const events = lastOf((await aloft.why(cluster)).events, tail);
  ui.report(events, () => events.map(timelineLine));
  return EXIT.success;
}

async function showHookLog(ui: Ui, aloft: Client, cluster: string, event?: string, tail?: number) {
  const log = await aloft.hookLog(cluster, { event: event?.toLowerCase() });
  const text = lastOf(log.text.split(/(?<=\n)/), tail).join("");
  if (ui.wantsJson) ui.printJson({ ...log, text });
  else await ui.stdout.write(text);
  return EXIT.success;
}
