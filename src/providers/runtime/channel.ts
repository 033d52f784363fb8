// Running bash scripts on a node through any program that carries a command's stdin, stdout and stderr,
// such as `ssh`, `kubectl exec` or `srun`.
import { randomUUID } from "node:crypto";
import type { EventEmitter } from "node:events";
import type { Readable, Writable } from "node:stream";
import { ignore, settlesWithin } from "../../base/async.ts";
import { plural } from "../../base/words.ts";
import { type AloftError, failure } from "../../protocol/failure.ts";
import { SHAPE_IN_ZONE } from "../../protocol/scopes.ts";

/** The only command that is sent. It means the same to every login shell, and scripts follow on its stdin. */
export const BASH_COMMAND = ["bash", "--norc", "-s"];

const KEPT_STDERR_CHARACTERS = 8192;
const MAX_OUTPUT_BYTES = 16 * 2 ** 20;
/** A helper that the carrier started may keep its pipes open after it has exited. */
const STDERR_GRACE_MS = 500;

export interface Channel {
  /** Goes in the middle of a sentence, as in `host gpu1`. */
  label: string;
  /** Resolves once the script runs. A broken path is thrown as a failure that names the hop. */
  open(script: string, signal?: AbortSignal): Promise<Session>;
}

export interface Session {
  stdin: Writable;
  /** What the script prints, without what the login printed first. */
  stdout: Readable;
  /** How the script ended. Rejects if the path broke, whatever exit code the carrier gave. */
  ended: Promise<{ code: number; stderr: string }>;
  close(): void;
}

/** A child process, or something that ends as one does: with an `exit` event. */
export interface Carrier extends EventEmitter {
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
  kill(signal: "SIGKILL"): unknown;
}

export interface NoStart {
  /** The carrier's exit code, or null if it ran out of time. */
  code: number | null;
  stderr: string;
}

interface StartOptions {
  timeoutMs: number;
  signal?: AbortSignal | undefined;
  /** Explains a carrier that ended before the script did. */
  lost(stderr: string): AloftError;
}

/** Gives `script` to a carrier that was told to run BASH_COMMAND. */
export async function startSession(
  carrier: Carrier,
  script: string,
  { timeoutMs, signal, lost }: StartOptions,
): Promise<Session | NoStart> {
  const { stdin, stdout } = carrier;
  const marker = `aloft-${randomUUID()}`;
  const close = () => {
    carrier.kill("SIGKILL");
    stdin.destroy();
    stdout.destroy();
  };
  const exited = exitOf(carrier);
  signal?.addEventListener("abort", close);
  exited.then(() => signal?.removeEventListener("abort", close));
  if (signal?.aborted) close();
  // Node.js throws away a child's unread output at its exit, unless something is listening.
  stdout.on("readable", ignore);

  // Bash reads all of a group before it runs any, so the rest of stdin is the script's own.
  stdin.on("error", ignore);
  stdin.write(`{ echo ${marker}; (\n${script}\n); echo "${marker} $?" >&2; exit 0; }\n`);

  const marked = readThrough(stdout, `${marker}\n`);
  const isInTime = await settlesWithin(marked, timeoutMs);
  if (!isInTime || (await marked) === undefined) {
    if (!isInTime || !(await settlesWithin(exited, timeoutMs))) close();
    const { code, stderr } = await exited;
    close();
    signal?.throwIfAborted();
    return { code, stderr };
  }

  const ended = exited.then(({ stderr }) => {
    const result = new RegExp(`${marker} (\\d+)`).exec(stderr);
    if (result) return { code: Number(result[1]), stderr: stderr.slice(0, result.index) };
    signal?.throwIfAborted();
    throw lost(stderr);
  });
  ended.catch(ignore);
  return { stdin, stdout, ended, close };
}

export async function exitOf(child: Carrier): Promise<NoStart> {
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    stderr = (stderr + text).slice(-KEPT_STDERR_CHARACTERS);
  });
  const drained = new Promise((resolve) => child.stderr.once("close", resolve));
  const code = await new Promise<number | null>((resolve) => {
    child.once("exit", resolve).on("error", (error) => {
      stderr += error.message;
      resolve(null);
    });
  });
  await settlesWithin(drained, STDERR_GRACE_MS);
  child.stderr.destroy();
  return { code, stderr };
}

/** The text before `delimiter`, leaving what follows it in the stream. Undefined if the stream ends first. */
export async function readThrough(stream: Readable, delimiter: string): Promise<string | undefined> {
  let seen = Buffer.alloc(0);
  for (let chunk = await readChunk(stream); chunk; chunk = await readChunk(stream)) {
    seen = Buffer.concat([seen.subarray(-MAX_OUTPUT_BYTES), chunk]);
    const at = seen.indexOf(delimiter);
    if (at < 0) continue;
    stream.unshift(seen.subarray(at + delimiter.length));
    return seen.toString("utf8", 0, at);
  }
  return undefined;
}

async function readChunk(stream: Readable): Promise<Buffer | undefined> {
  for (;;) {
    if (stream.destroyed || stream.readableEnded) return undefined;
    const chunk: Buffer | null = stream.read();
    if (chunk) return chunk;
    await new Promise<void>((resolve) => {
      const wake = () => {
        stream.off("readable", wake).off("close", wake);
        resolve();
      };
      stream.on("readable", wake).on("close", wake);
    });
  }
}

/** Lets a session's stdout flow to `data` listeners, once the reading of lines is over. */
export function flowing({ stdout }: Session): Readable {
  return stdout.off("readable", ignore);
}

export interface ScriptResult {
  code: number;
  stdout: string;
  stderr: string;
}

interface RunOptions {
  signal?: AbortSignal | undefined;
  timeoutMs: number;
  input?: Readable;
}

export async function runScript(
  channel: Channel,
  script: string,
  options: RunOptions,
): Promise<ScriptResult> {
  const { signal, timeoutMs, input } = options;
  const session = await channel.open(script, signal);
  // Input that cannot be read arrives short, which is for the script to notice.
  if (input) input.on("error", () => session.stdin.end()).pipe(session.stdin);
  else session.stdin.end();

  const finish = async () => {
    const chunks: Buffer[] = [];
    for (let chunk = await readChunk(session.stdout); chunk; chunk = await readChunk(session.stdout)) {
      chunks.push(chunk);
    }
    return { ...(await session.ended), stdout: Buffer.concat(chunks).toString() };
  };
  try {
    return await withinTime(channel, finish(), timeoutMs);
  } finally {
    session.close();
  }
}

export async function withinTime<T>(channel: Channel, work: Promise<T>, timeoutMs: number): Promise<T> {
  if (await settlesWithin(work, timeoutMs)) return work;
  throw failure(
    "unreachable",
    `A command on ${channel.label} did not finish in ${plural(timeoutMs / 1000, "second")}.`,
    {
      next: "Check whether the machine is overloaded, or its home folder is on a file system that hangs.",
      scope: ONE_MACHINE,
    },
  );
}

/** One machine's trouble says nothing about the other offers of its place. */
export const ONE_MACHINE = SHAPE_IN_ZONE;

/** A script's `name value` lines. A name may come many times. */
export function parseReport(stdout: string) {
  const lines = stdout.split("\n");
  const all = (name: string) =>
    lines.filter((line) => line.startsWith(`${name} `)).map((line) => line.slice(name.length).trim());
  return { all, one: (name: string) => all(name)[0] ?? "" };
}
export type Report = ReturnType<typeof parseReport>;

/** The last thing that a program said, fit to show. */
export function lastLine(text: string): string | undefined {
  const line = text.trim().split("\n").at(-1) ?? "";
  return line.replace(/\p{Cc}/gu, "").slice(0, 300) || undefined;
}

export function capitalize(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
