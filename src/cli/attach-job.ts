// Following a managed job. The job is the server's, so leaving never harms it.

import { ignore, Notifier } from "../base/async.ts";
import type { Client } from "../client/client.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import { failure } from "../protocol/failure.ts";
import { isFinal, type JobExplanation, type ManagedTask } from "../protocol/managed-jobs.ts";
import { endsMidLine, tailNotice } from "./attach.ts";
import { EXIT, usageError } from "./exit-codes.ts";
import { statusSpan } from "./output/format.ts";
import { eventText, MARKS } from "./output/timeline.ts";
import type { Ui } from "./output/ui.ts";
import { parseJobIds } from "./selection.ts";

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
export async function attachToJob(ui: Ui, aloft: Client, job: JobExplanation, attachment: Attachment) {
  const { job_id: id } = job;
  const uncopied = new Set((attachment.task ? [attachment.task] : job.tasks).map((task) => task.task_id));
  const copies = new Notifier();
  const ended = new AbortController();
  const { signal } = ended;

  /** Waits for the output of the tasks that have ended. Tells whether there are others to follow. */
  async function catchUp(): Promise<boolean> {
    const { tasks } = await stateOf(aloft, id);
    const awaited = (hasEnded: boolean) =>
      tasks.some((task) => uncopied.has(task.task_id) && isFinal(task.status) === hasEnded);
    if (!awaited(false)) return false;
    while (awaited(true) && !signal.aborted) await copies.next({ signal });
    return !signal.aborted;
  }

  if (attachment.follow)
    showProgress(ui, eventsOf(aloft, id, attachment.afterEvent, signal), catchUp).catch(ignore);
  try {
    for (const index of uncopied) {
      if (!(await copyLog(ui, aloft, id, index, attachment))) return undefined;
      uncopied.delete(index);
      copies.notify();
    }
  } finally {
    ended.abort();
    ui.progress.endAll();
  }
  const end = await stateOf(aloft, id);
  return {
    tasks: end.tasks,
    exitCode: showEnd(ui, end, attachment.task && end.tasks[attachment.task.task_id]),
  };
}

/** The job as it now is, without its events. */
function stateOf(aloft: Client, id: number): Promise<JobExplanation> {
  return aloft.jobs.why(id, { after: Number.MAX_SAFE_INTEGER });
}

/** False if the reader has left. */
async function copyLog(ui: Ui, aloft: Client, id: number, task: number, { follow, tail }: Attachment) {
  const onStart = ({ start }: { start: number }) => {
    if (start > 0) ui.say(tailNotice(tail));
  };
  let isMidLine = false;
  for await (const chunk of aloft.jobs.logs(id, task, { follow, tail, onStart })) {
    ui.progress.endAll();
    await ui.results.write(chunk);
    if (ui.results.isClosed) return false;
    isMidLine = endsMidLine(chunk);
  }
  if (isMidLine) ui.print("");
  return true;
}

/** Events and output come by separate ways, so the steps that follow a task's end wait for `catchUp`. */
async function showProgress(ui: Ui, events: AsyncIterable<TimelineEvent>, catchUp: () => Promise<boolean>) {
  let showsSteps = true;
  for await (const event of events) {
    const { type } = event;
    if (type === "step" && showsSteps) ui.progress.step("job", event.message);
    if (type === "attempt" || type === "warning") ui.say([MARKS[type], eventText(event)]);
    // The end is shown in full afterwards, and a cluster's milestones are of no interest next to the job's.
    if ((type === "done" || type === "failure") && event.request_id === null) {
      ui.progress.endAll();
      showsSteps = await catchUp();
    }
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
