// A log that is kept to a size: PATH, then PATH.1 and so on, each older than the last.
import { createHash } from "node:crypto";
import {
  closeSync,
  copyFileSync,
  existsSync,
  openSync,
  readFileSync,
  readSync,
  renameSync,
  rmSync,
  truncateSync,
} from "node:fs";
import { ifExists } from "./errors.ts";
import { fileSize, tailOffset } from "./growing-file.ts";

const PAGE_BYTES = 256 * 1024;
const IDENTITY_BYTES = 1024;
const NEWLINE = 0x0a;

const fileOfAge = (path: string, age: number) => (age === 0 ? path : `${path}.${age}`);

/** Copies and empties the file. Renaming it would take the process's standard error, and a crash's last words, along. */
export function rotate(path: string, keep: number): void {
  for (let age = Math.max(keep, 1); existsSync(fileOfAge(path, age)); age++) rmSync(fileOfAge(path, age));
  for (let age = keep - 1; age > 0; age--) {
    ifExists(() => renameSync(fileOfAge(path, age), fileOfAge(path, age + 1)));
  }
  if (keep > 0) copyFileSync(path, fileOfAge(path, 1));
  truncateSync(path);
}

export interface LogPage {
  lines: string[];
  /** Where the next page begins, however often the log is rotated meanwhile. */
  cursor: string;
}

/** The cursor of the last `count` lines, or with 0 of all that are kept. */
export async function cursorOfTail(path: string, count: number): Promise<string> {
  let cursor = "";
  let left = count;
  for (const file of newestFirst(path)) {
    const offset = await tailOffset(file, fileSize(file), left);
    cursor = `${identityOf(file) ?? ""}:${offset}`;
    if (count === 0) continue;
    if (offset > 0) break;
    left -= readFileSync(file, "latin1").split("\n").length - 1;
    if (left <= 0) break;
  }
  return cursor;
}

/** The whole lines after `cursor`, or the first of them. None means that there is no more for now. */
export function readLogPage(path: string, cursor: string): LogPage {
  const [identity, offset] = cursor.split(":");
  const files = newestFirst(path).map((file) => ({ file, identity: identityOf(file) }));
  const age = files.findIndex((known) => known.identity === identity);
  // If the cursor's own file has gone, all that is kept is newer.
  const unread = (age < 0 ? files : files.slice(0, age + 1)).reverse();
  for (const known of unread) {
    const start = known.identity === identity ? Number(offset) : 0;
    const bytes = wholeLines(known.file, start, PAGE_BYTES);
    if (identityOf(known.file) !== known.identity) return readLogPage(path, cursor);
    if (bytes.length === 0) continue;
    const lines = bytes.toString().replace(/\n$/, "").split("\n");
    return { lines, cursor: `${known.identity}:${start + bytes.length}` };
  }
  return { lines: [], cursor };
}

function newestFirst(path: string): string[] {
  const files: string[] = [];
  // While the files are being renamed, one number is missing.
  for (let age = 0; [age, age + 1].some((near) => existsSync(fileOfAge(path, near))); age++) {
    if (existsSync(fileOfAge(path, age))) files.push(fileOfAge(path, age));
  }
  return files;
}

/** A file is known by its first line, which holds a time. */
function identityOf(file: string): string | undefined {
  const start = wholeLines(file, 0, IDENTITY_BYTES);
  if (start.length === 0) return undefined;
  const firstLine = start.subarray(0, start.indexOf(NEWLINE) + 1 || undefined);
  return createHash("sha256").update(firstLine).digest("hex").slice(0, 16);
}

/** A line that is longer than `limit` comes in parts. */
function wholeLines(file: string, offset: number, limit: number): Buffer {
  const descriptor = ifExists(() => openSync(file, "r"));
  if (descriptor === undefined) return Buffer.alloc(0);
  try {
    const buffer = Buffer.allocUnsafe(limit);
    const bytes = buffer.subarray(0, readSync(descriptor, buffer, 0, limit, offset));
    const end = bytes.lastIndexOf(NEWLINE) + 1;
    return end === 0 && bytes.length === limit ? bytes : bytes.subarray(0, end);
  } finally {
    closeSync(descriptor);
  }
}
