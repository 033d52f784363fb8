// One document, with the flags, to a task. Whatever is invalid goes to the report and is then left out,
// so a task built while the report has errors is only good for finding more of them.
import { Field } from "../document/field.ts";
import { read } from "../document/read.ts";
import type { MapNode } from "../document/tree.ts";
import type { Report } from "../problems.ts";
import { type TaskFields, task as taskSchema } from "../schema/task.ts";
import type { DataEstimate, Task } from "../types.ts";
import type { Flags } from "./flags.ts";
import { buildMounts, buildVolumes, buildWorkdir, type PathBase } from "./mounts.ts";
import { buildPolicies } from "./policies.ts";
import { expandResources } from "./resources.ts";
import { buildPool, buildService } from "./service.ts";
import { buildManagedSecrets, resolveVariables, type Substitution, toRecord } from "./variables.ts";

export interface BuildContext {
  report: Report;
  flags: Flags;
  substitution: Substitution;
  base: PathBase;
}

export function buildTask(document: MapNode, { report, flags, substitution, base }: BuildContext): Task {
  const written = Field.root(document, report);
  const variables = resolveVariables(written, flags);
  const at = Field.root(substitution.apply(document, written, variables), report);
  const fields = read(taskSchema, at, { keep: dropInternal }) ?? {};
  at.forbidTogether("service", "pool");
  if (fields.api_server_access)
    at.get("api_server_access").warn(
      "Aloft gives a job no login to its server. Pass it a token as a secret.",
    );

  const { resources, ordered, stacks } = expandResources(
    fields.resources ?? {},
    at.get("resources"),
    flags.resources,
  );
  const numNodes = flags.numNodes ?? fields.num_nodes ?? 1;
  const workdir = buildWorkdir(fields.workdir, at.get("workdir"), flags, base);
  return {
    name: fields.name ?? null,
    numNodes,
    resources,
    ordered,
    workdir,
    envs: toRecord(variables.envs),
    secrets: toRecord(variables.secrets),
    managedSecrets: buildManagedSecrets(variables.references, fields.managed_secrets),
    setup: fields.setup ?? null,
    run: fields.run ?? null,
    ...buildMounts(fields.file_mounts, at.get("file_mounts"), workdir !== null, base),
    volumes: buildVolumes(fields.volumes, at.get("volumes"), numNodes),
    ...buildPolicies(fields, at, stacks, flags),
    config: configOf(fields, at),
    service: fields.service ? buildService(fields.service, at.get("service"), resources, base) : null,
    pool: fields.pool ? buildPool(fields.pool, at.get("pool")) : null,
    inputs: toEstimate(fields.inputs, at.get("inputs")),
    outputs: toEstimate(fields.outputs, at.get("outputs")),
    eventCallback: fields.event_callback ?? null,
    apiServerAccess: fields.api_server_access ?? true,
  };
}

function dropInternal(tag: string, field: Field): boolean {
  if (tag === "internal") field.warn("This is one of SkyPilot's internal fields, and is ignored.");
  return tag !== "internal";
}

function configOf(fields: TaskFields, at: Field): Task["config"] {
  const { hooks: _, ...config } = fields.config ?? {};
  const formerAt = at.get("experimental").get("config_overrides");
  if (!formerAt.isSet) return config;
  if (Object.keys(config).length > 0)
    formerAt.error("This is the former spelling of config. Move it all there.");
  else formerAt.warn("This is now spelled config, at the top of the task.");
  return fields.experimental?.config_overrides ?? {};
}

function toEstimate(sizes: Record<string, number> | undefined, at: Field): DataEstimate | null {
  if (sizes && at.keys.length !== 1)
    at.error(`Found ${at.keys.length} entries, but expected one, as {URL: GB}.`);
  const [entry] = Object.entries(sizes ?? {});
  return entry ? { uri: entry[0], gb: entry[1] } : null;
}
