// How an attempt ends, and with it perhaps its task and job. Each ending is one write.
import { duration } from "../base/times.ts";
import { failureNote, type Note } from "../clusters/turn.ts";
import { type Failure, summarize } from "../protocol/failure.ts";
import { isFinal, type ManagedJobStatus } from "../protocol/managed-jobs.ts";
import type { JobRecord, Leftover, TaskRecord } from "../state/job-records.ts";
import { redactedFailure } from "../task/redact.ts";
import { giveBack } from "./berths.ts";
import { addToHistory } from "./history.ts";
import { type JobTurn, noContact } from "./job-turn.ts";
import { noteSpotLoss } from "./pace.ts";
import { costOf, liveWorkSeconds, usedBy } from "./usage.ts";
import type { Verdict } from "./verdicts.ts";

const DEFAULT_KEEP_UNSENT_SECONDS = 1800;
const MAX_UNSEEN_MS = 30_000;

export interface Circumstances extends Partial<Pick<Leftover, "keepUntil" | "holdsUp">> {
  /** When the run ended, and when its machines stopped costing money. Default: now. */
  ranUntil?: number;
  billedUntil?: number;
  areMachinesLost?: boolean;
}

export function carryOut(turn: JobTurn, verdict: Verdict, circumstances: Circumstances = {}): Promise<void> {
  return "end" in verdict
    ? endTask(turn, verdict.end, verdict.failure, circumstances)
    : startOver(turn, verdict, circumstances);
}

export async function endTask(
  turn: JobTurn,
  status: ManagedJobStatus,
  cause: Failure | null,
  circumstances: Circumstances = {},
): Promise<void> {
  const endedAt = circumstances.ranUntil ?? turn.now();
  const keepSeconds = circumstances.areMachinesLost ? 0 : secondsToKeep(turn, cause);
  const keepUntil = keepSeconds ? endedAt + keepSeconds * 1000 : null;
  const failure =
    cause && redactedFailure(turn.work.task, keepUntil ? withRescue(turn, cause, keepSeconds) : cause);
  const subject = turn.job.tasks.length > 1 ? `Task ${turn.task.name}` : "The job";
  const kept = keepUntil ? ` Its machines are kept for ${duration(keepSeconds)}.` : "";
  const note: Note = failure
    ? { ...failureNote(failure), message: `${subject} is ${status}. ${failure.message}${kept}` }
    : { type: "done", message: `${subject} has succeeded.` };

  turn.commons.scheduler.leave(turn.job.id);
  await turn.change(
    (task, job) => {
      dropStandby(turn, task, job);
      closeAttempt(turn, task, job, null, { ...circumstances, keepUntil, holdsUp: false });
      Object.assign(task, { status, failure, endedAt, waiting: null });
      for (const later of failure ? job.tasks.filter((other) => !isFinal(other.status)) : []) {
        const message = `It did not run, because task ${task.name} is ${status}.`;
        Object.assign(later, { status: "CANCELLED", failure: { class: "cancelled", message }, endedAt });
      }
    },
    { note },
  );
  turn.contact = noContact();
}

export function secondsToKeep({ work, task }: JobTurn, cause: Failure | null): number {
  const forDebugging = cause?.class === "task" ? (work.task.jobRecovery?.keepOnFailureSeconds ?? 0) : 0;
  if (cause?.code !== "upload_failed" || !task.attempt?.sent) return forDebugging;
  return Math.max(forDebugging, work.config.jobs?.keep_unsent_seconds ?? DEFAULT_KEEP_UNSENT_SECONDS);
}

function withRescue({ task, job }: JobTurn, cause: Failure, keepSeconds: number): Failure {
  if (cause.code !== "upload_failed") return cause;
  const kept = `Its machines keep the files for ${duration(keepSeconds)}, and upload them if the store comes back.`;
  const choices = `\`aloft shell ${task.attempt?.cluster}\` reaches them, and \`aloft jobs cancel ${job.id}\` removes them after a last try.`;
  return { ...cause, next: `${kept} ${choices}` };
}

async function startOver(
  turn: JobTurn,
  { again, cause: raw }: Extract<Verdict, { again: string }>,
  circumstances: Circumstances,
): Promise<void> {
  const { leaving } = turn.attempt.sent;
  const cause = redactedFailure(turn.work.task, raw);
  const { errorRestarts } = turn.task.counts;
  const allowed = turn.work.task.jobRecovery?.maxRestartsOnErrors;
  const headings = {
    lost: leaving ? "Moving." : "Recovering.",
    unexplained: "Recovering.",
    listed_code: "Restarting, as `recover_on_exit_codes` lists the exit code.",
    error: `Restart ${errorRestarts + 1} of ${allowed}.`,
  };
  await turn.change(
    (task, job) => {
      if (again === "lost" && !leaving) noteSpotLoss(task, turn.now());
      closeAttempt(turn, task, job, cause, circumstances);
      task.status = "RECOVERING";
      task.waiting = { since: turn.now(), cause: null };
      task.counts.recoveries++;
      if (again === "error") task.counts.errorRestarts++;
      task.counts.unexplainedInARow = again === "unexplained" ? task.counts.unexplainedInARow + 1 : 0;
    },
    { note: { type: "attempt", message: `${headings[again]} ${summarize(cause)}`, failure: cause } },
  );
  turn.world.recovering?.();
  turn.contact = noContact();
}

export function closeAttempt(
  turn: JobTurn,
  task: TaskRecord,
  job: JobRecord,
  cause: Failure | null,
  { ranUntil = turn.now(), billedUntil = turn.now(), keepUntil = null, holdsUp = true }: Circumstances,
): void {
  const { attempt, pace } = task;
  if (!attempt) return;
  task.used.seconds = usedBy(task, ranUntil).seconds;
  const cost = costOf(attempt, Math.max(billedUntil, keepUntil ?? 0));
  task.used.cost += cost;
  task.used.logBytes = turn.world.files.logSize(job.id, turn.index);
  const lostSeconds = cause && pace ? pace.checkpointSeconds : 0;
  if (pace) pace.savedSeconds += Math.max(0, liveWorkSeconds(task, ranUntil) - lostSeconds);
  if (attempt.sent && attempt.machines) {
    const { offer, nodes, names } = attempt.machines;
    task.previous = { cluster: attempt.cluster, offer, nodes, names, cause };
  }
  addToHistory(job, task, { endedAt: ranUntil, cost, cause });
  giveBack(turn, job, attempt, { keepUntil, holdsUp });
  task.attempt = null;
}

/** When a lost attempt is taken to have ended. One that was being watched was lost just now. */
export function lastSeenAt({ contact, attempt, world }: JobTurn): number {
  if (contact.heardAt > 0 && !contact.silence)
    return Math.min(world.clock.now(), contact.heardAt + MAX_UNSEEN_MS);
  return Math.max(contact.heardAt, attempt.sent.seenAt);
}

export function dropStandby(turn: JobTurn, task: TaskRecord, job: JobRecord): void {
  if (!task.standby) return;
  task.used.cost += costOf(task.standby, turn.now());
  giveBack(turn, job, task.standby);
  task.standby = null;
}
