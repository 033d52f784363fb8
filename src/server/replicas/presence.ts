// A replica's lock names a process, and so means nothing on another machine. This file, which it keeps changing, does.
import { rmSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { ignore } from "../../base/async.ts";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { bootId } from "../../base/process-identity.ts";
import { failure } from "../../protocol/failure.ts";
import { logAt } from "../monitoring/log.ts";
import { machinePrefix } from "./configuration.ts";

const BEAT_MS = 1000;
const SILENCE_MS = 3000;
const LOOK_MS = 100;

const thisMachine = () => `${machinePrefix()}${bootId()}\n`;

/** The latest beat, if it is another machine's. */
function foreignBeat(home: string): string | undefined {
  const beat = readTextIfExists(homeLayout(home).presence);
  return beat?.startsWith(thisMachine()) ? undefined : beat;
}

function namesake(beat: string) {
  const name = process.env.ALOFT_REPLICA;
  const which = name ? `named ${name}` : "with no name";
  return failure("conflict", `A replica ${which} is already running, on ${beat.split(" ")[0]}.`, {
    code: "replica_name_taken",
    next: "Set ALOFT_REPLICA to the name of this machine's replica. Each needs one of its own.",
  });
}

/** Must come before the lock is taken, and the socket with it. */
export async function assertNoNamesake(home: string): Promise<void> {
  const first = foreignBeat(home);
  const deadline = performance.now() + SILENCE_MS;
  while (first && performance.now() < deadline) {
    await setTimeout(LOOK_MS);
    const latest = foreignBeat(home);
    if (!latest) return;
    if (latest !== first) throw namesake(latest);
  }
}

/** Until this process ends. Two that began at the same moment are only told of, since the lease keeps them apart. */
export function showPresence(home: string): void {
  const { presence } = homeLayout(home);
  const write = async () => writeAtomically(presence, `${thisMachine()}${performance.now()}\n`);
  let hasTold = false;
  async function beat() {
    const other = hasTold ? undefined : foreignBeat(home);
    if (other) {
      hasTold = true;
      const { message, next } = namesake(other).failure;
      logAt("error", `${message} ${next}`);
    }
    await write();
  }
  // A full or absent disk is for the replica itself to report.
  write().catch(ignore);
  setInterval(() => beat().catch(ignore), BEAT_MS);
  process.on("exit", () => rmSync(presence, { force: true }));
}
