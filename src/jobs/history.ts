// What a task remembers of its attempts. Pure.
import type { Failure } from "../protocol/failure.ts";
import type { JobRecord, PastAttempt, TaskRecord } from "../state/job-records.ts";

/** The record is written whole at each change, so a job that restarts for ever must not make it grow for ever. */
const MAX_KEPT = 50;

interface Ending {
  endedAt: number;
  cost: number;
  /** Null if the task does not start over. */
  cause: Failure | null;
}

/** Since when a task has waited for its next attempt. In a retry, the task before it may have ended long ago. */
export function waitingSince(job: JobRecord, task: TaskRecord): number {
  const taskBefore = job.tasks[job.tasks.indexOf(task) - 1];
  return task.history?.at(-1)?.endedAt ?? Math.max(taskBefore?.endedAt ?? 0, job.submittedAt);
}

/** A launch that never came to run is part of the wait for the next attempt. */
export function addToHistory(job: JobRecord, task: TaskRecord, { endedAt, cost, cause }: Ending): void {
  const { attempt, history = [] } = task;
  if (!attempt?.sent || !attempt.machines) return;
  const unplanned = cause?.class === "task" ? "failed" : "lost";
  const past: PastAttempt = {
    number: task.counts.recoveries + 1,
    waitingSince: waitingSince(job, task),
    startedAt: attempt.sent.at,
    endedAt: Math.max(endedAt, attempt.sent.at),
    offer: attempt.machines.offer,
    nodes: attempt.machines.nodes,
    cost,
    setback: cause && { kind: attempt.sent.leaving ? "moved" : unplanned, cause },
  };
  task.history = [...history, past].slice(-MAX_KEPT);
}
