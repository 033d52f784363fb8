import type { LastWords } from "../../protocol/agent.ts";

const MIN_REASON_LENGTH = 200;

/** Keeps about `kept` bytes of each log and of each failure's text, and every verdict. */
export function shortenWords(words: LastWords, kept: number): void {
  for (const { log, job } of words.jobs) {
    const tail = Buffer.from(log.data, "base64");
    const dropped = Math.max(0, tail.length - kept);
    log.start += dropped;
    log.data = tail.subarray(dropped).toString("base64");
    if (job?.failure?.detail) job.failure.detail = job.failure.detail.slice(-kept - 1);
    if (job?.failure_reason) job.failure_reason = job.failure_reason.slice(0, kept + MIN_REASON_LENGTH);
  }
}
