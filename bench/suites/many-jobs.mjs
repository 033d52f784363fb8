// 20,000 running jobs on the simulated cloud, watched in real time, and asked about by the built CLI.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { atEnd } from "../support/cleanup.mjs";
import { installation } from "../support/installation.mjs";
import { peakMb } from "../support/memory.mjs";
import { median } from "../support/timing.mjs";

export const needs = ["linux"];

const JOBS = 20_000;
const SAMPLES = 41;
/** Spreads the samples over more than one round of the server's patrol. */
const PAUSE_MS = 3000;
const root = fileURLToPath(new URL("../..", import.meta.url));

async function startServer(user) {
  const outfile = join(user.root, "server.cjs");
  await build({
    entryPoints: [join(root, "bench/support/crowded-server.ts")],
    bundle: true,
    platform: "node",
    external: ["libsql", "cpu-features", "*.node"],
    // A server makes way for a newer CLI.
    define: { ALOFT_BUILD: JSON.stringify({ version: "9999.0.0", id: "crowded", builtAt: 0 }) },
    outfile,
  });
  const server = fork(outfile, [String(JOBS)], {
    execArgv: ["--max-semi-space-size=8"], // As the CLI starts a server.
    env: { ...user.env, NODE_PATH: join(root, "node_modules") },
  });
  const exit = once(server, "exit");
  atEnd(async () => {
    server.kill("SIGKILL");
    await exit;
    // A real server must not resume these jobs.
    rmSync(user.home, { recursive: true });
  });
  const nextReport = async () => {
    const [report] = await Promise.race([once(server, "message"), exit]);
    assert.ok(report?.cpu, "The server has ended.");
    return { ...report, at: performance.now() };
  };
  return { server, nextReport };
}

export async function* measure() {
  const user = installation();
  const { server, nextReport } = await startServer(user);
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
