// Starts and stops the server of one ALOFT_HOME. The server's own lock settles any race between starters.
import { spawn } from "node:child_process";
import { closeSync, mkdirSync, openSync, readdirSync } from "node:fs";
import { devNull } from "node:os";
import { setTimeout } from "node:timers/promises";
import { ALLOCATOR_SETTINGS } from "../base/allocator.ts";
import { errorCode, ifExists } from "../base/errors.ts";
import { homeLayout } from "../base/home.ts";
import { lockHolder } from "../base/lock.ts";
import { collectCatalog } from "../config/collect.ts";
import { AloftError, type Failure, failure } from "../protocol/failure.ts";

/** A small young generation keeps a long-lived process small, at little cost in speed. */
const NODE_FLAGS = ["--max-semi-space-size=8"];
const STOP_TIMEOUT_MS = 10_000;
/** Node keeps the descriptors below this one from its children. */
const FIRST_INHERITED_FD = 16;

type Descriptor = "ignore" | "ipc" | number;

/** Resolves once a server that is at least as new as `serverFile` is listening. */
export function startLocalServer(home: string, serverFile: string): Promise<void> {
  const layout = homeLayout(home);
  mkdirSync(layout.serverFolder, { recursive: true, mode: 0o700 });
  const log = openSync(layout.serverLog, "a", 0o600);
  const nothing = openSync(devNull, "r");
  const server = spawn(process.execPath, [...NODE_FLAGS, serverFile], {
    cwd: "/",
    env: {
      ...process.env,
      // Jobs on `local` inherit this environment, and a team's token is not theirs.
      ALOFT_TOKEN: undefined,
      ...ALLOCATOR_SETTINGS,
      ALOFT_HOME: home,
      ALOFT_CATALOG_DIR: collectCatalog(process.env, ".").catalog_dir,
    },
    detached: true,
    stdio: coveringInherited(["ignore", log, log, "ipc"], nothing),
  });
  closeSync(log);
  closeSync(nothing);

  return new Promise((resolve, reject) => {
    server.on("error", reject);
    server.once("message", (report: { failure?: Failure }) => {
      if (server.connected) server.disconnect();
      server.unref();
      if (report.failure) reject(new AloftError(report.failure));
      else resolve();
    });
    server.on("close", (code, signal) => {
      const message = `Aloft's server ended as it started (${signal ?? `exit code ${code}`}).`;
      reject(failure("system", message, { next: `Its log is ${layout.serverLog}.` }));
    });
  });
}

/** Puts `cover` in the place of each descriptor that a child might inherit, such as a script's `200>lockfile`. */
function coveringInherited(standard: Descriptor[], cover: number): Descriptor[] {
  const open = new Set(ifExists(() => readdirSync("/dev/fd"))?.map(Number));
  const length = Math.max(standard.length - 1, ...open) + 1;
  const isInherited = (fd: number) => fd >= FIRST_INHERITED_FD && open.has(fd);
  return Array.from({ length }, (_, fd) => standard[fd] ?? (isInherited(fd) ? cover : "ignore"));
}

/** Returns the pid of the server that was stopped, if one was running. Jobs are not affected. */
export async function stopLocalServer(home: string): Promise<number | undefined> {
  const { serverLock } = homeLayout(home);
  const pid = lockHolder(serverLock);
  if (pid === undefined) return undefined;
  const startedAt = performance.now();
  signalIfRunning(pid, "SIGTERM");
  while (lockHolder(serverLock) === pid) {
    if (performance.now() - startedAt > STOP_TIMEOUT_MS) signalIfRunning(pid, "SIGKILL");
    await setTimeout(10);
  }
  return pid;
}

function signalIfRunning(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (errorCode(error) !== "ESRCH") throw error;
  }
}
