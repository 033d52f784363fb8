// 20,000 running jobs on the simulated cloud, watched in real time, and asked about by the built CLI.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { atEnd } from "../support/cleanup.mjs";
import { startCrowdedServer } from "../support/crowd.mjs";
import { installation } from "../support/installation.mjs";
import { peakMb } from "../support/memory.mjs";
import { median } from "../support/timing.mjs";

export const needs = ["linux"];

const JOBS = 20_000;
const SAMPLES = 41;
/** Spreads the samples over more than one round of the server's patrol. */
const PAUSE_MS = 3000;

export async function* measure() {
  const user = installation();
  const { server, nextReport, stop } = await startCrowdedServer(user, JOBS);
  atEnd(stop);
  const before = await nextReport();
  const count = JOBS.toLocaleString("en");
  const times = [];
  for (let sample = 0; sample < SAMPLES; sample++) {
    const { ms, stdout } = await user.aloft(["jobs", "queue"]);
    assert.match(stdout, new RegExp(`\\b(${JOBS}|${count}) RUNNING`));
    times.push(ms / 1000);
    await setTimeout(PAUSE_MS);
  }
  server.send("report");
  const after = await nextReport();
  const seconds = (after.at - before.at) / 1000;
  const busy = (after.cpu.user + after.cpu.system - before.cpu.user - before.cpu.system) / 1e6 / seconds;
  const pollSeconds = (JOBS * seconds) / (after.polls - before.polls);
  assert.ok(after.lagMs < 10_000, `The server fell ${Math.round(after.lagMs)} ms behind its work.`);

  yield {
    name: `jobs queue with ${count} running`,
    value: median(times),
    unit: "s",
    limit: 0.5,
    detail: `the median of ${SAMPLES}; the slowest took ${Math.max(...times).toFixed(2)} s`,
  };
  yield {
    name: `server with ${count} running jobs`,
    value: peakMb(server.pid),
    unit: "MB",
    limit: 1024,
    detail: `at its peak, the simulated cloud included; ${Math.round(busy * 100)}% of a core, each job seen every ${Math.round(pollSeconds)} s`,
  };
}
