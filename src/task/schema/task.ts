// The task format. Validation, its messages and the JSON Schema for editors all come from here.
import * as z from "zod";
import {
  boolean,
  choice,
  either,
  former,
  hinted,
  integer,
  internal,
  listOf,
  mapOf,
  nonEmptyListOf,
  pattern,
  section,
  text,
  word,
} from "../document/forms.ts";
import type { Node } from "../document/tree.ts";
import { VARIABLE_NAME, VARIABLE_NAME_RULE } from "../names.ts";
import { fileMounts, volumes, workdir } from "./mounts.ts";
import { seconds } from "./quantities.ts";
import { hooks, resources } from "./resources.ts";
import { pool, service } from "./service.ts";
import { taskSettings } from "./settings.ts";

/** The sections in which `$NAME` is replaced as the file is read. */
export const SUBSTITUTED_SECTIONS = ["file_mounts", "service", "workdir", "volumes"];

export const SECRET_REFERENCE = /^secrets:(?:(personal|workspace|global)\.)?([A-Za-z_]\w*)$/;

/** Numbers and dates stay as typed. The rest is spelled as Python does, since scripts test for `True`. */
function variableText(node: Node, isNested = false): string {
  const nested = (child: Node) => variableText(child, true);
  if (node.kind === "list") return `[${node.items.map(nested).join(", ")}]`;
  if (node.kind === "map") {
    const entries = [...node.entries].map(([key, entry]) => `${pythonString(key)}: ${nested(entry.node)}`);
    return `{${entries.join(", ")}}`;
  }
  if (node.value === null) return "None";
  if (typeof node.value === "boolean") return node.value ? "True" : "False";
  return isNested && typeof node.value === "string" ? pythonString(node.value) : node.text;
}

function pythonString(value: string): string {
  const quote = value.includes("'") && !value.includes('"') ? '"' : "'";
  const escaped = value.replaceAll("\\", "\\\\").replaceAll("\n", "\\n").replaceAll("\t", "\\t");
  return quote + escaped.replaceAll(quote, `\\${quote}`) + quote;
}

const variableValue = hinted(
  z.any().transform((value) => (value === null ? null : String(value))),
  {
    input: (node) => (node.kind === "scalar" && node.value === null ? null : variableText(node)),
    unbounded: true,
  },
);

export const variables = mapOf(variableValue, pattern(VARIABLE_NAME_RULE, VARIABLE_NAME));

export const secrets = either(
  mapOf(
    variableValue,
    pattern(VARIABLE_NAME_RULE, new RegExp(`${VARIABLE_NAME.source}|${SECRET_REFERENCE.source}`)),
  ),
  listOf(
    pattern("secrets:NAME (a secret of your own is written NAME: value, not in a list)", SECRET_REFERENCE),
  ),
);

export const taskName = pattern(
  "a name of letters and digits, joined by one or two of . _ -",
  /^[a-zA-Z0-9]+(?:[._-]{1,2}[a-zA-Z0-9]+)*$/,
);

export const nodeCount = integer(1, 10_000);
const script = hinted(text, { expected: "a bash script as text (for several lines, start it with |)" });
const gigabytes = hinted(z.number().nonnegative(), { expected: "a size in GB" });

export const task = section({
  name: taskName.describe("Shown in job listings."),
  workdir: workdir.describe("A local folder, or a git repository, to put at ~/sky_workdir on each node."),
  num_nodes: nodeCount.describe("How many nodes, the head included. Default: 1."),
  resources: resources.describe("What each node needs."),
  envs: variables.describe("Environment variables. One without a value must be given with --env."),
  secrets: secrets.describe("Like envs, but never shown. One without a value must be given with --secret."),
  managed_secrets: listOf(either(word, mapOf(section({ mount_path: word })))).describe(
    "Secrets from a secret store.",
  ),
  setup: script.describe("Bash, run on each node at launch."),
  run: script.describe("Bash, run on each node as the job."),
  file_mounts: fileMounts.describe(
    "For each path on the node: a local path or bucket URL to copy, or a bucket to mount.",
  ),
  volumes: volumes.describe("For each path on the node: a volume to mount."),
  service: service.describe("Serves the task as replicas behind a load balancer."),
  pool: pool.describe("Keeps workers ready for managed jobs."),
  config: taskSettings
    .extend({
      hooks: hooks.describe("Up to 32 scripts to run before a stop, preemption or down.").optional(),
    })
    .describe("Settings for this task alone."),
  api_server_access: boolean.describe("Aloft gives a job no login to its server, so true is a warning."),
  event_callback: script.describe("Bash, run at each change of a managed job's status."),
  inputs: mapOf(gigabytes, pattern("an s3://, gs:// or cos:// URL", /^(s3|gs|cos):/)).describe(
    "One URL and its size in GB, to estimate egress.",
  ),
  outputs: mapOf(gigabytes).describe("One location and its size in GB, to estimate egress."),
  experimental: former(section({ config_overrides: taskSettings }), "config"),
  file_mounts_mapping: internal,
  volume_mounts: internal,
  _metadata: internal,
  _user_specified_yaml: internal,
});

export const groupMemberName = pattern("a name of letters, digits, - and _", /^[\w-]+$/);

/** The first document of a pipeline or job group. */
export const header = section({
  name: word.describe("The name of the whole job."),
  execution: choice(["serial", "parallel"]).describe("serial makes a pipeline; parallel makes a job group."),
  primary_tasks: nonEmptyListOf(word).describe("The tasks whose end is the end of the group. Default: all."),
  termination_delay: either(seconds, mapOf(seconds)).describe(
    "How long the other tasks run on: one time, or a map by task name with default.",
  ),
});

export type TaskFields = z.output<typeof task>;
