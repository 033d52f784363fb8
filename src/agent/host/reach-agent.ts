import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import type { Socket } from "node:net";
import { basename } from "node:path";
import { setTimeout } from "node:timers/promises";
import { ALLOCATOR_SETTINGS } from "../../base/allocator.ts";
import { type Build, isNewer } from "../../base/build.ts";
import { readJsonIfExists, readTextIfExists } from "../../base/files.ts";
import { lockHolder } from "../../base/lock.ts";
import { tryConnect } from "../../base/sockets.ts";
import { failure } from "../../protocol/failure.ts";
import { agentSocket, type NodeLayout, nodeLayout, readManifest } from "../node-folder.ts";
import { MARK_VARIABLE, signalProcess } from "../processes.ts";
import { nodeIsGone } from "./nodes.ts";

export interface AgentProgram {
  file: string;
  build: Build;
}

/** The agent's exit code when it could not start, which starting it again would not cure. */
export const CANNOT_START = 78;
const START_TIMEOUT_MS = 60_000;
const UPGRADE_GRACE_MS = 5000;
const NODE_FLAGS = ["--max-semi-space-size=1"];

/** Restarts an agent that was killed, so that queued jobs and autostop go on with no server to do it. */
const KEEPER = `
manifest=$1 log=$2; shift 2
while [ -f "$manifest" ]; do
  "$@" 2>>"$log"
  case $? in 0 | ${CANNOT_START}) break ;; esac
  exec >/dev/null
  sleep 1
done`;

/** What a job needs of the machine. The rest of the starter's environment may hold anyone's secrets. */
const INHERITED =
  /^(PATH|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|CUDA_HOME|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE)$/i;

/** Connects to a node's agent, after starting it, or replacing an older one. Its jobs run on regardless. */
export async function reachAgent(home: string, program: AgentProgram): Promise<Socket> {
  const layout = nodeLayout(home);
  assertRunnable(layout);
  if (isOutdated(layout, program)) await endAgent(layout);

  const socket = (await tryConnect(agentSocket(layout))) ?? (await startAgent(layout, program));
  if (socket) return socket;
  assertRunnable(layout);
  throw failure("unreachable", `The agent of node ${basename(home)} did not start.`, {
    detail: readTextIfExists(layout.agentLog)?.trim().split("\n").at(-1),
    next: `Its log is ${layout.agentLog}.`,
  });
}

function isOutdated({ agentRecord }: NodeLayout, program: AgentProgram): boolean {
  try {
    const running = readJsonIfExists(agentRecord) as { build: Build } | undefined;
    return running !== undefined && isNewer(program.build, running.build);
  } catch {
    return true; // The next agent writes the record anew.
  }
}

function assertRunnable({ home, manifest, stopped }: NodeLayout): void {
  if (!existsSync(manifest)) throw nodeIsGone(home);
  if (!existsSync(stopped)) return;
  throw failure("conflict", `Node ${basename(home)} is stopped.`, {
    code: "node_stopped",
    next: "Run `aloft status --refresh`.",
  });
}

/** Asks the agent to make way. A stray SIGTERM, unlike this, has its keeper start it again. */
export async function endAgent(layout: NodeLayout): Promise<void> {
  const pid = lockHolder(layout.lock);
  const startedAt = performance.now();
  while (pid !== undefined && lockHolder(layout.lock) === pid) {
    signalProcess(pid, performance.now() - startedAt > UPGRADE_GRACE_MS ? "SIGKILL" : "SIGUSR2");
    await setTimeout(10);
  }
}

async function startAgent(layout: NodeLayout, { file }: AgentProgram): Promise<Socket | undefined> {
  const {
    id = basename(layout.home),
    isDedicated,
    inheritedVariables = [],
  } = readManifest(layout.home) ?? {};
  const isInherited = (name: string) =>
    isDedicated || INHERITED.test(name) || inheritedVariables.includes(name);
  const inherited = Object.entries(process.env).filter(([name]) => isInherited(name));
  const agent = [process.execPath, ...NODE_FLAGS, file, "serve", layout.home];
  const keeper = spawn(
    "/bin/bash",
    ["--norc", "-c", KEEPER, "aloft-keeper", layout.manifest, layout.agentLog, ...agent],
    {
      cwd: "/",
      env: {
        ...Object.fromEntries(inherited),
        ...ALLOCATOR_SETTINGS,
        HOME: layout.home,
        [MARK_VARIABLE]: `${id}/agent`,
      },
      detached: true,
      stdio: ["ignore", "pipe", "ignore"],
    },
  );
  keeper.on("error", (error) => keeper.stdout.destroy(error)).unref();
  try {
    // The agent prints a line once it, or a rival that won the lock, is listening.
    await once(keeper.stdout, "readable", { signal: AbortSignal.timeout(START_TIMEOUT_MS) });
  } catch {
    // Whether it is listening after all is seen below.
  }
  keeper.stdout.destroy();
  return tryConnect(agentSocket(layout));
}
