// What a task must pass before anything is created for it. Nothing in a task is silently ignored.
import { statSync } from "node:fs";
import { ifExists } from "../base/errors.ts";
import { failure } from "../protocol/failure.ts";
import type { TaskOverrides, TaskSubmission } from "../protocol/submission.ts";
import { type LoadOptions, loadTaskFile } from "../task/load.ts";
import { assertUsable, sourcesOf, withWorkdirOnly } from "../task/sources.ts";
import type { Task } from "../task/types.ts";

export interface Admitted {
  task: Task;
  warnings: string[];
}

/** They choose a machine, and `exec` has one already. */
const LAUNCH_ONLY_FLAGS = ["cpus", "memory", "disk_size", "disk_tier", "local_disk", "ports"] as const;

export interface Submitter {
  /** The task's paths are on another machine, and must not even be looked at on this one. */
  isRemote: boolean;
}

/** For a remote caller who does not say what `~` is. Where the server's home is must not show. */
const UNKNOWN_HOME = "/~";

// Each multiplies the work on a request: settings are read for every task, and every text is searched for every secret.
const MAX_REMOTE_TASKS = 100;
const MAX_REMOTE_SECRETS = 200;

const tooMany = (limit: string) =>
  failure("invalid_request", `This server takes at most ${limit}.`, {
    code: "too_large",
    next: "Split the work, or leave out what it does not use.",
  });

export function loadSubmission(submission: TaskSubmission, { isRemote }: Submitter, options?: LoadOptions) {
  if (isRemote) {
    const file = loadTaskFile({ ...submission, home: submission.home ?? UNKNOWN_HOME }, options);
    const secrets = Math.max(...file.tasks.map((task) => Object.keys(task.secrets).length));
    if (file.tasks.length > MAX_REMOTE_TASKS) throw tooMany(`${MAX_REMOTE_TASKS} tasks in a file`);
    if (secrets > MAX_REMOTE_SECRETS) throw tooMany(`${MAX_REMOTE_SECRETS} secrets in a task`);
    return file;
  }
  if (submission.uploads || submission.tls) {
    throw failure("invalid_request", "`uploads` and `tls` are for remote callers.", {
      next: "Leave them out: on its private socket, the server reads the task's paths itself.",
    });
  }
  return loadTaskFile(submission, options);
}

export function admitLaunch(submission: TaskSubmission, submitter: Submitter): Admitted {
  const admitted = loadOneTask(submission, submitter);
  admitFiles(admitted.task, submitter);
  return admitted;
}

/** `num_nodes` is 1 unless it is set, and a forgotten flag must not remove every worker. */
export function admitResize({ overrides }: TaskSubmission, { numNodes }: Task): void {
  if (numNodes > 1 || overrides?.num_nodes !== undefined) return;
  throw failure("invalid_request", "`--resize` needs the number of nodes.", {
    code: "usage",
    next: "Add `--num-nodes N`.",
  });
}

export function admitFiles(task: Task, submitter: Submitter): void {
  refuseUnbuilt({ "`store: volume`": task.storageMounts.some((mount) => mount.store === "volume") });
  checkPaths(task, submitter);
}

export function admitExec(submission: TaskSubmission, submitter: Submitter): Admitted {
  const overrides: TaskOverrides = { ...submission.overrides };
  const dropped = LAUNCH_ONLY_FLAGS.filter((flag) => overrides[flag] !== undefined);
  for (const flag of dropped) delete overrides[flag];
  const { task, warnings } = loadOneTask({ ...submission, overrides }, submitter);
  checkPaths(withWorkdirOnly(task), submitter);
  if (dropped.length > 0) {
    const flags = dropped.map((flag) => `--${flag.replace("_", "-")}`).join(", ");
    warnings.push(`\`exec\` runs on the cluster as it is, so it ignores ${flags}.`);
  }
  if (task.run === null) warnings.push("The task has no `run`, so no job is submitted.");
  return { task, warnings };
}

function loadOneTask(submission: TaskSubmission, submitter: Submitter): Admitted {
  const { kind, tasks, warnings } = loadSubmission(submission, submitter);
  const [task] = tasks;
  if (!task || kind !== "task") {
    const what = kind === "pipeline" ? "a pipeline" : "a job group";
    throw failure("unsupported", `${submission.source?.file} is ${what}, which only \`jobs launch\` takes.`, {
      code: "usage",
      next: "To run one of its tasks on a cluster, put that in a file of its own.",
    });
  }
  refuseUnbuilt({ "`managed_secrets`": task.managedSecrets.length > 0 });
  const elsewhere = namesOf({
    "`service`": task.service,
    "`pool`": task.pool,
    "`job_recovery`": task.jobRecovery,
    "`outputs`": task.outputs,
    "`event_callback`": task.eventCallback,
    "`priority`": task.priority ?? task.priorityClass,
  });
  const notice = `A job on a cluster makes no use of ${elsewhere.join(", ")}, so that is ignored here.`;
  return { task, warnings: elsewhere.length > 0 ? [...warnings, notice] : [...warnings] };
}

/** The keys whose values are true, or set. */
export function namesOf(features: Record<string, unknown>): string[] {
  return Object.keys(features).filter((name) => features[name]);
}

export function refuseUnbuilt(features: Record<string, boolean>): void {
  const names = namesOf(features);
  if (names.length === 0) return;
  throw failure("unsupported", `Aloft cannot honour ${names.join(" or ")} yet, so nothing was launched.`, {
    next: "Leave that out of the task to launch without it.",
  });
}

/** Buckets' sources are checked when their buckets are planned. */
function checkPaths(task: Task, { isRemote }: Submitter): void {
  if (isRemote) return;
  for (const source of sourcesOf(task).filter(({ use }) => use === "workdir" || use === "mount")) {
    const stats = ifExists(() => statSync(source.source));
    assertUsable(source, stats ? (stats.isDirectory() ? "folder" : "file") : "nothing");
  }
}
