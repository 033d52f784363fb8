// Readings in MB of 2^20 bytes. A suite that takes them needs "linux".
import { readFileSync } from "node:fs";

function reading(pid, field) {
  const match = new RegExp(`^${field}:\\s+(\\d+) kB$`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"));
  if (!match) throw new Error(`Process ${pid} has ended.`);
  return Number(match[1]) / 1024;
}

export const residentMb = (pid) => reading(pid, "VmRSS");

/** The kernel's own high-water mark since the process started, which misses no short peak. */
export const peakMb = (pid) => reading(pid, "VmHWM");

/** Each shared page is divided among the processes that share it. */
export function proportionalMb(pid) {
  return Number(/^Pss:\s+(\d+) kB$/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1]) / 1024;
}

/** Unreaped children are among them. */
export function childrenOf(pid) {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean);
}

/** Of a process and all below it. Pages that they share are counted once, as so many `ssh` processes share most. */
export function familyMb(pid) {
  return childrenOf(pid).reduce((total, child) => total + familyMb(child), proportionalMb(pid));
}
