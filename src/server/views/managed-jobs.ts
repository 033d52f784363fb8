// Managed jobs, as the API shows them. Nothing here may carry a secret.
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import { timeStamp } from "../../jobs/names.ts";
import { wantedMarket } from "../../jobs/pace.ts";
import { usedBy, workLeftSeconds } from "../../jobs/usage.ts";
import { summarize } from "../../protocol/failure.ts";
import {
  type DeadlineReport,
  isFinal,
  type JobExplanation,
  type ManagedJobStatus,
  type ManagedTask,
  type TaskPlace,
  type UnusedTaskKeys,
} from "../../protocol/managed-jobs.ts";
import type { Providers } from "../../providers/registry.ts";
import type { Berth, JobRecord, JobSpec, Pace, TaskRecord } from "../../state/job-records.ts";
import { type StoredJob, statusOf } from "../../state/job-store.ts";
import { mayChange } from "../../state/owners.ts";
import type { Parts } from "../parts.ts";
import type { Visit } from "../visit.ts";
import { acceleratorsOf, dollars } from "./offers.ts";

type Sources = Pick<Parts, "world" | "jobs">;

const UNUSED_KEYS: UnusedTaskKeys = {
  task_job_id: null,
  priority_class: null,
  pool: null,
  pool_hash: null,
  job_id_on_pool_cluster: null,
  is_job_group: false,
  is_primary_in_job_group: null,
  root_job_id: null,
  parent_job_id: null,
  parent_task_id: null,
  dynamic_task_index: null,
  is_batch: false,
  batch_total_batches: null,
  batch_completed_batches: null,
  controller_pid: null,
  controller_pid_started_at: null,
  dag_yaml_path: null,
  env_file_path: null,
  original_user_yaml_path: null,
  internal_services: null,
  links: {},
};

const seconds = (unixMs: number | null | undefined) => (unixMs ? unixMs / 1000 : null);

export async function queueRows(visit: Visit, jobs: StoredJob[], isVerbose = false): Promise<ManagedTask[]> {
  const specs = new Map<string, JobSpec | undefined>();
  const rows: ManagedTask[] = [];
  for (const stored of jobs) {
    const { specId, user } = stored.job;
    // A task's `envs`, scripts and config often hold what should have been a secret.
    const showsYaml = isVerbose && mayChange(visit.caller, user);
    if (showsYaml && !specs.has(specId)) specs.set(specId, await visit.jobStore.spec(specId));
    rows.push(...(await taskViews(visit, stored, showsYaml ? specs.get(specId) : undefined)));
  }
  return rows;
}

/** Only with the `spec` is the tasks' YAML shown. */
export async function taskViews(sources: Sources, stored: StoredJob, spec?: JobSpec): Promise<ManagedTask[]> {
  const { providers, clock, store } = sources.world;
  const { job, cancellation, isDone } = stored;
  const shown = (status: ManagedJobStatus) => (cancellation && !isFinal(status) ? "CANCELLING" : status);
  const now = clock.now();
  const leftovers = await Promise.all(job.leftovers.map(({ cluster }) => store.cluster(cluster)));
  const stuck = leftovers.find((cluster) => cluster?.owed && cluster.problem)?.problem ?? null;

  const views = job.tasks.map(async (task, index): Promise<ManagedTask> => {
    const { attempt, previous, failure } = task;
    const place = attempt?.machines ?? (isFinal(task.status) ? previous : null);
    const kept = job.leftovers.find(({ cluster, keepUntil }) => keepUntil && cluster === previous?.cluster);
    const liveNodes = (attempt?.machines ?? (kept && previous))?.names?.nodes;
    const used = usedBy(task, now);
    const reason = failure && summarize(failure);
    const waitingFor = isFinal(shown(task.status)) || cancellation ? null : await waitOf(sources, job, task);
    const cleanup = stuck && summarize(stuck);
    return {
      job_id: job.id,
      task_id: index,
      workspace: "default",
      job_name: job.name,
      task_name: task.name,
      resources: task.requested,
      submitted_at: job.submittedAt / 1000,
      run_timestamp: `sky-${timeStamp(job.submittedAt)}`,
      start_at: seconds(task.startedAt),
      last_recovered_at: seconds(attempt?.sent?.at ?? task.history?.at(-1)?.startedAt ?? task.startedAt),
      end_at: seconds(task.endedAt),
      job_duration: used.seconds,
      recovery_count: task.counts.recoveries,
      status: shown(task.status),
      job_status: shown(statusOf(job)),
      execution: "serial",
      entrypoint: job.command ?? null,
      user_yaml: spec?.tasks[index]?.yaml ?? null,
      current_cluster_name: attempt?.cluster ?? kept?.cluster ?? null,
      internal_external_ips: liveNodes?.map(({ internalIp, externalIp }) => [internalIp, externalIp]) ?? null,
      ...placeView(providers, place),
      schedule_state: isDone ? "DONE" : scheduleStateOf(task),
      details: [reason ?? waitingFor, cleanup].filter(Boolean).join(" Also: ") || null,
      waiting_for: waitingFor,
      unreachable_since: seconds(attempt?.sent?.unreachable?.since),
      failure_reason: reason,
      failure,
      cleanup_failure: stuck,
      kept_until: seconds(kept?.keepUntil),
      metadata: task.commit ? { git_commit: task.commit } : {},
      user_name: job.user.name,
      user_hash: job.user.id,
      priority: job.priority,
      job_rank: job.array.rank,
      num_jobs: job.array.size,
      retry_of: job.retryOf,
      cost: dollars(used.cost),
      deadline: task.pace && deadlineReport(task, task.pace, now),
      ...UNUSED_KEYS,
    };
  });
  return Promise.all(views);
}

function placeView(
  providers: Providers,
  place: Omit<NonNullable<Berth["machines"]>, "billedSince"> | null,
): TaskPlace {
  return {
    infra: place && placeLabel(providers, place.offer),
    cloud: place && providers.displayName(place.offer.cloud),
    region: place?.offer.region ?? null,
    zone: place?.offer.zone ?? null,
    cluster_resources: place && resourcesLabel(place.offer, place.nodes, "short"),
    cluster_resources_full: place && resourcesLabel(place.offer, place.nodes, "full"),
    accelerators: place && acceleratorsOf(place.offer),
    labels: place?.names?.labels ?? null,
    cluster_name_on_cloud: place?.names?.nameOnCloud ?? null,
    node_names: place?.names?.nodes.map(({ id }) => id).join(",") ?? null,
  };
}

export async function explainJob(
  sources: Sources,
  stored: StoredJob,
  afterEvent = 0,
): Promise<JobExplanation> {
  const { job, isDone, isExpired } = stored;
  const tasks = await taskViews(sources, stored);
  const task = tasks.find(({ status }) => status !== "SUCCEEDED");
  const record = task && job.tasks[task.task_id];
  const failure = task?.failure ?? null;
  const trouble = failure ?? record?.attempt?.sent?.unreachable?.cause ?? record?.waiting?.cause;
  const shell = task?.kept_until && `\`aloft shell ${task.current_cluster_name}\` opens its machine.`;
  const retry = failure && !isExpired && `\`aloft jobs retry ${job.id}\` runs it again as it was.`;
  const output = failure?.class === "task" && !isExpired && `\`aloft jobs logs ${job.id}\` shows its output.`;
  const stuck = tasks[0]?.cleanup_failure?.next;
  return {
    job_id: job.id,
    name: job.name,
    status: task?.job_status ?? "SUCCEEDED",
    done: isDone,
    waiting_for: task?.waiting_for ?? null,
    failure_reason: task?.failure_reason ?? null,
    failure,
    next: [trouble?.next, shell, output, retry, stuck].filter(Boolean).join("\n") || null,
    tasks,
    events: await sources.jobs.timeline(job.id, afterEvent),
  };
}

function scheduleStateOf({ attempt, waiting, status }: TaskRecord): ManagedTask["schedule_state"] {
  if (attempt?.sent || isFinal(status)) return "ALIVE";
  if (attempt) return "LAUNCHING";
  return waiting?.cause ? "ALIVE_BACKOFF" : "WAITING";
}

async function waitOf({ world, jobs }: Sources, job: JobRecord, task: TaskRecord): Promise<string | null> {
  const { attempt, waiting, pace } = task;
  const current = job.tasks.find(({ status }) => !isFinal(status));
  if (current !== task) return `Task ${current?.name} to succeed.`;
  if (attempt?.sent) {
    const { unreachable, leaving } = attempt.sent;
    if (unreachable) return `An answer from its unreachable head. ${summarize(unreachable.cause)}`;
    return leaving && `Its checkpoint, before it moves. ${leaving}`;
  }
  const obstacle = jobs.obstacleOf(job.id);
  const cause = obstacle?.kind === "shortage" ? obstacle.cause : waiting?.cause;
  const lastTry = cause ? ` The last try: ${summarize(cause)}` : "";
  if (attempt)
    return `${(await world.store.cluster(attempt.cluster))?.step?.message ?? "Its launch"}.${lastTry}`;
  if (obstacle?.kind === "array") return `Its turn: at most ${obstacle.limit} of its array run at once.`;
  if (job.leftovers.some(({ holdsUp }) => holdsUp)) return "The removal of its last cluster.";
  if (pace && wantedMarket(task, pace, world.clock.now(), "down") !== "on_demand")
    return `Spot machines, while it has the slack.${lastTry}`;
  if (cause) return `${cause.class === "auth" ? "Credentials" : "Machines"}.${lastTry}`;
  return "Its turn to launch.";
}

function deadlineReport(task: TaskRecord, pace: Pace, now: number): DeadlineReport {
  const at = task.endedAt ?? now;
  const workLeft = task.status === "SUCCEEDED" ? 0 : workLeftSeconds(task, pace, at);
  const worked = task.status === "SUCCEEDED" ? pace.savedSeconds : pace.workSeconds - workLeft;
  const offer = task.attempt?.machines?.offer;
  const onDemand = pace.prices?.onDemand ?? null;
  return {
    due_at: pace.dueAt / 1000,
    work_left: workLeft,
    slack: (pace.dueAt - at) / 1000 - workLeft,
    market: offer ? (offer.spot ? "spot" : "on_demand") : null,
    on_demand_cost: onDemand === null ? null : dollars((worked / 3600) * onDemand),
  };
}
