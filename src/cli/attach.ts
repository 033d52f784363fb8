// Following what the server does. The work is the server's, so leaving never harms it.
import type { Client } from "../client/client.ts";
import type { LogOptions } from "../client/follow-log.ts";
import type { RequestNews } from "../client/follow-request.ts";
import type { Job, RequestInfo, TimelineEvent } from "../protocol/api.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import { statusSpan } from "./output/format.ts";
import { eventText, MARKS } from "./output/timeline.ts";
import type { Ui } from "./output/ui.ts";

const NEWLINE = 10;

export const REQUEST_GOES_ON = "Detached. The request goes on.";
export const JOB_GOES_ON = "Detached. The job is not affected.";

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
export function followRequest(
  ui: Ui,
  aloft: Client,
  id: string,
  { prefix = "", intercept }: Following = {},
): Promise<RequestInfo> {
  const show = (news: RequestNews) => {
    if (news.type === "progress")
      return ui.progress.bytes(id, prefix + news.message, news.bytes, news.total_bytes);
    if (news.type === "job" || news.type === "failure" || intercept?.(news)) return;
    if (news.type === "step") ui.progress.step(id, prefix + news.message);
    else if (news.type === "warning") ui.warn([news.message]);
    else ui.say([MARKS[news.type], prefix + eventText(news)]);
  };
  return aloft.follow(id, show).finally(() => ui.progress.end(id));
}

/** Copies a job's log out and tells how the job ended. Gives undefined if the reader left first. */
export async function followJob(
  ui: Ui,
  aloft: Client,
  cluster: string,
  jobId: number | "latest",
  options: LogOptions = {},
): Promise<Job | undefined> {
  const chunks = aloft.logs(cluster, jobId, {
    ...options,
    onStart: ({ job, start }) => {
      if (job.waiting_for) ui.say(`Job ${job.job_id} waits for ${job.waiting_for}.`);
      if (start > 0) ui.say(tailNotice(options.tail));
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
    isMidLine = endsMidLine(next.value);
  }
}

export const tailNotice = (lines?: number) => `Showing the last ${lines} lines. --tail 0 shows them all.`;
export const endsMidLine = (chunk: Buffer) => chunk.at(-1) !== NEWLINE;

function showEnd(ui: Ui, job: Job, { isRaw, isMidLine }: { isRaw: boolean; isMidLine: boolean }): void {
  if (!isJobFinished(job.status)) return;
  if (!isRaw && isMidLine) ui.print("");
  if (job.log_warning && !job.failure?.message.includes(job.log_warning)) ui.warn([job.log_warning]);
  if (job.failure && job.status !== "CANCELLED") {
    // A failed script's next step is to read its output. That is news only if it is mixed with other ranks'.
    const isMixed = !isRaw && job.status === "FAILED" && (job.exit_codes?.length ?? 0) > 1;
    ui.showFailure(
      job.failure.class === "task" && !isMixed ? { ...job.failure, next: undefined } : job.failure,
    );
  }
  if (!isRaw) ui.print(["Job finished (status: ", statusSpan(job.status), ")."]);
}
