// Managed jobs with real processes on `local`: how soon one recovers, and whether 200 can run at once.
import assert from "node:assert/strict";
import { renameSync } from "node:fs";
import { join } from "node:path";
import { installation } from "../support/installation.mjs";
import { allDone, assertAllSucceed, linesOf, openGates, startGatedJobs, until } from "../support/jobs.mjs";
import { peakMb } from "../support/memory.mjs";
import { median } from "../support/timing.mjs";

export const needs = ["linux"];

const KILLS = 7;
const JOBS = 200;

export async function* measure() {
  yield await recovery(installation());
  yield await crowd(installation());
}

/** Only the node's folder is removed, so the time includes noticing that. */
async function recovery(user) {
  const starts = join(user.root, "starts");
  await user.aloft(["jobs", "launch", "-y", "-d", `echo $HOME >> ${starts}; sleep 1000`]);
  const times = [];
  for (let kills = 0; kills < KILLS; kills++) {
    await until(async () => (await user.json(["jobs", "queue"]))[0].status === "RUNNING");
    const folder = (await until(() => linesOf(starts)[kills])).trim();
    assert.ok(folder.startsWith(`${user.home}/`), `${folder} is not a node's folder.`);
    const killedAt = performance.now();
    renameSync(folder, join(user.root, `lost-${kills}`));
    await until(() => linesOf(starts).length === kills + 2);
    times.push((performance.now() - killedAt) / 1000);
  }
  await user.aloft(["jobs", "cancel", "-y", "1"]);
  assert.equal((await allDone(user))[0].recovery_count, KILLS);
  const detail = `the slowest of ${KILLS}; the median is ${median(times).toFixed(1)} s`;
  return {
    name: "from a lost node to running again",
    value: Math.max(...times),
    unit: "s",
    limit: 3,
    detail,
  };
}

async function crowd(user) {
  const startedAt = performance.now();
  await startGatedJobs(user, JOBS, ["--infra", "local"]);
  const seconds = (performance.now() - startedAt) / 1000;
  await user.run("bash", ["-c", openGates("$ALOFT_HOME/local/nodes")]);
  await assertAllSucceed(user, JOBS);
  const detail = `at its peak; all ran at once after ${Math.round(seconds)} s, and all succeeded`;
  return {
    name: `server with ${JOBS} jobs`,
    value: peakMb(await user.serverPid()),
    unit: "MB",
    limit: 1024,
    detail,
  };
}
