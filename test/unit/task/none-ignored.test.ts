// Every field of a task must do something, or say that it does not. A new one fails here until that is shown.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { admitLaunch } from "../../../src/clusters/admit.ts";
import { admitJob } from "../../../src/jobs/admit.ts";
import { AloftError } from "../../../src/protocol/failure.ts";
import { Providers, REGISTRATIONS } from "../../../src/providers/registry.ts";
import { task } from "../../../src/task/schema/task.ts";
import { type Leaf, leavesOf, samplesOf, withValue } from "../../support/schema-leaves.ts";
import { scratch } from "../../support/scratch.ts";

const SOURCE = fileURLToPath(new URL("../../../src", import.meta.url));
/** All that acts on a task once it is read. Showing it, and checking who may set it, are no use of it. */
const ACTING_CODE = readdirSync(SOURCE, { recursive: true, encoding: "utf8" })
  .filter((file) => file.endsWith(".ts") && !/^(task|cli|dashboard|protocol)\/|confine/.test(file))
  .map((file) => readFileSync(join(SOURCE, file), "utf8"))
  .join("\n");

const AUTOSCALING = { min_replicas: 1, max_replicas: 9, target_qps_per_replica: 1 };
const MANAGED_GROUP = { gcp: { managed_instance_group: { run_duration: 1 } } };
const bucket = (fields: object) => ({ file_mounts: { "/here": { name: "bucket", ...fields } } });
const served = (service: object) => ({ service, resources: { ports: 8000, use_spot: true } });

/** Some fields mean something only beside others. Each field is tried in each of these. */
const SURROUNDINGS: Record<string, object[]> = {
  workdir: [{ workdir: { url: "https://git.invalid/a.git" } }],
  config: [{ config: { hooks: [{ run: "true" }] } }, { config: MANAGED_GROUP }],
  experimental: [{ experimental: { config_overrides: MANAGED_GROUP } }],
  file_mounts: [bucket({}), bucket({ mode: "MOUNT_CACHED" }), bucket({ store: "volume" })],
  volumes: [{ volumes: { "/here": { name: "data" } } }, { volumes: { "/here": { size: 1 } } }],
  service: [
    served({ readiness_probe: { path: "/" } }),
    served({ replica_policy: AUTOSCALING }),
    served({ replica_policy: { min_replicas: 1, max_replicas: 9, target_concurrency_per_replica: 1 } }),
    served({ replica_policy: { ...AUTOSCALING, dynamic_ondemand_fallback: true } }),
    served({ tls: { keyfile: "/key", certfile: "/cert" } }),
    { ...served({ replicas: 1 }), secrets: { other: "token" } },
    {
      ...served({
        replica_policy: { ...AUTOSCALING, target_qps_per_replica: { L4: 1 } },
        load_balancing_policy: "instance_aware_least_load",
      }),
    },
  ],
  resources: [
    { resources: { accelerators: "tpu-v6e-8" } },
    { resources: { hooks: [{ run: "true" }] } },
    { resources: { autostop: { hook: "true" } } },
    { resources: { job_recovery: { deadline: "90h", duration: "1h" } } },
    { resources: { spot_recovery: { deadline: "90h", duration: "1h" } } },
  ],
};
const MAP_KEYS: Record<string, string> = { file_mounts: "/here", volumes: "/here", inputs: "s3://here" };

/** Undefined for a task that is not valid. */
function admitted(fields: unknown) {
  const source = { file: "task.yaml", text: JSON.stringify(fields) };
  try {
    return admitLaunch({ source, cwd: "/" }, { isRemote: true });
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    return error.failure.class === "unsupported" ? { refusal: error.failure.message } : undefined;
  }
}

/** The names of the properties on the way to each value that differs. */
function differences(before, after, path: string[] = []): string[][] {
  if (JSON.stringify(before) === JSON.stringify(after)) return [];
  if (!before || !after || typeof before !== "object" || typeof after !== "object") return [path];
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  return [...keys].flatMap((key) => differences(before[key], after[key], [...path, key]));
}

function isActedOn(path: string[]): boolean {
  // These are handed on whole: to the config, whose keys have a test of their own, and to rclone.
  const whole = path.findIndex((name) =>
    ["config", "cacheOptions", "labels", "envs", "secrets", "headers"].includes(name),
  );
  const names = path.slice(0, whole < 0 ? undefined : whole + 1).filter((name) => !/^(\d+|here)$/.test(name));
  return new RegExp(`\\b${names.at(-1)}\\b`).test(ACTING_CODE);
}

const BARE = {};
const usualOutcomes = new Map<object, ReturnType<typeof admitted>>();

function hasEffect(leaf: Leaf): boolean {
  return [BARE, ...(SURROUNDINGS[leaf.path[0]] ?? [])].some((surroundings) => {
    const base = { run: "true", ...surroundings };
    const usual = usualOutcomes.get(surroundings) ?? admitted(base);
    usualOutcomes.set(surroundings, usual);
    return samplesOf(leaf).some((value) => {
      const outcome = admitted(withValue(base, leaf.path, value, (map) => MAP_KEYS[map] ?? "here"));
      if (!outcome || !usual) return false;
      const isNew = (warning: string) => !usual.warnings?.includes(warning);
      if (outcome.refusal || outcome.warnings.some((one) => isNew(one) && !one.includes("makes no use")))
        return true;
      return differences(usual.task, outcome.task).some(isActedOn);
    });
  });
}

test("each field is refused, gives a warning, or changes a part of the task that is acted on", () => {
  // An alternative's fields are read as those of `resources` are. The other two are refused whole.
  const isCovered = /^(resources\.(any_of|ordered|volumes)|pool)\./;
  const leaves = leavesOf(task).filter(({ path }) => !isCovered.test(path.join(".")));
  expect(leaves.length).toBeGreaterThan(150);
  const idle = leaves.filter((leaf) => !hasEffect(leaf));
  // Each of these has one value, which is what Aloft does anyway.
  expect(
    Object.fromEntries(idle.map((leaf) => [leaf.path.join("."), [...new Set(samplesOf(leaf))]])),
  ).toEqual({
    "volumes.*.type": ["k8s-pvc"],
    "service.replica_policy.spot_placer": ["dynamic_fallback"],
  });
});

test("a pool is refused, and so are extra disks on every provider", async () => {
  const source = { file: "task.yaml", text: "{run: a, pool: {workers: 1}}" };
  expect(() => admitJob({ source, cwd: "/" }, { isRemote: true }, 0)).toThrow("cannot honour `pool`");
  const providers = new Providers(REGISTRATIONS, { home: scratch() });
  for (const { name } of REGISTRATIONS)
    expect((await providers.get(name)).capabilities.honours ?? []).not.toContain("disks");
});

test("a part of the task that nothing reads is no effect", () => {
  expect(isActedOn(["storageMounts", "0", "hfMountArgs", "0"])).toBe(false);
  expect(isActedOn(["storageMounts", "0", "readOnly"])).toBe(true);
});
