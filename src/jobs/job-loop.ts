// Drives one job from its record to its end. Each step reads the record, so it can begin anywhere after a crash.
import { DAY_MS } from "../base/times.ts";
import { backoffMs } from "../clusters/retry.ts";
import { toFailure } from "../protocol/failure.ts";
import type { Shutdown } from "../state/records.ts";
import { type Cleanup, clearLeftovers } from "./berths.ts";
import { closeAttempt, dropStandby, endTask } from "./endings.ts";
import type { JobTurn } from "./job-turn.ts";
import { awaitLaunch, place } from "./place.ts";
import { fetchLastOutput, watch } from "./watch.ts";

/** A fault that passes, such as a locked database, must not end a job that is running well. */
const FAULTS_BORNE = 8;
const FIRST_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 60_000;
const DEFAULT_RETENTION_DAYS = 30;

export async function driveJob(turn: JobTurn): Promise<void> {
  const { clock, observer, giveWay } = turn.world;
  for (let faults = 0, fatal: unknown; ; ) {
    if (giveWay) await giveWay();
    try {
      turn.beginStep();
      if (fatal && !turn.hasEnded) await endTask(turn, "FAILED_CONTROLLER", toFailure(fatal));
      if ((await step(turn)) === "done") return;
      faults = 0;
    } catch (error) {
      observer.bug(error);
      if (++faults >= FAULTS_BORNE && toFailure(error).class === "internal") fatal = error;
      await clock.sleep(backoffMs(faults, clock.random(), FIRST_PAUSE_MS, MAX_PAUSE_MS));
    }
  }
}

async function step(turn: JobTurn): Promise<"done" | undefined> {
  const cleanup = await clearLeftovers(turn);
  const { attempt } = turn.task;
  if (!attempt?.sent) turn.commons.attended.delete(turn.job.id);
  if (turn.hasEnded) return windUp(turn, cleanup);
  if (turn.cancellation) await cancel(turn, turn.cancellation, cleanup);
  else if (!attempt) await place(turn, cleanup);
  else if (!attempt.sent) await awaitLaunch(turn, attempt);
  else await watch(turn);
  return undefined;
}

/** CANCELLED says that the machines have been told to go. If that fails it is reported apart, and tried again. */
async function cancel(turn: JobTurn, { graceful }: Shutdown, { isUntried }: Cleanup): Promise<void> {
  const { attempt, standby } = turn.task;
  if (attempt || standby) {
    if (attempt?.sent) await fetchLastOutput(turn, graceful);
    turn.commons.scheduler.leave(turn.job.id);
    return turn.change((task, job) => {
      dropStandby(turn, task, job);
      closeAttempt(turn, task, job, null, {});
      task.status = "CANCELLING";
    });
  }
  if (isUntried) return turn.pause(Infinity);
  return endTask(turn, "CANCELLED", { class: "cancelled", message: "It was cancelled." });
}

async function windUp(turn: JobTurn, { isInTheWay, nextDueAt }: Cleanup): Promise<"done" | undefined> {
  const { job, world, commons, work } = turn;
  // A cancelled job runs on until its machines are gone.
  if (!isInTheWay) commons.scheduler.leaveArray(job.array.first, job.id);
  if (job.leftovers.length > 0) {
    await turn.pause(nextDueAt - turn.now());
    return undefined;
  }
  const at = turn.now();
  const days = work.config.jobs?.retention_days ?? DEFAULT_RETENTION_DAYS;
  await turn.change(() => {}, { done: { at, expiresAt: Math.round(at + days * DAY_MS) } });
  if (await world.jobStore.dropSpecIfUnused(job.specId)) {
    await world.files.removeSnapshot(job.specId).catch(world.observer.bug);
  }
  return "done";
}
