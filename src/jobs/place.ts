// From a task that has no machines to one whose job has been sent to some.

import { createHash } from "node:crypto";
import { waitLeft } from "../base/clock.ts";
import { placeLabel } from "../clusters/labels.ts";
import { forOwnRetries, lossOf } from "../clusters/managed.ts";
import { type Failure, summarize } from "../protocol/failure.ts";
import type { Attempt, Berth, Market } from "../state/job-records.ts";
import type { RequestRecord } from "../state/records.ts";
import { type Cleanup, launchOn, machinesOf, newBerth } from "./berths.ts";
import { closeAttempt, dropStandby, endTask } from "./endings.ts";
import { type JobTurn, present } from "./job-turn.ts";
import { markSeam } from "./log-copy.ts";
import { newRequestId } from "./names.ts";
import { intervalMs, isSpotRuledOut } from "./pace.ts";
import type { Ticket } from "./scheduler.ts";
import { hasRunOutOfSlack, marketToTry, noteLaunch, readyStandby } from "./steer.ts";
import { judgeLaunch, limitReached, waitRanOut } from "./verdicts.ts";

/** A job that waits on one of these may wait for ever, unless its owner hears of it. */
const NEEDS_OWNER: Failure["class"][] = ["auth", "infeasible", "invalid_request"];
/** However short `max_wait` is, the first launch gets this long. */
const MIN_LAUNCH_MS = 10_000;
const FIRST_REST_MS = 250;
const MAX_REST_MS = 60_000;
const BUDGET_RECHECK_MS = 60_000;

export async function place(turn: JobTurn, cleanup: Cleanup): Promise<void> {
  const { task, work, job } = turn;
  const { scheduler } = turn.commons;
  if (work.task.run === null && work.task.setup === null) return endTask(turn, "SUCCEEDED", null);
  const limit = limitReached(work.task.jobRecovery, task.used);
  if (limit) return endTask(turn, "FAILED", limit);

  const obstacle = scheduler.obstacleOf(job.id);
  const cause = obstacle?.kind === "shortage" ? obstacle.cause : (task.waiting?.cause ?? null);
  if (cause && waitLeftMs(turn) <= 0) return giveUp(turn, cause);
  // With no failure to show yet, the end of `max_wait` is no reason to wake.
  const pause = (ms = Infinity) => turn.pause(Math.min(ms, Math.max(waitLeftMs(turn), cause ? 0 : 1000)));
  if (cleanup.isInTheWay) return pause();
  if (restLeftMs(turn) > 0) return pause(restLeftMs(turn));

  // A job that has begun is seen through, since what it has cost so far would otherwise be wasted.
  const hasBegun = job.tasks.some(({ startedAt }) => startedAt !== null);
  const overdrawn = hasBegun ? null : await turn.world.budgetRefusal(job.user);
  if (overdrawn || task.waiting?.cause?.code === "budget_spent") return holdForBudget(turn, overdrawn);

  if (task.standby) {
    const standby = await readyStandby(turn);
    if (standby) return begin(turn, { ...standby, requestId: newRequestId(turn.world.clock, job.id) });
    if (!turn.task.standby) return;
    if (hasRunOutOfSlack(turn, task.standby)) return turn.change((task, job) => dropStandby(turn, task, job));
    return pause(task.pace ? intervalMs(task.pace) : undefined);
  }

  let market: Market | null = null;
  if (task.pace) {
    market = (await marketToTry(turn)) ?? null;
    if (!market) {
      scheduler.leave(job.id);
      return pause(intervalMs(task.pace));
    }
  }
  if (scheduler.mayLaunch(ticketOf(turn, market))) return begin(turn, newBerth(turn, market));
  // The wait for a place in an array is the user's own choice, and not counted.
  if (!task.waiting && scheduler.obstacleOf(job.id)?.kind !== "array") {
    await turn.change((task) => {
      task.waiting = { since: turn.now(), cause: null };
    });
  }
  return pause();
}

async function holdForBudget(turn: JobTurn, cause: Failure | null): Promise<void> {
  const { waiting } = turn.task;
  turn.commons.scheduler.leave(turn.job.id);
  if (cause?.message === waiting?.cause?.message) {
    return turn.pause(Math.min(BUDGET_RECHECK_MS, waitLeftMs(turn)));
  }
  await turn.change(
    (task) => {
      task.waiting = { since: waiting?.since ?? turn.now(), cause };
    },
    cause
      ? { note: { type: "step", message: `Waiting. ${cause.message}`, failure: cause }, alert: cause }
      : {},
  );
}

/** Keeps a script that fails at once, time after time, from launching machines as fast as they come. */
function restLeftMs({ task, world }: JobTurn): number {
  const { previous, waiting, pace, counts } = task;
  if (previous?.cause?.class !== "task" || !waiting || pace) return 0;
  const restMs = Math.min(MAX_REST_MS, FIRST_REST_MS * 2 ** (counts.recoveries - 1));
  return waitLeft(waiting.since + restMs, world.clock.now(), restMs);
}

export async function awaitLaunch(turn: JobTurn, attempt: Attempt): Promise<void> {
  const request = await launchOn(turn, attempt, "run");
  const machines = await machinesOf(turn, attempt);
  if (request) {
    const ended = { ...attempt, machines };
    // An error does not prove that the job did not arrive.
    return request.submittedTo ? noteSent(turn, ended) : noteFailure(turn, ended, request);
  }

  const { pace, waiting } = turn.task;
  const isSeeking = (await turn.world.store.cluster(attempt.cluster))?.fleet?.state !== "created";
  const leftMs = Math.max(
    waitLeftMs(turn),
    waiting?.cause ? 0 : attempt.askedAt + MIN_LAUNCH_MS - turn.now(),
  );
  if (isSeeking && leftMs <= 0) return giveUp(turn, waiting?.cause ?? null);
  if (isSeeking && hasRunOutOfSlack(turn, attempt)) {
    turn.commons.scheduler.leave(turn.job.id);
    // Nothing has been sent to it, so the next launch need not wait for it to go.
    return turn.change((task, job) => closeAttempt(turn, task, job, null, { holdsUp: false }));
  }
  return turn.pause(Math.min(isSeeking ? leftMs : Infinity, pace ? intervalMs(pace) : Infinity));
}

function waitLeftMs({ task, work, world }: JobTurn): number {
  const seconds = work.task.jobRecovery?.maxWaitSeconds;
  if (seconds === undefined || !task.waiting) return Infinity;
  return task.waiting.since + seconds * 1000 - world.clock.now();
}

function giveUp(turn: JobTurn, cause: Failure | null): Promise<void> {
  const seconds = turn.work.task.jobRecovery?.maxWaitSeconds ?? 0;
  return endTask(turn, "FAILED_NO_RESOURCE", waitRanOut(seconds, cause));
}

function ticketOf(turn: JobTurn, market: Market | null): Ticket {
  const { job, task: record } = turn;
  const { task, config, buckets } = turn.work;
  const models = new Set(task.resources.map(({ accelerator }) => accelerator?.name.toLowerCase()));
  const request = JSON.stringify([
    task.resources,
    task.ordered,
    task.numNodes,
    task.volumes,
    buckets,
    config,
    market,
  ]);
  const need = {
    hardware: [...models].sort().join(),
    request: createHash("sha256").update(request).digest("hex"),
  };
  const { first, maxParallel } = job.array;
  return {
    job: job.id,
    priority: record.pace ? Infinity : job.priority,
    // With a choice of markets, a deadline has its own idea of when to try, and cannot wait in line.
    need: record.pace && !isSpotRuledOut(record.pace) ? null : need,
    array: maxParallel === null ? null : { id: first, limit: maxParallel },
    onTurn: turn.wake,
  };
}

function begin(turn: JobTurn, berth: Berth): Promise<void> {
  return turn.change((task) => {
    task.attempt = { ...berth, sent: null };
    task.standby = null;
    task.waiting ??= { since: turn.now(), cause: null };
    task.counts.launches++;
    if (task.status === "PENDING") task.status = "STARTING";
  });
}

async function noteSent(turn: JobTurn, attempt: Attempt): Promise<void> {
  const { job, task: before, world } = turn;
  const offer = attempt.machines?.offer;
  const where = offer ? ` on ${placeLabel(world.providers, offer)}${offer.spot ? ", on spot" : ""}` : "";
  const number = before.counts.recoveries + 1;
  const cause = before.previous?.cause;
  const logStart = cause
    ? await markSeam(turn, `Attempt ${number} begins${where}. Before that: ${cause.message}`)
    : before.used.logBytes;

  turn.commons.scheduler.leave(job.id, { got: offer?.hourlyCost ? "rented" : "owned" });
  const now = turn.now();
  const subject = job.tasks.length > 1 ? `Task ${before.name}` : "The job";
  const message = `${subject} is running${where}${number > 1 ? ` (attempt ${number})` : ""}.`;
  await turn.change(
    (task) => {
      const blanks = { gapAt: null, workingSince: null, unreachable: null, leaving: null };
      task.attempt = { ...attempt, sent: { at: now, seenAt: now, logStart, ...blanks } };
      if (task.pace) noteLaunch(task.pace, attempt, null, now);
      Object.assign(task, { status: "RUNNING", startedAt: task.startedAt ?? now, waiting: null });
    },
    { note: { type: "done", message } },
  );
}

async function noteFailure(turn: JobTurn, attempt: Attempt, request: RequestRecord): Promise<void> {
  const { store, clusters } = turn.world;
  const wasUp = attempt.machines !== null;
  if (wasUp) await turn.untilCancelled(clusters.refresh([attempt.cluster]));
  if (turn.cancellation) return;
  const cluster = await store.cluster(attempt.cluster);
  const loss = wasUp ? lossOf(cluster) : undefined;
  const cause = forOwnRetries(loss ?? present(request.failure));
  const hasRun = turn.job.tasks.some((task) => task.startedAt !== null);
  const hasOtherMachines = cause.class === "quota" && (await store.hasClusterUp());
  const hasTaskRun = turn.task.startedAt !== null;
  const verdict = judgeLaunch(cause, { hasRun, hasTaskRun, wasUp, hasOtherMachines });
  // With a deadline, on-demand is still there when spot can never be had.
  const isSpotOnly = attempt.market === "spot" && verdict === "FAILED_PRECHECKS";
  if (verdict !== "wait" && !isSpotOnly) return endTask(turn, verdict, cause);

  const earlier = turn.task.waiting?.cause;
  const isNews = summarize(cause) !== (earlier && summarize(earlier));
  await turn.change(
    (task, job) => {
      task.attempt = cluster ? attempt : null;
      closeAttempt(turn, task, job, null, {});
      if (task.pace) noteLaunch(task.pace, { ...attempt, machines: null }, cause, turn.now());
      task.waiting = { since: task.waiting?.since ?? turn.now(), cause };
      if (task.status === "STARTING") task.status = "PENDING";
    },
    {
      note: isNews
        ? { type: "step", message: `Waiting to try again. ${summarize(cause)}`, failure: cause }
        : undefined,
      alert: NEEDS_OWNER.includes(cause.class) && earlier?.class !== cause.class ? cause : undefined,
    },
  );
  turn.commons.scheduler.leave(turn.job.id, loss ? undefined : { lacked: cause });
}
