// A managed job's attempts, as the API shows them.
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import type { World } from "../../clusters/world.ts";
import { waitingSince } from "../../jobs/history.ts";
import { costOf } from "../../jobs/usage.ts";
import type { AttemptOutcome, JobAttempt } from "../../protocol/dashboard.ts";
import { isFinal } from "../../protocol/managed-jobs.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { JobRecord, PastAttempt, TaskRecord } from "../../state/job-records.ts";
import { dollars } from "./offers.ts";

export function attemptViews(world: World, job: JobRecord): JobAttempt[] {
  return job.tasks.flatMap((task, index) => {
    const before = job.tasks[index - 1];
    if (before && before.status !== "SUCCEEDED") return [];
    const past = (task.history ?? []).map((attempt) => pastView(world, task, attempt));
    const present = presentView(world, task, waitingSince(job, task));
    return [...past, ...(present ? [present] : [])].map((view) => ({ task_id: index, ...view }));
  });
}

type View = Omit<JobAttempt, "task_id">;

function pastView(world: World, task: TaskRecord, attempt: PastAttempt): View {
  return {
    number: attempt.number,
    outcome: attempt.setback?.kind ?? endingOf(task),
    waiting_since: attempt.waitingSince / 1000,
    start_at: attempt.startedAt / 1000,
    end_at: attempt.endedAt / 1000,
    ...placeOf(world, attempt),
    cost: dollars(attempt.cost),
    failure: attempt.setback?.cause ?? task.failure,
  };
}

/** The attempt under way, or the wait in which the task ended. */
function presentView(world: World, task: TaskRecord, since: number): View | undefined {
  const { attempt, previous } = task;
  // Its last run was the task's end.
  if (!attempt && previous && !previous.cause) return undefined;
  const sent = attempt?.sent;
  const unfinished = sent ? "running" : "waiting";
  return {
    number: task.counts.recoveries + 1,
    outcome: isFinal(task.status) ? endingOf(task) : unfinished,
    waiting_since: since / 1000,
    start_at: sent ? sent.at / 1000 : null,
    end_at: task.endedAt === null ? null : task.endedAt / 1000,
    ...placeOf(world, attempt?.machines),
    cost: attempt ? dollars(costOf(attempt, world.clock.now())) : 0,
    failure: task.failure ?? sent?.unreachable?.cause ?? task.waiting?.cause ?? null,
  };
}

function endingOf({ status }: TaskRecord): AttemptOutcome {
  if (status === "SUCCEEDED") return "succeeded";
  return status === "CANCELLED" || status === "CANCELLING" ? "cancelled" : "failed";
}

function placeOf({ providers }: World, machines?: { offer: Offer; nodes: number } | null) {
  if (!machines) return { infra: null, resources_str: null };
  const { offer, nodes } = machines;
  return { infra: placeLabel(providers, offer), resources_str: resourcesLabel(offer, nodes, "short") };
}
