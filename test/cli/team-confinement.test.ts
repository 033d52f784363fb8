// What a real server takes from remote callers. The same request over its private socket is the control.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chmodSync, existsSync, readdirSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { homeLayout } from "../../src/base/home.ts";
import { openDatabase } from "../../src/state/database.ts";
import { Store } from "../../src/state/store.ts";
import { installation } from "../support/installation.ts";
import { volumeRecord } from "../support/records.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";

const UNLIMITED = "limits: {requests_per_second: 10000}\n";
const SERVICE = { resources: { ports: 8080 }, service: { readiness_probe: "/", replicas: 1 } };
const taskOf = (...documents) => ({
  cwd: "/",
  source: { file: "t.yaml", text: documents.map((one) => stringify({ run: "true", ...one })).join("---\n") },
});
const order = (body) => ({ request_id: randomUUID(), ...body });

/** Each caller posts a body to a path below /api, and gives the reply's JSON. */
async function callers(options, settings = "") {
  const deployed = await team(installation(options), { settings: UNLIMITED + settings });
  const as = (token) => async (path, body) => (await deployed.call(token, "POST", `/api/${path}`, body)).body;
  async function owner(path, body) {
    const socketPath = homeLayout(deployed.server.home).socket;
    const headers = { "content-type": "application/json" };
    const sent = request({ socketPath, path: `/api/${path}`, method: "POST", headers }).end(
      JSON.stringify(body),
    );
    return json((await once(sent, "response"))[0]);
  }
  const ann = await deployed.user("ann");
  return { ...deployed, as, ann, asUser: as(ann.token), asAdmin: as(deployed.adminToken), owner };
}

const isForbidden = (reply) => reply.error?.code === "forbidden";

test("each setting and field is taken from those who may use it, and refused by name to the rest", async () => {
  const config = stringify({
    allowed_clouds: ["ssh", "local"],
    ssh: { allowed_node_pools: ["lab", "spare"] },
    slurm: { cluster_configs: { hpc: { sbatch_options: { qos: "low" } } } },
    kubernetes: { quota: { queue: "shared" } },
    aws: { labels: { project: "ml" } },
  });
  const settings = "allowed_buckets: [team-*]\nallowed_service_hosts: [127.0.0.2]";
  const { server, url, asUser, asAdmin, owner } = await callers({ config }, settings);
  const here = `${url}/mirror`;
  const takenBy = { anyone: [true, true, true], admins: [false, true, true], owner: [false, false, true] };
  const expectTaken = async (who, path, body, named) => {
    const replies = [await asUser(path, body), await asAdmin(path, body), await owner(path, body)];
    expect(
      replies.map((reply) => !isForbidden(reply)),
      JSON.stringify([body, replies]),
    ).toEqual(takenBy[who]);
    for (const { error } of replies) expect(error?.code ?? "", error?.message).not.toMatch(/^invalid_/);
    for (const { error } of replies.filter(isForbidden)) expect(error.message).toContain(named);
  };

  const assignments = {
    owner: [
      "aws.ssh_proxy_command=true",
      "aws.ssh_user=me",
      "gcp.ssh_proxy_command=true",
      `catalog.dir=${server.root}`,
      `catalog.mirror=${here}`,
      `runtime.node_mirror=${here}`,
      `runtime.rclone_mirror=${here}`,
      `jobs.webhook=${here}`,
      "local.cpus=1",
      "ssh.include_in_user_config=true",
      "admin_policy=a.B",
      "slurm.cluster_configs.hpc.workdir=/tmp",
      "slurm.sbatch_options.export-file=/tmp/a",
      "slurm.sbatch_options.nodelist=/tmp/a",
      "slurm.sbatch_options.acc=lab",
      "slurm.sbatch_options.comment=true",
      "workspaces.default.nebius.credentials_file_path=/tmp/a",
    ],
    admins: [
      "allowed_clouds=[ssh, slurm]",
      "ssh.allowed_node_pools=[lab, secret]",
      "kubernetes.allowed_contexts=all",
      "kubernetes.context_configs.lab.namespace=kube-system",
      "kubernetes.remote_identity=root",
      "kubernetes.pricing={cpu: 0}",
      "kubernetes.kueue.local_queue_name=fast",
      "kubernetes.custom_metadata.finalizers=[a]",
      "kubernetes.pod_config.spec.hostNetwork=true",
      "aws.remote_identity=root",
      "aws.labels.project=other",
      "active_workspace=other",
      "workspaces.default.gcp.project_id=other",
      "workspaces.default.slurm.allowed_clusters=all",
      "slurm.sbatch_options.qos=high",
      "docker.run_options=--privileged",
      "docker.run_options=[--shm-size=1g, -v, '/:/host']",
      "docker.run_options=-e HOME",
    ],
    anyone: [
      "allowed_clouds=[ssh]",
      "ssh.allowed_node_pools=[lab]",
      "active_workspace=default",
      "provision.ssh_timeout=5",
      "aws.labels.experiment=seven",
      "slurm.sbatch_options.time=10",
      "docker.run_options=[--shm-size 1g, --ulimit memlock=-1, -e A=b]",
    ],
  };
  for (const [who, list] of Object.entries(assignments)) {
    for (const assignment of list) {
      const body = { infra: ["ssh"], config: { assignments: [assignment] } };
      await expectTaken(who, "check", body, `--config ${assignment.split("=")[0]}: `);
    }
  }

  const balancer = (fields) => ({ ...SERVICE, service: { ...SERVICE.service, load_balancer: fields } });
  const fields = [
    ["owner", "event_callback", { event_callback: "true" }],
    ["owner", "resources.infra", { resources: { infra: "local" } }],
    ["owner", "resources.infra", { resources: { any_of: [{ infra: "ssh" }, { cloud: "Local" }] } }],
    ["admins", "config kubernetes.remote_identity", { config: { kubernetes: { remote_identity: "root" } } }],
    ["admins", "resources.labels", { resources: { labels: { "azure.workload.identity/use": "true" } } }],
    ["admins", "volumes.config.namespace", { volumes: { "/a": { size: 1, config: { namespace: "b" } } } }],
    ["admins", "allowed_buckets", { file_mounts: { "/a": { name: "payroll" } } }],
    ["admins", "service.load_balancer.host", balancer({ host: "127.0.0.3" })],
    ["admins", "service.load_balancer.port", balancer({ port: 8443 })],
    ["anyone", "", balancer({ host: "127.0.0.2" })],
    ["anyone", "", { resources: { labels: { experiment: "7" } }, config: { hooks: [{ run: "true" }] } }],
  ];
  for (const [who, named, task] of fields) await expectTaken(who, "plan", { task: taskOf(task) }, named);

  const file = { file: "mine.yaml", text: "provision: {ssh_timeout: 5}\naws:\n  ssh_proxy_command: true\n" };
  const { error } = await asUser("check", { config: { file } });
  expect(error.problems).toMatchObject([{ file: "mine.yaml", line: 3, field: "aws.ssh_proxy_command" }]);
  const forged = await asUser("check", { config: { assignments: ["remote.isAdmin=true"] } });
  expect(forged.error.message).toContain("This key is not known");

  const volume = (text) => ({ source: { file: "v.yaml", text: `name: v\n${text}` }, dry_run: true });
  await expectTaken(
    "admins",
    "volumes",
    volume("type: k8s-hostpath\nconfig: {host_path: /a}"),
    "k8s-hostpath",
  );
  await expectTaken("admins", "volumes", volume("type: k8s-pvc\nuse_existing: true"), "use_existing");
  await expectTaken("anyone", "volumes", volume("type: k8s-pvc\nsize: 1"), "");
});

test("no way of asking runs a remote caller's command on the server, and the owner's runs", async () => {
  const canaries = scratch();
  const touch = (name) => `touch ${canaries}/${name}`;
  // With these the server takes its own machine for a Slurm login host.
  const commands = ["sbatch", "sinfo", "scontrol", "squeue", "sacctmgr"];
  const slurm = scratch({
    ...Object.fromEntries(commands.map((name) => [name, `#!/bin/sh\n${touch("slurm")}\nexit 1\n`])),
    "slurm.conf": "ClusterName=here\n",
  });
  for (const name of commands) chmodSync(join(slurm, name), 0o755);
  const env = { PATH: `${slurm}:${process.env.PATH}`, SLURM_CONF: join(slurm, "slurm.conf") };
  const { server, asAdmin, owner, ok, adminToken } = await callers({
    env,
    config: "allowed_clouds: [local]",
  });

  const run = touch("remote");
  const local = { ...SERVICE, run, resources: { ...SERVICE.resources, infra: "local" } };
  for (const path of ["clusters/c/launch", "jobs", "services/s/up"])
    expect(isForbidden(await asAdmin(path, order({ task: taskOf(local) }))), path).toBe(true);
  const pipeline = taskOf({ name: "a" }, { name: "b", run, event_callback: run });
  expect((await asAdmin("jobs", order({ task: pipeline }))).error.message).toContain(
    "task b: event_callback",
  );
  const folder = taskOf({ run, file_mounts: { "~/a": { name: "data" } } });
  expect((await asAdmin("clusters/c/launch", order({ task: folder }))).error.message).toContain("no store");

  // A task that names no place is accepted, and its stored settings keep it from falling back on `local`.
  const { job_ids } = await asAdmin("jobs", order({ task: taskOf({ run }) }));
  const whyOf = async (id) => JSON.stringify(await ok(adminToken, "GET", `/api/jobs/${id}/why`));
  await until(async () => (await whyOf(job_ids[0])).includes("closed to everyone who connects"));
  const answers = [
    await asAdmin("check", { infra: ["local"] }),
    await asAdmin("plan", { task: taskOf({}) }),
    await asAdmin("gpus", { infra: "local" }),
  ];
  for (const answer of answers) expect(JSON.stringify(answer)).toContain("closed to everyone who connects");
  expect(answers[0].infra).toMatchObject([{ enabled: false, capabilities: [] }]);

  const ownSlurm = { infra: ["slurm"], config: { assignments: ["allowed_clouds=[slurm]"] } };
  expect((await asAdmin("check", ownSlurm)).infra).toMatchObject([{ enabled: false }]);
  expect(readdirSync(canaries)).toEqual([]);
  await owner("check", ownSlurm);

  await server.ok(["launch", "-y", "-c", "mine", touch("launch")]);
  const failing = taskOf({ run: "false", event_callback: touch("callback") });
  const [failed] = (await owner("jobs", order({ task: failing }))).job_ids;
  const isDone = (row) => row.job_id === failed && row.schedule_state === "DONE";
  await until(async () => (await server.json(["jobs", "queue", "-a"])).some(isDone));
  await until(() => existsSync(join(canaries, "callback")));
  await owner("services/mine/up", order({ task: taskOf({ ...SERVICE, service: { replicas: 0 } }) }));
  const onExisting = {
    "clusters/mine/exec": { task: taskOf({ run }) },
    "clusters/mine/launch": { task: taskOf({ run }) },
    "clusters/mine/start": {},
    [`jobs/${failed}/retry`]: {},
    "services/mine/update": { task: taskOf({ ...SERVICE, run }) },
  };
  for (const [path, body] of Object.entries(onExisting))
    expect((await asAdmin(path, order(body))).error?.message, path).toContain("the server's own");
  expect(readdirSync(canaries).sort()).toEqual(["callback", "launch", "slurm"]);
});

test("a webhook goes only where an admin allows, and follows no redirect", async () => {
  const heard = [];
  const listener = createServer((incoming, outgoing) => {
    heard.push(incoming.url);
    outgoing.writeHead(307, { location: "/private" }).end();
  }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  onTestFinished(() => void listener.close());
  const base = `http://127.0.0.1:${listener.address().port}`;
  const config = `allowed_clouds: [ssh]\njobs: {webhook: ${base}/servers-own}`;
  const { asUser, asAdmin, owner } = await callers({ config }, `allowed_webhooks: [${base}/hooks]`);
  const submit = (caller, webhook?) => caller("jobs", order({ task: taskOf({}), webhook }));

  for (const path of ["/private", "/hooks/../private", "/hooks-private"]) {
    const { error } = await submit(asAdmin, base + path);
    expect(error).toMatchObject({ code: "forbidden", next: expect.stringContaining("allowed_webhooks") });
    expect(JSON.stringify(error)).not.toContain(path);
  }
  await submit(asUser, `${base}/hooks/ann`);
  await submit(asUser);
  await submit(owner, `${base}/owners`);
  const expected = ["/hooks/ann", "/owners", "/servers-own"];
  await until(() => expected.every((path) => heard.filter((one) => one === path).length > 1));
  expect([...new Set(heard)].sort()).toEqual(expected);
});

test("a laptop's own settings apply over the server's, and what the server will not take is a warning", async () => {
  const { ann, user, as, laptop, server, asAdmin } = await callers({
    config: "allowed_clouds: [ssh, slurm]",
  });
  const sky = "aws:\n  ssh_proxy_command: ssh -W %h:%p jump\n";
  const machine = laptop(ann.token, {
    config: "allowed_clouds: [ssh]\nkubernetes: {namespace: mine}",
    files: { ".sky.yaml": "docker: {run_options: --init}" },
    env: { ALOFT_CATALOG_DIR: scratch() },
  });
  writeFiles(machine.userHome, { ".sky/config.yaml": sky });
  const check = async () => {
    const { stdout, stderr } = await machine.run(["check", "slurm"]);
    return stdout + stderr;
  };

  const first = await check();
  expect(first).toContain("not among the `allowed_clouds`");
  const [proxy, catalog, namespace, trust] = [
    "config.yaml:2:3: aws.ssh_proxy_command",
    "ALOFT_CATALOG_DIR is ignored",
    "kubernetes.namespace: Only an admin",
    "aloft config trust",
  ];
  const saidIn = (output) => [proxy, catalog, namespace, trust].filter((words) => output.includes(words));
  expect(saidIn(first)).toEqual([proxy, catalog, namespace, trust]);
  await machine.ok(["config", "trust"]);
  expect(saidIn(await check())).toEqual([namespace]);

  const bob = as((await user("bob")).token);
  const config = { user: { file: join(machine.userHome, ".sky/config.yaml"), text: sky } };
  expect((await bob("check", { infra: ["ssh"], config })).warnings.join()).toContain(proxy);
  // A user's own file does not stand in for the server's.
  writeFiles(server.userHome, { ".sky/config.yaml": "ssh: {allowed_node_pools: [lab]}" });
  const widening = { ...config, assignments: ["ssh.allowed_node_pools=[other]"] };
  expect(isForbidden(await bob("check", { infra: ["ssh"], config: widening }))).toBe(true);

  writeFiles(server.home, { "config.yaml": "provision: {ssh_timeout: private-words}" });
  expect(JSON.stringify(await bob("check", {}))).not.toContain("private-words");
  expect(JSON.stringify(await asAdmin("check", {}))).toContain("private-words");
  rmSync(join(server.home, "config.yaml"));
});

test("what would hold up the server for everyone, or reach an admin's host path, is refused", async () => {
  const { asUser, ann, server, call } = await callers(
    { config: "allowed_clouds: [ssh]" },
    "shared_volumes: [open]",
  );
  const refusalOf = async (path, task, more = {}) =>
    (await asUser(path, order({ task, ...more }))).error?.message;
  const secrets = Object.fromEntries(Array.from({ length: 201 }, (_, index) => [`S${index}`, "value"]));
  const pipeline = (length) => taskOf(...Array.from({ length }, (_, index) => ({ name: `t${index}` })));
  const crowd = { ...SERVICE, service: { readiness_probe: "/", replicas: 1001 } };
  const marked = { resources: { labels: { "hosts-aloft-server": "true" } } };

  expect(await refusalOf("services/web/up", taskOf(crowd))).toContain("at most 1000 replicas");
  expect(await refusalOf("jobs", taskOf({ num_nodes: 1e9 }))).toContain("num_nodes");
  expect(await refusalOf("jobs", taskOf({ secrets }))).toContain("200 secrets");
  expect(await refusalOf("jobs", pipeline(101))).toContain("100 tasks");
  expect(await refusalOf("jobs", pipeline(3), { num_jobs: 7000 })).toContain("this adds 21000");
  expect(await refusalOf("jobs", taskOf({ run: "#\n".repeat(100_000) }))).toContain("0.25 MB");
  expect(await refusalOf("clusters/c/launch", taskOf(marked))).toContain("Only an admin");
  expect((await call(ann.token, "GET", "/api/jobs")).body.tasks).toEqual([]);

  // Each fails at once and lets the next begin, with nothing to wait for in between.
  await asUser("jobs", order({ task: taskOf({}), num_jobs: 1000, max_parallel: 1 }));
  expect((await call(ann.token, "GET", "/api/jobs?limit=1")).body.counts.PENDING).toBeGreaterThan(0);

  // Being its owner is not enough, as when an admin has since been made a user.
  const database = await openDatabase(homeLayout(server.home).database);
  for (const name of ["open", "closed"]) {
    const record = volumeRecord(name, { id: ann.id, name: ann.name });
    record.volume.config.host_path = "/etc";
    await new Store(database).saveVolume(record);
  }
  await database.destroy();
  const mounting = (name) => asUser("plan", { task: taskOf({ volumes: { "/data": name } }) });
  expect((await mounting("closed")).error.message).toContain("Volume closed is a host path");
  expect(isForbidden(await mounting("open"))).toBe(false);
});
