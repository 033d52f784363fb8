// Keeps each attempt's output off its machines, in one file for the task.
import type { JobNews } from "../protocol/agent.ts";
import type { Job } from "../protocol/api.ts";
import { summarize, toFailure } from "../protocol/failure.ts";
import { type JobTurn, sentAttempt } from "./job-turn.ts";

/** How much of the attempt's log has been copied. The file's own size says so, and needs no write to the database. */
export function logOffset({ world, job, index, attempt, contact }: JobTurn): number | null {
  if (contact.isLogStuck) return null;
  const { logStart, gapAt } = attempt.sent;
  return Math.max(0, (gapAt ?? world.files.logSize(job.id, index)) - logStart);
}

/** A log that cannot be written must not keep a job from its end, with its machines running. */
export async function copyLog(turn: JobTurn, { start, data }: JobNews["log"]): Promise<void> {
  const offset = logOffset(turn);
  if (offset === null || data === "") return;
  const position = turn.attempt.sent.logStart + offset;
  let bytes = Buffer.from(data, "base64").subarray(Math.max(0, offset - start));
  if (start > offset) {
    await turn.change((task) => {
      sentAttempt(task).sent.gapAt = position;
    });
    const gap = `\n(aloft) ${start - offset} bytes are missing here: the cluster removed itself while the server was off.\n`;
    bytes = Buffer.concat([Buffer.from(gap), bytes]);
  }
  try {
    turn.world.files.assertRoomFor?.(position + bytes.length);
    await turn.world.files.writeLog(turn.job.id, turn.index, position, bytes);
  } catch (error) {
    const failure = toFailure(error);
    const message = `Its output cannot be saved. Aloft keeps trying until this attempt ends: ${summarize(failure)}`;
    if (!turn.contact.hasWarnedOfLog)
      await turn.change(() => {}, { note: { type: "warning", message, failure } });
    Object.assign(turn.contact, { isLogStuck: true, hasWarnedOfLog: true });
  }
  turn.world.jobChanged(turn.job.id, "log");
}

/** The node's own record of this goes with the node. */
export async function passOnLogWarning(turn: JobTurn, run: Job | undefined): Promise<void> {
  const message = run?.log_warning;
  if (!message || run.failure?.message.includes(message)) return;
  await turn.change(() => {}, { note: { type: "warning", message } });
}

/** Gives where the next attempt's output begins. On a full disk the line is left out, and the job goes on. */
export async function markSeam({ world, job, index, task }: JobTurn, text: string): Promise<number> {
  // The output before it may end in mid-line.
  const seam = Buffer.from(`\n(aloft) ${text}\n`);
  try {
    await world.files.writeLog(job.id, index, task.used.logBytes, seam);
    return task.used.logBytes + seam.length;
  } catch {
    return world.files.logSize(job.id, index);
  }
}

export function isLogCopied(turn: JobTurn, { size }: JobNews["log"]): boolean {
  return (logOffset(turn) ?? size) >= size;
}
