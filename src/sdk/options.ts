// A mistyped option must not pass unseen: `idleMinutes` for `idleMinutesToAutostop` would bill for ever.
import { failure } from "../protocol/failure.ts";

export const TASK_OPTIONS = ["cwd", "name", "infra", "gpus", "envs", "secrets"] as const;

export function checkOptions(options: object, known: readonly string[]): void {
  const [unknown] =
    Object.entries(options).find(([name, value]) => value !== undefined && !known.includes(name)) ?? [];
  if (unknown === undefined) return;
  throw failure("invalid_request", `This call has no option named ${unknown}.`, {
    code: "usage",
    next: `Its options are ${known.join(", ")}.`,
  });
}
