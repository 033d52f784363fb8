// Following what the server does. The work is the server's, so leaving never harms it.
import type { Client } from "../client/client.ts";
import type { LogOptions } from "../client/follow-log.ts";
import type { Job, RequestInfo, TimelineEvent } from "../protocol/api.ts";
import type { Failure } from "../protocol/failure.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import { EXIT } from "./exit-codes.ts";
import { statusSpan } from "./output/format.ts";
import { eventText, MARKS } from "./output/timeline.ts";
import type { Ui } from "./output/ui.ts";

const NEWLINE = 10;
const LAST_WORDS_TIMEOUT_MS = 500;

/** Runs `work`. Ctrl-C ends the command at once, saying what goes on and how to get back to it. */
export async function detachable<T>(
  ui: Ui,
  message: string,
  hints: Record<string, string>,
  work: () => Promise<T>,
): Promise<T> {
  const detach = () => {
    ui.progress.endAll();
    ui.say("", message);
    ui.hint(hints);
    ui.report({ error: { class: "cancelled", code: "detached", message, next: Object.values(hints)[0] } });
    const exit = () => process.exit(EXIT.interrupted);
    setTimeout(exit, LAST_WORDS_TIMEOUT_MS);
    void ui.flush().then(exit);
  };
  process.once("SIGINT", detach);
  try {
    return await work();
  } finally {
    process.off("SIGINT", detach);
  }
}

/** Between sending something and hearing that the server has it, nobody can say whether it goes on. */
export function submitting<T>(ui: Ui, what: string, command: string, send: () => Promise<T>): Promise<T> {
  const message = `Interrupted. If the server already had ${what}, it goes ahead.`;
  return detachable(ui, message, { "See whether it does": command }, send);
}

export function requestHints(requestId: string): Record<string, string> {
  const id = requestId.slice(0, 8);
  return { "Follow it": `aloft api logs ${id}`, "Cancel it": `aloft api cancel ${id}` };
}

export function jobHints(cluster: string, jobId: number | "latest"): Record<string, string> {
  const target = jobId === "latest" ? cluster : `${cluster} ${jobId}`;
  return { "Follow the log": `aloft logs ${target}`, "Cancel the job": `aloft cancel ${target}` };
}

export function announceRequest(ui: Ui, request: RequestInfo): void {
  ui.print(`Submitted ${request.name} request: ${request.request_id}`);
}

interface Following {
  /** Tells apart requests that run side by side. */
  prefix?: string;
  /** Gives true for an event that the caller has shown itself. */
  intercept?: (event: TimelineEvent) => boolean;
}

/** Shows a request's progress to its end. Its job and its failure are for the caller to show. */
export async function followRequest(
  ui: Ui,
  aloft: Client,
  id: string,
  { prefix = "", intercept }: Following = {},
): Promise<RequestInfo> {
  try {
    for await (const update of aloft.follow(id)) {
      if (update.type === "end") return update.request;
      if (update.type === "progress") {
        ui.progress.bytes(id, prefix + update.message, update.bytes, update.total_bytes);
        continue;
      }
      if (update.type === "job" || update.type === "failure" || intercept?.(update)) continue;
      if (update.type === "step") ui.progress.step(id, prefix + update.message);
      else if (update.type === "warning") ui.warn([update.message]);
      else ui.say([MARKS[update.type], prefix + eventText(update)]);
    }
    throw new Error("The events of a request stopped before its end.");
  } finally {
    ui.progress.end(id);
  }
}

export function failureOf(request: RequestInfo): Failure | null {
  if (request.status !== "FAILED" && request.status !== "CANCELLED") return null;
  return request.failure ?? { class: "cancelled", message: "The request was cancelled." };
}

/** Copies a job's log out and tells how the job ended. Gives undefined if the reader left first. */
export function followJob(
  ui: Ui,
  aloft: Client,
  cluster: string,
  jobId: number | "latest",
  options: LogOptions = {},
): Promise<Job | undefined> {
  return detachable(ui, "Detached. The job is not affected.", jobHints(cluster, jobId), async () => {
    const chunks = aloft.logs(cluster, jobId, {
      ...options,
      onStart: ({ job, start }) => {
        if (job.waiting_for) ui.say(`Job ${job.job_id} waits for ${job.waiting_for}.`);
        if (start > 0) ui.say(`Showing the last ${options.tail} lines. --tail 0 shows them all.`);
      },
      onInterrupted: ({ message }) => ui.say(`${message} Trying to reconnect.`),
    });
    let isMidLine = false;
    for (;;) {
      const next = await chunks.next();
      if (next.done) {
        showEnd(ui, next.value, { isRaw: options.rank !== undefined, isMidLine });
        return next.value;
      }
      await ui.results.write(next.value);
      if (ui.results.isClosed) return undefined;
      isMidLine = next.value.at(-1) !== NEWLINE;
    }
  });
}

function showEnd(ui: Ui, job: Job, { isRaw, isMidLine }: { isRaw: boolean; isMidLine: boolean }): void {
  if (!isJobFinished(job.status)) return;
  if (!isRaw && isMidLine) ui.print("");
  if (job.failure && job.status !== "CANCELLED") {
    // A failed script's next step is to read its output. That is news only if it is mixed with other ranks'.
    const isMixed = !isRaw && job.status === "FAILED" && (job.exit_codes?.length ?? 0) > 1;
    ui.showFailure(
      job.failure.class === "task" && !isMixed ? { ...job.failure, next: undefined } : job.failure,
    );
  }
  if (!isRaw) ui.print(["Job finished (status: ", statusSpan(job.status), ")."]);
}
