// Every key of the config must do something, or say that it does not. A new one fails here until that is shown.
import { existsSync, readFileSync } from "node:fs";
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
import * as aws from "../../../src/providers/aws/settings.ts";
import * as azure from "../../../src/providers/azure/settings.ts";
import { instanceSpec } from "../../../src/providers/gcp/instance-spec.ts";
import { refusalOfRequest } from "../../../src/providers/gcp/refusals.ts";
import { usableReservations } from "../../../src/providers/gcp/reservations.ts";
import { podManifest } from "../../../src/providers/kubernetes/pod-manifest.ts";
import * as kubernetes from "../../../src/providers/kubernetes/settings.ts";
import { localHardware } from "../../../src/providers/local/hardware.ts";
import { REGISTRATIONS } from "../../../src/providers/registry.ts";
import * as slurm from "../../../src/providers/slurm/settings.ts";
import { Hosts } from "../../../src/providers/ssh/hosts.ts";
import { allLabels } from "../../../src/providers/vm/labels.ts";
import { loginFor } from "../../../src/providers/vm/settings.ts";
import { SshAliases } from "../../../src/server/ssh/aliases.ts";
import { CLOUDS, STORAGE_CLOUDS } from "../../../src/task/clouds.ts";
import { resources } from "../../support/resource-request.ts";
import { type Leaf, leavesOf, samplesOf, withValue } from "../../support/schema-leaves.ts";
import { scratch } from "../../support/scratch.ts";

const BUILT = REGISTRATIONS.map(({ name }) => name);
const MACHINE = { cpus: 2, memoryGb: 4, accelerator: null };
const ALLOCATION = {
  ...{ id: "1", installation: "i", clusterName: "c", nameOnCloud: "c-1", nodes: 1, labels: {} },
  offer: { ...MACHINE, instanceType: "n1-standard-2", region: "here", zone: "here-a", hourlyCost: 1 },
};
const ANY_LABELS = { maxCount: 50, key: /./, value: /./, description: "" };
const onSlurm = (config: Config, machine) => slurm.hourlyCost(config, "here", "here", machine);
const inContext = (config: Config) => kubernetes.settingsOf(config, "here");

/** What a launch refuses, and what it asks of a provider. */
const EFFECTS: ((config: Config) => unknown)[] = [
  ...BUILT.map((cloud) => (config) => [isAllowed(config, cloud), unhonouredKeys(config, cloud)]),
  ...(["aws", "gcp", "azure"] as const).map((cloud) => (config) => [
    allLabels(ALLOCATION, config, cloud, ANY_LABELS),
    loginFor(config, cloud, "here", "user"),
  ]),
  aws.refuseUnhonoured,
  (config) => [aws.settingsOf(config, "c"), aws.loginOf(config, "here")],
  azure.admitSettings,
  (config) => [azure.usersGroup(config), azure.usersIdentity(config, "c")],
  (config) => refusalOfRequest(resources({}), config, "project"),
  kubernetes.allowedContexts,
  (config) => kubernetes.whyUnhonoured(inContext(config), "here"),
  (config) => kubernetes.namedServiceAccount(inContext(config)),
  (config) =>
    podManifest({ allocation: ALLOCATION, settings: inContext(config), hosts: null, pullSecrets: [] }, 0),
  (config) => slurm.assertHonoured(config, "here"),
  (config) => [slurm.allowedClusters(config, ["here", "there"]), slurm.queueWaitSeconds(config, false)],
  (config) => [slurm.clusterSettings(config, "here"), slurm.sbatchOptions(config, "here", "here")],
  (config) => [onSlurm(config, MACHINE), onSlurm(config, { accelerator: { name: "here", count: 1 } })],
];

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
const GCP_BLUEPRINT = { network: {}, identity: {} };
const assembly = (config: Config) =>
  sentToNode(config, (world, cluster) => assemble(new Turn(world, "c", undefined, cluster)));
const mounting = (config: Config) =>
  sentToNode(config, (world, cluster) => attachBuckets(world, cluster, [CACHED_MOUNT]));

/** Dearer looks, each taken only for the keys under its name. */
const PROBES: Record<string, (config: Config) => unknown> = {
  local: (config) => localHardware({ local: { accelerators: {}, ...config.local } }),
  gcp: (config) => instanceSpec(ALLOCATION, { config }, GCP_BLUEPRINT, 0, undefined),
  "gcp.force_enable_external_ips": ({ gcp }) => PROBES.gcp({ gcp: { ...gcp, use_internal_ips: true } }),
  "gcp.prioritize_reservations": async (config) => {
    const api = { project: "p", compute: String, pages: vi.fn(async () => []) };
    await usableReservations(api, config);
    return api.pages.mock.calls.length;
  },
  data: mounting,
  provision: assembly,
  runtime: async (config) => [await assembly(config), await mounting(config)],
  "jobs.keep_unsent_seconds": (config) =>
    secondsToKeep({ work: { config }, task: { attempt: { sent: true } } }, { code: "upload_failed" }),
  "ssh.allowed_node_pools": (config) =>
    new Hosts(scratch({ "ssh_node_pools.yaml": "lab: {hosts: [a]}" })).pools(config).length,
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

/** Keys whose effect takes a cloud, a cluster or a job to see, by the test that sets them there. */
const SHOWN_IN: Record<string, string[]> = {
  "beds/aws-settings.test.ts": ["aws.prioritize_reservations", "aws.specific_reservations"],
  "unit/azure/supplied.test.ts": [
    "azure.prioritize_reservations",
    "azure.specific_reservations",
    "azure.security_group_name",
    "azure.vpc_name",
  ],
  "unit/storage.test.ts": ["azure.storage_account"],
  "unit/gcp/compute.test.ts": ["gcp.specific_reservations", "gcp.subnet_names"],
  "unit/gcp/login.test.ts": ["workspaces.gcp.project_id"],
  "support/gcp/account.ts": ["catalog.dir"],
  "cli/planning.test.ts": ["catalog.mirror"],
  "beds/docker.test.ts": ["docker.run_options"],
  "sim/jobs.test.ts": ["jobs.autodown_seconds", "jobs.silence_seconds"],
  "cli/jobs-commands.test.ts": ["jobs.retention_days"],
  "cli/proxy.test.ts": ["jobs.webhook"],
  "unit/kubernetes/offers.test.ts": [
    "kubernetes.autoscaler",
    "kubernetes.pricing.accelerators",
    "kubernetes.pricing.cpu",
    "kubernetes.pricing.memory",
  ],
  "unit/kubernetes/verdicts.test.ts": ["kubernetes.provision_timeout"],
  "beds/kubernetes-clusters.test.ts": ["kubernetes.kueue.admission_timeout", "kubernetes.ports"],
  "beds/kubernetes-conformance.test.ts": ["kubernetes.namespace"],
  "beds/ssh-provider.test.ts": ["provision.ssh_timeout", "runtime.node_mirror"],
};

/** Some keys are valid, or mean something, only beside another. Those that are refused take their section with them. */
const BASE = { kubernetes: { allowed_contexts: ["here"] } };
const BESIDE: Record<string, object> = {
  logs: { store: "aws" },
  dws: { enabled: true },
  auto_mounts: [{ volume_name: "a", mount_paths: ["/a"] }],
  managed_instance_group: { run_duration: 1 },
};

async function outcomeOf(settings: unknown, effects: typeof EFFECTS): Promise<string | undefined> {
  const attempt = async (work: () => unknown) => {
    try {
      return await work();
    } catch (error) {
      if (error instanceof AloftError) return error;
      throw error;
    }
  };
  const layer = await attempt(() =>
    fileLayer({ file: "config.yaml", text: JSON.stringify(settings) }, "aloft"),
  );
  if (layer instanceof AloftError) return undefined;
  const results = [];
  for (const effect of effects) results.push(await attempt(() => effect(layer.config)));
  return JSON.stringify([layer.warnings, results], (_, value) => (value instanceof Map ? [...value] : value));
}

const usualOutcomes = new Map<unknown, string | undefined>();

async function hasEffect(leaf: Leaf): Promise<boolean> {
  const { path } = leaf;
  const keyAt = (map: string) => (map === "workspaces" ? "default" : "here");
  const depth = path.findIndex((step) => step in BESIDE);
  const base = depth < 0 ? BASE : withValue(BASE, path.slice(0, depth + 1), BESIDE[path[depth]], keyAt);
  const probe = PROBES[nameOf(leaf)] ?? PROBES[path[0]];
  const effects = probe ? [...EFFECTS, probe] : EFFECTS;
  if (!usualOutcomes.has(probe)) usualOutcomes.set(probe, await outcomeOf(BASE, effects));
  for (const value of samplesOf(leaf)) {
    const outcome = await outcomeOf(withValue(base, path, value, keyAt), effects);
    if (outcome !== undefined && outcome !== usualOutcomes.get(probe)) return true;
  }
  return false;
}

/** Without the workspace or the context, whose settings are merged before any is read. */
const nameOf = ({ path }: Leaf) =>
  path.join(".").replace(/^workspaces\.\*\.(?=kubernetes)|context_configs\.\*\.|\.(\*|\[\])/g, "");

/** A launch on such a cloud is refused whole, so its settings are never in play. */
function isOfUnbuiltCloud({ path }: Leaf): boolean {
  const cloud = path[0] === "workspaces" ? path[2] : path[0];
  return [...CLOUDS, ...STORAGE_CLOUDS].includes(cloud) && !BUILT.includes(cloud);
}

async function unshown(leaves: Leaf[]): Promise<string[]> {
  const names = new Set<string>();
  // `all` is the default, and the list that such a key also takes is a leaf of its own.
  for (const leaf of leaves.filter((one) => samplesOf(one).join() !== "all"))
    if (!isOfUnbuiltCloud(leaf) && !(await hasEffect(leaf))) names.add(nameOf(leaf));
  return [...names].sort();
}

test("each key changes a request, is refused, gives a warning, or is set by a test of its own", async () => {
  expect(await unshown(leavesOf(configSchema))).toEqual(Object.values(SHOWN_IN).flat().sort());
});

test.for(Object.entries(SHOWN_IN))("%s sets the keys that are left to it", ([file, keys]) => {
  const text = readFileSync(new URL(`../../${file}`, import.meta.url), "utf8");
  const isSet = (key: string) => new RegExp(`\\b${key.split(".").at(-1)}["']?[:=]`).test(text);
  expect(keys.filter((key) => !isSet(key))).toEqual([]);
});
