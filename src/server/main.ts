// The server as a process: one for each ALOFT_HOME, or for each of its replicas, however many are started.
import { chmodSync, existsSync, mkdirSync, realpathSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { dropAllocatorSettings } from "../base/allocator.ts";
import { ignore } from "../base/async.ts";
import { BUILD } from "../base/build.ts";
import { aloftHome, homeLayout } from "../base/home.ts";
import { lockHolder, tryLock } from "../base/lock.ts";
import { limitHeapGrowth, releaseMemoryWhenQuiet } from "../base/memory.ts";
import { tryConnect } from "../base/sockets.ts";
import { type Failure, failure, summarize, toFailure } from "../protocol/failure.ts";
import { MOVE_DATABASE } from "../protocol/replicas.ts";
import { log } from "./monitoring/log.ts";
import { AS_REPLICA } from "./replicas/flags.ts";

const RIVAL_TIMEOUT_MS = 60_000;
const HOME_CHECK_MS = 2000;

/** False if another server is listening. One that is starting or stepping down is waited for. */
async function takeCharge(home: string): Promise<boolean> {
  const { serverLock, socket, presence } = homeLayout(home);
  if (existsSync(presence)) await (await import("./replicas/presence.ts")).assertNoNamesake(home);
  const startedAt = performance.now();
  while (!tryLock(serverLock)) {
    const rival = await tryConnect(socket);
    rival?.destroy();
    if (rival) return false;
    if (performance.now() - startedAt > RIVAL_TIMEOUT_MS) {
      throw failure(
        "conflict",
        `Another server (pid ${lockHolder(serverLock)}) holds ${home} but does not answer.`,
        {
          next: "Run `aloft api stop`, then try again.",
        },
      );
    }
    await setTimeout(15);
  }
  return true;
}

/** Tells the command that started this process, if one is waiting. */
function report(outcome: { failure?: Failure }): Promise<void> {
  return new Promise((resolve) => {
    if (!process.connected || !process.send) return resolve();
    process.send(outcome, () => resolve());
  });
}

/** Gives the function that ends the process. All is loaded only now, so that the losers of a race cost little. */
async function serve(home: string, isSupervised: boolean): Promise<(reason: string) => void> {
  const address = (await import("./replicas/configuration.ts")).takeDatabaseAddress(home);
  if (address) {
    if (isSupervised) return (await import("./replicas/replica.ts")).listenAsReplica(home, address);
    const { supervise } = await import("./replicas/supervisor.ts");
    process.exit(await supervise(home, address, report));
  }
  if (process.env.ALOFT_REPLICA) {
    throw failure("invalid_request", "ALOFT_REPLICA is set, but replicas can only share PostgreSQL.", {
      next: "Set ALOFT_DATABASE_URL or `database_url`, or unset ALOFT_REPLICA.",
    });
  }
  return (await import("./listen.ts")).listen(home);
}

async function moveRecords(): Promise<void> {
  const { moveDatabase } = await import("./replicas/move-database.ts");
  const outcome = await moveDatabase(aloftHome()).then(
    (move) => ({ move }),
    (error) => ({ failure: toFailure(error) }),
  );
  process.stdout.write(JSON.stringify(outcome), () => process.exit(0));
}

async function main(): Promise<void> {
  if (process.argv.includes(MOVE_DATABASE)) return moveRecords();
  dropAllocatorSettings();
  const { serverFolder } = homeLayout(aloftHome());
  mkdirSync(serverFolder, { recursive: true, mode: 0o700 });
  // Whoever can open the socket can run anything as this user.
  chmodSync(serverFolder, 0o700);
  const home = realpathSync(aloftHome());
  // A replica's parent holds its lock.
  const isSupervised = process.argv.includes(AS_REPLICA);
  if (!isSupervised && !(await takeCharge(home))) {
    await report({});
    process.exit(0);
  }

  const shutDown = await serve(home, isSupervised);
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"])
    process.on(signal, () => shutDown(`it got ${signal}`));
  process.on("unhandledRejection", (error) => log("Unhandled:", error));
  for (const output of [process.stdout, process.stderr]) output.on("error", ignore);
  setInterval(
    () => existsSync(homeLayout(home).serverLock) || shutDown("its home was removed"),
    HOME_CHECK_MS,
  );
  limitHeapGrowth();
  releaseMemoryWhenQuiet();
  log(`Server ${BUILD.version} (${BUILD.id}) is listening, as pid ${process.pid}.`);
  await report({});
}

main().catch(async (error) => {
  const cause = toFailure(error);
  log("The server could not start:", cause.class === "internal" ? error : summarize(cause));
  await report({ failure: cause });
  process.exit(1);
});
