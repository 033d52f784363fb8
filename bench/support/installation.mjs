import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { atEnd } from "./cleanup.mjs";
import { allDone } from "./jobs.mjs";

const CLI = fileURLToPath(new URL("../../bin/aloft", import.meta.url));
const COMMAND_TIMEOUT_MS = 10 * 60_000;

export function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}

/** A user of the built CLI with a fresh home. Their clusters, server and files are removed when the suite ends. */
export function installation() {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "aloft-bench-")));
  const userHome = join(root, "user");
  const home = join(userHome, ".aloft");
  const project = join(root, "project");
  for (const folder of [home, project]) mkdirSync(folder, { recursive: true });
  // Nothing else is inherited: NODE_OPTIONS or NODE_EXTRA_CA_CERTS would slow the baseline and flatter every ratio.
  const env = {
    PATH: [dirname(process.execPath), process.env.PATH].join(delimiter),
    TMPDIR: tmpdir(),
    HOME: userHome,
    ALOFT_HOME: home,
    AWS_EC2_METADATA_DISABLED: "true",
  };
  const running = new Set();
  let isClosing = false;

  /** Runs a program that must succeed, unless it `mayFail`. `stdout` is what `read` makes of its output, and `ms` its wall time. */
  async function execute(program, args, { read = text, mayFail = false } = {}) {
    const startedAt = performance.now();
    const stdio = ["ignore", "pipe", "pipe"];
    const child = spawn(program, args, { cwd: project, env, stdio, timeout: COMMAND_TIMEOUT_MS });
    running.add(child);
    child.on("close", () => running.delete(child));
    const [stdout, stderr, [code, signal]] = await Promise.all([
      read(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    const ms = performance.now() - startedAt;
    if (code === 0 || (mayFail && !signal)) return { ms, code, stdout, stderr };
    throw new Error(`${program} ${args.join(" ")} ended with ${signal ?? code}:\n${stdout}\n${stderr}`);
  }

  /** An interrupted suite runs on during the clean-up, and must not start another server. */
  async function run(program, args, options) {
    if (isClosing) throw new Error("The suite has ended.");
    return execute(program, args, options);
  }

  const aloft = (args, options) => run(CLI, args, options);
  const json = async (args) => JSON.parse((await aloft([...args, "-o", "json"])).stdout);

  async function agentPid(cluster, rank = 0) {
    return (await json(["status", cluster]))[0].node_info[rank].pid;
  }

  atEnd(async () => {
    isClosing = true;
    for (const child of running) child.kill("SIGKILL");
    try {
      await execute(CLI, ["jobs", "cancel", "--all", "--yes"]);
      await allDone({
        json: async (args) => JSON.parse((await execute(CLI, [...args, "-o", "json"])).stdout),
      });
      await execute(CLI, ["down", "--all", "--yes", "--purge"]);
    } finally {
      await execute(CLI, ["api", "stop"]);
      rmSync(root, { recursive: true, force: true, maxRetries: 3 });
    }
  });

  return {
    root,
    userHome,
    home,
    project,
    env,
    run,
    aloft,
    json,
    launchLocal: (cluster, ...args) => aloft(["launch", "-y", "--infra", "local", "-c", cluster, ...args]),
    serverPid: async () => (await json(["api", "info"])).server.pid,
    agentPid,
  };
}
