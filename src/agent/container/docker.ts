// Running Docker's own client.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { errorMessage } from "../../base/errors.ts";

const USUAL_TIMEOUT_MS = 120_000;
const KEPT_CHARACTERS = 8192;

export interface Outcome {
  isOk: boolean;
  stdout: string;
  /** Its complaint, as one line. */
  said: string;
}

interface Options {
  signal?: AbortSignal;
  /** 0: none. */
  timeoutMs?: number;
  onLine?(line: string): void;
}

/** It throws only when `signal` aborts. */
export async function run([program = "", ...args]: string[], options: Options = {}): Promise<Outcome> {
  const { signal, timeoutMs = USUAL_TIMEOUT_MS, onLine } = options;
  const child = spawn(program, args, { cwd: "/", stdio: ["ignore", "pipe", "pipe"], signal });
  let [stdout, stderr] = ["", ""];
  createInterface(child.stdout).on("line", (line) => {
    stdout = `${stdout}${line}\n`.slice(-KEPT_CHARACTERS);
    onLine?.(line);
  });
  child.stderr.setEncoding("utf8").on("data", (text) => {
    stderr = (stderr + text).slice(-KEPT_CHARACTERS);
  });
  const giveUp = () => {
    stderr += `\nno answer in ${timeoutMs / 1000} seconds`;
    child.kill();
  };
  const timer = timeoutMs > 0 ? setTimeout(giveUp, timeoutMs) : undefined;
  const code = await new Promise((resolve) => {
    child.once("close", resolve).on("error", (error) => {
      stderr += errorMessage(error);
      resolve(null);
    });
  });
  clearTimeout(timer);
  signal?.throwIfAborted();
  // `docker exec` reports a program that cannot start on stdout.
  return { isOk: code === 0, stdout: stdout.trim(), said: complaintIn(stderr.trim() || stdout) };
}

const NOISE = /^(WARNING|See '|Run '|Usage:|Error: failed to start containers|time=")/;

function complaintIn(output: string): string {
  const lines = output.split("\n").filter((line) => line.trim() && !NOISE.test(line));
  return lines
    .slice(-3)
    .join(" ")
    .replace(/^(docker: )?(Error response from daemon: )?/, "")
    .replace(/\p{Cc}/gu, "")
    .slice(0, 600);
}
