import { posix } from "node:path";
import type { Failure } from "../protocol/failure.ts";
import type { Task } from "./types.ts";

export const REDACTED = "<redacted>";
/** In a job's output, shorter secrets would be found in every other word. */
const MIN_LENGTH_IN_OUTPUT = 4;

/** Gives a function that hides the task's secrets, of `minLength` or more, wherever they appear in a text. */
export function redactorFor({ secrets }: Pick<Task, "secrets">, minLength = 1): (text: string) => string {
  const values = Object.values(secrets).filter((value) => value.length >= minLength);
  // Substitution may have put a secret into JSON, or into a path that was then tidied.
  const spellings = new Set(
    values.flatMap((value) => [value, JSON.stringify(value).slice(1, -1), ...asInPath(value)]),
  );
  const longestFirst = [...spellings].sort((a, b) => b.length - a.length);
  // A task holds no NUL, so it can mark a place without matching a later secret.
  return (text) =>
    longestFirst.reduce((rest, secret) => rest.replaceAll(secret, "\0"), text).replaceAll("\0", REDACTED);
}

export function redactedOutput(task: Pick<Task, "secrets">, output: string): string {
  return redactorFor(task, MIN_LENGTH_IN_OUTPUT)(output);
}

/** A failure may quote the job's output. */
export function redactedFailure(task: Pick<Task, "secrets">, failure: Failure): Failure {
  return failure.detail ? { ...failure, detail: redactedOutput(task, failure.detail) } : failure;
}

function asInPath(value: string): string[] {
  const tidied = posix.normalize(value).replace(/^(~\/|(\.\.\/)+)|\/$/g, "");
  return tidied.length > 1 ? [tidied] : [];
}
