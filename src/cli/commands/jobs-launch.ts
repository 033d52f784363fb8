import { aloftHome } from "../../base/home.ts";
import { plural } from "../../base/words.ts";
import type { Client } from "../../client/client.ts";
import { readDeployment } from "../../protocol/deployment.ts";
import { AloftError } from "../../protocol/failure.ts";
import { type AcceptedJobs, type JobPreview, MAX_ARRAY_SIZE } from "../../protocol/managed-jobs.ts";
import { JOB_GOES_ON } from "../attach.ts";
import { attachToJob, findJob, managedJobHints } from "../attach-job.ts";
import { connect } from "../connect.ts";
import { checkWorkspace } from "../definitions/unbuilt.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { creating, planLines, priceRange } from "../output/plan.ts";
import { bold } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";
import { confirm, queryFileLikeName } from "../prompt.ts";
import type { RunFlags } from "../run-task.ts";
import { type TaskFlags, taskBody } from "../submission.ts";

const COPYING = "Copying files";
const DEPLOY_ADVICE =
  "Jobs are recovered only while this machine is on. `aloft api deploy` sets up a server that always is.";

interface LaunchFlags extends TaskFlags, RunFlags {
  cluster?: string;
  numJobs?: number;
  maxParallel?: number;
  webhook?: string;
  workspace?: string;
  yes?: boolean;
}

export async function launch(ui: Ui, words: string[], flags: LaunchFlags): Promise<number> {
  checkFlags(words, flags);
  const name = flags.name ?? flags.cluster;
  if (name !== undefined) await queryFileLikeName(ui, name, "job", flags);
  const body = await taskBody(ui, words, { ...flags, name });
  ui.interruption.changesNothing();
  const aloft = connect();
  const preview = await ui.progress.during(
    "Planning",
    aloft.jobs.preview({ task: body.task, config: body.config }),
  );
  ui.warn(preview.warnings);
  for (const task of preview.tasks) {
    ui.say(...(preview.tasks.length > 1 ? [bold(`Task ${task.name}`)] : []), ...planLines(task));
  }
  if (dependsOnThisMachine(aloft, preview)) ui.say(DEPLOY_ADVICE);
  if (!flags.yes) {
    // A script gets its job and the job's reason. A person is spared a job that can only fail.
    if (preview.failure) throw new AloftError(preview.failure);
    await confirm(ui, `${questionFor(preview, flags)}${creating(preview)} Proceed?`);
  }

  const array = { num_jobs: flags.numJobs, max_parallel: flags.maxParallel };
  const launch = () =>
    aloft.jobs.launch({ ...body, ...array, webhook: flags.webhook }, (progress) =>
      ui.progress.bytes(COPYING, progress.message, progress.bytes, progress.total_bytes),
    );
  const accepted = await ui.interruption.submitting("the job", "aloft jobs queue", () =>
    ui.progress.during(COPYING, launch()),
  );
  return report(ui, aloft, accepted, flags);
}

export async function retry(ui: Ui, [word]: string[], flags: RunFlags & { yes?: boolean }): Promise<number> {
  ui.interruption.changesNothing();
  const aloft = connect();
  const { job_id: id, name } = await findJob(aloft, word, undefined);
  if (!flags.yes) await confirm(ui, `Running managed job ${id} (${name}) again, as a new job. Proceed?`);
  const accepted = await ui.interruption.submitting("the job", "aloft jobs queue", () =>
    aloft.jobs.retry(id),
  );
  return report(ui, aloft, accepted, flags);
}

function checkFlags(
  words: string[],
  { workspace, name, cluster, numJobs, maxParallel, webhook }: LaunchFlags,
): void {
  checkWorkspace(workspace);
  if (words.join("") === "") throw usageError("Give a task file or a command.");
  if (name !== undefined && cluster !== undefined && name !== cluster) {
    throw usageError("--cluster is another spelling of --name, and they differ.");
  }
  if ((numJobs ?? 1) > MAX_ARRAY_SIZE) throw usageError(`--num-jobs can be at most ${MAX_ARRAY_SIZE}.`);
  if (maxParallel !== undefined && numJobs === undefined)
    throw usageError("--max-parallel needs --num-jobs.");
  if (webhook !== undefined && !(/^https?:\/\//.test(webhook) && URL.canParse(webhook))) {
    throw usageError("--webhook takes an http:// or https:// URL.");
  }
}

function dependsOnThisMachine(aloft: Client, { tasks }: JobPreview): boolean {
  const isPaid = tasks.some(({ candidates: [best] }) => best !== undefined && best.hourly_cost > 0);
  return isPaid && !aloft.connection.isRemote && !readDeployment(aloftHome())?.bound;
}

function questionFor({ name, tasks }: JobPreview, { numJobs = 1 }: LaunchFlags): string {
  const price = tasks.length === 1 ? priceRange(tasks[0]?.candidates ?? []) : undefined;
  if (numJobs === 1) return `Launching a managed job ${name}${price ? ` at ${price}` : ""}.`;
  return `Launching ${plural(numJobs, "managed job")} named ${name}${price ? `, each at ${price}` : ""}.`;
}

async function report(ui: Ui, aloft: Client, { job_ids: ids, warnings }: AcceptedJobs, flags: RunFlags) {
  const [id = 0] = ids;
  const hints = ids.length > 1 ? { "See how they are going": "aloft jobs queue" } : managedJobHints(id);
  ui.interruption.says(JOB_GOES_ON, hints);
  ui.warn(warnings);
  ui.print(ids.length > 1 ? `Jobs submitted with IDs: ${ids.join(",")}` : `Managed Job ID: ${id}`);
  const isDetached = ids.length > 1 || flags.detachRun || flags.async;
  if (isDetached) ui.hint(hints);
  const end = isDetached
    ? undefined
    : await attachToJob(ui, aloft, await aloft.jobs.why(id), { follow: true, afterEvent: 0 });
  ui.report({ job_id: id, job_ids: ids, tasks: end?.tasks ?? null });
  return end?.exitCode ?? EXIT.success;
}
