import { resolve } from "node:path";
import { expandHome } from "../base/files.ts";
import { gitLogin } from "../client/git-login.ts";
import { collectConfig } from "../config/collect.ts";
import type { ExecBody } from "../protocol/api.ts";
import { failure } from "../protocol/failure.ts";
import type { SourceText, TaskOverrides } from "../protocol/submission.ts";
import { readSourceFile } from "../task/text.ts";
import type { Task, TaskOptions } from "./types.ts";

export function taskBody(
  task: Task,
  options: TaskOptions,
  more: TaskOverrides = {},
): Omit<ExecBody, "request_id"> {
  const { name, infra, gpus, envs, secrets } = options;
  const cwd = resolve(expandHome(options.cwd ?? "."));
  return {
    task: { source: sourceOf(task, cwd), overrides: { name, infra, gpus, envs, secrets, ...more }, cwd },
    config: collectConfig([], process.env, cwd),
    git: gitLogin(process.env),
  };
}

function sourceOf(task: Task, cwd: string): SourceText {
  const { file, yaml, spec, ...unknown }: { file?: unknown; yaml?: unknown; spec?: unknown } = task ?? {};
  const isOneOfThem = [file, yaml, spec].filter((form) => form !== undefined).length === 1;
  if (isOneOfThem && Object.keys(unknown).length === 0) {
    if (typeof file === "string") return readSourceFile(resolve(cwd, expandHome(file)));
    if (typeof yaml === "string") return { file: "<yaml>", text: yaml };
    if (typeof spec === "object" && spec !== null) return { file: "<spec>", text: asYaml(spec) };
  }
  throw failure("invalid_request", "A task is given as one of { file }, { yaml } and { spec }.", {
    code: "usage",
    next: 'For example: { file: "task.yaml" }, or { spec: { run: "python train.py" } }.',
  });
}

/** JSON is YAML, once the characters that YAML forbids or takes for line breaks are escaped. */
function asYaml(spec: object): string {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(spec, null, 2).replace(/[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g, escaped);
}
