import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { until } from "../support/jobs.mjs";
import { childrenOf, residentMb } from "../support/memory.mjs";

/** What is still in use after a full collection: the heap, and the buffers outside it. */
async function liveMb({ readings }, pid) {
  const file = join(readings, String(pid));
  rmSync(file, { force: true });
  process.kill(pid, "SIGWINCH");
  await until(() => existsSync(file) || !process.kill(pid, 0));
  return Number(readFileSync(file, "utf8")) / 2 ** 20;
}

/** `watched` holds pids by name. One that has ended fails the soak, since its successor would begin afresh. */
export async function sample(site, watched) {
  const readings = { all: { processes: site.processes().length } };
  for (const [name, pid] of Object.entries(watched)) {
    readings[name] = {
      // Counted first, as a collection closes the files that were forgotten.
      descriptors: readdirSync(`/proc/${pid}/fd`).length,
      threads: readdirSync(`/proc/${pid}/task`).length,
      processes: childrenOf(pid).length,
      residentMb: residentMb(pid),
      liveMb: await liveMb(site, pid),
    };
  }
  return readings;
}

/** The snapshots that the probe wrote at the last sample. */
export function keepSnapshots({ readings }, watched, folder, label) {
  for (const [name, pid] of Object.entries(watched)) {
    copyFileSync(join(readings, `${pid}.heapsnapshot`), join(folder, `${name}-${label}.heapsnapshot`));
  }
}
