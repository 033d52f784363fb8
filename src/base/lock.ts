// A lock between processes that a crash cannot leave held, with no native code.
//
// A lock is a folder of numbered symlinks, and the highest one names the holder. Taking it means creating
// the next number, which only one contender can do. Nothing that counts is ever deleted, so there is no
// race over who clears a dead holder away.

import { mkdirSync, readdirSync, readlinkSync, symlinkSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { errorCode, ifExists } from "./errors.ts";
import { livePid, processIdentity } from "./process-identity.ts";

const PREFIX = "lock.";
const FREE = "free";
const RETRY_MS = 25;

function generations(folder: string): number[] {
  return (ifExists(() => readdirSync(folder)) ?? [])
    .filter((name) => /^lock\.\d+$/.test(name))
    .map((name) => Number(name.slice(PREFIX.length)));
}

function holderOf(folder: string, generation: number): number | undefined {
  return livePid(ifExists(() => readlinkSync(join(folder, PREFIX + generation))) ?? FREE);
}

export function lockHolder(folder: string): number | undefined {
  return holderOf(folder, Math.max(0, ...generations(folder)));
}

/** Returns the function that releases the lock, or undefined if it is held. Exiting releases it too. */
export function tryLock(folder: string): (() => void) | undefined {
  const next = Math.max(0, ...generations(folder)) + 1;
  if (holderOf(folder, next - 1) !== undefined) return undefined;
  try {
    if (next === 1) makeFolder(folder);
    symlinkSync(processIdentity(process.pid) ?? FREE, join(folder, PREFIX + next));
  } catch (error) {
    if (errorCode(error) === "EEXIST") return undefined;
    throw error;
  }

  const all = generations(folder);
  // A contender that was slow can recreate a number that a later holder has tidied away.
  if (Math.max(...all) > next) return undefined;
  for (const old of all.filter((generation) => generation < next)) tidy(join(folder, PREFIX + old));
  return () => symlinkSync(FREE, join(folder, PREFIX + (next + 1)));
}

/** Runs `work` under the lock. While another holds it, `onWait` is told for how long, and may throw to give up. */
export async function whileLocked<T>(
  folder: string,
  work: () => T | Promise<T>,
  onWait: (waitedMs: number) => void,
): Promise<T> {
  const startedAt = performance.now();
  let unlock = tryLock(folder);
  while (!unlock) {
    onWait(performance.now() - startedAt);
    await setTimeout(RETRY_MS * (0.5 + Math.random()));
    unlock = tryLock(folder);
  }
  try {
    return await work();
  } finally {
    unlock();
  }
}

function makeFolder(folder: string): void {
  try {
    mkdirSync(folder, 0o700);
  } catch (error) {
    if (errorCode(error) !== "EEXIST") throw error;
  }
}

function tidy(path: string): void {
  try {
    unlinkSync(path);
  } catch {
    // In a shared folder it may be another user's, who will tidy it in turn.
  }
}
