// The records that a submission or a retry begins with. Pure.
import { duration } from "../base/times.ts";
import { failure } from "../protocol/failure.ts";
import type { JobRecord, JobSpec, TaskRecord } from "../state/job-records.ts";
import type { User } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { taskIdOf } from "./names.ts";
import { newPace } from "./pace.ts";

// Each job of an array stores these.
const MAX_REQUEST_LENGTH = 200;
const MAX_COMMAND_LENGTH = 500;

const cutTo = (length: number, text: string) => (text.length > length ? `${text.slice(0, length)}…` : text);

export interface Submission {
  requestId: string;
  spec: JobSpec;
  name: string;
  user: User;
  count: number;
  maxParallel: number | null;
}

export function taskNameOf(jobName: string, tasks: Task[], index: number): string {
  return tasks[index]?.name ?? (tasks.length > 1 ? `${jobName}-${index}` : jobName);
}

export function newJob(
  { spec, name, user, count, maxParallel }: Submission,
  { id, rank, first }: { id: number; rank: number; first: number },
  now: number,
): JobRecord {
  const tasks = spec.tasks.map(({ task }) => task);
  return {
    id,
    specId: spec.id,
    name,
    user,
    command: spec.command ? cutTo(MAX_COMMAND_LENGTH, spec.command) : undefined,
    priority: tasks.find(({ priority }) => priority !== null)?.priority ?? 0,
    submittedAt: now,
    array: { first, rank, size: count, maxParallel },
    retryOf: null,
    leftovers: [],
    tasks: spec.tasks.map(({ task, snapshot }, index) => {
      const taskName = taskNameOf(name, tasks, index);
      return {
        name: taskName,
        taskId: taskIdOf(now, tasks.length > 1 ? [name, taskName] : [name], id, index),
        requested: describeRequest(task),
        commit: snapshot?.commit ?? null,
        ...freshStart(task, now),
      };
    }),
  };
}

/** It keeps SKYPILOT_TASK_ID, by which tasks find their checkpoints, and skips the tasks that succeeded. */
export function retriedJob(old: JobRecord, spec: JobSpec, id: number, user: User, now: number): JobRecord {
  const tasks = old.tasks.map(({ history: _, ...record }, index): TaskRecord => {
    const task = spec.tasks[index]?.task;
    if (task && record.status !== "SUCCEEDED") return { ...record, ...freshStart(task, now) };
    return { ...record, used: { seconds: 0, cost: 0, logBytes: 0 }, pace: null };
  });
  const array = { ...old.array, maxParallel: null };
  return { ...old, id, user, submittedAt: now, array, retryOf: old.id, leftovers: [], tasks };
}

/** Throws if a deadline could not be met even on on-demand machines. Gives warnings about tight ones. */
export function checkDeadlines(tasks: Task[], now: number): string[] {
  const warnings: string[] = [];
  let workBefore = 0;
  for (const { jobRecovery } of tasks) {
    if (!jobRecovery?.deadline) continue;
    const { dueAt, workSeconds, changeoverSeconds, checkpointSeconds } = newPace(jobRecovery.deadline, now);
    const available = (dueAt - now) / 1000;
    const needed = workBefore + workSeconds + (jobRecovery.deadline.changeoverSeconds ?? 0);
    if (available <= needed) {
      const when = available > 0 ? `is ${duration(available)} away` : "has passed";
      throw failure(
        "infeasible",
        `The deadline ${when}, and the work and its start take more than ${duration(needed)}.`,
        {
          code: "impossible_deadline",
          next: "Set a later `deadline`, or a shorter `duration`.",
        },
      );
    }
    workBefore += workSeconds;
    if (available - workBefore < 2 * changeoverSeconds + checkpointSeconds) {
      warnings.push(
        "The deadline leaves no room for a preemption, so the task will run on on-demand machines.",
      );
    }
  }
  return warnings;
}

function freshStart({ jobRecovery }: Task, now: number) {
  return {
    status: "PENDING",
    failure: null,
    startedAt: null,
    endedAt: null,
    waiting: null,
    attempt: null,
    standby: null,
    previous: null,
    counts: { launches: 0, recoveries: 0, errorRestarts: 0, unexplainedInARow: 0 },
    used: { seconds: 0, cost: 0, logBytes: 0 },
    pace: jobRecovery?.deadline ? newPace(jobRecovery.deadline, now) : null,
  } satisfies Partial<TaskRecord>;
}

/** Such as `1x[L4:1][Spot]`. */
function describeRequest({ numNodes, resources }: Task): string {
  const wants = resources.map(({ accelerator, cpus }) =>
    accelerator
      ? `${accelerator.name}:${accelerator.count}`
      : `CPU:${cpus?.amount ?? 1}${cpus?.atLeast === false ? "" : "+"}`,
  );
  const spot = resources.every(({ useSpot }) => useSpot) ? "[Spot]" : "";
  return `${numNodes}x[${cutTo(MAX_REQUEST_LENGTH, [...new Set(wants)].join(", "))}]${spot}`;
}
