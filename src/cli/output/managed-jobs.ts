import { duration } from "../../base/times.ts";
import { plural } from "../../base/words.ts";
import {
  isFinal,
  type JobExplanation,
  type JobQueueReport,
  type ManagedTask,
} from "../../protocol/managed-jobs.ts";
import { ago, money, nowSeconds, showsUsers, statusSpan, timestamp } from "./format.ts";
import { table } from "./table.ts";
import { bold, cyan, dim, type Line, linesOf, type Piece, truncate, yellow } from "./text.ts";
import { timelineLine } from "./timeline.ts";
import { failureLines } from "./ui.ts";

const SHORT_DETAILS = 60;

/** A pipeline has a row for the whole job, which is no one task, above those of its tasks. */
type Row = ManagedTask & { role: "job" | "pipeline" | "step" };

/** Such as `2 RUNNING, 1 PENDING`. Undefined if all have ended. */
export function unfinishedJobs(counts: JobQueueReport["counts"]): string | undefined {
  const entries = Object.entries(counts) as [ManagedTask["status"], number][];
  const unfinished = entries.filter(([status]) => !isFinal(status));
  return unfinished.map(([status, count]) => `${count} ${status}`).join(", ") || undefined;
}

export function jobQueueLines(
  { tasks, counts }: JobQueueReport,
  {
    verbose = false,
    all = false,
    allUsers = false,
  }: { verbose?: boolean; all?: boolean; allUsers?: boolean },
  now = nowSeconds(),
): Line[] {
  if (tasks.length === 0) return ["No managed jobs."];
  const isWhole = verbose || all;
  const rows = rowsOf(tasks);
  const ofJob = (cell: (row: Row) => string | number | null) => (row: Row) =>
    row.role === "step" ? null : cell(row);
  const lines = table(rows, [
    ["ID", (row) => (row.role === "step" ? " ↳" : row.job_id)],
    ["TASK", (row) => (row.role === "step" ? row.task_id : null)],
    ["NAME", (row) => (row.role === "step" ? row.task_name : row.job_name)],
    ["USER", ofJob((row) => row.user_name), showsUsers(tasks, allUsers)],
    ["REQUESTED", (row) => (row.role === "pipeline" ? null : row.resources)],
    ["SUBMITTED", ofJob((row) => ago(row.submitted_at, now))],
    ["TOT. DURATION", ofJob((row) => duration((row.end_at ?? now) - row.submitted_at))],
    ["JOB DURATION", (row) => (row.start_at === null ? null : duration(row.job_duration))],
    ["#RECOVERIES", (row) => row.recovery_count],
    ["STATUS", statusCell],
    ["CLUSTER", (row) => row.current_cluster_name, verbose],
    ["STARTED", (row) => ago(row.start_at, now), verbose],
    ["INFRA", (row) => row.infra, verbose],
    ["RESOURCES", (row) => row.cluster_resources, verbose],
    ["COST (est.)", (row) => money(row.cost), verbose],
    ["SCHED. STATE", (row) => row.schedule_state, verbose],
    ["GIT_COMMIT", (row) => row.metadata.git_commit?.slice(0, 12), verbose],
    ["DETAILS", ({ details }) => details && (isWhole ? details : truncate(details, SHORT_DETAILS))],
  ]);
  const hidden =
    Object.values(counts).reduce((sum, count) => sum + count, 0) -
    rows.filter((row) => row.role !== "step").length;
  const inProgress = unfinishedJobs(counts);
  return [
    ...(inProgress ? [[dim("In progress: "), inProgress], ""] : []),
    ...lines,
    ...(hidden > 0 ? [dim(`and ${plural(hidden, "older job")}, which --all shows`)] : []),
  ];
}

function statusCell({ status, unreachable_since: since, kept_until: keptUntil }: Row): Piece {
  if (keptUntil !== null) return yellow(`${status} (machines kept)`);
  return since === null ? statusSpan(status) : yellow(`${status} (unreachable)`);
}

function rowsOf(tasks: ManagedTask[]): Row[] {
  const jobs = new Map<number, ManagedTask[]>();
  for (const task of tasks) jobs.set(task.job_id, [...(jobs.get(task.job_id) ?? []), task]);
  return [...jobs.values()].flatMap((steps): Row[] => {
    const current = steps.find(({ status }) => status !== "SUCCEEDED") ?? steps.at(-1);
    if (!current || steps.length === 1) return steps.map((task) => ({ ...task, role: "job" }));
    const total = (key: "job_duration" | "recovery_count" | "cost") =>
      steps.reduce((sum, task) => sum + task[key], 0);
    const sums = {
      job_duration: total("job_duration"),
      recovery_count: total("recovery_count"),
      cost: total("cost"),
    };
    const whole: Row = { ...current, ...sums, start_at: steps[0]?.start_at ?? null, role: "pipeline" };
    return [whole, ...steps.map((task): Row => ({ ...task, role: "step" }))];
  });
}

/** The present comes last, where a long timeline leaves it in view. */
export function jobExplanationLines(job: JobExplanation): Line[] {
  const { job_id: id, name, status, tasks, events, waiting_for: waitingFor, failure, next } = job;
  const total = (key: "recovery_count" | "cost") => tasks.reduce((sum, task) => sum + task[key], 0);
  const recoveries = total("recovery_count");
  const after = recoveries > 0 ? `, after ${recoveries} ${recoveries === 1 ? "recovery" : "recoveries"}` : "";
  const lines: Line[] = [
    ...events.map(timelineLine),
    "",
    [`Job ${id} (`, bold(name), ") is ", statusSpan(status), `${after}.`],
  ];
  if (waitingFor) lines.push(["Waiting for: ", waitingFor]);
  lines.push(...tasks.flatMap(deadlineLines));
  if (total("cost") > 0 && tasks.every((task) => !task.deadline))
    lines.push(`Cost: about ${money(total("cost"))}.`);
  const kept = tasks.find((task) => task.kept_until);
  if (kept?.kept_until) lines.push(`Its machines are kept until ${timestamp(kept.kept_until)}.`);
  const stuck = tasks[0]?.cleanup_failure;
  if (stuck) lines.push(...failureLines({ ...stuck, next: undefined }, "Cleanup"));
  if (failure) return [...lines, ...failureLines({ ...failure, next: next ?? undefined }, "Reason")];
  return [
    ...lines,
    ...linesOf(next ?? "")
      .filter(Boolean)
      .map((step): Line => [cyan("Next: "), step]),
  ];
}

function deadlineLines({ deadline, cost, status }: ManagedTask): Line[] {
  if (!deadline) return [];
  const { due_at: dueAt, work_left: workLeft, slack, on_demand_cost: onDemand } = deadline;
  const standing = slack < 0 ? `${duration(-slack)} late` : `${duration(slack)} of slack`;
  const left = isFinal(status) ? "" : `${duration(workLeft)} of work left, `;
  const against = onDemand === null ? "" : `, against ${money(onDemand)} for the same work on on-demand`;
  return [`Deadline: ${timestamp(dueAt)} (${left}${standing}).`, `Cost: about ${money(cost)}${against}.`];
}
