import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { attachToJob } from "../../../src/cli/attach-job.ts";
import { Ui } from "../../../src/cli/output/ui.ts";
import { recorder } from "./fixtures.ts";

const step = (message) => ({ type: "step", message, request_id: "r" });
const succeeded = { type: "done", message: "It has succeeded.", request_id: null };

/** What a terminal shows when all of `events` are there before any output is. */
async function shown(statuses, events) {
  const tasks = statuses.map((status, task_id) => ({ task_id, status }));
  const job = { job_id: 1, tasks, status: "SUCCEEDED", events };
  async function* logs(_job, task) {
    await setImmediate();
    yield Buffer.from(`output ${task}\n`);
  }
  const screen = recorder();
  const aloft = { jobs: { why: async () => job, logs } };
  await attachToJob(new Ui(screen, screen, {}), aloft, job, { follow: true, afterEvent: 0 });
  return screen.text.split("\n").slice(0, -2);
}

test("what follows a task's end is never shown before its output", async () => {
  const life = [step("Launching"), succeeded, step("Removing")];
  expect(await shown(["SUCCEEDED"], life)).toEqual(["Launching", "output 0"]);
  expect(await shown(["SUCCEEDED", "RUNNING"], life)).toEqual([
    "Launching",
    "output 0",
    "Removing",
    "output 1",
  ]);
});
