// Checks what clients send. An unknown key is refused, as ignoring it would ignore what its sender meant.

import { isAbsolute } from "node:path";
import * as z from "zod";
import { jobOfRequest } from "../../jobs/names.ts";
import type { CancelBody, PreviewBody, RequestBodies } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import {
  type ConfigSubmission,
  GIT_VARIABLES,
  RECOVERY_FLAGS,
  SOURCE_USES,
  type TaskSubmission,
  UPLOAD_ID,
  WAIT_FOR,
} from "../../protocol/submission.ts";
import { replicaOfRequest } from "../../serve/names.ts";

export const text = z.string().optional();
export const flag = z.boolean().optional();
const whole = z.int().optional();
const absolutePath = z.string().refine(isAbsolute, "expected an absolute path");
const waitFor = z.enum(WAIT_FOR).optional();
export const source = z.strictObject({ file: z.string(), text: z.string() }).optional();
/** Passed on as it is, since a record schema would drop a variable named `__proto__`. */
const variables = z
  .custom<Record<string, string>>(
    (value) =>
      typeof value === "object" &&
      value !== null &&
      !Array.isArray(value) &&
      Object.values(value).every((item) => typeof item === "string"),
    "expected a map of strings",
  )
  .meta({ type: "object", additionalProperties: { type: "string" } })
  .optional();

const overrides = z.strictObject({
  name: text,
  workdir: text,
  git_url: text,
  git_ref: text,
  num_nodes: whole,
  infra: text,
  cloud: text,
  region: text,
  zone: text,
  gpus: text,
  instance_type: text,
  cpus: text,
  memory: text,
  disk_size: whole,
  disk_tier: text,
  network_tier: text,
  local_disk: text,
  use_spot: flag,
  image_id: text,
  ports: z.array(z.string()).optional(),
  priority: text,
  idle_minutes_to_autostop: whole,
  down: flag,
  wait_for: waitFor,
  job_recovery: z.partialRecord(z.enum(RECOVERY_FLAGS), z.string()).optional(),
  envs: variables,
  secrets: variables,
});

const uploadedSource = z.strictObject({
  id: z.string().regex(UPLOAD_ID),
  use: z.enum(SOURCE_USES),
  source: z.string(),
  commit: z
    .string()
    .regex(/^([0-9a-f]{40}|[0-9a-f]{64})$/)
    .optional(),
  envs: z
    .partialRecord(
      z.enum(GIT_VARIABLES),
      z.string().refine((value) => !value.includes("\0")),
    )
    .optional(),
});

export const taskSchema: z.ZodType<TaskSubmission> = z.strictObject({
  source,
  command: text,
  overrides: overrides.optional(),
  cwd: absolutePath,
  home: absolutePath.optional(),
  uploads: z.array(uploadedSource).optional(),
  tls: z.strictObject({ key: z.string(), cert: z.string() }).optional(),
});

export const configSchema: z.ZodType<ConfigSubmission | undefined> = z
  .strictObject({
    user: source,
    project: source,
    own: source,
    trusts_project: flag,
    file: source,
    assignments: z.array(z.string()).optional(),
    catalog_dir: absolutePath.optional(),
  })
  .optional();

export const requestId = z
  .string()
  .regex(/^[\w-]{8,64}$/)
  // A job or a service would take such a request for its own.
  .refine(
    (id) => jobOfRequest(id) === undefined && !replicaOfRequest(id),
    "ids of this form are the server's own",
  );
const request = { request_id: requestId, command: text, config: configSchema };
export const workFields = {
  ...request,
  task: taskSchema,
  git: z.strictObject({ token: text, ssh_key_path: text }).optional(),
};
const shutdown = { ...request, graceful: flag, graceful_timeout: z.number().min(0).optional() };

export const REQUEST_BODIES: { [Kind in keyof RequestBodies]: z.ZodType<RequestBodies[Kind]> } = {
  launch: z.strictObject({ ...workFields, retry_until_up: flag, no_setup: flag, fast: flag, resize: flag }),
  exec: z.strictObject(workFields),
  start: z.strictObject({
    ...request,
    idle_minutes: whole,
    down: flag,
    wait_for: waitFor,
    retry_until_up: flag,
    force: flag,
  }),
  stop: z.strictObject(shutdown),
  down: z.strictObject({ ...shutdown, purge: flag, discard_writes: flag }),
  autostop: z.strictObject({ ...request, idle_minutes: z.int(), down: flag, wait_for: waitFor }),
};

const previewFields = { task: taskSchema, config: configSchema };
export const previewBody: z.ZodType<Pick<PreviewBody, "task" | "config">> = z.strictObject(previewFields);
export const launchPreviewBody: z.ZodType<PreviewBody> = z.strictObject({
  ...previewFields,
  retry_until_up: flag,
  resize: flag,
});
export const cancelBody: z.ZodType<CancelBody> = z.strictObject({
  request_id: requestId.optional(),
  job_ids: z.array(z.int()).optional(),
  all: flag,
  all_users: flag,
});

/** Query parameters arrive as lists of text. */
const last = z
  .array(z.string())
  .transform((values) => values.at(-1) ?? "")
  .pipe(z.string());
export const query = {
  list: z.array(z.string()).default([]),
  text: last.optional(),
  flag: last.pipe(z.stringbool()).optional(),
  count: last.transform(Number).pipe(z.int().min(0)).optional(),
  /** Unix seconds. */
  time: last.pipe(z.string().min(1)).transform(Number).pipe(z.number("expected Unix seconds")).optional(),
};
export const NO_QUERY = z.strictObject({});

/** A part of a path. `what` begins a sentence. */
export function wholeNumber(what: string, text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw failure("invalid_request", `${what} is a whole number, and ${text} is not.`);
}

export function checked<T>(schema: z.ZodType<T>, input: unknown): T {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const problems = result.error.issues.map(
    (issue) => `${issue.path.join(".") || "the request"}: ${issue.message}`,
  );
  throw failure("invalid_request", "The request is malformed.", { detail: problems.join("\n") });
}
