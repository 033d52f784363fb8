// The parent of a replica's process. The one sure way to stop every loop is to end that process, so this starts it again.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { ALLOCATOR_SETTINGS } from "../../base/allocator.ts";
import { ignore } from "../../base/async.ts";
import { homeLayout } from "../../base/home.ts";
import { MUST_LISTEN } from "../../protocol/deployment.ts";
import type { Failure } from "../../protocol/failure.ts";
import type { DatabaseAddress } from "../../state/postgres/address.ts";
import { releaseLease } from "../../state/postgres/lease.ts";
import { Session } from "../../state/postgres/session.ts";
import { logAt } from "../monitoring/log.ts";
import { processName } from "./configuration.ts";
import { AS_REPLICA, DEPOSED, RESTARTED } from "./flags.ts";
import { showPresence } from "./presence.ts";

const PAUSE_AFTER_CRASH_MS = 2000;
const STOP_TIMEOUT_MS = 5000;
const RELEASE_PATIENCE = { connectMs: 2000, answerMs: 2000, idleMs: 2000 };

type Report = (outcome: { failure?: Failure }) => Promise<void>;

/** Gives the exit code, once the replica has stopped for good. */
export async function supervise(home: string, address: DatabaseAddress, report: Report): Promise<number> {
  let child: ChildProcess | undefined;
  let isStopping = false;
  let hasListened = false;
  showPresence(home);
  for (const output of [process.stdout, process.stderr]) output.on("error", ignore);
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) {
    process.on(signal, () => {
      isStopping = true;
      child?.kill(signal);
      globalThis.setTimeout(() => child?.kill("SIGKILL"), STOP_TIMEOUT_MS);
    });
  }

  while (!isStopping && existsSync(homeLayout(home).serverLock)) {
    const given = process.argv.slice(2);
    const flags = hasListened ? [RESTARTED, ...given.filter((flag) => flag !== MUST_LISTEN)] : given;
    child = spawn(process.execPath, [...process.execArgv, __filename, AS_REPLICA, ...flags], {
      env: { ...process.env, ...ALLOCATOR_SETTINGS, ALOFT_DATABASE_URL: address.reveal() },
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    });
    const name = child.pid === undefined ? undefined : processName(child.pid);
    child.once("message", (outcome: { failure?: Failure }) => {
      if (hasListened) return;
      hasListened = !outcome.failure;
      void report(outcome);
    });
    const [code, signal] = await once(child, "close");
    if (name) await handOver(address, name);
    if (code === 0 || isStopping) break;
    if (!hasListened) return 1;
    if (code === DEPOSED) continue;
    logAt(
      "error",
      `The server's process ended (${signal ?? `exit code ${code}`}), and is being started again.`,
    );
    await setTimeout(PAUSE_AFTER_CRASH_MS);
  }
  return 0;
}

/** Spares the others the wait for the lease to lapse, which it does anyway if this fails. */
async function handOver(address: DatabaseAddress, ended: string): Promise<void> {
  const session = await Session.open(address, RELEASE_PATIENCE).catch(ignore);
  if (!session) return;
  await releaseLease(session, ended).catch(ignore);
  session.close();
}
