// What is written under `resources` but holds for the whole task: autostop, hooks, recovery and priority.
import { isDeepStrictEqual } from "node:util";
import { DEFAULT_IDLE_MINUTES, type TaskOverrides } from "../../protocol/submission.ts";
import type { Field } from "../document/field.ts";
import type { Report } from "../problems.ts";
import type { AlternativeFields } from "../schema/resources.ts";
import type { TaskFields } from "../schema/task.ts";
import type { Hook, Task } from "../types.ts";
import type { Flags } from "./flags.ts";
import { buildRecovery, recoveryInFile } from "./recovery.ts";
import { effective, layerOf, type Stack } from "./resources.ts";

const DEFAULT_HOOK_SECONDS = 3600;
const MAX_HOOKS = 32;

type AutostopFields = Exclude<AlternativeFields["autostop"], boolean | number | undefined>;
type Policies = Pick<Task, "autostop" | "hooks" | "jobRecovery" | "priority" | "priorityClass">;

export function buildPolicies(
  fields: TaskFields,
  at: Field,
  stacks: Stack[],
  { overrides, recovery }: Flags,
): Policies {
  agreed(stacks, "job_recovery", (stack) => recoveryInFile(stack)?.fields);
  const autostop = agreed(stacks, "autostop", (stack) => toAutostopFields(effective(stack, "autostop")));
  const autostopAt = layerOf(stacks[0] ?? [], "autostop")?.at.get("autostop") ?? at;
  return {
    autostop: overrideAutostop(autostop, overrides, at.report),
    hooks: [...listedHooks(fields, at), ...(autostop ? autostopHook(autostop, autostopAt) : [])],
    jobRecovery: buildRecovery(recoveryInFile(stacks[0] ?? []), recovery),
    priority: agreed(stacks, "priority", (stack) => effective(stack, "priority")) ?? null,
    priorityClass: agreed(stacks, "priority_class", (stack) => effective(stack, "priority_class")) ?? null,
  };
}

/** The value that all alternatives must share. */
function agreed<Value>(stacks: Stack[], key: keyof AlternativeFields, valueIn: (stack: Stack) => Value) {
  const isInvalid = (stack: Stack) =>
    layerOf(stack, key)?.at.get(key).isSet && effective(stack, key) === undefined;
  const [first, ...others] = stacks.filter((stack) => !isInvalid(stack));
  const value = first && valueIn(first);
  const different = others.find((stack) => !isDeepStrictEqual(valueIn(stack), value));
  // A stack is the outer fields, the entry, then the flags.
  different?.[1]?.at
    .get(key)
    .error("This must be the same in every alternative. Set it once, beside the list.");
  return value;
}

function toAutostopFields(typed: AlternativeFields["autostop"]): AutostopFields | false | undefined {
  if (typed === true) return { idle_minutes: DEFAULT_IDLE_MINUTES };
  return typeof typed === "number" ? { idle_minutes: typed } : typed;
}

function overrideAutostop(
  inFile: AutostopFields | false | undefined,
  { idle_minutes_to_autostop: minutes, down, wait_for: waitFor }: TaskOverrides,
  report: Report,
): Task["autostop"] {
  const isCancelled = minutes !== undefined && minutes < 0;
  if (isCancelled || !(inFile || down || minutes !== undefined)) {
    if (down)
      report.warn(
        { flag: "--down" },
        "",
        "This has no effect, since a negative idle time turns autostop off.",
      );
    if (waitFor)
      report.warn(
        { flag: "--wait-for" },
        "",
        "This has no effect without autostop. Add -i MINUTES or --down.",
      );
    return isCancelled || inFile === false ? "off" : null;
  }
  const fields = inFile || {};
  return {
    // With 0, the cluster could stop between being set up and getting its job.
    idleMinutes: Math.max(1, minutes ?? fields.idle_minutes ?? (down ? 1 : DEFAULT_IDLE_MINUTES)),
    down: down || (fields.down ?? false),
    waitFor: waitFor ?? fields.wait_for ?? "jobs_and_ssh",
  };
}

function listedHooks(fields: TaskFields, at: Field): Hook[] {
  const formerAt = at.get("resources").get("hooks");
  if (formerAt.isSet) formerAt.warn("This is now spelled config.hooks.");
  const listed = [...(fields.config?.hooks ?? []), ...(fields.resources?.hooks ?? [])];
  if (listed.length > MAX_HOOKS) {
    const listAt = formerAt.isSet ? formerAt : at.get("config").get("hooks");
    listAt.error(`There are ${listed.length} hooks, and the limit is ${MAX_HOOKS}.`);
  }
  return listed.map(({ run, events, timeout }) => ({
    run,
    events: events ? [...new Set(events)] : ["stop", "preemption", "down"],
    timeoutSeconds: timeout ?? DEFAULT_HOOK_SECONDS,
  }));
}

function autostopHook({ hook, hook_timeout: timeout, down }: AutostopFields, at: Field): Hook[] {
  at.requireWith("hook_timeout", "hook");
  if (hook === undefined) return [];
  const event = down ? "down" : "stop";
  at.get("hook").warn(`This is now spelled config.hooks, with events: [${event}].`);
  return [{ run: hook, events: [event], timeoutSeconds: timeout ?? DEFAULT_HOOK_SECONDS }];
}
