// A real Kubernetes with one node, in which each test has a namespace of its own.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { linkSync, mkdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, inject, onTestFinished } from "vitest";
import { parse, stringify } from "yaml";
import { homeLayout } from "../../src/base/home.ts";
import { installation } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { run } from "./bed.ts";

export const SCRIPT = fileURLToPath(new URL("kubernetes.sh", import.meta.url));
export const NODE = "aloft-node";
export const GPU_LABEL = "skypilot.co/accelerator";
/** `base`, `node` (the default, and the only one with Node.js), `ssh` (which has OpenSSH's client), `no-tar`, `no-libstdcxx` or `pause`. */
export const image = (name) => `localhost/aloft/${name}:test`;
/** The node has two CPUs, which one pod of the default size would take. */
export const SMALL = ["--cpus", "0.1"];

const KUBECTL = join(process.env.ALOFT_K8S_TOOLS ?? "/var/tmp/aloft-k8s-tools", "bin", "kubectl");
const ADMIN_CONFIG = join(process.env.ALOFT_K8S_DIR, "run", "kubeconfig");
const KINDS = "pods,services,ingresses,secrets,configmaps,serviceaccounts,roles,rolebindings";

const admin = parse(readFileSync(ADMIN_CONFIG, "utf8"));
export const CLUSTER = admin.clusters[0].cluster;
export const ADMIN = admin.users[0].user;

/** As the cluster's administrator. A last argument that is no string goes to its stdin. */
export function kubectl(...args) {
  const input = typeof args.at(-1) === "string" ? "" : JSON.stringify(args.pop());
  return new Promise((resolve, reject) => {
    const done = (error, stdout) => (error ? reject(error) : resolve(stdout.trim()));
    const child = execFile(KUBECTL, ["--kubeconfig", ADMIN_CONFIG, ...args], done);
    child.stdin.on("error", () => {}).end(input);
  });
}

/** Runs a command on the node, where pods' and services' addresses exist. */
export const onNode = async (...args) => (await run(SCRIPT, ["enter", ...args])).stdout.trim();

/** For one test. The node has 8 devices, and no label that names them. */
export async function labelNode(labels) {
  onTestFinished(() => kubectl("label", "node", NODE, ...Object.keys(labels).map((key) => `${key}-`)));
  await kubectl(
    "label",
    "node",
    NODE,
    "--overwrite",
    ...Object.entries(labels).map((pair) => pair.join("=")),
  );
}

export async function taintNode(taint) {
  onTestFinished(() => kubectl("taint", "node", NODE, `${taint}-`));
  await kubectl("taint", "node", NODE, taint);
}

export async function setDevices(resource, count, usualCount = 0) {
  const set = async (amount) => {
    const status = { capacity: { [resource]: `${amount}` }, allocatable: { [resource]: `${amount}` } };
    await kubectl(
      "patch",
      "node",
      NODE,
      "--subresource=status",
      "--type=merge",
      "-p",
      JSON.stringify({ status }),
    );
  };
  onTestFinished(() => set(usualCount));
  await set(count);
}

/** When the test ends, nothing of Aloft's may be left in it. Make it before the user, who is cleaned up first. */
export async function namespace() {
  const name = `t${randomBytes(4).toString("hex")}`;
  const here = (...args) => kubectl("-n", name, ...args);
  const get = async (kind, ...more) => JSON.parse(await here("get", kind, ...more, "-o", "json")).items;
  const ours = async () =>
    (await here("get", KINDS, "-l", "aloft-installation", "-o", "name")).split("\n").filter(Boolean);
  await kubectl("create", "namespace", name);
  await until(() => here("get", "serviceaccount/default", "configmap/kube-root-ca.crt").catch(() => false));
  onTestFinished(async () => {
    const left = await ours();
    await here("delete", "pods", "--all", "--grace-period=1");
    await kubectl("delete", "namespace", name, "--wait=false");
    expect(left).toEqual([]);
  });

  return {
    name,
    kubectl: here,
    get,
    ours,
    /** Names what stays, if anything does. */
    untilEmpty: () =>
      until(async () => (await ours()).length === 0).catch(async (cause) => {
        throw new Error(`Still there: ${await ours()}\n${await here("get", "pods")}`, { cause });
      }),
    pods: () => get("pods", "-l", "aloft-installation"),
    apply: (object) => here("apply", "-f", "-", object),
    /** Evicts the namespace's pods as `kubectl drain` does, and waits until they have gone. */
    async drain() {
      for (const { metadata } of await get("pods")) {
        const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name: metadata.name } };
        await kubectl(
          "create",
          "--raw",
          `/api/v1/namespaces/${name}/pods/${metadata.name}/eviction`,
          "-f",
          "-",
          eviction,
        );
        await here("wait", "--for=delete", "pod", metadata.name);
      }
    },
    /** The token of a new service account with these rules in the namespace, and no others. */
    async token(rules, account = "user") {
      await here("create", "serviceaccount", account);
      const role = {
        apiVersion: "rbac.authorization.k8s.io/v1",
        kind: "Role",
        metadata: { name: account },
        rules,
      };
      await here("apply", "-f", "-", role);
      await here(
        "create",
        "rolebinding",
        account,
        `--role=${account}`,
        `--serviceaccount=${name}:${account}`,
      );
      return here("create", "token", account);
    },
  };
}

/** `contexts` maps each name to `{ namespace, cluster?, user? }`. The first is current. */
export function kubeconfig(contexts) {
  const entries = Object.entries(contexts);
  return stringify(
    {
      "current-context": entries[0][0],
      contexts: entries.map(([name, { namespace }]) => ({
        name,
        context: { cluster: name, user: name, namespace },
      })),
      clusters: entries.map(([name, { cluster = CLUSTER }]) => ({ name, cluster })),
      users: entries.map(([name, { user = ADMIN }]) => ({ name, user })),
    },
    { aliasDuplicateObjects: false },
  );
}

/** As after an earlier launch. Packing takes seconds, and the conformance suite starts without it. */
function givePackedNode(home) {
  const folder = join(homeLayout(home).cache, "node");
  const packed = inject("packedNode");
  mkdirSync(folder, { recursive: true });
  linkSync(packed, join(folder, basename(packed)));
}

/**
 * A user of the built CLI, with no kubectl, whose context `bed` leads to the namespace. `kubernetes` and `config`
 * are their settings, and `login` is `{ cluster?, user? }` as in a kubeconfig.
 */
export function kubeUser(
  space,
  { kubernetes = {}, config = {}, login = {}, contexts = {}, ...options } = {},
) {
  const user = installation({ config: stringify({ kubernetes, ...config }), ...options });
  const useLogin = (entries) =>
    writeFiles(user.userHome, {
      ".kube/config": kubeconfig({ bed: { namespace: space.name, ...entries }, ...contexts }),
    });
  useLogin(login);
  givePackedNode(user.home);
  const launching = (...args) => ["launch", "-y", "-c", "c", ...SMALL, ...args];
  return {
    ...user,
    useLogin,
    launch: (...args) => user.ok(launching(...args)),
    /** What a launch that must fail prints. */
    async refusal(...args) {
      const { code, stdout, stderr } = await user.run(launching(...args));
      expect(code, stdout + stderr).toBe(1);
      return stderr;
    },
  };
}
