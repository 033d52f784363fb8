import * as z from "zod";
import { WAIT_FOR } from "../../protocol/submission.ts";
import { CLOUD_ALIASES, CLOUDS, findCloud } from "../clouds.ts";
import { didYouMean } from "../document/field.ts";
import {
  anyCase,
  boolean,
  choice,
  either,
  form,
  former,
  hinted,
  integer,
  internal,
  listOf,
  mapOf,
  nonEmptyListOf,
  pattern,
  positiveNumber,
  section,
  text,
  word,
} from "../document/forms.ts";
import type { AcceleratorRequest, Resources } from "../types.ts";
import { cpus, localDisk, memory, ports, switchOrMinutes, toGb, wholeGb } from "./quantities.ts";
import { jobRecovery } from "./recovery.ts";

export type Place = Pick<Resources, "cloud" | "region" | "zone">;

const MAX_HOOK_BYTES = 16 * 1024;
const CLOUD_PATTERN = `(?:\\*|${[...CLOUDS, ...CLOUD_ALIASES.keys()].map(anyCase).join("|")})`;
const CLOUD_LIST = CLOUDS.join(", ");

function adviseCloud(typed: string): string {
  const [name = ""] = typed.split("/");
  return findCloud(name) ? "" : didYouMean(name, [...CLOUDS, ...CLOUD_ALIASES.keys()]);
}

export function parseInfra(typed: string): Place | undefined {
  const [name = "", ...rest] = typed.replace(/\/$/, "").split("/");
  const cloud = findCloud(name) ?? null;
  // The name of a Kubernetes context may hold slashes.
  const parts = cloud === "kubernetes" && rest.length > 0 ? [rest.join("/")] : rest;
  if (parts.length > (cloud === "ssh" ? 1 : 2) || parts.includes("")) return undefined;
  const [region = null, zone = null] = parts.map((part) => (part === "*" ? null : part));
  return { cloud, region, zone };
}

export const infra = form(
  `CLOUD[/REGION[/ZONE]], k8s/CONTEXT, ssh/POOL or slurm/CLUSTER[/PARTITION], where CLOUD is * or one of ${CLOUD_LIST}`,
  z.string().regex(new RegExp(`^${CLOUD_PATTERN}(?:/.*)?$`)),
  parseInfra,
  { advise: adviseCloud },
);

const cloud = form(
  `one of ${CLOUD_LIST}`,
  z.string().regex(new RegExp(`^${CLOUD_PATTERN}$`)),
  (typed) => findCloud(typed) ?? null,
  {
    advise: (typed) => (typed.includes("/") ? "A cloud with its region goes in infra." : adviseCloud(typed)),
  },
);

const ACCELERATOR =
  /^((?:[A-Za-z]+:)?\d+(?:\.\d+)?[MmGgTt][Bb]\+?|\w[\w. /-]*)(?:: *(\d+(?:\.\d*)?|\.\d+))?$/;
const ACCELERATOR_RULE = "NAME[:COUNT] with a count above 0, such as L4, L4:2, L4:0.5 or nvidia:80GB+:4";

export function parseAccelerator(typed: string): AcceleratorRequest | undefined {
  const [, name, countText = "1"] = ACCELERATOR.exec(typed) ?? [];
  const count = Number(countText);
  if (name === undefined || count === 0 || !Number.isFinite(count)) return undefined;
  const [, manufacturer, size, plus] = /^(?:([a-z]+):)?([\d.]+[mgt]b)(\+?)$/i.exec(name) ?? [];
  const byMemory = size
    ? { gb: { amount: toGb(size), atLeast: plus === "+" }, manufacturer: manufacturer?.toLowerCase() ?? null }
    : null;
  return { name: /^tpu-/i.test(name) ? name.toLowerCase() : name.trim(), count, byMemory };
}

const accelerator = form(ACCELERATOR_RULE, z.string().regex(ACCELERATOR), parseAccelerator);

const accelerators = either(
  accelerator,
  nonEmptyListOf(accelerator),
  mapOf(
    hinted(z.number().positive().nullable(), { expected: "a count above 0" }),
    pattern(ACCELERATOR_RULE, ACCELERATOR),
  ),
);

export const diskTier = choice(["low", "medium", "high", "ultra", "best"]);
export const storageType = choice(["network", "instance"]);
export const attachMode = choice(["read_write", "read_only"]);
export const labels = mapOf(text);

const hookScript = hinted(
  z
    .string()
    .min(1)
    .refine((script) => Buffer.byteLength(script) <= MAX_HOOK_BYTES),
  { expected: "a bash script of at most 16 KiB", unbounded: true },
);

export const hooks = listOf(
  section({
    events: nonEmptyListOf(choice(["stop", "preemption", "down"])).describe(
      "When to run. Default: all three.",
    ),
    timeout: integer(1).describe("Seconds allowed. Default: 3600."),
  }).extend({ run: hookScript.describe("A bash script.") }),
);

const autostop = either(
  switchOrMinutes,
  section({
    idle_minutes: integer(0).describe("Default: 5."),
    down: boolean.describe("Delete the cluster instead of stopping it."),
    wait_for: choice(WAIT_FOR).describe("What keeps the cluster from being idle. Default: jobs_and_ssh."),
    hook: former(hookScript, "config.hooks"),
    hook_timeout: former(integer(1), "config.hooks"),
  }),
);

const disk = section({
  name: word,
  storage_type: storageType,
  disk_size: wholeGb,
  disk_tier: diskTier,
  attach_mode: attachMode,
  auto_delete: boolean,
}).extend({ path: word });

/** The fields that an entry of `any_of` or `ordered` may set. */
export const alternative = section({
  infra: infra.describe("Where to run: aws, aws/us-east-1, k8s/CONTEXT, ssh/POOL, local. Default: anywhere."),
  cloud: cloud.describe("Older spelling of the first part of infra."),
  region: word.describe("Older spelling of the second part of infra."),
  zone: word.describe("Older spelling of the third part of infra."),
  accelerators: accelerators.describe(
    "Such as L4:2 or 80GB+. A list is in order of preference; a map is not.",
  ),
  gpus: accelerators.describe("Another name for accelerators."),
  accelerator_args: section({
    runtime_version: word,
    tpu_name: word,
    tpu_vm: boolean,
    gcp_queued_resource: boolean,
  }).describe("Settings for TPUs."),
  cpus: cpus.describe("vCPUs for each node: 4 is exact, 4+ is a minimum."),
  memory: memory.describe("GB for each node: 32 is exact, 32+ is a minimum, 4x is a minimum for each vCPU."),
  instance_type: word.describe("The provider's name for the machine."),
  use_spot: boolean.describe("Use cheaper machines that can be taken away. Default: false."),
  disk_size: wholeGb.describe("Size of the system disk, in GB or with a unit. Default: 256."),
  ephemeral_storage: wholeGb.describe("Scratch space to request on Kubernetes."),
  disk_tier: diskTier.describe("Speed of the system disk. Default: medium."),
  network_tier: choice(["standard", "best"]).describe("best turns on the provider's fast interconnect."),
  local_disk: localDisk.describe("Instance storage, such as nvme:1000+."),
  max_hourly_cost: positiveNumber.describe("The most to pay for each node, in dollars an hour."),
  ports: ports.describe("TCP ports to open."),
  image_id: either(word, mapOf(word)).describe(
    "A machine image, docker:IMAGE, or a map from region to image.",
  ),
  labels: labels.describe("Tags for the machines, or labels for the pods."),
  autostop: autostop.describe("Stop the cluster when idle. true means after 5 minutes; false cancels."),
  job_recovery: jobRecovery.describe("How a managed job recovers."),
  priority: integer(-1000, 1000).describe("Higher is scheduled first. Default: 0."),
  priority_class: word.describe("A named priority."),
  volumes: listOf(disk).describe("Extra disks, on GCP."),
  spot_recovery: former(jobRecovery, "job_recovery"),
  _docker_login_config: internal,
  _is_image_managed: internal,
  _requires_fuse: internal,
  _cluster_config_overrides: internal,
  _no_missing_accel_warnings: internal,
});

export const resources = alternative.extend({
  any_of: nonEmptyListOf(alternative)
    .describe("Alternatives, cheapest first. Each overlays the fields beside it.")
    .optional(),
  ordered: nonEmptyListOf(alternative)
    .describe("Alternatives, tried in order. Each overlays the fields beside it.")
    .optional(),
  hooks: former(hooks, "config.hooks").optional(),
});

export type AlternativeFields = z.output<typeof alternative>;
export type ResourcesFields = z.output<typeof resources>;
