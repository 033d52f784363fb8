// Builds and starts crowded-server.ts, in the home of `user`.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("../..", import.meta.url));

export async function startCrowdedServer(user, jobs) {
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
  const server = fork(outfile, [String(jobs)], {
    execArgv: ["--max-semi-space-size=8"], // As the CLI starts a server.
    env: { ...user.env, NODE_PATH: join(root, "node_modules") },
  });
  const exit = once(server, "exit");
  const stop = async () => {
    server.kill("SIGKILL");
    await exit;
    // A real server must not resume these jobs.
    rmSync(user.home, { recursive: true });
  };
  const nextReport = async () => {
    const [report] = await Promise.race([once(server, "message"), exit]);
    assert.ok(report?.cpu, "The server has ended.");
    return { ...report, at: performance.now() };
  };
  return { server, nextReport, stop };
}
