// Following a managed job. The job is the server's, so leaving never harms it.

import { ignore } from "../base/async.ts";
import type { Client } from "../client/client.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import { failure } from "../protocol/failure.ts";
import { isFinal, type JobExplanation, type ManagedTask } from "../protocol/managed-jobs.ts";
import { detachable } from "./attach.ts";
import { EXIT, usageError } from "./exit-codes.ts";
import { statusSpan } from "./output/format.ts";
import { eventText, MARKS } from "./output/timeline.ts";
import type { Ui } from "./output/ui.ts";
import { parseJobIds } from "./selection.ts";

const NEWLINE = 10;

export function managedJobHints(id: number): Record<string, string> {
  return {
    "Follow the log": `aloft jobs logs ${id}`,
    "See how it is going": `aloft jobs why ${id}`,
    "Cancel the job": `aloft jobs cancel ${id}`,
  };
}

/** By its id or name, or else the latest. */
export async function findJob(aloft: Client, word: string | undefined, name: string | undefined) {
  if (word !== undefined && name !== undefined) throw usageError("Give a job's id or --name, not both.");
  if (name === undefined)
    return aloft.jobs.why(word === undefined ? "latest" : (parseJobIds([word], "jobs queue")[0] ?? 0));
  const [task] = (await aloft.jobs.queue({ name, limit: 1 })).tasks;
  if (task) return aloft.jobs.why(task.job_id);
  throw failure("not_found", `There is no managed job named ${name}.`, {
    code: "job_not_found",
    next: "`aloft jobs queue` lists them.",
  });
}

export async function* eventsOf(aloft: Client, id: number, after: number, signal?: AbortSignal) {
  for (;;) {
    const { events, status } = await aloft.jobs.why(id, { after, wait: true, signal });
    yield* events;
    after = events.at(-1)?.id ?? after;
    if (isFinal(status)) return;
  }
}

interface Attachment {
  /** Default: all of them. */
  task?: ManagedTask;
  follow: boolean;
  tail?: number;
  /** Progress is shown from this event on. */
  afterEvent: number;
}

/** Copies the job's log out and tells how it ended. Gives undefined if the reader left first. */
export function attachToJob(ui: Ui, aloft: Client, job: JobExplanation, attachment: Attachment) {
  const { job_id: id } = job;
  return detachable(ui, "Detached. The job is not affected.", managedJobHints(id), async () => {
    const ended = new AbortController();
    if (attachment.follow)
      showProgress(ui, eventsOf(aloft, id, attachment.afterEvent, ended.signal)).catch(ignore);
    try {
      for (const { task_id: index } of attachment.task ? [attachment.task] : job.tasks) {
        if (!(await copyLog(ui, aloft, id, index, attachment))) return undefined;
      }
    } finally {
      ended.abort();
      ui.progress.endAll();
    }
    const end = await aloft.jobs.why(id, { after: Number.MAX_SAFE_INTEGER });
    return {
      tasks: end.tasks,
      exitCode: showEnd(ui, end, attachment.task && end.tasks[attachment.task.task_id]),
    };
  });
}

/** False if the reader has left. */
async function copyLog(ui: Ui, aloft: Client, id: number, task: number, { follow, tail }: Attachment) {
  const onStart = ({ start }: { start: number }) => {
    if (start > 0) ui.say(`Showing the last ${tail} lines. --tail 0 shows them all.`);
  };
  let isMidLine = false;
  for await (const chunk of aloft.jobs.logs(id, task, { follow, tail, onStart })) {
    ui.progress.endAll();
    await ui.results.write(chunk);
    if (ui.results.isClosed) return false;
    isMidLine = chunk.at(-1) !== NEWLINE;
  }
  if (isMidLine) ui.print("");
  return true;
}

async function showProgress(ui: Ui, events: AsyncIterable<TimelineEvent>): Promise<void> {
  for await (const event of events) {
    // The end is shown in full afterwards, and a cluster's milestones are of no interest next to the job's.
    if (event.type === "step") ui.progress.step("job", event.message);
    else if (event.type === "attempt" || event.type === "warning")
      ui.say([MARKS[event.type], eventText(event)]);
    else if (event.type === "done" && event.request_id === null) ui.progress.endAll();
  }
}

function showEnd(ui: Ui, job: JobExplanation, task: ManagedTask | undefined): number {
  const { status, failure: cause, waiting_for: waitingFor } = task ?? job;
  if (!isFinal(status)) {
    if (waitingFor) ui.say(`Job ${job.job_id} is ${status}. Waiting for: ${waitingFor}`);
    return EXIT.success;
  }
  const steps = job.next?.split("\n").filter((step) => !step.includes("aloft jobs logs"));
  if (cause && status !== "CANCELLED") ui.showFailure({ ...cause, next: steps?.join("\n") });
  ui.print(["Job finished (status: ", statusSpan(status), ")."]);
  if (status === "SUCCEEDED") return EXIT.success;
  return status === "CANCELLED" ? EXIT.jobCancelled : EXIT.jobFailed;
}
