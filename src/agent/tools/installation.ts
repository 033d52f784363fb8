// How any tool is installed: by one process at a time, in a folder that nothing uses until it is complete.
import { createHash } from "node:crypto";
import { existsSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { errorCode, ifExists } from "../../base/errors.ts";
import { whileLocked } from "../../base/lock.ts";
import { failure } from "../../protocol/failure.ts";
import { run } from "../run-program.ts";
import type { ThisNode } from "../this-node.ts";
import { toolsLayout } from "./layout.ts";

const FEW_FILES = 100;

export function announce(text: string): void {
  process.stderr.write(`(aloft) ${text}\n`);
}

/** A holder that is killed leaves the lock free. */
export function inTurn(node: ThisNode, name: string, work: () => Promise<void>): Promise<void> {
  const lock = join(toolsLayout(node.layout).folder, `${name}.lock`);
  let hasWaited = false;
  return whileLocked(lock, work, () => {
    if (!hasWaited) announce(`Waiting for another process that is installing ${name}.`);
    hasWaited = true;
  });
}

/** Call it in turn. Pods may share a home but no lock, so each clears away only what it left itself. */
export function freshFolder(node: ThisNode, name: string): string {
  const { installs } = toolsLayout(node.layout);
  const prefix = `${name}-${createHash("sha256").update(node.manifest.id).digest("hex").slice(0, 6)}-`;
  mkdirSync(installs, { recursive: true });
  for (const left of readdirSync(installs).filter((entry) => entry.startsWith(prefix))) {
    removeFolder(join(installs, left));
  }
  return mkdtempSync(join(installs, prefix));
}

export function removeFolder(folder: string): void {
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}

/** Environments cannot be moved, so `link` is what makes one appear, whole. `build` gives the folder to link to. */
export function installAt(
  node: ThisNode,
  { name, link, program }: { name: string; link: string; program: string },
  build: (folder: string) => Promise<string>,
): Promise<void> {
  const isUsable = () => existsSync(join(link, program));
  const inTheWay = () =>
    failure("conflict", `${link} is there but has no working ${basename(program)}, so it is left as it is.`, {
      next: "Move or remove it, and Aloft will install a new one.",
    });
  return inTurn(node, name, async () => {
    if (isUsable()) return;
    if (ifExists(() => lstatSync(link))) throw inTheWay();
    const folder = freshFolder(node, name);
    try {
      const built = await build(folder);
      await flush(built);
      symlinkSync(built, link);
    } catch (error) {
      removeFolder(folder);
      if (errorCode(error) !== "EEXIST") throw error;
      if (!isUsable()) throw inTheWay();
    }
  });
}

/** Otherwise a power cut could keep the link and lose what it leads to. */
async function flush(folder: string): Promise<void> {
  if (process.platform !== "linux") return;
  const entries = (await run(["find", folder, "!", "-type", "l"])).stdout.split("\n");
  // Flushing the whole disk waits for the task's own data too, so it pays only for many files.
  await run(entries.length > FEW_FILES ? ["sync", "--file-system", folder] : ["sync", ...entries]);
}
