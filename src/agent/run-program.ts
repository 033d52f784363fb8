// Runs one of the node's own programs to its end. That it failed is an outcome, and not an error.
import { spawn } from "node:child_process";
import { ignore } from "../base/async.ts";

const SHOWN_LINES = 12;

export interface Outcome {
  ok: boolean;
  stdout: string;
  /** The end of all that it printed, for a failure's detail. */
  said: string;
}

export function run(
  [program = "", ...args]: string[],
  { env = process.env, input = "" }: { env?: NodeJS.ProcessEnv; input?: string } = {},
): Promise<Outcome> {
  const child = spawn(program, args, { env, cwd: "/" });
  let stdout = "";
  let all = "";
  child.stdout.on("data", (chunk) => {
    stdout += chunk;
    all += chunk;
  });
  child.stderr.on("data", (chunk) => {
    all += chunk;
  });
  child.stdin.on("error", ignore).end(input);
  return new Promise((resolve) => {
    child.on("error", (error) => resolve({ ok: false, stdout, said: error.message }));
    child.on("close", (code) => {
      const said = all.trim().split("\n").slice(-SHOWN_LINES).join("\n");
      resolve({ ok: code === 0, stdout: stdout.trim(), said });
    });
  });
}
