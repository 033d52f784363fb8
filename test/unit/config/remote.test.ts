// Every key and field has a class, and the rules that look inside a value hold.
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { assertOpenTo, underOwnersLimits } from "../../../src/clusters/closed-clusters.ts";
import { SCOPES, SETTING_RULES } from "../../../src/config/remote/classes.ts";
import { loadRemoteConfig } from "../../../src/config/remote/load.ts";
import { admins, serverOnly } from "../../../src/config/remote/objection.ts";
import { contextOf } from "../../../src/config/remote/settings.ts";
import { isAllowedWebhook } from "../../../src/config/remote/webhooks.ts";
import { configSchema } from "../../../src/config/schema.ts";
import { Providers, REGISTRATIONS } from "../../../src/providers/registry.ts";
import { FIELD_CHECKS, FIELDS_FOR_ANYONE, FIELDS_OF_PATHS } from "../../../src/server/access/confine-task.ts";
import { hintsOf } from "../../../src/task/document/forms.ts";
import { taskSettings } from "../../../src/task/schema/settings.ts";
import { task } from "../../../src/task/schema/task.ts";

/** The dotted names of a schema's leaves, without those that are dropped as they are read, or are older spellings. */
function leavesOf(declared, skipped: string[], key = ""): string[] {
  const schema = declared instanceof z.ZodOptional ? declared.unwrap() : declared;
  if (["machinery", "internal", "former"].includes(hintsOf(schema).tag)) return [];
  const inner = (child) => leavesOf(child, skipped, key);
  if (schema instanceof z.ZodUnion) return schema.options.flatMap(inner);
  if (schema instanceof z.ZodArray) return inner(schema.element);
  if (schema instanceof z.ZodRecord) return inner(schema.valueType);
  if (!(schema instanceof z.ZodObject)) return [key];
  return Object.entries(schema.shape).flatMap(([name, child]) =>
    skipped.includes(name) ? inner(child) : leavesOf(child, skipped, key ? `${key}.${name}` : name),
  );
}

const isUnder = (key, section) => key === section || key.startsWith(`${section}.`);

describe("classes", () => {
  /** Only a class that shuts users out covers a whole section. */
  const unclassed = (schema) =>
    leavesOf(schema, SCOPES).filter(
      (key) =>
        !SETTING_RULES.has(key) &&
        ![...SETTING_RULES].some(([name, rule]) => [admins, serverOnly].includes(rule) && isUnder(key, name)),
    );

  test("every config key has one, and a new key would have none", () => {
    expect(unclassed(configSchema)).toEqual([]);
    expect(unclassed(taskSettings)).toEqual([]);
    const provision = configSchema.shape.provision.unwrap().extend({ script: z.string() });
    expect(unclassed(configSchema.extend({ provision }))).toEqual(["provision.script"]);
  });

  test("every field of a task has one, and no class is for a field that is gone", () => {
    const open = Object.entries(FIELDS_FOR_ANYONE).flatMap(([section, names]) =>
      names.split(" ").map((name) => (section ? `${section}.${name}` : name)),
    );
    const classed = [...open, ...Object.keys(FIELD_CHECKS)];
    const settings = leavesOf(taskSettings, []).map((key) => `config.${key}`);
    // Each is a short way to write a field that has a class.
    const short =
      "file_mounts volumes resources.cloud resources.autostop resources.job_recovery service.readiness_probe";
    const fields = leavesOf(task, ["any_of", "ordered"])
      .filter((key) => !settings.includes(key) && !short.split(" ").includes(key))
      .filter((key) => !FIELDS_OF_PATHS.some((section) => isUnder(key, section)))
      .map((key) => key.replace(/^managed_secrets\..*/, "managed_secrets"));
    expect([...new Set(fields)].sort()).toEqual(classed.sort());
  });
});

describe("a plain user's pod", () => {
  const server = {
    kubernetes: {
      context_configs: {
        lab: {
          pod_config: {
            metadata: { labels: { team: "ml" } },
            spec: {
              nodeSelector: { pool: "shared" },
              volumes: [{ name: "keys", secret: { secretName: "keys" } }],
              containers: [{ name: "sidecar", image: "proxy", securityContext: { privileged: true } }],
            },
          },
        },
      },
    },
  };
  const load = (pod, isAdmin = false) =>
    loadRemoteConfig({
      context: contextOf(server),
      isAdmin,
      taskConfig: { kubernetes: { pod_config: pod } },
    });
  const main = (fields) => ({ spec: { containers: [fields] } });

  test.each([
    ["spec.hostNetwork", { spec: { hostNetwork: true } }],
    ["spec.hostPID", { spec: { hostPID: true } }],
    ["spec.serviceAccountName", { spec: { serviceAccountName: "root" } }],
    ["spec.nodeName", { spec: { nodeName: "control" } }],
    ["spec.tolerations", { spec: { tolerations: [{ operator: "Exists" }] } }],
    ["spec.initContainers", { spec: { initContainers: [{ name: "a" }] } }],
    ["spec.ephemeralContainers", { spec: { ephemeralContainers: [{ name: "a" }] } }],
    ["spec.imagePullSecrets", { spec: { imagePullSecrets: [{ name: "a" }] } }],
    ["spec.somethingNew", { spec: { somethingNew: 1 } }],
    ["spec.nodeSelector.pool", { spec: { nodeSelector: { pool: "reserved" } } }],
    ["spec.nodeSelector", { spec: { nodeSelector: null } }],
    ["spec.containers", { spec: { containers: {} } }],
    ["spec", { spec: [] }],
    ["volumes[0].hostPath", { spec: { volumes: [{ name: "a", hostPath: { path: "/" } }] } }],
    ["volumes[0].secret", { spec: { volumes: [{ name: "a", secret: { secretName: "b" } }] } }],
    ["volumes[0].persistentVolumeClaim", { spec: { volumes: [{ name: "a", persistentVolumeClaim: {} }] } }],
    ["volumes[0].name", { spec: { volumes: [{ name: "keys", emptyDir: {} }] } }],
    ["volumeMounts[0].name", main({ volumeMounts: [{ name: "keys", mountPath: "/keys" }] })],
    ["volumeMounts[0]", main({ volumeMounts: [{ mountPath: "/keys", readOnly: false }] })],
    ["containers[0].securityContext", main({ securityContext: { capabilities: { add: ["SYS_ADMIN"] } } })],
    ["containers[0].name", main({ name: "sidecar", image: "mine" })],
    ["containers[0].envFrom", main({ envFrom: [{ secretRef: { name: "keys" } }] })],
    ["valueFrom.secretKeyRef", main({ env: [{ name: "A", valueFrom: { secretKeyRef: {} } }] })],
    ["env[0].name", main({ env: [{ name: "NVIDIA_VISIBLE_DEVICES", value: "all" }] })],
    ['limits["nvidia.com/gpu"]', main({ resources: { limits: { "nvidia.com/gpu": 8 } } })],
    ["metadata.namespace", { metadata: { namespace: "kube-system" } }],
    ["metadata.labels.team", { metadata: { labels: { team: "other" } } }],
    ['["iam.amazonaws.com/role"]', { metadata: { annotations: { "iam.amazonaws.com/role": "admin" } } }],
  ])("may not have %s, and an admin's may", (key, pod) => {
    expect(() => load(pod)).toThrow(`${key}: `);
    expect(load(pod, true).powers).toEqual(["`kubernetes.pod_config`"]);
  });

  test("takes the harmless parts, which never reach the server's sidecar", () => {
    const own = {
      image: "mine",
      env: [{ name: "A", value: "1" }],
      volumeMounts: [{ name: "scratch", mountPath: "/scratch" }],
    };
    const volumes = [{ name: "scratch", emptyDir: { medium: "Memory" } }];
    const { config, powers } = load({ spec: { containers: [own], volumes, nodeSelector: { disk: "ssd" } } });
    const { spec } = config.kubernetes.context_configs.lab.pod_config;
    const [sidecar] = server.kubernetes.context_configs.lab.pod_config.spec.containers;
    expect(spec.containers).toEqual([sidecar, { name: "ray-node", ...own }]);
    expect(spec.nodeSelector).toEqual({ pool: "shared", disk: "ssd" });
    expect(powers).toEqual([]);
  });
});

test.each([
  ["https://hooks.example/team", true],
  ["https://HOOKS.example:443/team/a?b=c", true],
  ["https://hooks.example/teammate", false],
  ["https://hooks.example/team/../admin", false],
  ["https://hooks.example/team/%2e%2e/admin", false],
  ["https://hooks.example/team/..%2Fadmin", false],
  ["https://hooks.example/team/..;/admin", false],
  ["https://hooks.example.other.example/team", false],
  ["https://hooks.example@other.example/team", false],
  ["https://hooks.example:8443/team", false],
  ["http://hooks.example/team", false],
  ["not a URL", false],
])("the webhook %s is allowed: %s", (url, isAllowed) => {
  expect(isAllowedWebhook(url, ["https://hooks.example/team"])).toBe(isAllowed);
  expect(isAllowedWebhook(url, undefined)).toBe(false);
});

describe("a cluster that exists", () => {
  const providers = new Providers(REGISTRATIONS, undefined);
  const madeBy = (isAdmin, ...powers) => ({ remote: { isAdmin, powers, sharedStores: [] } });
  const clusterOf = (cloud, config, { notes = null, mounts = [] } = {}) => ({
    name: "c",
    everUp: true,
    fleet: { config, allocation: { offer: { cloud }, notes } },
    buckets: { mounts },
  });
  const isOpen = (cluster, remote) => {
    try {
      assertOpenTo(providers, cluster, remote);
      return true;
    } catch (error) {
      expect(error.failure.code).toBe("forbidden");
      return false;
    }
  };

  test.each([
    ["a user's", clusterOf("ssh", madeBy(false), { mounts: [{}] }), true, true],
    ["an admin's, with no powers", clusterOf("aws", madeBy(true)), true, true],
    ["an admin's, with powers", clusterOf("aws", madeBy(true, "`aws.remote_identity`")), false, true],
    ["an admin's, with buckets", clusterOf("aws", madeBy(true), { mounts: [{}] }), false, true],
    ["the owner's", clusterOf("slurm", {}, { notes: { login: { user: "ann" } } }), false, true],
    ["on Slurm with no ssh", clusterOf("slurm", {}, { notes: { login: { user: null } } }), false, false],
    ["on local", clusterOf("local", {}), false, false],
  ])("%s", (_, cluster, toUser, toAdmin) => {
    const callers = [{ isAdmin: false }, { isAdmin: true }, undefined];
    expect(callers.map((remote) => isOpen(cluster, remote))).toEqual([toUser, toAdmin, true]);
  });

  test("a user's gets no more logins when an admin starts it", () => {
    for (const config of [{}, madeBy(true)])
      expect(underOwnersLimits(config, clusterOf("aws", madeBy(false))).remote.isAdmin).toBe(false);
    expect(underOwnersLimits({}, clusterOf("aws", madeBy(true)))).toEqual({});
  });
});
