// Follows an attempt that has been sent: copies its log, and ends it on evidence and on nothing less.
import { ignore, settlesWithin } from "../base/async.ts";
import { lossOf, readLastWords, readWhyLost, SPOT_SETTLE_MS } from "../clusters/managed.ts";
import type { CallName, CallRequest, JobNews } from "../protocol/agent.ts";
import type { Job } from "../protocol/api.ts";
import { AloftError, type Failure } from "../protocol/failure.ts";
import { isJobFinished, type JobStatus } from "../protocol/statuses.ts";
import type { ClusterRecord, Shutdown } from "../state/records.ts";
import { type Circumstances, carryOut, lastSeenAt } from "./endings.ts";
import { type JobTurn, sentAttempt } from "./job-turn.ts";
import { copyLog, isLogCopied, logOffset, passOnLogWarning } from "./log-copy.ts";
import { intervalMs, noteSpotUp } from "./pace.ts";
import { bearSilence, noteAnswer, noteUnreachable } from "./silence.ts";
import { steer } from "./steer.ts";
import { isInDoubt, judgeLoss, judgeRun, type Verdict } from "./verdicts.ts";

/** Each may cost an `ssh` process. */
const MAX_ATTENDED_JOBS = 256;
const WATCH_MS = 30_000;
const WATCH_IN_DOUBT_MS = 2000;
const MAX_DOUBT_MS = 120_000;
const CHECKPOINT_GRACE_SECONDS = 60;
const LAST_OUTPUT_MS = 2000;
const MAX_GRACE_SECONDS = 86_400;
const NOTE_ALIVE_MS = 15 * 60_000;
const UNEXPLAINED_LOSSES = ["preempted", "machine_lost"];
const NO_NEWS: JobNews = { job: null, log: { start: 0, size: 0, data: "" }, isOver: true };
const NEVER_ARRIVED: Failure = { class: "unknown_outcome", message: "The job did not reach its cluster." };

export async function watch(turn: JobTurn): Promise<void> {
  const cluster = await turn.world.store.cluster(turn.attempt.cluster);
  const loss = lossOf(cluster);
  if (loss || !cluster) return settleLoss(turn, cluster, loss ?? NEVER_ARRIVED);

  const { attended, polls } = turn.commons;
  if (attended.size < MAX_ATTENDED_JOBS) attended.add(turn.job.id);
  const isAttended = attended.has(turn.job.id);
  const { pace } = turn.task;
  const restMs = turn.contact.isInDoubt
    ? WATCH_IN_DOUBT_MS
    : Math.min(WATCH_MS, pace ? intervalMs(pace) : Infinity);
  let news: JobNews | undefined;
  try {
    news = await (isAttended ? askHead(turn, cluster, restMs) : polls.run(() => askHead(turn, cluster, 0)));
    if (news?.job && !isJobFinished(news.job.status)) await passOnNotice(turn, cluster);
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    // Said first, since asking the provider tries the nodes too, and waits as long again.
    if (error.failure.class === "unreachable") await noteUnreachable(turn, error.failure);
    if (await isStillOn(turn)) await bearSilence(turn, cluster, error.failure);
    return;
  }
  if (!news) return;

  await noteAnswer(turn);
  if (turn.contact.isLogStuck) {
    // That call was a rest. The head still has the output, and there may be room for it by now.
    turn.contact.isLogStuck = false;
    return;
  }
  await copyLog(turn, news.log);
  const { job: run } = news;
  // This may be a second head, made by a create that landed after the first had finished and left.
  if (!run) return settleLoss(turn, cluster, NEVER_ARRIVED);
  turn.contact.status = run.status;
  const isCaughtUp = isLogCopied(turn, news.log);
  if (news.isOver && isCaughtUp) return judge(turn, run);
  if (!isJobFinished(run.status)) await tend(turn, run);
  if (!isAttended && isCaughtUp) await turn.pause(restMs * (1 - turn.world.clock.random() / 2));
}

/** For a job that is being cancelled, which a head that does not answer must not hold up. */
export async function fetchLastOutput(turn: JobTurn, graceful: Shutdown["graceful"]): Promise<void> {
  const { store, agents, clock } = turn.world;
  const cluster = await store.cluster(turn.attempt.cluster);
  if (!cluster || lossOf(cluster) || turn.contact.silence) return;
  const { requestId } = turn.attempt;
  const timeUp = new AbortController();
  const reach = { signal: timeUp.signal, progress: ignore };
  const fetch = async () => {
    if (graceful) await agents.call(cluster, 0, "cancel", { requestId, ids: [], all: true }, reach);
    for (let seenStatus: JobStatus | null = null; ; ) {
      const request = {
        submissionId: requestId,
        offset: logOffset(turn),
        seenStatus,
        waitMs: graceful ? WATCH_MS : 0,
      };
      const news: JobNews = await agents.call(cluster, 0, "watchJob", request, reach);
      await copyLog(turn, news.log);
      if (isLogCopied(turn, news.log) && (news.isOver || !graceful)) return;
      seenStatus = news.job?.status ?? null;
    }
  };
  const fetching = fetch().catch(ignore);
  await settlesWithin(
    fetching,
    graceful ? (graceful.timeoutSeconds ?? MAX_GRACE_SECONDS) * 1000 : LAST_OUTPUT_MS,
    clock,
  );
  timeUp.abort();
  await fetching;
}

function askHead(turn: JobTurn, cluster: ClusterRecord, waitMs: number): Promise<JobNews | undefined> {
  const { status: seenStatus, silence } = turn.contact;
  const about = { submissionId: turn.attempt.requestId, offset: logOffset(turn) };
  return call(turn, cluster, "watchJob", { ...about, seenStatus, waitMs: silence ? 0 : waitMs });
}

function call<Name extends CallName>(
  turn: JobTurn,
  cluster: ClusterRecord,
  name: Name,
  request: CallRequest<Name>,
) {
  return turn.unlessWoken((signal) =>
    turn.world.agents.call(cluster, 0, name, request, { signal, progress: ignore }),
  );
}

/** A task that Aloft moves is given the same chance to checkpoint as one that is preempted. */
async function passOnNotice(turn: JobTurn, cluster: ClusterRecord): Promise<void> {
  const { leaving: message } = turn.attempt.sent;
  if (message) await call(turn, cluster, "giveNotice", { message, graceSeconds: CHECKPOINT_GRACE_SECONDS });
}

async function refreshed(turn: JobTurn): Promise<ClusterRecord | undefined> {
  const { world, attempt } = turn;
  await turn.untilCancelled(world.clusters.refresh([attempt.cluster]));
  return world.store.cluster(attempt.cluster);
}

/** Asks the provider. A loss or a cancellation is for the next step to deal with. */
async function isStillOn(turn: JobTurn): Promise<boolean> {
  return !lossOf(await refreshed(turn)) && !turn.cancellation;
}

async function tend(turn: JobTurn, run: Job): Promise<void> {
  const now = turn.now();
  const { contact, task, attempt } = turn;
  // The head waits for a worker. Only the provider knows whether that is gone.
  contact.isInDoubt = run.status !== "PENDING" && run.waiting_for !== null;
  if (contact.isInDoubt && Math.abs(now - contact.checkedAt) >= WATCH_IN_DOUBT_MS) {
    contact.checkedAt = now;
    if (!(await isStillOn(turn))) return;
  }

  const hasBegunWork = task.pace !== null && run.status === "RUNNING" && attempt.sent.workingSince === null;
  if (hasBegunWork || now - attempt.sent.seenAt >= (task.pace ? intervalMs(task.pace) : NOTE_ALIVE_MS)) {
    await turn.change((task) => {
      const { sent, machines, askedAt } = sentAttempt(task);
      sent.seenAt = now;
      if (!task.pace) return;
      if (machines?.offer.spot) noteSpotUp(task.pace, machines.offer, now);
      if (!hasBegunWork) return;
      sent.workingSince = now;
      // After a restart of the server, work may have begun long before it was seen.
      const wasWatched = turn.since <= askedAt;
      if (wasWatched)
        task.pace.changeoverSeconds = Math.max(task.pace.changeoverSeconds, (now - askedAt) / 1000);
    });
  }
  await steer(turn);
}

/** A program that fails because its machines are being taken away has not failed. */
async function judge(turn: JobTurn, run: Job): Promise<void> {
  const { contact, task, work } = turn;
  if (isInDoubt(run)) {
    contact.judgeAt ??= turn.now() + (turn.attempt.machines?.offer.spot ? SPOT_SETTLE_MS : 0);
    contact.judgeAt = Math.min(contact.judgeAt, turn.now() + SPOT_SETTLE_MS);
    if (turn.now() < contact.judgeAt) return turn.pause(contact.judgeAt - turn.now());
    const cluster = await refreshed(turn);
    if (lossOf(cluster) || turn.cancellation) return;
    const isUnclear = run.status !== "FAILED_DRIVER" && cluster?.status === "INIT";
    if (isUnclear && turn.now() < contact.judgeAt + MAX_DOUBT_MS) return turn.pause(WATCH_IN_DOUBT_MS);
  }
  const verdict = await explained(turn, judgeRun(run, task, work.task.jobRecovery));
  if (!verdict) return;
  await passOnLogWarning(turn, run);
  await carryOut(turn, verdict, { ranUntil: endOf(turn, run) });
}

/**
 * A node that is told to go is not told why. It may be for the job's own use of disk or memory, which a
 * recovery would repeat for ever. Undefined if the job was woken meanwhile.
 */
async function explained(turn: JobTurn, verdict: Verdict): Promise<Verdict | undefined> {
  const { world, attempt, task, work } = turn;
  if (!("again" in verdict) || !UNEXPLAINED_LOSSES.includes(verdict.cause.code ?? "")) return verdict;
  const fleet = (await world.store.cluster(attempt.cluster))?.fleet;
  const cause = fleet ? await turn.unlessWoken((signal) => readWhyLost(world, fleet, signal)) : null;
  if (cause === undefined) return undefined;
  return cause ? judgeLoss(cause, task, work.task.jobRecovery) : verdict;
}

/** The machines are lost, but the job may have ended first. */
async function settleLoss(turn: JobTurn, cluster: ClusterRecord | undefined, loss: Failure): Promise<void> {
  const { task, work, attempt, world } = turn;
  const fleet = cluster?.status === "TERMINATING" ? null : cluster?.fleet;
  const running =
    cluster?.status === "STOPPED" ? [] : fleet?.machines.filter(({ state }) => state === "running");
  const circumstances: Circumstances = { areMachinesLost: true };
  let news: JobNews | undefined;
  if (cluster && running?.some(({ index }) => index === 0)) {
    news = await askHead(turn, cluster, turn.contact.isInDoubt ? WATCH_IN_DOUBT_MS : 0).catch((error) => {
      if (!(error instanceof AloftError)) throw error;
      return NO_NEWS;
    });
    if (!news) return;
    await copyLog(turn, news.log);
    turn.contact.status = news.job?.status ?? null;
    // What is left of the cluster may use its time to checkpoint.
    turn.contact.isInDoubt = news.job?.failure?.code === "preempted" && !news.isOver;
    if (turn.contact.isInDoubt || !isLogCopied(turn, news.log)) return;
  }

  let hasLeftByItself = false;
  // A head that removes its cluster takes the workers first, so it may still answer.
  const mayHaveLeft = !news?.job || (isJobFinished(news.job.status) && isInDoubt(news.job));
  if (cluster && fleet && mayHaveLeft) {
    try {
      const words = await turn.unlessWoken((signal) => readLastWords(world, fleet, signal));
      if (words === undefined) return;
      const left = words?.jobs.find(({ submissionId }) => submissionId === attempt.requestId);
      hasLeftByItself = left !== undefined;
      news = left ?? news;
      circumstances.billedUntil = words?.leftAt ?? undefined;
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      return bearSilence(turn, cluster, error.failure);
    }
    if (news) await copyLog(turn, news.log);
  }

  const run = news?.job && isJobFinished(news.job.status) ? news.job : undefined;
  // A node that waited out its idle time after a failure was in good health.
  const verdict = await explained(
    turn,
    run && (hasLeftByItself || !isInDoubt(run))
      ? judgeRun(run, task, work.task.jobRecovery)
      : judgeLoss(loss, task, work.task.jobRecovery),
  );
  if (!verdict) return;
  await passOnLogWarning(turn, run);
  const ranUntil = run ? endOf(turn, run) : lastSeenAt(turn);
  circumstances.billedUntil ??= running?.length ? turn.now() : ranUntil;
  return carryOut(turn, verdict, { ...circumstances, ranUntil, holdsUp: running?.length !== 0 });
}

/** On the server's clock, which the node's may differ from. */
function endOf(turn: JobTurn, { submitted_at: submittedAt, end_at: endedAt }: Job): number {
  return Math.min(turn.now(), turn.attempt.sent.at + ((endedAt ?? Infinity) - submittedAt) * 1000);
}
