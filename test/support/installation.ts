import { spawn } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { lockHolder } from "../../src/base/lock.ts";
import { processIdentity } from "../../src/base/process-identity.ts";
import { Client } from "../../src/client/client.ts";
import { stopLocalServer } from "../../src/client/local-server.ts";
import { databaseVariables } from "./database.ts";
import { removeFolder, writeFiles } from "./scratch.ts";
import { until } from "./until.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CLI = join(ROOT, "bin", "aloft");

export const isRunning = (pid) => processIdentity(pid) !== undefined;

/**
 * A user with a fresh home folder, ALOFT_HOME and project folder, who runs the built CLI.
 * When the test ends, their services and clusters are removed and their server is stopped.
 */
export function installation({
  files = {},
  config = undefined,
  env = {},
  homeName = ".aloft",
  wrapper = [],
  cli: ownCli = CLI,
} = {}) {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "aloft-test-")));
  const userHome = join(root, "user");
  const home = join(userHome, homeName);
  const project = join(root, "project");
  for (const folder of [home, project]) mkdirSync(folder, { recursive: true });
  writeFiles(project, files);
  if (config) writeFiles(home, { "config.yaml": config });
  const baseEnv = { ...process.env, HOME: userHome, ALOFT_HOME: home, ...databaseVariables(), ...env };
  const running = new Set();

  /** Starts a command. `stdout` and `stderr` grow as it prints, and `ended` gives the whole result. */
  function start(args, { input = "", env: extraEnv = {}, cwd = project, cli = ownCli } = {}) {
    const [program, ...words] = [...wrapper, process.execPath, "--", cli, ...args];
    const child = spawn(program, words, { cwd, env: { ...baseEnv, ...extraEnv } });
    running.add(child);
    const chunks = { stdout: [], stderr: [] };
    child.stdout.on("data", (chunk) => chunks.stdout.push(chunk));
    child.stderr.on("data", (chunk) => chunks.stderr.push(chunk));
    child.stdin.on("error", () => {});
    // With null, the test types for itself.
    if (input !== null) child.stdin.end(input);
    const command = {
      child,
      get bytes() {
        return Buffer.concat(chunks.stdout);
      },
      get stdout() {
        return this.bytes.toString();
      },
      get stderr() {
        return Buffer.concat(chunks.stderr).toString();
      },
      printed: (text) => until(() => command.stdout.includes(text)),
      ended: new Promise((resolve) => {
        child.on("close", (code) => {
          running.delete(child);
          resolve({ code, bytes: command.bytes, stdout: command.stdout, stderr: command.stderr });
        });
      }),
    };
    return command;
  }

  const run = (args, options) => start(args, options).ended;

  /** Runs a command that must succeed. */
  async function ok(args, options) {
    const result = await run(args, options);
    expect(result.code, `aloft ${args.join(" ")}\n${result.stdout}${result.stderr}`).toBe(0);
    return result;
  }

  const json = async (args, options) => JSON.parse((await ok([...args, "-o", "json"], options)).stdout);
  const cluster = async (name, ...flags) =>
    (await json(["status", ...flags])).find((row) => row.name === name);
  const job = async (name, id) => (await json(["queue", name]))[name].find((row) => row.job_id === id);
  const jobReaches = (name, id, status) => until(async () => (await job(name, id))?.status === status);

  const layout = homeLayout(home);

  /** Whether the server is just this home's own, which can be asked or ended without the CPU that a command costs. */
  function hasPlainServer() {
    const hasVariable = ["ENDPOINT", "DATABASE_URL", "REPLICA"].some((name) => baseEnv[`ALOFT_${name}`]);
    return wrapper.length === 0 && !hasVariable && ![layout.login, layout.postgresNote].some(existsSync);
  }

  /** Undefined if that takes a command, which would also start the server. */
  async function askDirectly(question) {
    if (!hasPlainServer() || !lockHolder(layout.serverLock)) return undefined;
    return question(new Client({ home })).catch(() => undefined);
  }

  /** The rows of `jobs queue`, of every user. */
  async function managedTasks() {
    const report = await askDirectly((client) => client.jobs.queue({ all_users: true }));
    return report?.tasks ?? json(["jobs", "queue", "-au"]);
  }

  async function killServer() {
    const holder = hasPlainServer() && lockHolder(layout.serverLock);
    const pid = holder || (await json(["api", "info"])).server.pid;
    process.kill(pid, "SIGKILL");
    await until(() => !isRunning(pid));
  }

  async function endManagedJobs() {
    const areDone = async () => (await managedTasks()).every((row) => row.schedule_state === "DONE");
    if (await areDone().catch(() => false)) return;
    await run(["jobs", "cancel", "--all-users", "--yes"]);
    await until(areDone);
  }

  async function mayHaveClusters() {
    if (hasPlainServer() && !existsSync(layout.serverFolder)) return false;
    return (await askDirectly((client) => client.status({ all_users: true })))?.clusters.length !== 0;
  }

  onTestFinished(async () => {
    for (const child of running) child.kill("SIGKILL");
    try {
      if (existsSync(join(home, "services"))) await run(["serve", "down", "--all-users", "--yes", "--purge"]);
      if (existsSync(join(home, "jobs"))) await endManagedJobs();
    } finally {
      if (await mayHaveClusters()) await run(["down", "--all-users", "--yes", "--purge"]);
      await (hasPlainServer() ? stopLocalServer(home) : run(["api", "stop"]));
    }
    removeFolder(root);
  });

  return {
    root,
    userHome,
    home,
    project,
    env: baseEnv,
    start,
    run,
    ok,
    json,
    cluster,
    job,
    jobReaches,
    managedTasks,
    killServer,
  };
}
