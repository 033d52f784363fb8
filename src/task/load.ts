// From a user's text and flags to tasks. Nothing here opens a local path.
import type { TaskOverrides, TaskSubmission } from "../protocol/submission.ts";
import { forSeveralTasks, readFlags } from "./build/flags.ts";
import { checkUniqueNames, isHeader, readHeader } from "./build/header.ts";
import { obstaclesToServing } from "./build/service.ts";
import { buildTask } from "./build/task.ts";
import { Substitution } from "./build/variables.ts";
import { Field } from "./document/field.ts";
import { type ParsedYaml, parseYaml, reportDuplicates } from "./document/parse.ts";
import { fromPlain, type MapNode, mapNode } from "./document/tree.ts";
import { Report } from "./problems.ts";
import type { Task, TaskFile } from "./types.ts";

export type { TaskFile } from "./types.ts";

export interface LoadOptions {
  /** The task is to run as its service or pool, so what prevents that is an error and not a warning. */
  serving?: boolean;
}

/** Throws one error, with the code `invalid_task`, that lists every problem found. */
export function loadTaskFile(submission: TaskSubmission, { serving = false }: LoadOptions = {}): TaskFile {
  const report = new Report("invalid_task");
  const parsed = parseSubmission(submission, report);
  const documents = parsed.documents.flatMap((node) => {
    if (node.kind === "map") return node;
    report.error(
      node.origin,
      "",
      "A task is a map of fields, such as resources and run, each as `field: value`.",
    );
    return [];
  });

  const [first, ...rest] = documents.map((node) => Field.root(node, report));
  const header = first && isHeader(first, documents.length) ? readHeader(first, rest) : undefined;
  const taskDocuments = documents.slice(header ? 1 : 0);
  const group = header?.group ?? null;
  const kind = group ? "job_group" : taskDocuments.length > 1 ? "pipeline" : "task";
  reportDuplicates(parsed, report, group ? "warning" : "error");
  checkUniqueNames(taskDocuments.map((node) => Field.root(node, report)));

  const flags = readFlags(applicableFlags(submission.overrides ?? {}, kind, report), report);
  const context = { report, flags, substitution: new Substitution(), base: submission };
  const built = taskDocuments.map((node) => ({
    task: buildTask(node, context),
    at: Field.root(node, report),
  }));
  for (const { at } of group ? built : []) {
    if (at.get("pool").isSet) at.get("pool").error("A job group cannot use a pool.");
  }
  report.throwIfInvalid();
  for (const { task, at } of built) checkServing(task, at, serving);
  report.throwIfInvalid();

  const tasks = built.map(({ task }) => task);
  const sole = kind === "task" ? tasks[0] : undefined;
  if (sole) sole.name = flags.name ?? sole.name ?? header?.name ?? null;
  const name = flags.name ?? header?.name ?? sole?.name ?? null;
  return { kind, name, tasks, group, warnings: report.warnings };
}

function parseSubmission({ source, command }: TaskSubmission, report: Report): ParsedYaml {
  if (source === undefined) return { outcome: "parsed", documents: [inlineTask(command)], duplicates: [] };
  if (command !== undefined)
    report.error({ flag: "command" }, "", "Give a task file or a command, not both.");
  const parsed = parseYaml(source, report);
  if (parsed.outcome === "parsed" && parsed.documents.length === 0) {
    const message = "The file is empty. A task needs at least one field, such as run.";
    report.error({ file: source.file, line: 1, column: 1 }, "", message);
  }
  return parsed;
}

function inlineTask(command: string | undefined): MapNode {
  const origin = { flag: "command" };
  if (command === undefined) return mapNode(origin, []);
  return mapNode(origin, [
    ["name", fromPlain("sky-cmd", origin)],
    ["run", fromPlain(command, origin)],
  ]);
}

function applicableFlags(overrides: TaskOverrides, kind: TaskFile["kind"], report: Report): TaskOverrides {
  if (kind === "task") return overrides;
  const { kept, ignored } = forSeveralTasks(overrides);
  for (const flag of ignored)
    report.warn({ flag }, "", "This is ignored for a pipeline or job group. Set it in each task.");
  return kept;
}

function checkServing(task: Task, at: Field, serving: boolean): void {
  const sectionAt = at.get(task.pool ? "pool" : "service");
  for (const obstacle of obstaclesToServing(task)) {
    if (serving) sectionAt.error(obstacle);
    else sectionAt.warn(`This section cannot be used as it stands. ${obstacle}`);
  }
}
