import { mkdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { jobLines } from "../support/gates.ts";
import { managed } from "../support/managed.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { image, kubectl, kubeUser, NODE, namespace, SMALL } from "./kubernetes-bed.ts";
import { FAULTS, faultProxy } from "./kubernetes-proxy.ts";

/** The bed has no provisioner, so a class is some folders of the node. Its name is the namespace's. */
async function storageClass({ name }, disks, volumeBindingMode = "Immediate") {
  const folders = disks.map(() => scratch());
  const metadata = { labels: { test: name } };
  const onTheNode = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: [NODE] }] };
  const volumes = disks.map((accessModes, index) => ({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { ...metadata, name: `${name}-${index}` },
    spec: {
      storageClassName: name,
      capacity: { storage: "1Gi" },
      accessModes,
      // Unlike a `hostPath`, this kind honours `fsGroup`, as disks do.
      local: { path: folders[index] },
      nodeAffinity: { required: { nodeSelectorTerms: [onTheNode] } },
    },
  }));
  const kind = { apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { ...metadata, name } };
  const items = [{ ...kind, provisioner: "kubernetes.io/no-provisioner", volumeBindingMode }, ...volumes];
  onTestFinished(() => kubectl("delete", "pv,storageclass", "-l", `test=${name}`, "--wait=false"));
  await kubectl("apply", "-f", "-", { apiVersion: "v1", kind: "List", items });
  return folders;
}

function volumeUser(space, options) {
  const user = kubeUser(space, options);
  let files = 0;
  const file = (content) => {
    const name = `${files++}.yaml`;
    writeFiles(user.project, { [name]: stringify(content) });
    return name;
  };
  const claimFile = (name, config, more) =>
    file({
      name,
      type: "k8s-pvc",
      size: "1Gi",
      config: { storage_class_name: space.name, ...config },
      ...more,
    });
  const list = () => user.json(["volumes", "ls"]);
  return {
    ...user,
    file,
    claimFile,
    list,
    apply: (...args) => user.json(["volumes", "apply", "-y", ...args]),
    volume: async (name) => (await list()).find((volume) => volume.name === name),
    async failure(...args) {
      const { code, stdout, stderr } = await user.run(args);
      expect(code, stdout + stderr).toBe(1);
      return stderr;
    },
  };
}

const claimNames = async (space) => (await space.get("pvc")).map(({ metadata }) => metadata.name);
const usersClaim = (space, name, mode, labels = {}) =>
  space.apply({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { name, labels },
    spec: { storageClassName: space.name, accessModes: [mode], resources: { requests: { storage: "1Gi" } } },
  });

test("a claim is made, mounted in its own namespace, kept through down, and deleted only when free", async () => {
  const [usual, space] = await Promise.all([namespace(), namespace()]);
  const [disk] = await storageClass(space, [["ReadWriteOnce"], ["ReadWriteMany"]], "WaitForFirstConsumer");
  const user = volumeUser(usual, {
    contexts: { other: { namespace: usual.name } },
    kubernetes: { allowed_contexts: "all" },
  });
  const spec = user.claimFile(
    "My_data",
    { namespace: space.name, storage_class_name: space.name },
    { labels: { team: "a" } },
  );
  const declined = await user.run(["volume", "apply", spec], { input: "n\n" });
  expect([declined.code, declined.stderr]).toEqual([
    1,
    expect.stringContaining("Proceed to create volume My_data"),
  ]);
  expect([await user.list(), await claimNames(space)]).toEqual([[], []]);

  const made = await user.apply(spec);
  expect(made).toMatchObject({ status: "READY", size: "1", region: "bed", deletes_data: true });
  expect((await user.apply(spec)).id).toBe(made.id);
  expect(await space.get("pvc")).toMatchObject([
    { metadata: { name: made.name_on_cloud, labels: { team: "a" } } },
  ]);
  expect(await user.failure("volumes", "apply", "-y", spec, "--size", "2Gi")).toContain(
    "`size` is 2, and the volume has 1",
  );

  const task = user.file({
    volumes: { "/data": "My_data", "~/a b/it's": { name: "My_data", sub_path: "runs/7" } },
    run: `echo kept > ~/"a b/it's/note"; cat /data/runs/7/note`,
  });
  expect(await user.refusal("--infra", "local", task)).toContain(
    "is on Kubernetes (bed), so a task on Local cannot",
  );
  expect(await user.refusal("--infra", "k8s/other", task)).toContain("a task on Kubernetes (other) cannot");
  expect(await user.refusal("--num-nodes", "2", task)).toContain("is ReadWriteOnce, so the task's 2 nodes");
  expect(jobLines((await user.launch(task)).stdout)).toEqual(["kept"]);
  expect(readFileSync(join(disk, "runs/7/note"), "utf8")).toBe("kept\n");
  expect(await user.refusal("--resize", "--num-nodes", "2")).toContain("`--resize` cannot change cluster c");
  expect(await usual.pods()).toEqual([]);
  const ephemeral = { size: "1Gi", config: { storage_class_name: space.name, access_mode: "ReadWriteMany" } };
  const elsewhere = user.file({ volumes: { "/other": "My_data", "/scratch": ephemeral }, run: "true" });
  expect(await user.refusal(elsewhere)).toContain("does not have what the task's `volumes` put at /other");

  const second = await user.ok(["launch", "-y", "-c", "d", ...SMALL, elsewhere]);
  expect(second.stderr).toContain("The new pod goes to the same node");
  const pod = (await space.pods()).find(({ metadata }) => metadata.name.startsWith("d-"));
  expect(JSON.stringify(pod.spec.affinity)).toContain(NODE);
  expect((await user.ok(["volumes", "ls", "-v"])).stdout).toMatch(
    /My_data .* 1Gi .* IN_USE .* c, d +False .* ReadWriteOnce/,
  );
  expect(await user.failure("volumes", "delete", "-y", "-p", "My*")).toContain(
    "in use by cluster c, cluster d",
  );

  await user.ok(["down", "-y", "c", "d"]);
  expect(await claimNames(space)).toEqual([made.name_on_cloud]);
  expect(await user.json(["sweep"])).toMatchObject({ orphans: [] });
  expect(await user.volume("My_data")).toMatchObject({ status: "READY", usedby_pods: [] });
  const deleted = await user.ok(["volumes", "delete", "My_data", "unknown"], { input: "\n" });
  expect(deleted.stderr).toMatch(/no volume named unknown.*Deleting My_data, data included/s);
  expect([await user.list(), await claimNames(space)]).toEqual([[], []]);
});

test("autodown with the server off takes the ephemeral claim, and never the user's or a host path", async () => {
  const space = await namespace();
  await storageClass(space, [["ReadWriteMany"], ["ReadWriteMany"]]);
  await usersClaim(space, "shared-1a2b", "ReadWriteMany", { "skypilot-name": "shared" });
  const folder = join(scratch(), "new");
  const user = volumeUser(space);
  const adopting = ["--type", "k8s-pvc", "--use-existing", "-n"];
  expect(await user.apply(...adopting, "shared")).toMatchObject({
    name_on_cloud: "shared-1a2b",
    config: { access_mode: "ReadWriteMany" },
    deletes_data: false,
  });
  expect(await user.failure("volumes", "apply", "-y", ...adopting, "shared-1a2b")).toContain(
    "as volume shared",
  );
  await user.apply(user.file({ name: "host", type: "k8s-hostpath", config: { host_path: folder } }));

  const config = { storage_class_name: space.name, access_mode: "ReadWriteMany" };
  const volumes = { "/shared": "shared", "/host": "host", "/scratch": { size: "1Gi", config } };
  const task = user.file({
    num_nodes: 2,
    volumes,
    run: "ls /scratch/early || exit; touch /scratch/$SKYPILOT_NODE_RANK; until [[ -e /scratch/0 && -e /scratch/1 ]]; do sleep 0.1; done; echo met > /host/note",
  });
  await user.launch(user.file({ volumes, run: "touch /scratch/early" }));
  await user.launch("--resize", task);
  const ephemeral = (await user.list()).find((volume) => volume.is_ephemeral);
  expect(ephemeral).toMatchObject({ status: "IN_USE", usedby_clusters: ["c"], usedby_pods: { length: 2 } });
  expect(await claimNames(space)).toEqual([ephemeral.name, "shared-1a2b"]);
  expect(await user.failure("volumes", "delete", "-y", ephemeral.name)).toContain("goes with its cluster");
  expect(await user.failure("volumes", "apply", "-y", ...adopting, ephemeral.name)).toContain("is ephemeral");

  await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
  await user.killServer();
  await space.untilEmpty();
  await until(async () => (await claimNames(space)).length === 1);
  const forgotten = await user.ok(["volumes", "delete", "--all"], { input: "y\n" });
  expect(forgotten.stderr).toContain("Forgetting host, shared, whose data stays");
  expect(await user.list()).toEqual([]);
  const [kept] = await space.get("pvc");
  expect([kept.metadata.name, kept.metadata.deletionTimestamp]).toEqual(["shared-1a2b", undefined]);
  expect(readFileSync(join(folder, "note"), "utf8")).toBe("met\n");
});

test("a job waits for a claim that another's pod has, holds it meanwhile, and finds its data after a recovery", async () => {
  const space = await namespace();
  await storageClass(space, [["ReadWriteOncePod"]]);
  await usersClaim(space, "solo", "ReadWriteOncePod");
  await space.apply({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: "theirs" },
    spec: {
      containers: [{ name: "main", image: image("pause") }],
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: "solo" } }],
    },
  });
  await space.kubectl("wait", "--for=condition=PodScheduled", "pod/theirs");
  const user = volumeUser(space);
  const jobs = managed(user);
  await user.apply(user.claimFile("solo", { cleanup_on_deletion: true }, { use_existing: true }));
  const deleting = ["volumes", "delete", "-y", "solo"];
  expect(await user.failure(...deleting)).toContain("in use by theirs");

  const run =
    "echo x >> /data/tries; echo try-$(wc -l < /data/tries); (( $(wc -l < /data/tries) > 1 )) || sleep 1000";
  const task = user.file({ volumes: { "/data": "solo" }, run });
  expect(await user.refusal(task)).toContain("is ReadWriteOncePod, and pod theirs has it");
  const id = await jobs.submit(...SMALL, task);
  await until(async () => JSON.stringify(await jobs.why(id)).includes("pod theirs has it"));
  expect(await user.failure(...deleting)).toContain(`in use by managed job ${id}`);
  expect(await space.pods()).toEqual([]);

  await space.kubectl("delete", "pod", "theirs", "--grace-period=1");
  await until(async () => (await jobs.log(id)).includes("try-1"));
  await space.kubectl("delete", "pods", "--all");
  expect(await jobs.done(id)).toMatchObject({ status: "SUCCEEDED", recovery_count: 1 });
  expect(await jobs.log(id)).toContain("try-2");
  expect((await user.ok(deleting)).stdout).toContain("is deleted, with the data in solo");
  expect(await claimNames(space)).toEqual([]);
});

test("the sweep removes a purged cluster with its ephemeral claim, and syncing and sweeping spare a volume", async () => {
  const [usual, space] = await Promise.all([namespace(), namespace()]);
  const [disk] = await storageClass(space, [["ReadWriteMany"], ["ReadWriteOnce"]]);
  writeFiles(disk, { "model.pt": "weights" });
  const proxy = await faultProxy();
  const user = volumeUser(usual, { login: proxy.login, files: { "code/train.py": "" } });
  const config = { storage_class_name: space.name };
  const volume = await user.apply(
    user.claimFile("data", { ...config, namespace: space.name, access_mode: "ReadWriteMany" }),
  );
  const volumes = { "~/sky_workdir/out": "data", "/scratch": { size: "1Gi", config } };
  const task = user.file({ workdir: "code", volumes, run: "ls train.py out/*" });
  const local = join(user.project, "code/out");
  mkdirSync(local);
  expect(jobLines((await user.launch(task)).stdout)).toEqual(["out/model.pt", "train.py"]);
  writeFiles(local, { "model.pt": "stale" });
  expect(await user.failure("exec", "c", task)).toMatch(/sky_workdir\/out", where a volume is mounted/);
  rmSync(local, { recursive: true });
  symlinkSync("/elsewhere", local);
  expect(await user.failure("exec", "c", task)).toContain("where a volume is mounted");
  rmSync(local);
  expect(jobLines((await user.ok(["exec", "c", task])).stdout)).toEqual(["out/model.pt", "train.py"]);

  proxy.spoil(/^DELETE .*pods/, FAULTS.answer(403));
  await user.ok(["down", "-y", "--purge", "c"]);
  expect(await user.failure("volumes", "delete", "-y", "data")).toMatch(/in use by c-\w+-head/);
  await user.ok(["sweep", "--remove", "-y"]);
  await until(async () => (await claimNames(space)).length === 1);
  expect(await user.list()).toMatchObject([{ id: volume.id, status: "READY" }]);
  expect(readFileSync(join(disk, "model.pt"), "utf8")).toBe("weights");
  await user.ok(["volumes", "delete", "-y", "data"]);
});

test("an image that is not root writes to Aloft's claim, and the owners of a user's files are left alone", async () => {
  const space = await namespace();
  const [, theirs] = await storageClass(space, [["ReadWriteOnce"], ["ReadWriteMany"]]);
  const user = volumeUser(space, {
    kubernetes: { pod_config: { spec: { securityContext: { runAsUser: 4321 } } } },
  });
  await usersClaim(space, "theirs", "ReadWriteMany");
  await user.apply("--type", "k8s-pvc", "--use-existing", "-n", "theirs");
  await user.apply(user.claimFile("data"));
  const volumes = { "/data": "data", "~/run": { name: "data", sub_path: "runs/7" } };
  const writing = await user.launch(user.file({ volumes, run: "touch /data/a ~/run/b" }));
  expect(writing.stderr).not.toContain("cannot write");

  const { gid, mode } = statSync(theirs);
  const reading = user.file({ volumes: { "/theirs": "theirs" }, run: "true" });
  const { stderr } = await user.ok(["launch", "-y", "-c", "d", ...SMALL, reading]);
  expect(stderr).toMatch(/cannot write to \/theirs.*fsGroup/);
  expect(statSync(theirs)).toMatchObject({ gid, mode });
});

test("workers keep an ephemeral claim that has lost its head, until down", async () => {
  const space = await namespace();
  await storageClass(space, [["ReadWriteMany"]]);
  const user = volumeUser(space);
  const config = { storage_class_name: space.name, access_mode: "ReadWriteMany" };
  const volumes = { "/scratch": { size: "1Gi", config } };
  await user.launch(user.file({ num_nodes: 2, volumes, run: "echo kept > /scratch/note" }));
  const [head, worker] = (await space.pods()).map(({ metadata }) => metadata.name);
  await space.kubectl("delete", "pod", head, "--grace-period=1");
  const { failure } = await until(async () => (await user.list()).find((volume) => volume.failure));
  expect(failure.next).toContain("from a worker");
  expect(await space.kubectl("exec", worker, "--", "cat", "/scratch/note")).toBe("kept");
  await user.ok(["down", "-y", "c"]);
  expect(await claimNames(space)).toEqual([]);
});

test("a claim that Aloft made is not lost sight of once it is off the record", async () => {
  const space = await namespace();
  await storageClass(space, [["ReadWriteOnce"]]);
  const user = volumeUser(space);
  const warnings = async () => (await user.ok(["volumes", "ls", "--refresh"])).stderr;
  const { name_on_cloud: claim } = await user.apply(user.claimFile("data", { cleanup_on_deletion: false }));
  expect(await warnings()).not.toContain(claim);
  await user.ok(["volumes", "delete", "-y", "data"]);
  expect(await warnings()).toMatch(new RegExp(`${claim}, .* is not on record.*delete pvc ${claim}`));
  expect((await user.ok(["sweep"])).stderr).toContain(claim);
  await user.apply("--type", "k8s-pvc", "--use-existing", "-n", "data");
  expect(await warnings()).not.toContain(claim);
});

test("what cannot be made or mounted says why, and leaves nothing", async () => {
  const space = await namespace();
  const user = volumeUser(space);
  const applying = (...args) => user.failure("volumes", "apply", "-y", ...args);
  const mounting = (volumes, ...flags) => user.refusal(...flags, user.file({ volumes, run: "true" }));
  const claim = user.claimFile("data");
  expect(await applying(claim, "--type", "runpod-network-volume")).toContain("`runpod-network-volume` yet");
  expect(await applying(claim, "--infra", "aws")).toContain("`infra` names AWS");
  expect(await applying(claim, "--use-existing")).toContain("has no claim named data");
  expect(await applying(user.claimFile("data", {}, { labels: { a: "no spaces" } }))).toContain(
    "metadata.labels",
  );
  expect(await user.list()).toEqual([]);
  expect(await mounting({ "/a": "data" })).toContain("there is no such volume");

  await user.apply(claim);
  await until(async () =>
    (await user.volume("data")).error_message.match(/is not bound.*storageclass.*not found/),
  );
  expect(await mounting({ "/a": "data" })).toMatch(/is not bound.*storageclass.*not found/s);
  await space.kubectl("delete", "pvc", "--all");
  expect(await user.volume("data")).toMatchObject({ status: "NOT_READY" });
  expect(await mounting({ "/a": "data" })).toMatch(/The claim data-\w+ of volume data.* does not exist/);

  const ephemeral = { size: "1Gi" };
  expect(await mounting({ "/a": ephemeral }, "--infra", "local")).toContain("`volumes` on Local");
  expect(await mounting({ "/a": ephemeral }, "--num-nodes", "2")).toContain("ReadWriteMany");
  expect(await mounting({ "/.aloft/node": ephemeral })).toContain("Aloft needs that folder");
  expect(await user.refusal(user.file({ file_mounts: { "/a": { name: "a", store: "volume" } } }))).toContain(
    "`store: volume`",
  );
  expect(await mounting({ "/a": ephemeral })).toMatch(
    /claim of the ephemeral volume at \/a.*no storage class is set/s,
  );
  expect([await claimNames(space), await space.pods()]).toEqual([[], []]);

  await user.apply(user.file({ name: "host", type: "k8s-hostpath", config: { host_path: scratch() } }));
  expect(await mounting({ "~/.bashrc": "host" })).toContain("cannot be put at ~/.bashrc");

  user.useLogin({
    user: { token: await space.token([{ apiGroups: [""], resources: ["pods"], verbs: ["list"] }]) },
  });
  expect((await user.run(["check", "kubernetes"])).stdout).toContain(
    "delete persistentvolumeclaims, `aloft volumes`",
  );
  expect(await user.failure("volumes", "delete", "-y", "data")).toMatch(
    /may not get persistentvolumeclaims.*--purge/s,
  );
  expect((await user.ok(["volumes", "delete", "-y", "-p", "data"])).stderr).toContain("may remain");
  expect((await user.list()).map(({ name }) => name)).toEqual(["host"]);
});

test("a crash in the middle of a create or a delete forgets no claim, and no launch slips into a deletion", async () => {
  const space = await namespace();
  await storageClass(space, [["ReadWriteOnce"]]);
  const proxy = await faultProxy();
  const user = volumeUser(space, { login: proxy.login });
  const hang = () => {};
  const creating = /^POST .*claims\?fieldValidation/;
  proxy.spoil(creating, FAULTS.loseAnswer);
  proxy.spoil(creating, hang);
  await user.apply("--async", user.claimFile("data"));
  await until(() => proxy.count(creating) === 2);
  await user.killServer();
  const volume = await until(async () => (await user.list()).find(({ status }) => status === "READY"));
  expect(await claimNames(space)).toEqual([volume.name_on_cloud]);

  proxy.spoil(/^DELETE .*claims/, FAULTS.answer(403));
  await user.ok(["volumes", "delete", "-y", "--async", "data"]);
  const spared = await until(async () =>
    (await user.list()).find(({ failure }) => failure?.class === "permission"),
  );
  expect(spared.status).toBe("READY");

  proxy.spoil(/^DELETE .*claims/, FAULTS.answer(418));
  expect(await user.failure("volumes", "delete", "-y", "data")).toContain("Aloft keeps trying");

  const held = proxy.spoil(/^DELETE .*claims/, hang);
  await user.ok(["volumes", "delete", "-y", "--async", "data"]);
  await until(() => held() === 0);
  const task = user.file({ volumes: { "/data": "data" }, run: "true" });
  expect(await user.refusal(task)).toContain("Volume data is being deleted");
  expect(await user.failure("jobs", "launch", "-y", "-d", task)).toContain("Volume data is being deleted");
  await user.killServer();
  await until(async () => (await user.list()).length === 0);
  expect(await claimNames(space)).toEqual([]);
});
