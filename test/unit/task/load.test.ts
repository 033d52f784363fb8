import { homedir } from "node:os";
import { Ajv } from "ajv";
import { describe, expect, test } from "vitest";
import { redactedYaml } from "../../../src/task/display.ts";
import { taskJsonSchema } from "../../../src/task/json-schema.ts";
import { loadTaskFile } from "../../../src/task/load.ts";
import { summarizeTaskFile } from "../../../src/task/summary.ts";
import { load, taskOf } from "./support.ts";

test("an inline command is kept as typed, and no entrypoint gives an empty task", () => {
  const command = "echo 'a: b' $A\r # ---";
  expect(loadTaskFile({ command, cwd: "/", overrides: { envs: { A: "1" }, num_nodes: 2 } })).toMatchObject({
    kind: "task",
    name: "sky-cmd",
    tasks: [{ name: "sky-cmd", run: command, envs: { A: "1" }, numNodes: 2 }],
  });
  expect(loadTaskFile({ cwd: "/" }).tasks).toMatchObject([
    { name: null, run: null, resources: [{ cloud: null }] },
  ]);
  expect(load("name: a", { name: "b" })).toMatchObject({ name: "b", tasks: [{ name: "b" }] });
});

describe("variables", () => {
  test("flags beat the file, and what is declared secret stays secret", () => {
    const task = taskOf("envs: {A: 1, B: null, C: null}\nsecrets: {S: null, T: old}", {
      envs: { A: "2", B: "", S: "from-env", NEW: "n" },
      secrets: { T: "new", C: "c" },
    });
    expect([task.envs, task.secrets]).toEqual([
      { A: "2", B: "", NEW: "n" },
      { S: "from-env", T: "new", C: "c" },
    ]);
  });

  test("are substituted once, in keys and values, of four sections only", () => {
    const text = `
envs: {A: a, AB: '$A"\\', S: env, PATH_TO: $A}
secrets: {S: secret}
workdir: &w $AB/\${A}B/\${A:-d}/$HOME/$S
file_mounts: {/$A: {name: $A, store: $STORE}}
volumes: {/v: $A}
service: {readiness_probe: /$A}
resources: {region: $A}
run: *w`;
    expect(taskOf(text, { envs: { STORE: "S3" } })).toMatchObject({
      workdir: { path: '/project/$A"\\/aB/${A:-d}/$HOME/secret' },
      storageMounts: [{ destination: "/a", name: "a", store: "s3" }],
      volumes: [{ name: "a" }],
      service: { probe: { path: "/a" } },
      resources: [{ region: "$A" }],
      envs: { PATH_TO: "$A" },
      run: "$AB/${A}B/${A:-d}/$HOME/$S",
    });
  });

  test("references to a secret store are kept apart", () => {
    const task = taskOf("secrets: {'secrets:global.A': null}\nmanaged_secrets: [{B: {mount_path: /b}}]");
    expect([task.secrets, task.managedSecrets]).toEqual([
      {},
      [
        { name: "A", scope: "global", mountPath: null },
        { name: "B", scope: null, mountPath: "/b" },
      ],
    ]);
  });
});

describe("files", () => {
  const GIT = "{url: 'git@host:a.git', ref: main}";

  test.each([
    ["~/a", {}, { kind: "folder", path: `${homedir()}/a` }],
    ["a", { workdir: "../b" }, { kind: "folder", path: "/b" }],
    ["a", { git_url: "https://h/r" }, { kind: "git", url: "https://h/r", ref: null }],
    [GIT, { git_ref: "v1" }, { kind: "git", url: "git@host:a.git", ref: "v1" }],
    [GIT, { workdir: "b" }, { kind: "git", url: "git@host:a.git", ref: "main" }],
  ])("workdir %s with %j", (typed, overrides, expected) => {
    expect(taskOf(`workdir: ${typed}`, overrides).workdir).toEqual(expected);
  });

  test("copies, buckets and volumes", () => {
    const task = taskOf(`
file_mounts:
  ./a: data
  ~/b: s3://bucket/b
  /c: {source: gs://bucket}
  /d/: {name: d, source: [x, y], mode: mount_cached, type: DATASET_RO, config: {mount_cached: {transfers: 2, read_only: true}}}
  /e: {name: e, store: volume, config: {disk_size: 10}}
volumes:
  /f: {name: f, sub_path: x}
  /g: {size: 1Ti}`);
    expect(task).toMatchObject({
      fileMounts: [
        { destination: "~/sky_workdir/a", source: "/project/data", kind: "local" },
        { destination: "~/b", source: "s3://bucket/b", kind: "url" },
      ],
      storageMounts: [
        { source: { kind: "url" }, store: "gcs", mode: "MOUNT", persistent: true },
        {
          destination: "/d",
          source: { paths: ["/project/x", "/project/y"] },
          readOnly: true,
          cacheOptions: { transfers: 2 },
        },
        { persistent: false, disk: { sizeGb: 10 } },
      ],
      volumes: [
        { kind: "existing", subPath: "x" },
        { kind: "ephemeral", sizeGb: 1024 },
      ],
    });
    expect(taskOf(redactedYaml(task))).toEqual(task);
  });

  test("a bucket without a name, and an internal field, draw warnings", () => {
    expect(load("file_mounts: {/a: {name: null}}\n_metadata: {}").warnings).toEqual([
      expect.stringContaining("needs the name of a bucket"),
      expect.stringContaining("_metadata"),
    ]);
  });
});

describe("services and pools", () => {
  test("take their defaults", () => {
    expect(
      taskOf("resources: {ports: 80}\nservice: {readiness_probe: {path: /up, post_data: {a: 1}}}").service,
    ).toMatchObject({
      probe: { path: "/up", postData: '{"a":1}', initialDelaySeconds: 1200, timeoutSeconds: 15 },
      minReplicas: 1,
      maxReplicas: 1,
      port: 80,
      loadBalancing: "least_load",
    });
    expect(taskOf("pool: {max_workers: 3}").pool).toMatchObject({ minWorkers: 1, maxWorkers: 3 });
  });

  test.each([
    ["ports: 80, job_recovery: FAILOVER", "service: {}", "job_recovery"],
    ["ports: 80, any_of: [{use_spot: true}, {}]", "service: {}", "all spot"],
    ["ports: 80", "service: {replica_policy: {min_replicas: 1, spot_placer: dynamic_fallback}}", "use_spot"],
    ["ports: 80-81", "service: {}", "exactly one port"],
    ["ports: 80", "service: {ports: 81}", "among"],
    ["ports: 80", "pool: {workers: 1}", "cannot open ports"],
    ["gpus: [L4, T4]", "pool: {workers: 1}", "ordered"],
  ])("{%s} with %s can be launched, and not served", (fields, section, words) => {
    const text = `resources: {${fields}}\n${section}`;
    expect(load(text).warnings).toEqual([expect.stringContaining(words)]);
    expect(() => load(text, {}, { serving: true })).toThrow(words);
  });
});

describe("several documents", () => {
  test("a pipeline takes variables and a name from flags, and warns of the rest", () => {
    const file = load("name: p\n---\n---\nname: a\nrun: x\n---\nrun: y", {
      envs: { A: "1" },
      name: "q",
      gpus: "L4",
      num_nodes: 2,
    });
    const unchanged = { envs: { A: "1" }, numNodes: 1, resources: [{ accelerator: null }] };
    expect(file).toMatchObject({
      kind: "pipeline",
      name: "q",
      tasks: [
        { name: "a", ...unchanged },
        { name: null, ...unchanged },
      ],
    });
    expect(file.warnings.map((warning) => warning.split(":")[0])).toEqual(["--gpus", "--num-nodes"]);
  });

  test("a header and one task make a task", () => {
    expect(load("name: p\nexecution: serial\n---\nrun: x")).toMatchObject({ kind: "task", name: "p" });
  });

  test("a job group", () => {
    const header =
      "name: g\nexecution: parallel\nprimary_tasks: [a]\ntermination_delay: {b: 5m, default: 7}\nextra: 1";
    const file = load([header, "name: a\nrun: x\nrun: y", "name: b", "name: c"].join("\n---\n"));
    expect(file.kind).toBe("job_group");
    expect(file.group).toEqual({ primaryTasks: ["a"], terminationDelaySeconds: { b: 300, c: 7 } });
    expect(file.warnings).toEqual([
      expect.stringContaining("extra"),
      expect.stringContaining("last one is used"),
    ]);
  });
});

test("no secret is displayed, wherever it was substituted", () => {
  const file = load(`
secrets: {LONG: 'hunter2//"x"', SHORT: zq}
envs: {LONG: hunter2-shadowed, COPY: 'hunter2//"x"'}
workdir: {url: 'https://me:hunter2@host/$SHORT'}
file_mounts: {'/$SHORT': ./$LONG}
service: {readiness_probe: {path: /, headers: {Authorization: Bearer $LONG}, post_data: {key: $LONG}}}
run: echo $LONG`);
  const shown = redactedYaml(file.tasks[0]);
  expect(shown + JSON.stringify(summarizeTaskFile(file))).not.toMatch(/hunter2|zq/);
  expect(shown).toContain("Authorization: Bearer <redacted>");
  expect(shown).toContain("run: echo $LONG");
});

describe("the JSON Schema", () => {
  const schema = taskJsonSchema();
  const fits = new Ajv({ allowUnionTypes: true }).compile(schema);

  test("describes every field of a task and of its resources", () => {
    const fields = Object.entries({ ...schema.properties, ...schema.properties.resources.properties });
    expect(fields.filter(([, field]) => !field.description)).toEqual([]);
  });

  test.each([
    [{ resources: { cpus: "4+", disk_tier: "HIGH", memory: null }, envs: { A: null, B: 1 } }, true],
    [{ file_mounts: { "/a": { name: "a", store: "${STORE}" } }, volumes: { $DIR: "v" } }, true],
    [{ name: "g", execution: "parallel", termination_delay: "30s" }, true],
    [{ resorces: {} }, false],
    [{ run: ["a"] }, false],
    [{ num_nodes: 0 }, false],
    [{ envs: { "1A": "a" } }, false],
    [{ resources: { memory: "16G" } }, false],
    [{ resources: { infra: "asw" } }, false],
    [{ resources: { disk_tier: "$TIER" } }, false],
    [{ resources: { any_of: [{ use_spot: "true" }] } }, false],
    [{ file_mounts: { "/a": { mode: "LINK" } } }, false],
    [{ service: { replica_policy: { max_replicas: 2 } } }, false],
  ])("%j fits: %s", (document, verdict) => expect(fits(document)).toBe(verdict));
});

test("`persistent: false` on a bucket's URL is not passed over in silence", () => {
  const { warnings } = load("file_mounts: {/data: {source: 's3://data', persistent: false}}");
  expect(warnings).toEqual([expect.stringContaining("is never deleted")]);
});
