// Memory and disk, in MB of 2^20 bytes.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { familyMb, proportionalMb, residentMb } from "../support/memory.mjs";
import { PEER, ROOT } from "./places.mjs";

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Between commands, all that runs SkyPilot's Python is its server's. */
function skypilotProcesses() {
  return readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && readlinkSync(`/proc/${pid}/exe`).startsWith(`${PEER}/`);
    } catch {
      return false;
    }
  });
}

/** Aloft's server shares Node's pages with this very process, so it is charged for them in full. */
export async function serverMb(tool) {
  if (tool.name === "aloft") {
    const pid = await tool.user.serverPid();
    return familyMb(pid) - proportionalMb(pid) + residentMb(pid);
  }
  const pids = skypilotProcesses();
  assert.ok(pids.length > 0, "SkyPilot's server is not running.");
  return sum(pids.map(proportionalMb));
}

/** Of all the pod's processes but the one that looks. */
export async function podMb({ user }, pod) {
  const script =
    'for p in /proc/[0-9]*; do [ "$p" = /proc/$$ ] || grep -s ^Pss: "$p/smaps_rollup"; done; true';
  const { stdout } = await user.run("kubectl", ["exec", pod, "--", "sh", "-c", script]);
  return sum(stdout.match(/\d+/g).map(Number)) / 1024;
}

function aloftFiles() {
  const read = (file) => JSON.parse(readFileSync(join(ROOT, file), "utf8"));
  const dependencies = Object.entries(read("package-lock.json").packages)
    .filter(([path, { dev }]) => path && !dev)
    .map(([path]) => path);
  return [...read("package.json").files, ...dependencies].map((path) => join(ROOT, path)).filter(existsSync);
}

export async function* installedSize(stage) {
  const paths = { skypilot: [join(PEER, "env")], aloft: aloftFiles() };
  const sizes = await stage.each(async ({ name, user }) => {
    const { stdout } = await user.run("du", ["--bytes", "--summarize", "--total", ...paths[name]]);
    return Number(/^(\d+)\ttotal$/m.exec(stdout)[1]) / 2 ** 20;
  });
  yield { name: "installed, without Python or Node.js", unit: "MB", ...sizes };
}
