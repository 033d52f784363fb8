// The server's own log: one JSON object a line.
import { fstatSync, openSync, writeSync } from "node:fs";
import { homeLayout } from "../../base/home.ts";
import { rotate } from "../../base/rotating-log.ts";
import type { ServerSettings } from "../../config/server-settings.ts";
import { AloftError, summarize } from "../../protocol/failure.ts";
import type { LogLevel, ServerLogEntry } from "../../protocol/operations.ts";

const DEFAULT_MAX_MB = 10;
const DEFAULT_KEEP = 3;
const STDERR = 2;
/** A last defence, as an error's text may quote anything: Aloft's tokens, a bearer's, and a URL's login. */
const SECRETS = /\baloft_[\w-]{20,}|(?<=\bBearer )[\w.~+/=-]{8,}|(?<=:\/\/)[^\s/@"]+(?=@)/g;

let file: { path: string; descriptor: number; isStderr: boolean; maxBytes: number; keep: number } | undefined;

/** From now on lines go to the home's log file, as well as to standard error where that is something else. */
export function openLog(home: string, { max_mb, keep }: ServerSettings["log"] = {}): void {
  const path = homeLayout(home).serverLog;
  const descriptor = file?.path === path ? file.descriptor : openSync(path, "a", 0o600);
  const [own, stderr] = [fstatSync(descriptor), fstatSync(STDERR)];
  const isStderr = own.dev === stderr.dev && own.ino === stderr.ino;
  const maxBytes = (max_mb ?? DEFAULT_MAX_MB) * 2 ** 20;
  file = { path, descriptor, isStderr, maxBytes, keep: keep ?? DEFAULT_KEEP };
}

/** A plain object among the details gives the line's fields, and an error makes it an error. */
export function log(message: string, ...details: unknown[]): void {
  logAt(details.some((detail) => detail instanceof Error) ? "error" : "info", message, ...details);
}

const logged = new WeakSet<Error>();

/** Once, however many places the error passes. */
export function logUnexpected(error: unknown): void {
  if (error instanceof Error && logged.has(error)) return;
  if (error instanceof Error) logged.add(error);
  log("Unexpected:", error);
}

export function logAt(level: LogLevel, message: string, ...details: unknown[]): void {
  const entry: ServerLogEntry = { time: new Date().toISOString(), level, message, fields: {} };
  for (const detail of details) {
    if (detail instanceof Error) entry.fields.error = describe(detail);
    else if (isPlainObject(detail)) Object.assign(entry.fields, detail);
    else entry.message += ` ${String(detail)}`;
  }
  write(`${serialize(entry).replace(SECRETS, "[hidden]")}\n`);
}

function serialize(entry: ServerLogEntry): string {
  try {
    return JSON.stringify(entry);
  } catch {
    return JSON.stringify({ ...entry, fields: {} });
  }
}

function isPlainObject(value: unknown): boolean {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}

/** Leaves out an error's other properties, where libraries keep whole requests with their credentials. */
function describe(error: Error, depth = 0): string {
  const own = error.stack ?? error.message;
  const text = error instanceof AloftError ? `${summarize(error.failure)}\n${own}` : own;
  if (!(error.cause instanceof Error) || depth === 4) return text;
  return `${text}\nCaused by ${describe(error.cause, depth + 1)}`;
}

function write(line: string): void {
  if (!file?.isStderr) process.stderr.write(line);
  if (!file) return;
  try {
    const { size } = fstatSync(file.descriptor);
    if (size > 0 && size + Buffer.byteLength(line) > file.maxBytes) rotate(file.path, file.keep);
    writeSync(file.descriptor, line);
  } catch {
    // A full disk must not end the server that is looking after the machines.
  }
}
