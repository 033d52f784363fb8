// What a cluster that exists refuses, keeps and warns of.
import { expect, test } from "vitest";
import { demandOn } from "../../../src/clusters/demand.ts";
import { settingsAtStart, settingsWhileUp } from "../../../src/clusters/kept-settings.ts";
import { noEffectInExec, noEffectOfResources, noEffectOfSettings } from "../../../src/clusters/no-effect.ts";
import { assertCanResize } from "../../../src/clusters/resize.ts";
import { Providers, REGISTRATIONS } from "../../../src/providers/registry.ts";
import { scratch } from "../../support/scratch.ts";
import { taskOf } from "../task/support.ts";

function clusterOf(cloud, text = "run: a", { offer = {}, allocation = {}, fleet = {} } = {}) {
  const task = taskOf(text);
  const [resources] = task.resources;
  const machine = {
    cloud,
    region: "here",
    instanceType: "m",
    cpus: 4,
    memoryGb: 16,
    hourlyCost: 2,
    ...offer,
  };
  const made = { nodes: task.numNodes, offer: machine, resources, volumes: task.volumes, notes: null };
  return {
    ...{ name: "c", demand: task, autostop: task.autostop, hooks: task.hooks, ports: resources.ports },
    fleet: { config: task.config, resources, allocation: { ...made, ...allocation }, ...fleet },
  };
}

const BEST = "resources: {network_tier: best}";
const IMAGE = "resources: {image_id: 'docker:lab/a'}";
const loginTo = (server) =>
  `envs: {SKYPILOT_DOCKER_USERNAME: a, SKYPILOT_DOCKER_PASSWORD: b, SKYPILOT_DOCKER_SERVER: ${server}}`;
const volumeThatIs = (mode) => `volumes: {/data: {size: 1, config: {access_mode: ${mode}}}}`;
const host = { address: "a", user: null, identityFile: null, port: null };
const lonelySeat = { index: 0, host, internalIp: "127.0.0.1", externalIp: "a" };
const PRIVATE = clusterOf("local", IMAGE, { fleet: { registry: "a.test" } });

test.for([
  ["keeps the nodes that it was given", clusterOf("slurm")],
  [
    "a TPU's slices",
    clusterOf("gcp", "run: a", {
      offer: { accelerator: { name: "tpu-v2-8", count: 1 }, instanceType: "TPU-VM" },
    }),
  ],
  ["Kueue admits", clusterOf("kubernetes", "config: {kubernetes: {quota: {queue: q}}}")],
  ["is ReadWriteOnce", clusterOf("kubernetes", volumeThatIs("ReadWriteOnce"))],
  ["placed together, once", clusterOf("aws", BEST)],
  ["in no availability set", clusterOf("azure", BEST)],
  [
    "no address that other hosts can reach",
    clusterOf("ssh", "run: a", { allocation: { notes: { seats: [lonelySeat] } } }),
  ],
  ["with a login to a.test", PRIVATE],
  ["with a login to a.test", PRIVATE, loginTo("b.test")],
  ["with no login", clusterOf("local", IMAGE), loginTo("b.test")],
])("a growth is refused: %s", async ([reason, cluster, text = "run: a"]) => {
  const world = { providers: new Providers(REGISTRATIONS, { home: scratch() }) };
  await expect(assertCanResize(world, cluster, taskOf(text, { num_nodes: 3 }))).rejects.toThrow(reason);
  await assertCanResize(world, cluster, taskOf(text, { num_nodes: 1 }));
});

test.for([
  [clusterOf("kubernetes", volumeThatIs("ReadWriteMany")), "run: a"],
  [clusterOf("azure", `${BEST}\nnum_nodes: 2`), "run: a"],
  [PRIVATE, loginTo("a.test")],
])("the like of that is let through (%#)", async ([cluster, text]) => {
  const world = { providers: new Providers(REGISTRATIONS, { home: scratch() }) };
  await expect(assertCanResize(world, cluster, taskOf(text, { num_nodes: 3 }))).resolves.toBeUndefined();
});

test("a job gets no node that is leaving, and no plain folder for a disk", () => {
  const cluster = clusterOf("aws", "num_nodes: 2", { fleet: { surplus: { from: 1 } } });
  expect(() => demandOn(cluster, taskOf("num_nodes: 2"))).toThrow("does not fit");
  expect(() => demandOn(cluster, taskOf("resources: {volumes: [{path: /a}]}"))).toThrow(
    "`resources.volumes`",
  );
});

const WHOLE = `
resources: {cpus: 4, memory: 4x, disk_size: 512, ephemeral_storage: 9, labels: {a: b}, max_hourly_cost: 2, autostop: 9, ports: 80}
config: {hooks: [{run: save}], gcp: {vpc_name: lab}}`;
const namesIn = (warnings) =>
  warnings
    .join()
    .split(" no effect")[0]
    .match(/(?<=`)[\w.]+(?=`)/g) ?? [];

test("a task is warned of what the cluster lacks, and the cluster's own task of nothing", () => {
  const [own, bare] = [
    clusterOf("gcp", WHOLE),
    clusterOf("gcp", "run: a", { offer: { cpus: 2, memoryGb: 4, hourlyCost: 3 } }),
  ];
  const task = taskOf(WHOLE);
  expect([...noEffectOfResources(own, task), ...noEffectInExec(own, task)]).toEqual([]);
  expect(namesIn(noEffectOfResources(bare, task)).join(" ")).toBe(
    "cpus memory disk_size ephemeral_storage max_hourly_cost labels",
  );
  expect(namesIn(noEffectInExec(bare, task))).toEqual([
    "autostop",
    "config.hooks",
    "ports",
    "config.gcp.vpc_name",
  ]);
});

test("a cluster keeps what its machines were made with, takes up the rest, and says which is which", () => {
  const config = {
    aws: { vpc_name: "lab", ssh_proxy_command: "old" },
    runtime: { worker_silence_seconds: 9 },
  };
  const { fleet } = clusterOf("aws", "run: a", { fleet: { config } });
  const wanted = {
    aws: { disk_encrypted: true, ssh_proxy_command: "new", capabilities: ["compute"] },
    gcp: { vpc_name: "other" },
    runtime: { rclone_mirror: "http://mirror" },
  };
  const unused = (config) => namesIn(noEffectOfSettings("c", { ...fleet, config }, wanted));

  const running = settingsWhileUp(fleet, wanted);
  expect(running).toEqual({ ...config, runtime: { ...config.runtime, ...wanted.runtime } });
  expect(unused(running)).toEqual(["aws.disk_encrypted", "aws.ssh_proxy_command"]);
  const started = settingsAtStart(fleet, wanted);
  expect(started.aws).toEqual({ vpc_name: "lab", ssh_proxy_command: "new", capabilities: ["compute"] });
  expect(unused(started)).toEqual(["aws.disk_encrypted"]);
});
