// What a submission must pass before it becomes a job. Nothing in it is silently ignored.
import { admitFiles, loadSubmission, refuseUnbuilt, type Submitter } from "../clusters/admit.ts";
import { failure } from "../protocol/failure.ts";
import type { TaskSubmission } from "../protocol/submission.ts";
import { checkClusterName } from "../task/names.ts";
import type { Task } from "../task/types.ts";
import { checkDeadlines } from "./submission.ts";

const DEFAULT_NAME = "task";

export function admitJob(
  submission: TaskSubmission,
  submitter: Submitter,
  now: number,
): { name: string; tasks: Task[]; warnings: string[] } {
  const { kind, name, tasks, warnings } = loadSubmission(submission, submitter);
  if (kind === "job_group") {
    throw failure("unsupported", "Aloft does not support job groups (`execution: parallel`) yet.", {
      next: "Launch each of the tasks as a job of its own.",
    });
  }
  if (submission.overrides?.name !== undefined) checkClusterName(submission.overrides.name, "job");
  const notices = new Set(warnings);
  for (const task of tasks) {
    refuseUnbuilt({
      "`pool`": task.pool !== null,
      "`managed_secrets`": task.managedSecrets.length > 0,
      "a priority class": task.priorityClass !== null,
    });
    admitFiles(task, submitter);
    if (task.service) notices.add("A managed job makes no use of `service`, so that is ignored here.");
    if (task.autostop)
      notices.add("A managed job's cluster goes when the job ends, so `autostop` is ignored.");
    if (task.run === null && task.setup === null)
      notices.add("A task with no `run` and no `setup` does nothing.");
    if (task.jobRecovery?.deadline && task.resources.some(({ useSpot }) => useSpot === false)) {
      throw failure(
        "invalid_request",
        "A `deadline` chooses between spot and on-demand, and `use_spot` is false.",
        {
          next: "Leave one of them out.",
        },
      );
    }
  }
  return { name: name ?? DEFAULT_NAME, tasks, warnings: [...notices, ...checkDeadlines(tasks, now)] };
}
