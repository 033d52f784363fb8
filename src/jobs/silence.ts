// A head that does not answer is no evidence: it may be overloaded, or the trouble may be on this side.
import { waitLeft } from "../base/clock.ts";
import { duration } from "../base/times.ts";
import { assertProviderAnswers } from "../clusters/managed.ts";
import { backoffMs } from "../clusters/retry.ts";
import { AloftError, type Failure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord } from "../state/records.ts";
import { newBerth } from "./berths.ts";
import { carryOut, dropStandby, lastSeenAt } from "./endings.ts";
import { type JobTurn, type Silence, sentAttempt } from "./job-turn.ts";
import { readyStandby } from "./steer.ts";

const DEFAULT_SILENCE_SECONDS = 1800;
const FIRST_PAUSE_MS = 250;
const MAX_PAUSE_MS = 15_000;
/** A longer gap between two tries means that this machine slept. */
const MAX_COUNTED_GAP_MS = 120_000;
const LONGEST_TRY_MS = 30 * 60_000;
const STANDBY_INTERVAL_MS = 120_000;
/** A network that has just come back says nothing about the tries that failed while it was down. */
const LAST_CHANCE_MS = 120_000;

export async function bearSilence(turn: JobTurn, cluster: ClusterRecord, cause: Failure): Promise<void> {
  const now = turn.now();
  turn.contact.silence ??= { ms: 0, triedAt: now, tries: 0, standbyAt: 0, onlineSince: null };
  const { silence } = turn.contact;
  silence.ms += Math.min(Math.max(0, now - silence.triedAt), MAX_COUNTED_GAP_MS);
  // What was seen of the network before a sleep, or a jump of the clock, says nothing of it now.
  if (now < silence.triedAt || now - silence.triedAt > LONGEST_TRY_MS) silence.onlineSince = null;
  silence.triedAt = now;
  await noteUnreachable(turn, cause);

  const limitSeconds = turn.work.config.jobs?.silence_seconds ?? DEFAULT_SILENCE_SECONDS;
  const limitMs = limitSeconds * 1000;
  const isOnline = silence.ms >= limitMs && (await isSeenOnline(turn, cluster, silence));
  silence.onlineSince = isOnline ? (silence.onlineSince ?? turn.now()) : null;
  if (silence.onlineSince !== null && now - silence.onlineSince >= Math.min(limitMs, LAST_CHANCE_MS)) {
    const message = `Its machines did not answer for ${duration(limitSeconds)}.`;
    const lost: Failure = { class: "unreachable", code: "silence", message, detail: summarize(cause) };
    return carryOut(turn, { again: "lost", cause: lost }, { ranUntil: lastSeenAt(turn) });
  }
  await turn.pause(backoffMs(silence.tries++, turn.world.clock.random(), FIRST_PAUSE_MS, MAX_PAUSE_MS));
}

export async function noteUnreachable(turn: JobTurn, cause: Failure): Promise<void> {
  if (turn.attempt.sent.unreachable) return;
  const message = `The job cannot be reached, and may well be running. ${summarize(cause)}`;
  await turn.change(
    (task) => {
      sentAttempt(task).sent.unreachable = { since: turn.now(), cause };
    },
    { note: { type: "warning", message, failure: cause } },
  );
}

export async function noteAnswer(turn: JobTurn): Promise<void> {
  Object.assign(turn.contact, { heardAt: turn.now(), silence: null });
  if (!turn.attempt.sent.unreachable) return;
  await turn.change(
    (task, job) => {
      sentAttempt(task).sent.unreachable = null;
      if (task.standby?.market === null) dropStandby(turn, task, job);
    },
    { note: { type: "note", message: "The job can be reached again." } },
  );
  turn.wake();
}

/** Without proof that this server's own network works, a laptop gone offline would end healthy jobs. */
async function isSeenOnline(turn: JobTurn, { fleet }: ClusterRecord, silence: Silence): Promise<boolean> {
  if (!fleet || (await readyStandby(turn))) return true;
  try {
    return (
      (await turn.unlessWoken((signal) =>
        assertProviderAnswers(turn.world, fleet, signal).then(() => true),
      )) ?? false
    );
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    // A dead SSH host has no provider to speak for it. Getting other machines is the proof then.
    const isTooSoon = waitLeft(silence.standbyAt, turn.now(), STANDBY_INTERVAL_MS) > 0;
    if (error.failure.class !== "unreachable" || turn.task.standby || isTooSoon) return false;
  }
  silence.standbyAt = turn.now() + STANDBY_INTERVAL_MS;
  await turn.change((task) => {
    task.standby = newBerth(turn, null);
  });
  return (await readyStandby(turn)) !== undefined;
}
