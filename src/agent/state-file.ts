// The files that a node cannot do without. Each has a copy against damage, and can be changed on a full disk.
import { appendFileSync, existsSync, rmSync, statSync, writeFileSync } from "node:fs";
import type * as z from "zod";
import { codedError, isDiskFull } from "../base/errors.ts";
import { readJsonIfExists, writeAtomically } from "../base/files.ts";

export const copyOf = (path: string) => `${path}.copy`;

export function readState<T>(path: string, schema: z.ZodType<T>): T | undefined {
  try {
    return read(path, schema);
  } catch (error) {
    const copy = read(copyOf(path), schema);
    if (copy === undefined) throw error;
    return copy;
  }
}

function read<T>(path: string, schema: z.ZodType<T>): T | undefined {
  const stored = readJsonIfExists(path);
  if (stored === undefined) return undefined;
  const result = schema.safeParse(stored);
  if (result.success) return result.data;
  throw codedError("DAMAGED_FILE", `${path} has a bad \`${result.error.issues[0]?.path.join(".")}\``);
}

export function writeState(path: string, value: unknown): void {
  const text = JSON.stringify(value);
  writeEvenIfFull(path, text);
  try {
    writeFileSync(copyOf(path), text, { mode: 0o600 });
  } catch {
    rmSync(copyOf(path), { force: true });
  }
}

/** For a file whose reader ignores spaces at its end. */
export function writeEvenIfFull(path: string, text: string): void {
  try {
    writeAtomically(path, text);
  } catch (error) {
    if (!isDiskFull(error) || !existsSync(path)) throw error;
    overwrite(path, Buffer.from(text));
  }
}

/** Uses the blocks that the file has. It grows by spaces first, so that it is still whole if it cannot. */
function overwrite(path: string, bytes: Buffer): void {
  const { size } = statSync(path);
  if (bytes.length > size) appendFileSync(path, " ".repeat(bytes.length - size));
  const padded = Buffer.alloc(Math.max(size, bytes.length), " ");
  bytes.copy(padded);
  writeFileSync(path, padded, { flag: "r+", flush: true });
}
