// Last words, cut down to the room that a provider has for them.
import { type LastWords, lastWordsSchema } from "../../protocol/agent.ts";

const FIRST_KEPT_BYTES = 16 * 1024;
const MIN_REASON_LENGTH = 200;

/** Drops ever more of the logs and reasons until `pack` gives at most `roomBytes`. The verdicts stay, even if it never does. */
export function fitWords(text: string, roomBytes: number, pack = (json: string) => json): string {
  const words = lastWordsSchema.parse(JSON.parse(text));
  let packed = pack(text);
  for (let kept = FIRST_KEPT_BYTES; kept > 0 && Buffer.byteLength(packed) > roomBytes; ) {
    kept = Math.floor(kept * 0.75);
    shorten(words, kept);
    packed = pack(JSON.stringify(words));
  }
  return packed;
}

/** Keeps about `kept` bytes of each log and of each failure's text. */
function shorten(words: LastWords, kept: number): void {
  for (const { log, job } of words.jobs) {
    const tail = Buffer.from(log.data, "base64");
    const dropped = Math.max(0, tail.length - kept);
    log.start += dropped;
    log.data = tail.subarray(dropped).toString("base64");
    if (job?.failure?.detail) job.failure.detail = job.failure.detail.slice(-kept - 1);
    if (job?.failure_reason) job.failure_reason = job.failure_reason.slice(0, kept + MIN_REASON_LENGTH);
  }
}
