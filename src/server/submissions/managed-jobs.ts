// From the body of `jobs launch` to a plan, or to stored jobs.

import { launchFailure } from "../../clusters/launch-failure.ts";
import { inMarket } from "../../clusters/managed.ts";
import { noEffectOnPlace } from "../../clusters/no-effect.ts";
import { planTasks } from "../../clusters/plan-tasks.ts";
import { survey } from "../../clusters/survey.ts";
import { BucketPlanner } from "../../clusters/task-buckets.ts";
import { bindVolumes } from "../../clusters/task-volumes.ts";
import { admitJob } from "../../jobs/admit.ts";
import { taskNameOf } from "../../jobs/submission.ts";
import { canClearByWaiting } from "../../planner/blocks.ts";
import type { PreviewBody } from "../../protocol/api.ts";
import { AloftError, failure, summarize } from "../../protocol/failure.ts";
import type { AcceptedJobs, JobLaunchBody, JobPreview } from "../../protocol/managed-jobs.ts";
import type { JobSpec } from "../../state/job-records.ts";
import { ownerOf } from "../../state/owners.ts";
import { redactedYaml } from "../../task/display.ts";
import { assertMayNotify } from "../access/confine.ts";
import { settingsFor } from "../settings.ts";
import { planRow } from "../views/offers.ts";
import type { Visit } from "../visit.ts";
import { withJobStorage } from "./job-buckets.ts";
import { forPlanning, freeze, workOf } from "./task-files.ts";

const DEFAULT_UNFINISHED_JOBS = 20_000;

export function previewJob(visit: Visit, body: PreviewBody): Promise<JobPreview> {
  return previewTasks(visit, body, admitJob(body.task, visit.caller, visit.world.clock.now()), "job");
}

export async function previewTasks(
  visit: Visit,
  body: PreviewBody,
  { name, tasks, warnings }: ReturnType<typeof admitJob>,
  noun: "job" | "service",
): Promise<JobPreview> {
  const { providers, store } = visit.world;
  const preview: JobPreview = { name, tasks: [], failure: null, new_buckets: [], warnings };
  const planner = new BucketPlanner(visit.world);
  for (const [index, written] of tasks.entries()) {
    const settings = await settingsFor(visit, body.config, written);
    const bound = await bindVolumes(store, written);
    const { task, ...buckets } = await planner.plan(forPlanning(visit, bound), settings.config);
    warnings.push(...settings.warnings, ...buckets.warnings);
    preview.new_buckets.push(...buckets.newBuckets);
    const markets = task.jobRecovery?.deadline ? (["spot", "on_demand"] as const) : [null];
    const resources = markets.flatMap((market) => inMarket(task, market).resources);
    const { options, rejections, notes } = await survey(
      providers,
      { ...task, resources, mustStop: false },
      settings.config,
    );
    if (options[0]) {
      warnings.push(...(await noEffectOnPlace(providers, options[0], { task, config: settings.config })));
    } else {
      const cause = launchFailure(providers, [], rejections);
      if (canClearByWaiting(cause)) notes.push(`The ${noun} will have to wait. ${summarize(cause)}`);
      else {
        preview.failure ??= cause;
        // The first task fails at once. A later one would only after those before it had been paid for.
        const taskName = taskNameOf(name, tasks, index);
        if (index > 0) warnings.push(`As things stand, task ${taskName} will fail. ${summarize(cause)}`);
      }
    }
    notes.push(...buckets.notes);
    const candidates = options.map(({ offer }) => planRow(providers, offer, task.numNodes));
    preview.tasks.push({ name: taskNameOf(name, tasks, index), num_nodes: task.numNodes, candidates, notes });
  }
  return preview;
}

export async function submitJobs(
  visit: Visit,
  body: JobLaunchBody,
  signal: AbortSignal,
): Promise<AcceptedJobs> {
  const { world, jobs, jobStore, jobFolders } = visit;
  const { user } = visit.caller;
  const known = await jobs.idsOfRequest(body.request_id, visit.caller.user);
  if (known.length > 0) return { job_ids: known, warnings: [] };

  if (body.webhook) assertMayNotify(visit, body.webhook, "The address in `--webhook`");
  const { name, tasks, warnings } = admitJob(body.task, visit.caller, world.clock.now());
  // Asked again as the jobs are stored, since submissions may race.
  const assertRoom = () => assertRoomInQueue(visit, (body.num_jobs ?? 1) * tasks.length);
  await assertRoom();
  const spec: JobSpec = {
    id: world.clock.uuid(),
    tasks: [],
    webhook: body.webhook ?? null,
    command: body.command ?? null,
  };
  const planner = new BucketPlanner(world, signal);
  try {
    for (const [index, task] of tasks.entries()) {
      const { config, warnings: ofSettings } = await settingsFor(visit, body.config, task);
      const bound = await bindVolumes(world.store, task);
      const folder = await jobFolders.makeSnapshotFolder(spec.id);
      const given = workOf(visit, bound, body, { folder });
      const plan = await planner.plan(given.task, config);
      const planned = { ...given, task: plan.task };
      const { work, warnings: ofFiles } = await freeze(visit, planned, `${folder}/${index}`, signal);
      spec.tasks.push({ ...work, buckets: plan.buckets, config, yaml: redactedYaml(task) });
      spec.webhook ??= config.jobs?.webhook ?? null;
      warnings.push(...ofSettings, ...plan.warnings, ...ofFiles);
    }
    await planHandovers(visit, spec);
    const array = { count: body.num_jobs ?? 1, maxParallel: body.max_parallel ?? null };
    const submit = () => jobs.submit({ requestId: body.request_id, spec, name, user, ...array }, assertRoom);
    const submission = { requestId: body.request_id, tasks: spec.tasks, command: spec.command, signal };
    const accepted = await withJobStorage(visit, submission, submit);
    return { ...accepted, warnings: [...warnings, ...accepted.warnings] };
  } finally {
    // An error may have come after the jobs were stored, and a repeated request stores none.
    if (!(await jobStore.spec(spec.id))) await jobFolders.removeSnapshot(spec.id);
  }
}

/** Every unfinished job is in the server's memory, and is read again whenever it starts. */
async function assertRoomInQueue({ caller, jobs, settings }: Visit, added: number): Promise<void> {
  if (!caller.isRemote) return;
  const limit = settings.limits?.unfinished_jobs ?? DEFAULT_UNFINISHED_JOBS;
  const counts = await jobs.count({ owner: ownerOf(caller.user), skip_finished: true });
  const unfinished = Object.values(counts).reduce((sum, count) => sum + count, 0);
  if (unfinished + added <= limit) return;
  const message = `A user may have ${limit} unfinished jobs. You have ${unfinished}, and this adds ${added}, counting each task.`;
  throw failure("conflict", message, {
    code: "too_many_jobs",
    next: "Submit fewer, let some end, or ask an admin to raise `limits.unfinished_jobs`.",
  });
}

/** A task that cannot be placed now is no reason to refuse: it finds out for itself when its turn comes. */
async function planHandovers({ world }: Visit, spec: JobSpec): Promise<void> {
  if (!spec.tasks.slice(0, -1).some(({ task }) => task.outputs)) return;
  try {
    const { tasks } = await planTasks(world.providers, "pipeline", spec.tasks);
    for (const [index, work] of spec.tasks.entries()) work.planned = tasks[index]?.choice.offer;
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
  }
}
