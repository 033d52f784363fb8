// What every `--sync-down` has in common.
import { createWriteStream, mkdirSync, openSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Ui } from "./output/ui.ts";

const MAX_NAME_LENGTH = 80;

export const logsFolder = (...parts: string[]) => join(homedir(), "sky_logs", ...parts);

export function asFileName(name: string): string {
  return name.replace(/[^\p{L}\p{N}._-]/gu, "_").slice(0, MAX_NAME_LENGTH);
}

/** An earlier copy may be the only one left, so nothing but a whole log replaces it. */
export async function saveLog(
  ui: Ui,
  path: string,
  content: Iterable<string> | AsyncIterable<string | Buffer>,
) {
  mkdirSync(dirname(path), { recursive: true });
  const partial = `${path}.${process.pid}.part`;
  // Opened here, so that the file cannot appear after its removal.
  const file = createWriteStream(partial, { fd: openSync(partial, "w", 0o600) });
  try {
    await ui.progress.during(`Saving ${path}`, pipeline(content, file));
    renameSync(partial, path);
  } finally {
    rmSync(partial, { force: true });
  }
}
