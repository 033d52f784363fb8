import { expect, test } from "vitest";
import { addToHistory } from "../../../src/jobs/history.ts";
import { retriedJob } from "../../../src/jobs/submission.ts";
import { attemptViews } from "../../../src/server/views/job-attempts.ts";

const world = { clock: { now: () => 3_600_000 }, providers: { displayName: () => "AWS" } };
const offer = {
  cloud: "aws",
  region: "us-east-1",
  zone: null,
  instanceType: "g6.xlarge",
  cpus: 4,
  memoryGb: 16,
  accelerator: null,
  spot: true,
  hourlyCost: 2,
};
const NO_ROOM = { class: "capacity", message: "There is no capacity." };

const newTask = () => ({
  status: "PENDING",
  attempt: null,
  previous: null,
  waiting: null,
  failure: null,
  endedAt: null,
  counts: { recoveries: 0 },
});

/** One run of ten seconds, after a wait of ten. */
function runAndLose(job, cause, leaving = null) {
  const [task] = job.tasks;
  const start = task.counts.recoveries * 20_000 + 10_000;
  task.attempt = { machines: { offer, nodes: 1 }, sent: { at: start, leaving } };
  addToHistory(job, task, { endedAt: start + 10_000, cost: 1, cause });
  Object.assign(task, { status: "RECOVERING", attempt: null, previous: { cause } });
  task.counts.recoveries++;
}

test("a loss, an error and a move are told apart, and the wait after them has its reason", () => {
  const job = { submittedAt: 0, tasks: [newTask(), newTask()] };
  runAndLose(job, { class: "unreachable", message: "Preempted." });
  runAndLose(job, { class: "task", message: "Exit code 1." });
  runAndLose(job, { class: "cancelled", message: "Spot is back." }, "Spot is back.");
  job.tasks[0].waiting = { cause: NO_ROOM };
  const summary = () =>
    attemptViews(world, job).map((one) => [
      one.outcome,
      one.waiting_since,
      one.start_at,
      one.end_at,
      one.failure.message,
    ]);
  expect(summary()).toEqual([
    ["lost", 0, 10, 20, "Preempted."],
    ["failed", 20, 30, 40, "Exit code 1."],
    ["moved", 40, 50, 60, "Spot is back."],
    ["waiting", 60, null, null, NO_ROOM.message],
  ]);

  Object.assign(job.tasks[0], {
    status: "FAILED_NO_RESOURCE",
    failure: NO_ROOM,
    waiting: null,
    endedAt: 90_000,
  });
  expect(summary().slice(3)).toEqual([["failed", 60, null, 90, NO_ROOM.message]]);
});

test("a job that restarts for ever keeps its latest 50 attempts, under their own numbers", () => {
  const job = { submittedAt: 0, tasks: [newTask()] };
  for (let losses = 0; losses < 70; losses++) runAndLose(job, NO_ROOM);
  const views = attemptViews(world, job);
  expect([views.length, views[0].number, views[0].waiting_since, views.at(-1).number]).toEqual([
    51, 21, 400, 71,
  ]);
});

test("a retry has none of the first job's attempts, and has waited only since it was submitted", () => {
  const old = { id: 1, submittedAt: 0, tasks: [newTask()] };
  runAndLose(old, NO_ROOM);
  old.tasks.unshift({ ...newTask(), status: "SUCCEEDED", endedAt: 5000, previous: { cause: null } });
  const retry = retriedJob(old, { tasks: [{ task: {} }, { task: {} }] }, 2, old.user, 900_000);
  expect(attemptViews(world, retry)).toMatchObject([{ task_id: 1, number: 1, waiting_since: 900 }]);
});
