// Every key of the config must do something, or say that it does not. A new one fails here until that is shown.
// What a key is parsed into is no effect: it must change what a provider, a node or a store is asked, or be refused.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { assemble } from "../../../src/clusters/assemble.ts";
import { attachBuckets } from "../../../src/clusters/attach-buckets.ts";
import { isAllowed } from "../../../src/clusters/survey.ts";
import { Turn } from "../../../src/clusters/turn.ts";
import { fileLayer } from "../../../src/config/layers.ts";
import { type Config, configSchema } from "../../../src/config/schema.ts";
import { unhonouredKeys } from "../../../src/config/unhonoured.ts";
import { secondsToKeep } from "../../../src/jobs/endings.ts";
import { AloftError } from "../../../src/protocol/failure.ts";
import { obstacleOf } from "../../../src/providers/kubernetes/pod-start.ts";
import { allowedContexts, settingsOf } from "../../../src/providers/kubernetes/settings.ts";
import { REGISTRATIONS } from "../../../src/providers/registry.ts";
import { queueWaitSeconds } from "../../../src/providers/slurm/settings.ts";
import { loginFor } from "../../../src/providers/vm/settings.ts";
import { SshAliases } from "../../../src/server/ssh/aliases.ts";
import { defaultAccount } from "../../../src/storage/azure/accounts.ts";
import { CLOUDS, STORAGE_CLOUDS } from "../../../src/task/clouds.ts";
import { requestsOn } from "../../support/provider-requests.ts";
import { type Leaf, leavesOf, samplesOf, withValue } from "../../support/schema-leaves.ts";
import { scratch } from "../../support/scratch.ts";
import { pod } from "../kubernetes/support.ts";
import { taskOf } from "../task/support.ts";

const BUILT = REGISTRATIONS.map(({ name }) => name);
const ALLOCATION = { id: "1", clusterName: "c", nameOnCloud: "c-1", nodes: 1, offer: {} };

/** What a node is sent while `work` is done. */
async function sentToNode(config: Config, work: (world, cluster) => Promise<unknown>) {
  const sent: unknown[] = [];
  const call = async (...args) => {
    sent.push(args[3]);
    return { mounted: [], unreachable: [] };
  };
  const world = { agents: { call }, sshKeys: async () => ({}), providers: { displayName: String } };
  await work(world, {
    name: "c",
    secret: "s",
    fleet: { config, allocation: ALLOCATION, machines: [{ index: 0 }] },
  });
  return sent;
}

const CACHED_MOUNT = { destination: "/data", mode: "MOUNT_CACHED", access: { store: {} } };
const assembly = (config: Config) =>
  sentToNode(config, (world, cluster) => assemble(new Turn(world, "c", undefined, cluster)));
const mounting = (config: Config) =>
  sentToNode(config, (world, cluster) => attachBuckets(world, cluster, [CACHED_MOUNT]));
const proxyOn = (cloud) => (config: Config) => loginFor(config, cloud, "here", "user").proxyCommand;
const waitFor = (spec: object) => (config: Config) => {
  const pending = pod({ phase: "Pending", state: {} });
  const situation = { context: "here", settings: settingsOf(config, "here"), nodes: 1, events: [] };
  return obstacleOf({ ...pending, spec: { ...pending.spec, nodeName: undefined, ...spec } }, situation)
    .patienceSeconds;
};

/** For the keys, or the sections, that act only once a provider has been asked for machines, or without that. */
const PROBES: Record<string, (config: Config) => unknown> = {
  allowed_clouds: (config) => BUILT.map((cloud) => isAllowed(config, cloud)),
  data: mounting,
  provision: assembly,
  runtime: async (config) => [await assembly(config), await mounting(config)],
  "aws.ssh_proxy_command": proxyOn("aws"),
  "gcp.ssh_proxy_command": proxyOn("gcp"),
  "azure.ssh_proxy_command": proxyOn("azure"),
  "azure.storage_account": (config) => defaultAccount(config, { azure: { subscription: () => "a" } }),
  "slurm.provision_timeout": (config) => queueWaitSeconds(config, false),
  "kubernetes.provision_timeout": waitFor({}),
  "kubernetes.kueue.admission_timeout": waitFor({ schedulingGates: [{ name: "gate" }] }),
  "jobs.keep_unsent_seconds": (config) =>
    secondsToKeep({ work: { config }, task: { attempt: { sent: true } } }, { code: "upload_failed" }),
  "ssh.include_in_user_config": async (config) => {
    const userHome = scratch();
    vi.stubEnv("HOME", userHome);
    const aliases = new SshAliases(scratch(), { find() {}, get() {} }, "cli");
    await aliases.add({
      name: "c",
      status: "UP",
      fleet: { state: "created", config, allocation: ALLOCATION },
    });
    vi.unstubAllEnvs();
    return existsSync(join(userHome, ".ssh/config"));
  },
};

/** Their effects take a job, a download or a host to see. */
const LEFT_TO_OTHERS = [
  // test/cli/planning.test.ts fetches prices from it. The launches below read theirs from `catalog.dir`.
  ...["catalog.dir", "catalog.mirror"],
  // test/unit/task/none-ignored.test.ts, on each provider.
  "docker.run_options",
  // test/sim/none-ignored.test.ts.
  ...["jobs.autodown_seconds", "jobs.retention_days", "jobs.silence_seconds"],
  // test/cli/proxy.test.ts receives it.
  "jobs.webhook",
  // test/beds/ssh-provider.test.ts.
  ...["provision.ssh_timeout", "runtime.node_mirror"],
];

/** Some keys are valid, or mean something, only beside another. Those that are refused take their section with them. */
const SECTIONS: Record<string, object> = {
  logs: { store: "aws" },
  dws: { enabled: true },
  auto_mounts: [{ volume_name: "a", mount_paths: ["/a"] }],
  managed_instance_group: { run_duration: 1 },
};
const GPU = { accelerators: "L4" };
/** What a launch must have for a key to matter, and a value that it can use. */
const NEEDS: Record<string, { resources?: object; beside?: object; value?: unknown }> = {
  "local.accelerators": { resources: { accelerators: "here" } },
  "slurm.pricing.accelerators": { resources: GPU },
  "slurm.gpu_partition_map": { resources: GPU },
  "kubernetes.pricing.accelerators": { resources: GPU },
  "kubernetes.autoscaler": { resources: { cpus: 700 } },
  "kubernetes.ports": { resources: { ports: 80 } },
  "kubernetes.custom_metadata": { value: { a: "b" } },
  "kubernetes.pod_config": { value: { hostname: "a" } },
  "gcp.force_enable_external_ips": { beside: { gcp: { use_internal_ips: true } } },
  "kubernetes.provision_timeout": { value: 700 },
  ...Object.fromEntries(BUILT.map((cloud) => [`${cloud}.ssh_proxy_command`, { value: "nc %h %p" }])),
  "aws.post_provision_runcmd": { value: "echo other" },
  "azure.use_internal_ips": { beside: { azure: { vpc_name: "lab-net" } } },
  "azure.subnet_names": { beside: { azure: { vpc_name: "lab-net" } }, value: "b" },
  "azure.vpc_name": { value: "lab-net" },
  "azure.resource_group_vm": { value: "lab" },
};
const MAP_KEYS: Record<string, string> = {
  workspaces: "default",
  accelerators: "L4",
  gpu_partition_map: "L4",
  custom_metadata: "labels",
  pod_config: "spec",
  sbatch_options: "qos",
};
const keyAt = (map: string) =>
  map === "local.accelerators" ? "here" : (MAP_KEYS[map.split(".").at(-1)] ?? "here");

/** Without the workspace, the context, the cluster or the partition, whose settings are merged before any is read. */
const nameOf = ({ path }: Leaf) =>
  path.join(".").replace(/^workspaces\.\*\.|\w+_configs\.\*\.|\.(\*|\[\])/g, "");
const cloudOf = ({ path }: Leaf) => (path[0] === "workspaces" ? path[2] : path[0]);

function layerOf(settings: unknown) {
  try {
    return fileLayer({ file: "config.yaml", text: JSON.stringify(settings) }, "aloft");
  } catch (error) {
    if (error instanceof AloftError) return undefined;
    throw error;
  }
}

/** `outcomeOf` gives all that can be seen of some settings, for a task with some resources. */
async function hasEffect(leaf: Leaf, outcomeOf: (config: Config, resources: object) => Promise<string>) {
  const { path } = leaf;
  const { resources = {}, beside = {}, value } = NEEDS[nameOf(leaf)] ?? {};
  const depth = path.findIndex((step) => step in SECTIONS);
  const base = depth < 0 ? beside : withValue({}, path.slice(0, depth + 1), SECTIONS[path[depth]], keyAt);
  const probe = PROBES[nameOf(leaf)] ?? PROBES[path[0]];
  const see = async (config: Config) =>
    probe ? JSON.stringify(await probe(config)) : outcomeOf(config, resources);
  const usual = await see(beside);
  for (const sample of value === undefined ? samplesOf(leaf) : [value]) {
    const layer = layerOf(withValue(base, path, sample, keyAt));
    if (layer && (layer.warnings.length > 0 || (await see(layer.config)) !== usual)) return true;
  }
  return false;
}

async function idleKeys(leaves: Leaf[], outcomeOf: Parameters<typeof hasEffect>[1]): Promise<string[]> {
  const names = new Set<string>();
  // `all` is the default, and the list that such a key also takes is a leaf of its own.
  for (const leaf of leaves.filter((one) => samplesOf(one).join() !== "all"))
    if (!(await hasEffect(leaf, outcomeOf))) names.add(nameOf(leaf));
  return [...names].sort();
}

const LEAVES = leavesOf(configSchema);

test.for(BUILT)(
  "each key of %s changes what a launch asks for, is refused, or gives a warning",
  async (cloud) => {
    const launch = await requestsOn(cloud);
    const seen = new Map<string, string>();
    const outcomeOf = async (config: Config, resources: object) => {
      // Kubernetes reads its four levels of settings only through these, so one launch serves for them all.
      const isMerged = cloud === "kubernetes";
      const key = JSON.stringify([
        isMerged
          ? [
              settingsOf(config, "here"),
              allowedContexts(config),
              config.workspaces?.default?.kubernetes?.disabled,
            ]
          : config,
        resources,
      ]);
      const task = taskOf(JSON.stringify({ resources: { ...resources, cloud } }));
      if (!seen.has(key)) seen.set(key, JSON.stringify(await launch(task, config)));
      return seen.get(key);
    };
    // The first launch also makes what all clusters share.
    await launch(taskOf(`resources: {cloud: ${cloud}}`));
    const leaves = LEAVES.filter((leaf) => cloudOf(leaf) === cloud);
    expect(await idleKeys(leaves, outcomeOf)).toEqual([]);
    // Otherwise chance would pass for an effect.
    expect(await outcomeOf({}, { ports: [] })).toBe(await outcomeOf({}, {}));
  },
);

test("each other key changes what a node is told, stops a launch, or gives a warning", async () => {
  // A launch on a cloud that is not built is refused whole, so its settings are never in play.
  const leaves = LEAVES.filter((leaf) => ![...CLOUDS, ...STORAGE_CLOUDS].includes(cloudOf(leaf)));
  const refusals = async (config: Config) => unhonouredKeys(config, "local").join();
  expect(await idleKeys(leaves, refusals)).toEqual(LEFT_TO_OTHERS);
});
