// Nodes outlive the version that made them. These are format 1's files, with none of the optional fields: never edit them.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Autostop } from "../../../src/agent/autostop.ts";
import { readRecords } from "../../../src/agent/buckets/mount-record.ts";
import { readRecord, recordPath } from "../../../src/agent/container/record.ts";
import { inspectNode, removeNode } from "../../../src/agent/host/nodes.ts";
import { NODE_FORMAT, nodeLayout, readManifest, writeManifest } from "../../../src/agent/node-folder.ts";
import { JobQueue } from "../../../src/agent/queue/job-queue.ts";
import { JobStore } from "../../../src/agent/queue/job-store.ts";
import { SettingsFile } from "../../../src/agent/settings.ts";
import { writeState } from "../../../src/agent/state-file.ts";
import { Step } from "../../../src/agent/steps/step.ts";
import { ThisNode } from "../../../src/agent/this-node.ts";
import { Usage } from "../../../src/agent/usage.ts";
import { cases } from "../../support/properties.ts";
import { scratch } from "../../support/scratch.ts";
import { until } from "../../support/until.ts";

const MANIFEST = {
  ...{
    format: 1,
    id: "stored-node",
    owner: null,
    hostname: "host",
    starts: 1,
    cpus: 2,
    inheritBashrc: false,
  },
  ...{ gpus: null, devices: [], hostGpuCount: 0, ledger: "/nonexistent", listenAddress: "127.0.0.1" },
};
const SETTINGS = {
  membership: { index: 0, secret: "s".repeat(32), ssh: { hostKey: "h", authorizedKey: "a" } },
  ...{ port: null, sshPort: 2222, mounts: ["/data"], peers: { cluster: "c", nodes: [{ ip: "10.0.0.1" }] } },
  topology: {
    cluster: { cluster_name: "c", cloud: "local", region: null, zone: null },
    nodes: [{ ip: "10.0.0.1", port: null, cpus: 2, devices: [] }],
    workerSilenceSeconds: 60,
  },
  autostop: { idleMinutes: 5, down: true, waitFor: "jobs_and_ssh" },
  hooks: [{ run: "true", events: ["stop", "preemption", "down"], timeoutSeconds: 60 }],
  idle: { since: 1e12, epoch: "boot/1" },
  retiring: { event: "stop", hooksBegun: true, starts: 0 },
};
const JOB = {
  header: {
    ...{ submissionId: "s", name: null, user: { id: "0", name: "u" }, nodes: 1, metadata: {} },
    accelerator: { name: "L4", count: 0.5 },
  },
  scripts: { setup: null, run: "true", variables: [["A", "b"]] },
  ...{ id: 1, hasSetup: false, status: "FAILED", epoch: "boot/1", phase: "run", exitCodes: [3] },
  ...{ submittedAt: 1e12, startedAt: 1e12, endedAt: 1e12, slots: [{ node: 0, devices: [0], share: 0.5 }] },
  failure: { class: "task", message: "It failed." },
  ...{ cancelRequest: null, isLogComplete: true, isSettled: true },
};
const LOGIN = { kind: "keys", accessKeyId: "id", secretAccessKey: "key" };
const STORE = { api: "s3", endpoint: null, region: "us-east-1", login: LOGIN };
const MOUNT = {
  attachment: {
    access: { url: "s3://data", bucket: "data", store: STORE, expiresAt: null },
    ...{ destination: "~/out", subPath: "", mode: "MOUNT_CACHED", readOnly: false, options: {} },
  },
  ...{ path: "/home/out", inView: null, patienceSeconds: 600, socket: "/rclone.sock" },
  run: { process: "1 boot 2", epoch: "boot/1", settings: "digest" },
};
const CONTAINER = { name: "aloft-stored-node", docker: ["docker"], isMade: true };

function storedNode(changes = {}) {
  const records = {
    "node.json": MANIFEST,
    "settings.json": SETTINGS,
    "jobs/1.json": JOB,
    "steps/1-run/step.json": { log: "/run.log", epoch: "boot/1" },
    "buckets/0123/mount.json": MOUNT,
    "container.json": CONTAINER,
    ...changes,
  };
  const files = Object.entries(records).map(([name, value]) => [
    `node/.aloft-node/${name}`,
    JSON.stringify(value),
  ]);
  return nodeLayout(join(scratch(Object.fromEntries(files)), "node"));
}

const readAll = (layout) => [
  readManifest(layout.home),
  new SettingsFile(layout.settings).current,
  new JobStore(layout.jobs).get(1),
  readRecords(layout)[0]?.record,
];

test("a node of format 1 is read with nothing lost", () => {
  const layout = storedNode();
  expect(readAll(layout)).toMatchObject([MANIFEST, SETTINGS, JOB, MOUNT]);
  expect(readRecord(recordPath(layout.home, true))).toMatchObject(CONTAINER);
  expect(new Step(new ThisNode(layout.home), "1-run").log().path).toBe("/run.log");
});

test("a node of a later format is not run, but is listed and can be removed", async () => {
  const { home } = storedNode({ "node.json": { ...MANIFEST, format: NODE_FORMAT + 1 } });
  expect(() => new ThisNode(home)).toThrow("belongs to a newer version of Aloft");
  expect(inspectNode(home).state).toBe("running");
  await removeNode(home);
  expect(inspectNode(home)).toBeUndefined();
});

test("records that are cut short or zeroed at any point are read from their copies", () => {
  const layout = storedNode();
  const paths = [
    layout.manifest,
    layout.settings,
    join(layout.jobs, "1.json"),
    join(layout.buckets, "0123/mount.json"),
  ];
  const wholes = paths.map((path) => readFileSync(path));
  for (const [index, path] of paths.entries()) writeState(path, JSON.parse(wholes[index]));
  const property = fc.property(fc.nat(), fc.boolean(), (point, isZeroed) => {
    for (const [index, whole] of wholes.entries()) {
      const end = point % whole.length;
      writeFileSync(paths[index], isZeroed ? Buffer.from(whole).fill(0, end) : whole.subarray(0, end));
    }
    expect(readAll(layout)).toMatchObject([MANIFEST, SETTINGS, JOB, MOUNT]);
  });
  fc.assert(property, cases(40));
});

test("a job of an earlier boot, whose clock ran ahead, does not put off an autostop", () => {
  const { home, jobs } = storedNode({
    "settings.json": { ...SETTINGS, retiring: null },
    "jobs/1.json": { ...JOB, endedAt: Date.now() + 86_400_000 },
  });
  const head = { node: new ThisNode(home), store: new JobStore(jobs) };
  const { firesInSeconds } = new Autostop(head, new JobQueue(head), new Usage(), {}).report();
  expect(firesInSeconds).toBeGreaterThan(0);
  expect(firesInSeconds).toBeLessThanOrEqual(300);
});

test("a node that stopped itself does not do so again before its start is over", () => {
  const policy = { autostop: { ...SETTINGS.autostop, idleMinutes: 0 }, hooks: [] };
  const { home, jobs } = storedNode({ "settings.json": { ...SETTINGS, ...policy } });
  const head = { node: new ThisNode(home), store: new JobStore(jobs) };
  const autostop = new Autostop(head, new JobQueue(head), new Usage(), {});
  expect(autostop.report().retiring).toBe(null);
  expect(autostop.report().firesInSeconds).toBeGreaterThan(500);
  expect(autostop.report().firesInSeconds).toBeLessThan(610);

  autostop.setPolicy(policy);
  expect(autostop.report().firesInSeconds).toBeLessThanOrEqual(3);
});

test("a node that was told of a stop gives each start time, until one is over; a reboot gets none", () => {
  const policy = { autostop: { ...SETTINGS.autostop, idleMinutes: 1 }, hooks: [] };
  const { home, jobs } = storedNode({ "settings.json": { ...SETTINGS, ...policy, retiring: null } });
  function boot(starts) {
    writeManifest(home, { ...readManifest(home), starts });
    const head = { node: new ThisNode(home), store: new JobStore(jobs) };
    return new Autostop(head, new JobQueue(head), new Usage(), {});
  }
  boot(1).expectStart();
  expect(boot(1).report().firesInSeconds).toBeLessThanOrEqual(60);
  expect(boot(2).report().firesInSeconds).toBeGreaterThan(500);
  expect(boot(3).report().firesInSeconds).toBeGreaterThan(500);

  boot(3).setPolicy(policy);
  expect(boot(4).report().firesInSeconds).toBeLessThanOrEqual(60);
});

test("a start keeps its time when the node turns busy and idle again", async () => {
  const policy = { autostop: { ...SETTINGS.autostop, idleMinutes: 1 }, hooks: [] };
  const { home, jobs } = storedNode({ "settings.json": { ...SETTINGS, ...policy } });
  const head = { node: new ThisNode(home), store: new JobStore(jobs), workers: { all: () => [] } };
  const usage = new Usage();
  const autostop = new Autostop(head, new JobQueue(head), usage, {});
  const resets = vi.spyOn(head.node.settings, "updateIfPossible");
  usage.add("transfers", 1);
  void autostop.keepWatching();
  await until(() => resets.mock.calls.length === 1);
  usage.add("transfers", -1);
  await until(() => resets.mock.calls.length === 2);
  expect(autostop.report().firesInSeconds).toBeGreaterThan(500);
  autostop.setPolicy({ autostop: null, hooks: [] });
});
