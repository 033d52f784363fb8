import { expect, test } from "vitest";
import { failureOf, load, problemsOf } from "./support.ts";

const only = (field, words) => [{ field, message: expect.stringContaining(words) }];

test("one error lists every problem, in order, with its place, value and remedy", () => {
  const text = `resources:
  cpus: 4
  memory: 16G
  acelerators: L4
  infra: aws
  cloud: gcp
envs:
  TOKEN:
service:
  replica_policy: {min_replicas: 1, max_replicas: 2, upscale_delay_seconds: soon}`;
  const failure = failureOf(() => load(text));
  expect(failure).toMatchObject({ class: "invalid_request", code: "invalid_task" });
  expect(failure.problems.map(({ line, column, field }) => `${line}:${column} ${field}`)).toEqual([
    "3:11 resources.memory",
    "4:3 resources.acelerators",
    "6:3 resources.cloud",
    "8:3 envs.TOKEN",
    "10:3 service.replica_policy.target_qps_per_replica",
    "10:77 service.replica_policy.upscale_delay_seconds",
  ]);
  expect(failure.message).toMatch(
    /task\.yaml:3:11: resources\.memory: Found "16G", but expected .*64GB.* Did you mean 16GB\?/,
  );
  expect(failure.message).toMatch(/Did you mean accelerators\? Allowed: infra, /);
});

test.each([
  ["infra: asw/x", "infra", "Did you mean aws?"],
  ["infra: ssh/a/b", "infra", "ssh/POOL"],
  ["cloud: aws/x", "cloud", "goes in infra"],
  ["infra: aws, zone: z", "zone", "together with infra"],
  ["accelerators: L4, gpus: L4", "gpus", "together with accelerators"],
  ["accelerators: L4:0", "accelerators", "above 0"],
  ["accelerators: {L4: -1}", "accelerators.L4", "above 0"],
  ["accelerators: {L4:1: 2}", 'accelerators["L4:1"]', "twice"],
  ["accelerators: []", "accelerators", "at least one"],
  ["cpus: 0", "cpus", "above 0"],
  ["cpus: 4, memory: lots", "memory", '"lots"'],
  ["memory: 16GiB", "memory", "16GB?"],
  ["memory: 0", "memory", "Slurm"],
  ["use_spot: 'true'", "use_spot", "without quotes"],
  ["disk_size: 100MB", "disk_size", "whole GB"],
  ["disk_tier: hgih", "disk_tier", "Did you mean high?"],
  ["local_disk: hdd", "local_disk", "nvme"],
  ["max_hourly_cost: .inf", "max_hourly_cost", "above 0"],
  ["ports: [80, 70000]", "ports[1]", "65535"],
  ["ports: 90-80", "ports", "65535"],
  ["labels: {a: 1}", "labels.a", "in quotes"],
  ["autostop: 10x", "autostop", "10m"],
  ["autostop: {wait_for: job}", "autostop.wait_for", "Did you mean jobs?"],
  ["autostop: {hook_timeout: 1}", "autostop.hook_timeout", "needs hook"],
  ["job_recovery: {recover_on_exit_codes: [1, 1]}", "job_recovery.recover_on_exit_codes", "twice"],
  ["job_recovery: {recover_on_exit_codes: 256}", "job_recovery.recover_on_exit_codes", "255"],
  ["priority: 1001", "priority", "1000"],
  ["any_of: [{}], ordered: [{}]", "ordered", "together with any_of"],
  ["any_of: [{gpus: [L4, T4]}]", "any_of[0].gpus", "one accelerator"],
  ["gpus: [L4, T4], any_of: [{}]", "gpus", "list of accelerators"],
  ["gpus: {L4, T4}, ordered: [{}]", "gpus", "Several accelerators"],
  ["any_of: [{autostop: 1}, {autostop: 2}]", "any_of[1].autostop", "same in every"],
  ["any_of: [{job_recovery: FAILOVER}, {}]", "any_of[1].job_recovery", "same in every"],
  ["any_of: [{priority: 1}, {priority: high}]", "any_of[1].priority", "whole number"],
])("resources: {%s}", (fields, field, words) => {
  expect(problemsOf(`resources: {${fields}}`)).toMatchObject(only(`resources.${field}`, words));
});

test.each([
  ["a/", "", "does not end in /"],
  ["https://example.com/a", "", "bucket's URL"],
  ["5", "", "a map"],
  ["{name: a, source: s3://b}", ".name", "Remove name"],
  ["{name: s3://b}", ".name", "goes in source"],
  ["{source: ftp://b}", ".source", "bucket's URL"],
  ["{source: s3://b/c}", ".source", "root of a bucket"],
  ["{source: s3://b/c, mode: COPPY}", ".mode", "Did you mean COPY?"],
  ["{source: s3://b, store: gcs}", ".store", "s3"],
  ["{name: a, source: [x/a, y/a]}", ".source[1]", "base name"],
  ["{name: a, source: [s3://b]}", ".source[0]", "local path"],
  ["{name: a, type: DATASET_RO}", ".type", "MOUNT_CACHED"],
  ["{name: a, config: {mount_cached: {}}}", ".config.mount_cached", "MOUNT_CACHED"],
  ["{name: a, mode: COPY, config: {mount: {}}}", ".config.mount", "mode: MOUNT"],
  ["{name: a, config: {disk_size: 1}}", ".config.disk_size", "store: volume"],
])("a mount of %s", (value, field, words) => {
  expect(problemsOf(`file_mounts: {/m: ${value}}`)).toMatchObject(only(`file_mounts["/m"]${field}`, words));
});

const GROUP = "name: g\nexecution: parallel\n";

test.each([
  ["name: 5", "name", "in quotes"],
  ["name: a b", "name", "letters and digits"],
  ["num_nodes: 0", "num_nodes", "from 1 to 10000"],
  ["cpus: 4", "cpus", "under resources"],
  ["run: [a]", "run", "a list"],
  ["envs: [A]", "envs", "a map"],
  ["envs: {1A: a}", "envs.1A", "digit"],
  ["secrets: {A: }", "secrets.A", "--secret A to copy your variable, or --secret A=VALUE"],
  ["envs: {S: }\nfile_mounts: {/m: {name: a, store: $S}}", "envs.S", "--env S=VALUE"],
  ["envs: {SKYPILOT_DOCKER_SERVER: a}", "envs.SKYPILOT_DOCKER_SERVER", "SKYPILOT_DOCKER_PASSWORD"],
  ["workdir: https://h/r", "workdir", "workdir.url"],
  ["workdir: {ref: a}", "workdir.url", "required"],
  ["workdir: {url: --upload-pack=x}", "workdir.url", "git repository"],
  ["workdir: .\nfile_mounts: {~/sky_workdir: a}", 'file_mounts["~/sky_workdir"]', "workdir"],
  ["file_mounts: {/a/: a}", 'file_mounts["/a/"]', "cannot end in /"],
  ["file_mounts: {s3://a: a}", 'file_mounts["s3://a"]', "path on the node"],
  ["envs: {A: a}\nfile_mounts: {/a: x, /$A: y}", 'file_mounts["/$A"]', "repeats"],
  ["volumes: {a: b}", "volumes.a", "starts with /"],
  ["volumes: {/a: {}}", 'volumes["/a"]', "size"],
  ["volumes: {/a: {name: a, size: 1Gi}}", 'volumes["/a"].size', "together with name"],
  ["volumes: {/a: {name: a, sub_path: x/../..}}", 'volumes["/a"].sub_path', "relative"],
  [
    "num_nodes: 2\nvolumes: {/a: {size: 1, config: {access_mode: ReadWriteOnce}}}",
    'volumes["/a"].config.access_mode',
    "several nodes",
  ],
  ["service: {}\npool: {workers: 1}", "pool", "together with service"],
  ["envs: {N: 2}\nservice: {replicas: $N}", "service.replicas", "whole number"],
  ["service: {readiness_probe: up}", "service.readiness_probe", "starts with /"],
  ["service: {readiness_probe: {path: /, post_data: nope}}", "service.readiness_probe.post_data", "JSON"],
  [
    "service: {replicas: 1, replica_policy: {min_replicas: 1}}",
    "service.replica_policy",
    "together with replicas",
  ],
  [
    "service: {replica_policy: {min_replicas: 2, max_replicas: 1}}",
    "service.replica_policy.max_replicas",
    "at least",
  ],
  [
    "service: {replica_policy: {min_replicas: 1, target_qps_per_replica: 1}}",
    "service.replica_policy.target_qps_per_replica",
    "max_replicas",
  ],
  [
    "service: {replica_policy: {min_replicas: 1, max_replicas: 2, target_qps_per_replica: {L4: 1}}}",
    "service.replica_policy.target_qps_per_replica",
    "instance_aware_least_load",
  ],
  [
    "service: {load_balancing_policy: instance_aware_least_load}",
    "service.load_balancing_policy",
    "as a map",
  ],
  ["service: {tls: {keyfile: a}}", "service.tls.certfile", "required"],
  ["pool: {}", "pool", "workers"],
  ["pool: {workers: 1, min_workers: 1}", "pool.min_workers", "max_workers"],
  ["pool: {min_workers: 3, max_workers: 2}", "pool.max_workers", "at least"],
  ["config: {gcp: {vpc: a}}", "config.gcp.vpc", "Did you mean vpc_name?"],
  ["config: {admin_policy: a}", "config.admin_policy", "not known"],
  ["config: {hooks: [{events: [stop]}]}", "config.hooks[0].run", "required"],
  [
    "config: {ssh: {}}\nexperimental: {config_overrides: {}}",
    "experimental.config_overrides",
    "former spelling",
  ],
  ["inputs: {s3://a: 1, s3://b: 1}", "inputs", "expected one"],
  ["inputs: {a: 1}", "inputs.a", "s3://"],
  ["name: a\nrun: x\n---\nname: a", "name", "no earlier task"],
  ["execution: paralel\n---\nrun: x", "execution", "Did you mean parallel?"],
  ["execution: serial\nprimary_tasks: [a]\n---\nrun: x", "primary_tasks", "execution: parallel"],
  [GROUP, "execution", "No task follows"],
  ["execution: parallel\n---\nname: a", "name", "required"],
  [`${GROUP}---\nrun: x`, "name", "required"],
  [`${GROUP}---\nname: a.b`, "name", "letters, digits"],
  [`${GROUP}primary_tasks: [trian]\n---\nname: train`, "primary_tasks[0]", "Did you mean train?"],
  [`${GROUP}termination_delay: {b: 1}\n---\nname: a`, "termination_delay.b", "No task"],
  [`${GROUP}---\nname: a\npool: {workers: 1}`, "pool", "job group"],
])("%j", (text, field, words) => expect(problemsOf(text)).toMatchObject(only(field, words)));

test("hooks are limited in number and size", () => {
  expect(problemsOf(`config: {hooks: [${"{run: a},".repeat(33)}]}`)).toMatchObject(
    only("config.hooks", "limit is 32"),
  );
  expect(problemsOf(`config: {hooks: [{run: ${"é".repeat(9000)}}]}`)).toMatchObject(
    only("config.hooks[0].run", "16 KiB"),
  );
});

test.each([
  [{ memory: "16G" }, "--memory"],
  [{ memory: "0" }, "--memory"],
  [{ gpus: "L4:x" }, "--gpus"],
  [{ disk_size: 0 }, "--disk-size"],
  [{ ports: ["80", "none"] }, "--ports"],
  [{ priority: "5000" }, "--priority"],
  [{ infra: "aws", region: "r" }, "--region"],
  [{ num_nodes: 0 }, "--num-nodes"],
  [{ name: "a b" }, "--name"],
  [{ workdir: "a", git_url: "b" }, "--workdir"],
  [{ git_ref: "a" }, "--git-ref"],
  [{ envs: { "a-b": "1" } }, "--env a-b"],
  [{ secrets: { A: "a\0" } }, "--secret A"],
])("%j is blamed on the flag, once", (overrides, field) => {
  const text = "resources: {cpus: 4, memory: 8, any_of: [{}, {}]}";
  expect(problemsOf(text, overrides)).toMatchObject([{ file: null, line: null, field }]);
});

test.each([
  "secrets: hunter2",
  "secrets: [TOKEN=hunter2]",
  "secrets: {TOKEN=hunter2}",
  "secrets: {TOKEN:hunter2}",
  "secrets:\n  TOKEN: *hunter2",
  "secrets:\n  TOKEN: !hunter2",
  "secrets:\n  TOKEN: |hunter2",
  'secrets:\n  TOKEN: "a" hunter2',
  "secrets: {TOKEN: &t hunter2}\nnum_nodes: *t",
  "secrets: {TOKEN: hunter2}\nfile_mounts: {/$TOKEN/: https://$TOKEN, /b: {store: $TOKEN}}",
  "secret: {TOKEN: hunter2}",
  "TOKEN=hunter2",
])("the error for %j does not show the secret", (text) => {
  expect(JSON.stringify(failureOf(() => load(text)))).not.toContain("hunter2");
});
