// Both tools, and what they work on. Each part is set up when it is first asked for.
import { execFile } from "node:child_process";
import { mkdirSync, readlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { kubernetes } from "../support/kubernetes.mjs";
import { KUBERNETES_BED, PEER, PEER_IMAGE } from "./places.mjs";
import { aloft, skypilot } from "./tools.mjs";

export const POD = ["--infra", "k8s", "--cpus", "0.5", "--memory", "2", "--image-id", `docker:${PEER_IMAGE}`];
const BED_PROGRAMS = join(process.env.ALOFT_K8S_TOOLS ?? "/var/tmp/aloft-k8s-tools", "bin");

function once(make) {
  let made;
  return () => {
    made ??= make();
    return made;
  };
}

export function setStage(transcript) {
  if (process.env.ALOFT_BED_NETWORK !== readlinkSync("/proc/self/ns/net")) {
    throw new Error("This must be run by bench/peer/run.mjs, which gives it a network of its own.");
  }
  writeFileSync(transcript, "");
  const tools = [skypilot(transcript), aloft(transcript)];
  for (const { user } of tools) {
    user.env.PATH = [BED_PROGRAMS, user.env.PATH].join(delimiter);
    user.env.KUBECONFIG = join(user.userHome, "kubeconfig");
  }

  /** Gives `{skypilot, aloft}`. One tool waits for the other. */
  async function each(work) {
    const results = {};
    for (const tool of tools) results[tool.name] = await work(tool);
    return results;
  }

  const onKubernetes = once(async () => {
    const cluster = await kubernetes();
    await promisify(execFile)(KUBERNETES_BED, ["enter", "ctr", "images", "import", join(PEER, "image.tar")]);
    await each(async (tool) => {
      await tool.user.run("cp", [cluster.kubeconfig, tool.user.env.KUBECONFIG]);
      mkdirSync(sharedWithPods(tool));
      await tool.useKubernetes(kubernetesConfig(tool));
    });
    return cluster;
  });

  return { tools, each, onKubernetes, onClouds: once(() => each((tool) => tool.useClouds())) };
}

/** The folder that is /shared in each of the tool's pods. */
export const sharedWithPods = (tool) => join(tool.user.root, "shared");

function kubernetesConfig(tool) {
  const spec = {
    volumes: [{ name: "shared", hostPath: { path: sharedWithPods(tool) } }],
    containers: [
      { imagePullPolicy: "IfNotPresent", volumeMounts: [{ name: "shared", mountPath: "/shared" }] },
    ],
  };
  return { allowed_clouds: ["kubernetes"], kubernetes: { pod_config: { spec } } };
}
