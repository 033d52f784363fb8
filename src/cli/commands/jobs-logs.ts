import { join } from "node:path";
import type { Client } from "../../client/client.ts";
import { failure } from "../../protocol/failure.ts";
import { isFinal, type JobExplanation, type ManagedTask } from "../../protocol/managed-jobs.ts";
import { JOB_GOES_ON } from "../attach.ts";
import { attachToJob, eventsOf, findJob, managedJobHints } from "../attach-job.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { plainTimelineLine, timelineLine } from "../output/timeline.ts";
import type { Ui } from "../output/ui.ts";
import { asFileName, logsFolder, saveLog } from "../saved-logs.ts";
import { FOLLOWING_TAIL_LINES } from "./logs.ts";

interface LogsFlags {
  name?: string;
  follow?: boolean;
  tail?: number;
  controller?: boolean;
  syncDown?: boolean;
}

export async function logs(ui: Ui, words: string[], flags: LogsFlags): Promise<number> {
  const { follow = true, name } = flags;
  if (flags.syncDown && (flags.tail ?? 0) > 0)
    throw usageError("--sync-down saves whole logs, so it takes no --tail.");
  // With --name, a lone word can only be the task.
  const isTaskAlone = name !== undefined && words.length === 1;
  const [id, taskName] = isTaskAlone ? [undefined, ...words] : words;
  const aloft = connect();
  const job = await findJob(aloft, id, name);
  const task = taskName === undefined ? undefined : findTask(job, taskName);
  if (flags.controller && !flags.syncDown) return showTimeline(ui, aloft, job, flags);
  if (flags.syncDown) return syncDown(ui, aloft, job, task ? [task] : job.tasks);

  ui.interruption.says(JOB_GOES_ON, managedJobHints(job.job_id));
  if (follow && job.waiting_for)
    ui.say(`Job ${job.job_id} is ${job.status}. Waiting for: ${job.waiting_for}`);
  const lines = flags.tail ?? (follow ? FOLLOWING_TAIL_LINES : 0);
  const afterEvent = job.events.at(-1)?.id ?? 0;
  const end = await attachToJob(ui, aloft, job, {
    task,
    follow,
    tail: lines > 0 ? lines : undefined,
    afterEvent,
  });
  if (end) ui.report(end.tasks);
  return end?.exitCode ?? EXIT.success;
}

function findTask({ job_id: id, tasks }: JobExplanation, word: string): ManagedTask {
  const task = /^\d+$/.test(word) ? tasks[Number(word)] : tasks.find(({ task_name: name }) => name === word);
  if (task) return task;
  throw failure("not_found", `Job ${id} has no task ${word}.`, {
    code: "job_not_found",
    next: `Its tasks: ${tasks.map((other) => `${other.task_id} (${other.task_name})`).join(", ")}.`,
  });
}

async function showTimeline(
  ui: Ui,
  aloft: Client,
  job: JobExplanation,
  { follow = true, tail = 0 }: LogsFlags,
) {
  const events = tail > 0 ? job.events.slice(-tail) : job.events;
  if (!ui.wantsJson) ui.print(...events.map(timelineLine));
  const later = follow && !isFinal(job.status) ? eventsOf(aloft, job.job_id, job.events.at(-1)?.id ?? 0) : [];
  for await (const event of later) {
    if (ui.wantsJson) events.push(event);
    else ui.print(timelineLine(event));
    if (ui.stdout.isClosed) break;
  }
  ui.report(events);
  return EXIT.success;
}

async function syncDown(ui: Ui, aloft: Client, job: JobExplanation, tasks: ManagedTask[]): Promise<number> {
  const folder = logsFolder("managed_jobs", asFileName(`${job.job_id}-${job.name}`));
  for (const { task_id: index, task_name: name } of tasks) {
    const file = job.tasks.length > 1 ? `${asFileName(`${index}-${name}`)}.log` : "run.log";
    await saveLog(ui, join(folder, file), aloft.jobs.logs(job.job_id, index, { follow: false }));
  }
  const timeline = job.events.map((event) => `${plainTimelineLine(event)}\n`);
  await saveLog(ui, join(folder, "controller.log"), timeline);
  ui.report({ [job.job_id]: folder }, () => [`Job ${job.job_id} logs: ${folder}`]);
  return EXIT.success;
}
