import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { jobLines } from "../support/gates.ts";
import { scratch } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import {
  GPU_LABEL,
  image,
  kubeUser,
  labelNode,
  NODE,
  namespace,
  onNode,
  SMALL,
  setDevices,
  taintNode,
} from "./kubernetes-bed.ts";
import { delayFirstApiCall, firstProcessOf } from "./kubernetes-pod-faults.ts";

const mainOf = (pod) => pod.spec.containers[0];
const container = (fields) => ({ pod_config: { spec: { containers: [fields] } } });

test("a two-node job gets its files and its peers, and `down` leaves nothing", async () => {
  const space = await namespace();
  const task = `
num_nodes: 2
workdir: .
file_mounts: {/opt/data: data.txt}
secrets: {TOKEN: hunter2-secret}
setup: echo "set up" > ~/state
run: echo "$SKYPILOT_NODE_RANK $(cat ~/state data.txt /opt/data | xargs) $TOKEN $(echo $SKYPILOT_NODE_IPS)"`;
  const user = kubeUser(space, { files: { "task.yaml": task, "data.txt": "synced\n" } });
  const { stdout } = await user.launch("task.yaml", "--image-id", `docker:${image("base")}`);
  const pods = await space.pods();
  const ips = pods.map((pod) => pod.status.podIP).join(" ");
  expect(jobLines(stdout).sort()).toEqual(
    [0, 1].map((rank) => `${rank} set up synced synced hunter2-secret ${ips}`),
  );
  expect(JSON.stringify([pods, await space.get("configmaps")])).not.toContain("hunter2");
  expect((await user.ok(["status", "--ip", "c"])).stdout.trim()).toBe(pods[0].status.podIP);
  expect((await user.run(["stop", "-y", "c"])).stderr).toContain("cannot be stopped, only removed");

  // Each connection runs a relay in the pod, which must end with it.
  await user.killServer();
  const processes = () => space.kubectl("exec", pods[0].metadata.name, "--", "ps", "-eo", "args");
  await until(async () => !(await processes()).includes(" occupy "));
  expect(jobLines((await user.ok(["exec", "c", "cat ~/state"])).stdout)).toEqual(["set up"]);

  await user.ok(["down", "-y", "c"]);
  expect(await space.ours()).toEqual([]);
});

test("a user that the image does not know runs under the restricted policy, on a read-only root", async () => {
  const space = await namespace();
  await space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted");
  expect(await kubeUser(space).refusal("true")).toMatch(/refused to create pods.*violates PodSecurity/s);

  const securityContext = {
    ...{
      runAsNonRoot: true,
      runAsUser: 12345,
      readOnlyRootFilesystem: true,
      allowPrivilegeEscalation: false,
    },
    ...{ capabilities: { drop: ["ALL"] }, seccompProfile: { type: "RuntimeDefault" } },
  };
  const user = kubeUser(space, { kubernetes: container({ securityContext }), files: { "a.txt": "here\n" } });
  const { stdout } = await user.launch("--workdir", ".", "echo $(id -u) $HOME $(cat a.txt)");
  expect(jobLines(stdout)).toEqual(["12345 /.aloft/home here"]);
});

test("pods whose home is one volume keep their own queues and logs", async () => {
  const space = await namespace();
  const spec = {
    volumes: [{ name: "home", hostPath: { path: scratch() } }],
    containers: [{ volumeMounts: [{ name: "home", mountPath: "/root" }] }],
  };
  const user = kubeUser(space, { kubernetes: { pod_config: { spec } }, files: { word: "first" } });
  const first = await user.launch(
    "--num-nodes",
    "2",
    "--workdir",
    ".",
    "echo $(cat word) $SKYPILOT_NODE_RANK",
  );
  expect(jobLines(first.stdout).sort()).toEqual(["first 0", "first 1"]);
  const second = await user.ok(["launch", "-y", "-c", "other", ...SMALL, "--num-nodes", "2", "echo second"]);
  expect(jobLines(second.stdout)).toEqual(["second", "second"]);
  expect(jobLines((await user.ok(["logs", "c", "1"])).stdout).sort()).toEqual(["first 0", "first 1"]);
});

test("a GPU job lands on a tainted node with room in /dev/shm, and the free count follows", async () => {
  const space = await namespace();
  await labelNode({ "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" });
  await taintNode("nvidia.com/gpu=present:NoSchedule");
  const user = kubeUser(space);
  const counts = async () => (await user.ok(["gpus", "list", "--infra", "k8s"])).stdout;
  expect(await counts()).toMatch(/H100-80GB.*8 of 8 free/);

  const script =
    "echo $SKYPILOT_NUM_GPUS_PER_NODE $CUDA_VISIBLE_DEVICES $(df --output=size -BG /dev/shm | tail -1)";
  const [line] = jobLines((await user.launch("--gpus", "h100:3", script)).stdout);
  expect(line).toMatch(/^3 0,1,2 \d+G$/);
  expect(Number.parseInt(line.split(" ")[2], 10)).toBeGreaterThan(1);
  expect(mainOf((await space.pods())[0]).resources.limits).toEqual({ "nvidia.com/gpu": "3" });
  expect(await counts()).toMatch(/H100-80GB.*5 of 8 free/);
  const plain = await user.run(["launch", "-y", ...SMALL, "true"]);
  expect(plain.stderr).toContain("has no suitable node without the taint nvidia.com/gpu");
});

test.each([
  [GPU_LABEL, "a100-80gb", "A100-80GB"],
  ["cloud.google.com/gke-accelerator", "nvidia-tesla-t4", "T4"],
  ["karpenter.k8s.aws/instance-gpu-name", "a10g", "A10G"],
  ["gpu.nvidia.com/class", "H100_NVLINK_80GB", "H100"],
])("a pod finds its GPU by %s", async (key, value, model) => {
  const space = await namespace();
  await labelNode({ [key]: value });
  const user = kubeUser(space);
  await user.launch("--gpus", model, "true");
  const [{ spec }] = await space.pods();
  expect(spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms).toEqual(
    [{ matchExpressions: [{ key, operator: "In", values: [value] }] }],
  );
});

test("a TPU job takes a whole GKE slice", async () => {
  const space = await namespace();
  await labelNode({
    "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice",
    "cloud.google.com/gke-tpu-topology": "2x2",
  });
  await setDevices("google.com/tpu", 4);
  await taintNode("google.com/tpu=present:NoSchedule");
  const user = kubeUser(space);
  expect(await user.refusal("--gpus", "tpu-v6e-slice:2", "true")).toContain("Ask for all the chips");
  await user.launch("--infra", "k8s", "--gpus", "tpu-v6e-4", "true");
  expect(mainOf((await space.pods())[0]).resources.limits).toEqual({ "google.com/tpu": "4" });
});

test("the settings in the manual, a task's own, and the default account's pull secrets reach the pod", async () => {
  const space = await namespace();
  const page = readFileSync(new URL("../../docs/kubernetes.md", import.meta.url), "utf8");
  const { kubernetes } = parse(/```yaml\n(kubernetes:.*?)```/s.exec(page)[1]);
  kubernetes.context_configs.bed = {
    set_pod_resource_limits: 2,
    ...container({ env: [{ name: "WHO", value: "context" }] }),
  };
  const secrets = { imagePullSecrets: [{ name: "first" }, { name: "second" }] };
  await space.kubectl("patch", "serviceaccount", "default", "-p", JSON.stringify(secrets));
  const task = `
resources: {memory: 1, labels: {stage: test}}
config:
  kubernetes:
    set_pod_resource_limits: 10
    pod_config:
      metadata:
        annotations: {karpenter.sh/do-not-disrupt: null}
      spec:
        tolerations:
        volumes: [{name: dshm, emptyDir: {medium: Memory, sizeLimit: 300Mi}}]
        containers: [{name: ray-node, resources: null, env: [{name: WHO, value: task}]}]
run: echo $WHO $HF_HOME $(df --output=size -BM /dev/shm | tail -1)`;
  const user = kubeUser(space, { kubernetes, files: { "task.yaml": task } });
  const { stdout, stderr } = await user.launch("task.yaml");
  expect(jobLines(stdout)).toEqual(["task /tmp/models 300M"]);
  expect(stderr).toContain("There is no Kubernetes context named spare");

  const [pod] = await space.pods();
  expect(pod.metadata.labels).toMatchObject({ team: "vision", stage: "test" });
  expect(Object.keys(pod.metadata.annotations)).not.toContain("karpenter.sh/do-not-disrupt");
  expect(pod.spec.imagePullSecrets).toEqual([{ name: "registry" }, { name: "first" }, { name: "second" }]);
  expect(mainOf(pod).resources).toEqual({
    requests: { cpu: "100m", memory: "1Gi" },
    limits: { cpu: "1", memory: "10Gi" },
  });
  expect(await space.get("configmaps", "-l", "team=vision")).toHaveLength(1);
});

test("pods wait in a queue as one group, and go on once they are admitted", async () => {
  const space = await namespace();
  // Kueue's webhook adds this gate, and its controller lifts it.
  const spec = { schedulingGates: [{ name: "kueue.x-k8s.io/admission" }] };
  const user = kubeUser(space, {
    kubernetes: { kueue: { local_queue_name: "research" }, pod_config: { spec } },
  });
  const impatient = await user.refusal("--config", "kubernetes.kueue.admission_timeout=1", "true");
  expect(impatient).toContain("was not admitted by the queue research within 1s");

  const launching = user.launch("--num-nodes", "2", "true");
  await until(async () =>
    (await user.run(["why", "c"])).stdout.match(/2 nodes.*Waiting in the queue research/s),
  );
  for (const { metadata } of await space.pods()) {
    expect(metadata.labels["kueue.x-k8s.io/queue-name"]).toBe("research");
    expect(metadata.annotations["kueue.x-k8s.io/pod-group-total-count"]).toBe("2");
    await space.kubectl(
      "patch",
      "pod",
      metadata.name,
      "--type=json",
      "-p",
      '[{"op":"remove","path":"/spec/schedulingGates"}]',
    );
  }
  await launching;
});

const SERVE = `node -e 'require("http").createServer((_, r) => r.end("served")).listen(8080)'`;
const fetchOnNode = (address) =>
  onNode(process.execPath, "-e", `fetch("http://${address}").then((r) => r.text()).then(console.log)`).catch(
    () => "",
  );
/** What a cloud's controller does. */
const assign = (space, object, address) => {
  const patch = JSON.stringify({ status: { loadBalancer: { ingress: [address] } } });
  return space.kubectl("patch", object, "--subresource=status", "--type=merge", "-p", patch);
};

test("ports get a load balancer that reaches the head, and later launches add to it", async () => {
  const space = await namespace();
  const user = kubeUser(space);
  await user.launch("-d", "--ports", "8080", SERVE);
  expect((await user.run(["status", "--endpoint", "8080", "c"])).stderr).toContain("has no address yet");
  const [service] = await space.get("services");
  expect(service.spec.type).toBe("LoadBalancer");
  await until(async () => (await fetchOnNode(`${service.spec.clusterIP}:8080`)) === "served");

  await assign(space, `service/${service.metadata.name}`, { hostname: "lb.example.test" });
  expect((await user.ok(["status", "--endpoint", "8080", "c"])).stdout).toBe("lb.example.test:8080\n");
  await user.launch("--ports", "9000-9001");
  expect((await space.get("services"))[0].spec.ports.map(({ port }) => port)).toEqual([8080, 9000, 9001]);
  expect(Object.keys(await user.json(["status", "--endpoints", "c"]))).toEqual(["8080", "9000", "9001"]);
});

test("ports can be paths of an ingress, or just the pod's own", async () => {
  const space = await namespace();
  const user = kubeUser(space, { kubernetes: { ports: "ingress" } });
  await user.launch("--ports", "8080");
  const [{ metadata, spec }] = await space.get("ingresses");
  await assign(space, `ingress/${metadata.name}`, { ip: "192.0.2.7" });
  const path = `/skypilot/${space.name}/${metadata.labels["aloft-name"]}/8080`;
  expect((await user.ok(["status", "--endpoint", "8080", "c"])).stdout).toBe(`192.0.2.7${path}\n`);
  expect(spec.rules[0].http.paths).toMatchObject([
    { path: `${path}(/|$)(.*)`, backend: { service: { name: metadata.name } } },
  ]);
  await user.ok(["down", "-y", "c"]);
  expect(await space.ours()).toEqual([]);

  await user.launch("-d", "--config", "kubernetes.ports=podip", "--ports", "8080", SERVE);
  const endpoint = (await user.ok(["status", "--endpoint", "8080", "c"])).stdout.trim();
  await until(async () => (await fetchOnNode(endpoint)) === "served");
  expect(await space.get("services")).toEqual([]);
});

test("autodown removes every object with the server off, though a worker is slower than the head", async () => {
  const space = await namespace();
  const user = kubeUser(space);
  await user.launch("--num-nodes", "2", "--ports", "80");
  const [, worker] = await space.pods();
  await delayFirstApiCall(worker);
  await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
  await user.killServer();
  await space.untilEmpty();
  await until(async () => !(await user.cluster("c", "--refresh")));
});

test("a pod that deletes itself does not sit out its grace time when its signals arrive together", async () => {
  const space = await namespace();
  const user = kubeUser(space, {
    kubernetes: { pod_config: { spec: { terminationGracePeriodSeconds: 3600 } } },
  });
  await user.launch();
  const [pod] = await space.pods();
  const first = firstProcessOf(pod);
  process.kill(first.pid, "SIGSTOP");
  await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
  await user.killServer();
  await until(() => first.isPending("SIGTERM") && first.isPending("SIGUSR1"));
  process.kill(first.pid, "SIGCONT");
  await space.untilEmpty();
});

test("a preemption hook runs when a pod is evicted, and not when its owner removes it", async () => {
  const space = await namespace();
  const folder = scratch({ events: "" });
  const spec = {
    volumes: [{ name: "out", hostPath: { path: folder } }],
    containers: [{ volumeMounts: [{ name: "out", mountPath: "/out" }] }],
  };
  const task = "config: {hooks: [{events: [preemption], run: 'echo $SKYPILOT_HOOK_EVENT >> /out/events'}]}";
  const user = kubeUser(space, { kubernetes: { pod_config: { spec } }, files: { "task.yaml": task } });
  const events = () => readFileSync(`${folder}/events`, "utf8");
  await user.launch("task.yaml");
  await user.ok(["down", "-y", "c"]);
  expect(events()).toBe("");

  await user.launch("task.yaml");
  await space.drain();
  expect(events()).toBe("preemption\n");
  await until(async () => !(await user.cluster("c")));
  expect((await user.ok(["why", "c"])).stdout).toContain("was evicted, as when its node is drained");
});

test("the sweep finds the pods of a cluster whose record was purged", async () => {
  const space = await namespace();
  const user = kubeUser(space);
  await user.launch("--image-id", `docker:${image("ssh")}`);
  user.useLogin({ user: { token: "wrong" } });
  await user.ok(["down", "-y", "--purge", "c"]);
  expect((await space.pods()).map((pod) => pod.spec.nodeName)).toEqual([NODE]);

  user.useLogin({});
  await user.ok(["sweep", "--remove", "-y"]);
  expect(await space.ours()).toEqual([]);
});

test.each([
  ["the default image", [], {}, true],
  ["an image of the task's", ["--image-id", `docker:${image("base")}`], {}, false],
  ["an image in pod_config", [], container({ image: image("base") }), false],
])("only the default image is offered uv and conda: %s", async (_name, flags, kubernetes, isOffered) => {
  const user = kubeUser(await namespace(), { kubernetes });
  const script = "test -x ~/sky_templates/ray/start_cluster && echo $(type -t uv conda).";
  expect(jobLines((await user.launch(...flags, script)).stdout)).toEqual([
    isOffered ? "file function." : ".",
  ]);
});
