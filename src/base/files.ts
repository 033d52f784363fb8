import {
  chmodSync,
  closeSync,
  fsyncSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { codedError, ifExists } from "./errors.ts";

/** Replaces a file whole, so that a crash leaves the old or the new content. Only its owner can read it. */
export function writeAtomically(path: string, content: string | Uint8Array, mode = 0o600): void {
  const temporary = `${path}.${process.pid}.tmp`;
  const file = openSync(temporary, "w", mode);
  try {
    writeFileSync(file, content);
    fsyncSync(file);
    renameSync(temporary, path);
  } catch (error) {
    rmSync(temporary, { force: true });
    throw error;
  } finally {
    closeSync(file);
  }
}

/** For a file that is made anew at every start. It does not wait for the disk, which would slow a launch. */
export function replaceIfChanged(path: string, text: string, mode: number): void {
  if (readTextIfExists(path) === text) return;
  const temporary = `${path}.tmp`;
  writeFileSync(temporary, text, { mode });
  chmodSync(temporary, mode);
  renameSync(temporary, path);
}

export function readTextIfExists(path: string): string | undefined {
  return ifExists(() => readFileSync(path, "utf8"));
}

export function readJsonIfExists(path: string): unknown {
  const text = readTextIfExists(path);
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch {
    // The parser's own words may quote a secret.
    throw codedError("DAMAGED_FILE", `${path} is not valid JSON`);
  }
}

export function expandHome(path: string, home = homedir()): string {
  return path === "~" || path.startsWith("~/") ? join(home, path.slice(1)) : path;
}
