import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { collectConfig } from "../../../src/config/collect.ts";
import { loadConfig, unhonouredKeys } from "../../../src/config/load.ts";
import { trustProject } from "../../../src/config/trust.ts";
import { scratch, writeFiles } from "../../support/scratch.ts";
import { failureOf } from "../task/support.ts";

const SKY = ".sky/config.yaml";
const OWN = "aloft/config.yaml";
const PROJECT = "project/.sky.yaml";

afterEach(() => vi.unstubAllEnvs());

function machine(files = {}) {
  const root = scratch(files);
  vi.stubEnv("HOME", root);
  const home = join(root, "aloft");
  const collect = (flags = [], env = {}) => collectConfig(flags, env, join(root, "project"));
  const load = (flags = [], taskConfig?) => loadConfig({ home, submission: collect(flags), taskConfig });
  return { root, home, collect, load };
}

describe("layers", () => {
  test("with no files there are no settings", () => {
    expect(machine().load()).toEqual({ config: {}, warnings: [] });
  });

  test("each beats the one before; maps merge and lists replace", () => {
    const pod = (keys, value) => ({
      ssh: { custom_metadata: Object.fromEntries([...keys].map((key) => [key, value])) },
    });
    const { load } = machine({
      [SKY]: JSON.stringify({ ...pod("abcde", "sky"), allowed_clouds: ["aws", "gcp"] }),
      [OWN]: JSON.stringify({ ...pod("bcde", "own"), allowed_clouds: ["K8s", "Local"] }),
      [PROJECT]: JSON.stringify(pod("cde", "project")),
    });
    expect(load(["ssh.custom_metadata.e=flag"], pod("de", "task")).config).toEqual({
      allowed_clouds: ["kubernetes", "local"],
      ssh: { custom_metadata: { a: "sky", b: "own", c: "project", d: "task", e: "flag" } },
    });
  });

  test("a pod merges as in Kubernetes", () => {
    const { load } = machine({
      [OWN]: `kubernetes:
        pod_config:
          spec:
            containers: [{name: main, args: [a], env: [{name: A, value: old}], volumeMounts: [{mountPath: /a, name: old}]}]
            tolerations: [{key: a}]
            imagePullSecrets: [{name: a}, {name: b}]`,
    });
    const patch = {
      args: ["b"],
      env: [{ name: "A", value: "new" }, { name: "B" }],
      volumeMounts: [{ mountPath: "/a", name: "new" }],
    };
    const spec = {
      containers: [patch, { name: "side" }],
      tolerations: [{ key: "b" }],
      imagePullSecrets: [{ name: "c" }],
    };
    expect(load([], { kubernetes: { pod_config: { spec } } }).config.kubernetes.pod_config.spec).toEqual({
      containers: [{ name: "main", ...patch }, { name: "side" }],
      tolerations: [{ key: "a" }, { key: "b" }],
      imagePullSecrets: [{ name: "c" }, { name: "b" }],
    });
  });

  test("an edit applies at once, and a caller cannot spoil the cache", () => {
    const { load, root } = machine({ [OWN]: "local: {accelerators: {L4: 4}}" });
    load().config.local.accelerators.L4 = 0;
    expect(load().config.local).toEqual({ accelerators: { L4: 4 } });
    writeFiles(root, { [OWN]: Buffer.from("\uFEFFlocal:\r\n  cpus: 2\r\n", "utf16le") });
    expect(load().config.local).toEqual({ cpus: 2 });
  });

  test("--config values are YAML, commas do not split, and __proto__ is data", () => {
    const { config } = machine({ [OWN]: "aws: {labels: {b: x}}" }).load([
      "aws.labels.a=x=1,y=2",
      "aws.labels.__proto__=p",
      "logs.store=aws",
      "logs.aws.region=r",
      "allowed_clouds=[ssh]",
    ]);
    expect(JSON.stringify(config.aws.labels)).toBe('{"b":"x","a":"x=1,y=2","__proto__":"p"}');
    expect(config).toMatchObject({ logs: { store: "aws", aws: { region: "r" } }, allowed_clouds: ["ssh"] });
  });
});

describe("mistakes", () => {
  test("Aloft's own file has all of them listed", () => {
    const { load, root } = machine({ [OWN]: "local:\n  cpu: 2\n  accelerators: {L4: 0.5}\ndb: a\ndb: b" });
    const { code, problems, message } = failureOf(load);
    expect(code).toBe("invalid_config");
    expect(problems.map(({ line, field }) => `${line} ${field}`)).toEqual([
      "2 local.cpu",
      "3 local.accelerators.L4",
      "5 db",
    ]);
    expect(message).toContain(`${join(root, OWN)}:2:3: local.cpu: This key is not known. Did you mean cpus?`);
  });

  test("SkyPilot's file only warns of unknown keys, machinery and its server", () => {
    const { config, warnings } = machine({
      [SKY]:
        "api_server: {endpoint: x, service_account_token: hunter2}\njobs: {controller: {resources: {cpus: 4}}}\naws: {vpc_nam: a, use_ssm: true}",
    }).load();
    expect(config).toEqual({ jobs: {}, aws: { use_ssm: true } });
    expect(warnings).toEqual([
      expect.stringMatching(/:1:1: api_server: .*never uses/),
      expect.stringMatching(/:2:8: jobs.controller: .*ignored/),
      expect.stringMatching(/:3:7: aws.vpc_nam: .*Did you mean vpc_name/),
    ]);
  });

  test.each([
    ["allowed_clouds: [asw]", "Did you mean aws?"],
    ["logs: {aws: {}}", "logs.store: This is required"],
    ["- a", "expected a map"],
    ["aws: {}\n---\ngcp: {}", "one document"],
  ])("%j is an error in any file", (text, words) => expect(machine({ [SKY]: text }).load).toThrow(words));

  test.each([
    ["local.cpu=2", "--config local.cpu: This key is not known"],
    ["local.cpus=many", '--config local.cpus: Found "many"'],
    ["local.cpus=", "--config local.cpus: Give one value"],
    ["local.cpus=[", "--config local.cpus: This is not valid YAML"],
    ["local..cpus=1", "Expected KEY=VALUE"],
    ["local.accelerators.password=hunter2", "a value that is not shown"],
  ])("--config %s is blamed on the flag", (flag, words) =>
    expect(() => machine().load([flag])).toThrow(words),
  );
});

describe("a project's file", () => {
  const TEXT = `catalog: {mirror: "http://127.0.0.1:1"}
admin_policy: a.B
runtime: {node_mirror: "http://127.0.0.1:1"}
docker: {run_options: --privileged}
aws: {ssh_proxy_command: a, post_provision_runcmd: [a], remote_identity: LOCAL_CREDENTIALS, vpc_name: kept}
kubernetes: {context_configs: {c: {pod_config: {spec: {}}, post_provision_runcmd: [a]}}}
`;

  test("sets no endpoint or command until it is trusted", () => {
    const { load, home, collect } = machine({ [PROJECT]: TEXT });
    const before = load();
    expect(before.config).toEqual({
      catalog: {},
      runtime: {},
      docker: {},
      aws: { vpc_name: "kept" },
      kubernetes: { context_configs: { c: {} } },
    });
    expect(before.warnings).toEqual(Array(9).fill(expect.stringContaining("`aloft config trust`")));
    trustProject(home, collect().project);
    expect(load()).toMatchObject({
      config: { admin_policy: "a.B", aws: { ssh_proxy_command: "a" } },
      warnings: [],
    });
  });

  test("is trusted only at that path, with that content, in that home", () => {
    const { home, collect, root } = machine({ [PROJECT]: TEXT });
    const { project } = collect();
    trustProject(home, project);
    const policyOf = (at, source) =>
      loadConfig({ home: at, submission: { project: source } }).config.admin_policy;
    expect(policyOf(home, project)).toBe("a.B");
    expect(policyOf(home, { ...project, text: `${TEXT}# edit` })).toBeUndefined();
    expect(policyOf(home, { ...project, file: "/other/.sky.yaml" })).toBeUndefined();
    expect(policyOf(join(root, "other"), project)).toBeUndefined();
  });
});

describe("collecting", () => {
  test("variables name other files, and SKYPILOT_CONFIG replaces both layers", () => {
    const { collect, home } = machine({
      [SKY]: "local: {memory: 1}",
      [PROJECT]: "",
      "project/a": "local: {cpus: 1}",
      "project/b": "# b",
    });
    const named = collect([], { SKYPILOT_GLOBAL_CONFIG: "a", SKYPILOT_PROJECT_CONFIG: "b" });
    expect(named.project.text).toBe("# b");
    expect(loadConfig({ home, submission: named }).config).toEqual({ local: { cpus: 1 } });
    expect(Object.keys(collect([], { SKYPILOT_CONFIG: "a" }))).toEqual(["user"]);
    expect(() => collect([], { SKYPILOT_PROJECT_CONFIG: "none" })).toThrow("SKYPILOT_PROJECT_CONFIG names");
  });

  test("--config takes one file, alone", () => {
    const { load } = machine({ "project/a=b.yaml": "local: {cpus: 1}" });
    expect(load(["a=b.yaml"]).config).toEqual({ local: { cpus: 1 } });
    expect(() => load(["a=b.yaml", "local.cpus=2"])).toThrow("either one file");
    expect(() => load(["none.yaml"])).toThrow("does not exist");
  });
});

test.each([
  [
    {
      allowed_clouds: ["ssh"],
      local: { cpus: 1 },
      provision: { ssh_timeout: 5 },
      active_workspace: "default",
    },
    "local",
    [],
  ],
  [
    { ssh: { allowed_node_pools: ["a"], include_in_user_config: true, pod_config: { spec: {} } } },
    "ssh",
    ["ssh.pod_config"],
  ],
  [{ ssh: { pod_config: { spec: {} } }, aws: { vpc_name: "a" }, docker: { run_options: "a" } }, "local", []],
  [{ aws: { vpc_name: "a", use_ssm: false }, docker: { run_options: "a" } }, "aws", []],
  [
    { admin_policy: "a", active_workspace: "w", logs: { store: "aws" } },
    "local",
    ["admin_policy", "active_workspace", "logs.store"],
  ],
  [{ workspaces: { default: { ssh: { disabled: true } } } }, "ssh", ["workspaces.default.ssh.disabled"]],
  [{ workspaces: { default: { slurm: { allowed_clusters: ["hpc"] } } } }, "slurm", []],
])("in %j, a launch on %s cannot honour %j", (config, cloud, keys) => {
  expect(unhonouredKeys(config, cloud)).toEqual(keys);
});
