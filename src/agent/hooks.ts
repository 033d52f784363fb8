import { spawn } from "node:child_process";
import { appendFileSync, closeSync, existsSync, openSync, statfsSync, statSync } from "node:fs";
import { join } from "node:path";
import { settlesWithin } from "../base/async.ts";
import { errorMessage, isDiskFull } from "../base/errors.ts";
import { makeFolderIn } from "../base/folders.ts";
import { fileSize, readGrowingFile } from "../base/growing-file.ts";
import { plural } from "../base/words.ts";
import { failure } from "../protocol/failure.ts";
import type { Hook, HookEvent } from "../task/types.ts";
import { endProcesses, listProcesses, withRelatives } from "./processes.ts";
import type { ThisNode } from "./this-node.ts";

const EVENTS: HookEvent[] = ["stop", "preemption", "down"];
const MAX_SHOWN_BYTES = 2 ** 20;

const logOf = (node: ThisNode, event: HookEvent) => join(node.layout.hookLogs, `${event}.log`);

/** Runs the hooks for `event` in order. None can hold up the teardown, so what goes wrong is returned. */
export async function runHooks(node: ThisNode, event: HookEvent): Promise<string[]> {
  const problems: string[] = [];
  const hooks = node.settings.current.hooks.filter((hook) => hook.events.includes(event));
  for (const [position, hook] of hooks.entries()) {
    const problem = await runHook(node, hook, event).catch(
      (error) => `could not be run: ${errorMessage(error)}`,
    );
    if (problem) problems.push(`Hook ${position + 1} for \`${event}\` ${problem}.`);
  }
  return problems;
}

async function runHook(node: ThisNode, hook: Hook, event: HookEvent): Promise<string | undefined> {
  const log = openLog(node, event);
  const [program = "", ...args] = node.withMounts(["/bin/sh", "-c", hook.run]);
  const child = spawn(program, args, {
    cwd: node.layout.home,
    env: { ...node.environment("hook"), SKYPILOT_HOOK_EVENT: event },
    detached: true,
    stdio: ["ignore", log ?? "ignore", log ?? "ignore"],
  });
  if (log !== undefined) closeSync(log);
  const exit = new Promise<number | string | null>((resolve, reject) => {
    child.once("error", reject).once("exit", (code, signal) => resolve(signal ?? code));
  });

  let problem: string | undefined;
  if (await settlesWithin(exit, hook.timeoutSeconds * 1000)) {
    if ((await exit) !== 0) problem = `failed with exit code ${await exit}`;
  } else {
    await endProcesses(() => withRelatives(listProcesses(), (found) => found.session === child.pid), 0);
    problem = `was ended after its timeout of ${plural(hook.timeoutSeconds, "second")}`;
  }
  if (log === undefined) return `${problem ?? "ran"}, and its output was dropped as the disk is full`;
  try {
    if (problem) appendFileSync(logOf(node, event), `(aloft) The hook ${problem}.\n`);
  } catch {
    // The caller is told all the same.
  }
  return problem;
}

/** Undefined on a full disk. A hook may be what saves the work, and must not fail over a line that it prints. */
function openLog(node: ThisNode, event: HookEvent): number | undefined {
  const { home, hookLogs } = node.layout;
  try {
    makeFolderIn(home, hookLogs);
    const { blocks, bavail } = statfsSync(hookLogs);
    return blocks > 0 && bavail === 0 ? undefined : openSync(logOf(node, event), "a", 0o600);
  } catch (error) {
    if (isDiskFull(error)) return undefined;
    throw error;
  }
}

/** The end of the log for `event`, or else of the one written last. */
export async function readHookLog(node: ThisNode, event: HookEvent | undefined, signal: AbortSignal) {
  const written = (event ? [event] : EVENTS).filter((name) => existsSync(logOf(node, name)));
  const [latest] = written.sort(
    (a, b) => statSync(logOf(node, b)).mtimeMs - statSync(logOf(node, a)).mtimeMs,
  );
  if (!latest) throw failure("not_found", `No ${event ? `\`${event}\` ` : ""}hook has run on this cluster.`);
  const path = logOf(node, latest);
  const file = { path, size: () => fileSize(path), isComplete: () => true, changed: async () => {} };
  const chunks: Buffer[] = [];
  const offset = Math.max(0, file.size() - MAX_SHOWN_BYTES);
  for await (const chunk of readGrowingFile(file, { offset, follow: false, signal })) chunks.push(chunk);
  return { event: latest, text: Buffer.concat(chunks).toString() };
}
