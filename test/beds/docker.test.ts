import {
  chownSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { request as forward } from "node:http";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startContainer } from "../../src/agent/container/lifecycle.ts";
import { recordPath, writeRecord } from "../../src/agent/container/record.ts";
import { Warden } from "../../src/agent/container/warden.ts";
import { nodeLayout } from "../../src/agent/node-folder.ts";
import { quote } from "../../src/base/shell.ts";
import { createLocalProvider } from "../../src/providers/local/provider.ts";
import { azureAccount } from "../support/azure/account.ts";
import { useBareMachines } from "../support/bare-machines.ts";
import { cloudUser } from "../support/cloud-suite.ts";
import { builtAgent } from "../support/conformance.ts";
import { gcpAccount } from "../support/gcp/account.ts";
import { installation, ROOT } from "../support/installation.ts";
import { removeFolder, scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { awsAccount } from "./aws-bed.ts";
import { host, labUser, poolFile } from "./bed.ts";
import { dockerBed, dockerInstaller, PASSWORD } from "./docker-bed.ts";
import { instanceHosts, serve } from "./instances.ts";
import { s3Bucket, startCluster } from "./mounts-bed.ts";
import { rcloneMirror } from "./rclone-mirror.ts";

const bed = dockerBed();
const launch = (infra, image, ...rest) => [
  ...["launch", "-y", "-c", "c", "--infra", infra, "--image-id", `docker:${image}`],
  ...rest,
];
const CONTAINERS = "docker ps --all --format '{{.State}}'";

async function goIdle(user, ...flags) {
  await user.ok(["autostop", "-y", "-i", "0", ...flags, "c"]);
  await user.killServer();
}

async function failureOf(user, args) {
  const { code, stderr } = await user.run(args);
  expect(code, stderr).not.toBe(0);
  return stderr;
}

describe("on local", () => {
  const nodesOf = (user) => readdirSync(join(user.home, "local", "nodes"));

  test("a task runs in its image, which keeps what setup installed until the cluster is removed", async () => {
    const task = `
num_nodes: 2
file_mounts: {/data/in.txt: ./in.txt}
config: {docker: {run_options: ["-e 'EXTRA=two words'", --shm-size=123m, --net host]}}
setup: echo installed >/usr/installed
run: |
  set -e
  tool; cat ~/own /data/in.txt
  echo "$FROM_IMAGE, $EXTRA, $(id -u), $NVIDIA_VISIBLE_DEVICES"
  df -m /dev/shm
  mkdir /mnt; mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 none /mnt 7<>/dev/fuse
  echo saved >$STORAGE/rank-$SKYPILOT_NODE_RANK
  ssh c.1.aloft 'echo "reached $FROM_IMAGE"'
`;
    const user = installation({ env: bed.env, files: { "task.yaml": task, "in.txt": "mounted\n" } });
    const storage = join(user.home, "buckets");
    mkdirSync(storage);
    chownSync(storage, 2000, 2000);
    const { stdout } = await user.ok(launch("local", "base:1", "--env", `STORAGE=${storage}`, "task.yaml"));
    for (const text of ["the tool ran", "own", "mounted", "yes, two words, 0, void", " 123 ", "reached yes"])
      expect(stdout).toContain(text);
    expect(readdirSync(storage).sort()).toEqual(["rank-0", "rank-1"]);
    expect(await bed.docker("ps", "--format", '{{.Label "aloft-cluster"}}')).toBe("c\nc");
    expect((await user.ok(["shell", "c", "--", "tool"])).stdout).toContain("the tool ran");

    const [began, ended] = [join(storage, "began"), join(storage, "ended")];
    await user.ok(["exec", "-d", "c", `trap 'touch ${ended}; exit' TERM; touch ${began}; sleep 1000 & wait`]);
    await until(() => existsSync(began));
    await user.ok(["stop", "-y", "c"]);
    expect(await bed.containers()).toBe("exited\nexited");
    expect(statSync(ended).uid).toBe(2000);
    await user.ok(["start", "-y", "c"]);
    expect((await user.json(["queue", "c"])).c).toMatchObject([{ status: "FAILED_DRIVER" }, {}]);
    await goIdle(user);
    await until(async () => (await bed.containers()) === "exited\nexited");
    await until(async () => (await user.cluster("c", "--refresh")).status === "STOPPED");

    await user.ok(["start", "-y", "c"]);
    await user.ok(["exec", "c", "--num-nodes", "2", "grep installed /usr/installed"]);
    const changed = await user.ok(launch("local", "base:1", "--config", "docker.run_options=--init", "true"));
    expect(changed.stderr).toContain("`docker.run_options` has no effect on cluster c");
    const other = await user.run(launch("local", "base:2", "true"));
    expect(other.stderr).toMatch(/`image_id` is docker:\S*base:2, and the cluster has docker:\S*base:1/);
    await user.ok(["down", "-y", "c"]);
    expect(await bed.containers()).toBe("");
    expect(nodesOf(user)).toEqual([]);
  });

  test("a node that is added runs the same private image, and takes its container along when it goes", async () => {
    const user = installation({ env: bed.env });
    const resize = (nodes, ...rest) => ["launch", "-yc", "c", "--resize", "--num-nodes", nodes, ...rest];
    onTestFinished(() => bed.docker("rmi", "--force", `${bed.registry}/lab/base:1`));
    await user.ok(launch("local", "lab/base:1", ...bed.login()));
    expect(await failureOf(user, resize("2"))).toContain(`with a login to ${bed.registry}`);
    const { stdout } = await user.ok(resize("2", ...bed.login(), "echo $SKYPILOT_NODE_RANK $FROM_IMAGE"));
    expect(stdout).toContain("1 yes");
    await user.ok(resize("1"));
    expect(await bed.containers()).toBe("running");
  });

  test("each reason why there can be no container is given, and nothing is left", async () => {
    const user = installation({ env: bed.env, config: "local: {accelerators: {L4: 2}}" });
    const options = (text) => ["--config", `docker.run_options=${text}`];
    const cases = [
      [["lab/base:2", ...bed.login()], `There is no image ${bed.registry}/lab/base:2.`],
      [["lab/base:1", ...bed.login("wrong")], `${bed.registry} refused the login of ann`],
      [[`${bed.registry}/lab/base:1`], "does not exist, or needs a login"],
      [["no-bash:1"], "The image no-bash:1 lacks bash"],
      [["no-libstdcxx:1"], "The image no-libstdcxx:1 lacks libstdc++"],
      [["base:1", "--gpus", "L4"], "Docker has no NVIDIA runtime"],
      [["base:1", "--gpus", "L4", ...options("--privileged")], "GPUs that are not this node's"],
      [["base:1", ...options("--no-such-flag")], "unknown flag: --no-such-flag"],
      [["base:1", ...options("--rm")], "a stop would destroy the node's files"],
    ];
    for (const [args, reason] of cases) {
      expect(await failureOf(user, launch("local", ...args, "true"))).toContain(reason);
      expect([await bed.containers(), nodesOf(user)]).toEqual(["", []]);
    }
    expect(await user.cluster("c")).toBeUndefined();
  });

  test("a container that is stopped comes back, and one that loses its node or is lost is not forgotten", async () => {
    const user = installation({ env: bed.env });
    await user.ok(launch("local", "base:1", "--num-nodes", "2"));
    const [head, worker] = nodesOf(user).filter((name) => !name.includes("."));
    await user.killServer();
    await bed.docker("stop", `aloft-${head}`);
    await until(async () => (await bed.containers()) === "running\nrunning");

    removeFolder(join(user.home, "local", "nodes", worker));
    await until(async () => (await bed.containers()) === "running");
    await bed.docker("rm", "--force", `aloft-${head}`);
    await until(() => existsSync(join(user.home, "local", "nodes", head, ".aloft-node", "stopped")));
    await user.ok(["down", "-y", "c"]);
    expect(nodesOf(user)).toEqual([]);

    await user.ok(launch("local", "base:1"));
    await user.ok(["stop", "-y", "c"]);
    await bed.docker("container", "prune", "--force");
    expect(await failureOf(user, ["start", "-y", "c"])).toContain("was removed outside Aloft");
    expect((await user.cluster("c")).status).toBe("STOPPED");
  });

  test("a pull outlasts a registry's bad moment, and an upgrade replaces the agent under a running job", async () => {
    let refusals = 0;
    const door = await serve((request, response) => {
      const { method, headers, url } = request;
      // Docker asks twice in each pull.
      if (url.includes("/manifests/") && refusals++ < 2) {
        response.writeHead(429, { "content-type": "application/json" });
        return response.end('{"errors": [{"code": "TOOMANYREQUESTS", "message": "Rate exceeded"}]}');
      }
      const onward = forward(`http://${bed.registry}${url}`, { method, headers }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      );
      return request.pipe(onward.on("error", () => response.destroy()));
    });
    const user = installation({ env: bed.env });
    const login = bed.login().map((word) => word.replace(bed.registry, new URL(door).host));
    const script = "echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after";
    const attached = user.start(launch("local", "lab/base:1", ...login, script));
    await until(() => attached.stdout.includes(") before") || attached.child.exitCode !== null);
    expect(attached.child.exitCode, attached.stderr).toBeNull();

    const newer = join(user.root, "newer");
    for (const folder of ["bin", "dist"])
      cpSync(join(ROOT, folder), join(newer, folder), { recursive: true });
    symlinkSync(join(ROOT, "node_modules"), join(newer, "node_modules"));
    const { id, version } = JSON.parse(readFileSync(join(ROOT, "dist", "build.json")));
    for (const file of readdirSync(join(newer, "dist")).map((name) => join(newer, "dist", name))) {
      const text = readFileSync(file, "utf8");
      writeFileSync(file, text.replaceAll(id, "newerbuild00").replaceAll(`"${version}"`, '"99.0.0"'));
    }
    const look = "cat ~/.aloft-node/agent.json; touch /tmp/go";
    const { stdout } = await user.ok(["shell", "c", "--", look], { cli: join(newer, "bin", "aloft") });
    expect(stdout).toContain("newerbuild00");
    expect(await attached.ended).toMatchObject({ code: 0, stdout: expect.stringContaining(") after") });

    expect(await failureOf(user, launch("local", "no-bash:1", "true"))).toContain("no-bash:1");
    await user.ok(launch("local", "lab/base:1", ...login, "test -e /tmp/go"));
  });

  test("a bucket is mounted in an image without FUSE's helper or certificates, and again after a stop", async () => {
    for (const [name, value] of Object.entries(bed.env)) vi.stubEnv(name, value);
    onTestFinished(() => vi.unstubAllEnvs());
    const local = createLocalProvider({ home: scratch(), agent: builtAgent() });
    const container = { image: "base:1", runOptions: [], login: null, labels: {} };
    const provider = {
      ...local,
      create: (allocation, operation) =>
        local.create({ ...allocation, resources: { image: { docker: container.image } } }, operation),
      connect: (allocation, machine, operation) =>
        local.connect(allocation, machine, { ...operation, container }),
    };
    const [bucket, mirror] = await Promise.all([s3Bucket({ "a.txt": "alpha\n" }), rcloneMirror()]);
    const cluster = await startCluster(provider, { runtime: { rclone_mirror: mirror.url } });
    const cacheOptions = { vfs_write_back: "1h" };
    await cluster.attach({
      access: bucket.access(),
      destination: "/out",
      mode: "MOUNT_CACHED",
      cacheOptions,
    });
    const succeeds = async (script, setup) => {
      const job = await cluster.run(script, setup);
      expect(job.status, `${job.failure_reason}\n${job.log}`).toBe("SUCCEEDED");
    };
    await succeeds(
      "grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt && cat /out/a.txt >/out/b.txt",
    );
    expect(await bucket.read("b.txt")).toBe("alpha\n");

    await succeeds("true", "exec 5>/out/held; echo late >&5; sleep 600 &");
    await cluster.stop();
    expect(await bucket.read("held")).toBe("late\n");
    await cluster.start();
    await cluster.assemble();
    await succeeds("grep alpha /out/b.txt");
  });

  test("a node stops once its container has not stayed up for 15 minutes", async () => {
    const layout = nodeLayout(join(scratch({ "node/.aloft-node/link/empty": "" }), "node"));
    // Docker starts it without complaint, and it ends at once.
    await bed.docker("create", "--name=brief", "--network=none", "--entrypoint=/bin/bash", "base:1");
    onTestFinished(() => bed.docker("rm", "--force", "brief"));
    const docker = [bed.client, "--host", bed.env.DOCKER_HOST];
    writeRecord(recordPath(layout.home), { name: "brief", docker, isMade: true });
    const retire = vi.fn(() => new Promise(() => {}));
    const warden = new Warden({ layout, manifest: { devices: [] } }, { retire });
    vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => vi.restoreAllMocks());
    const now = performance.now.bind(performance);
    const checkAt = async (minutes) => {
      const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + minutes * 60_000);
      expect(await warden.check()).toBe(false);
      clock.mockRestore();
    };
    await checkAt(0);
    // An agent that answers has jobs, so the time begins anew.
    const agent = createServer((socket) => socket.destroy()).listen(join(layout.state, "link", "agent.sock"));
    await checkAt(20);
    agent.close();
    await checkAt(30);
    await checkAt(44);
    expect(retire).not.toHaveBeenCalled();
    await checkAt(46);
    await until(() => retire.mock.calls.length > 0);
    expect(retire.mock.calls).toEqual([[false]]);
  });

  test("an engine that is not up yet, as after a boot, is worth waiting for", async () => {
    const docker = [bed.client, "--host", `unix://${scratch()}/socket`];
    const starting = startContainer({ docker, name: "n", isMade: true });
    await expect(starting).rejects.toMatchObject({ failure: { class: "transient" } });
  });

  test("a managed job's verdict outlasts its container", async () => {
    const user = installation({ env: bed.env, config: "jobs: {autodown_seconds: 1}" });
    const gate = join(user.home, "buckets", "go");
    const script = `until [ -e ${gate} ]; do sleep 0.1; done; tool`;
    await user.ok(["jobs", "launch", "-y", "-d", "--infra", "local", "--image-id", "docker:base:1", script]);
    const job = async () => (await user.managedTasks())[0];
    await until(async () => (await job()).status === "RUNNING");
    await user.killServer();
    writeFiles(user.home, { "buckets/go": "" });
    await until(async () => (await bed.containers()) === "");
    await until(async () => (await job()).schedule_state === "DONE");
    expect(await job()).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
    expect((await user.ok(["jobs", "logs", "1"])).stdout).toContain("the tool ran");
  });
});

test("on an SSH host, a private image gets its share of the GPUs, outlasts a reboot, and goes by itself", async () => {
  useBareMachines();
  const installer = dockerInstaller();
  const [machine, withoutDocker] = await Promise.all([host({ gpus: 3 }), host({ gpus: 2 })]);
  const user = labUser([machine]);
  const script =
    'echo "GPUs $CUDA_VISIBLE_DEVICES of $NVIDIA_VISIBLE_DEVICES"; echo kept >/usr/kept; df /dev/shm';
  const command = launch("ssh", "lab/base:1", ...bed.login(), "--gpus", "H100:2", script);
  expect(await failureOf(user, command)).toContain("Docker is not installed");
  await machine.asRoot(`${installer}; chmod 600 /run/docker.sock`);
  expect(await failureOf(user, command)).toContain("may not use Docker's socket");
  expect(await machine.sh("ls -d .aloft-*")).toBe(".aloft-runtime");

  // Every command line on the host is noted whenever Docker is called.
  const spy = `#!/bin/sh\ncat /proc/[0-9]*/cmdline >>/tmp/seen 2>/dev/null\nexec ${bed.client} "$@"`;
  await machine.asRoot(`chmod 660 /run/docker.sock; install -m 666 /dev/null /tmp/seen
    cd /usr/local/bin; rm docker; echo ${quote(spy)} >docker; chmod 755 docker`);
  await user.ok(["launch", "-y", "-c", "other", "--infra", "ssh", "--gpus", "H100:1"]);
  writeFiles(user.userHome, { ".sky/ssh_node_pools.yaml": poolFile([withoutDocker, machine]) });
  const { stdout } = await user.ok(command);
  expect(await withoutDocker.sh("ls -d .aloft-*")).toBe(".aloft-runtime");
  expect(stdout).toContain("GPUs 0,1 of 1,2");
  expect(Number(/shm +(\d+)/.exec(stdout)[1])).toBeGreaterThan(512 * 1024);
  const requests =
    "docker inspect -f '{{range .HostConfig.DeviceRequests}}{{.DeviceIDs}}{{end}}' $(docker ps -q)";
  expect(await machine.asRoot(requests)).toBe("[1 2]");
  const secrets = `-e sesame -e ${btoa(`ann:${PASSWORD}`)}`;
  expect(await machine.asRoot("grep -ac pull /tmp/seen")).not.toBe("0");
  expect(
    await machine.asRoot(`grep -rlF ${secrets} /tmp/seen /home/dev; ls -d /home/dev/.docker; true`),
  ).toBe("");
  expect(readFileSync(join(user.home, "server", "server.log"), "utf8")).not.toContain("sesame");
  await user.ok(["down", "-y", "other"]);

  await user.killServer();
  await machine.crash();
  await machine.boot();
  await until(async () => (await user.cluster("c", "--refresh")).status === "UP");
  await user.ok(["exec", "c", "grep kept /usr/kept; sleep 1000 >/dev/null 2>&1 & disown"]);
  await goIdle(user, "--down");
  await until(async () => (await machine.processes()).length === 0);
  expect(
    await machine.asRoot(`${CONTAINERS}; ls -A /home/dev/.aloft-nodes /var/tmp/aloft-gpus | grep -v lock`),
  ).toBe("/home/dev/.aloft-nodes:\n\n/var/tmp/aloft-gpus:");
});

describe("on a cloud", () => {
  /** They have no Docker until `apt-get` is asked for it. */
  function bareHosts() {
    const installers = [dockerInstaller({ isSlow: true }), dockerInstaller({ isSlow: true })];
    const real = instanceHosts();
    const add = ({ bootScript, ...rest }) => {
      const apt = `#!/bin/sh\ncase "$*" in "update -qq") ;; install*\\ docker.io) ${installers.pop()} ;; *) exit 100 ;; esac`;
      const withApt = `echo ${quote(apt)} >/usr/local/bin/apt-get; chmod 755 /usr/local/bin/apt-get`;
      return real.add({ bootScript: bootScript.replace("\n", () => `\n${withApt}\n`), ...rest });
    };
    return { ...real, add };
  }

  async function account() {
    const { cloud, env } = await gcpAccount({ hosts: bareHosts(), serve });
    const instances = () => [...cloud.compute.instances.values()];
    return { cloud, instances, user: cloudUser({ env }) };
  }

  test.each([
    ["aws", ["--gpus", "L4"], () => awsAccount({ makeHosts: bareHosts })],
    ["azure", [], () => azureAccount({ hosts: bareHosts(), serve })],
  ])(
    "on %s a task runs in its image, and its machine goes with the server off",
    async (cloud, flags, setUp) => {
      const standIn = await setUp();
      const user = cloudUser(standIn);
      const { stdout } = await user.ok(launch(cloud, "lab/base:1", ...bed.login(), ...flags, "tool"));
      expect(stdout).toContain("the tool ran");
      await goIdle(user, "--down");
      await until(async () => (await standIn.instances()).length === 0);
      await until(async () => !(await user.cluster("c", "--refresh")));
      expect(await standIn.leftovers()).toEqual([]);
    },
  );

  test("a bad image costs one machine, which is removed", async () => {
    const { cloud, user } = await account();
    // A zone that is merely full must not make the launch seem worth repeating.
    cloud.inject("Instances.Insert", { endsWith: [{ code: "ZONE_RESOURCE_POOL_EXHAUSTED" }], status: 503 });
    const said = await failureOf(user, launch("gcp", "lab/absent:1", ...bed.login(), "--retry-until-up"));
    expect(said).toContain(`There is no image ${bed.registry}/lab/absent:1.`);
    expect(cloud.callsOf("Instances.Insert")).toHaveLength(2);
    expect(cloud.leftovers()).toEqual([]);
  });

  test("the container hears of a preemption, and its machine stops and goes with the server off", async () => {
    const { cloud, instances, user } = await account();
    const task = `
config: {hooks: [{run: "tool >/usr/warned", events: [preemption]}]}
setup: echo kept >/usr/kept
run: tool`;
    writeFiles(user.project, { "task.yaml": task });
    await user.ok(launch("gcp", "lab/base:1", ...bed.login(), "task.yaml"));
    const [instance] = instances();
    instance.isPreempted = true;
    await until(() => instance.host.asRoot("docker exec $(docker ps -q) cat /usr/warned; true"));
    instance.isPreempted = false;
    await user.ok(["stop", "-y", "c"]);
    await user.ok(["start", "-y", "c"]);
    await user.ok(["exec", "c", "grep kept /usr/kept"]);

    await user.ok(["autostop", "-y", "-i", "0", "c"]);
    await user.killServer();
    await until(() => instance.resource.status === "TERMINATED");
    await until(async () => (await user.cluster("c", "--refresh")).status === "STOPPED");
    await user.ok(["start", "-y", "c"]);

    // After a reboot, nothing but the machine itself is there to start the container.
    await user.ok(["exec", "-d", "c", "sleep 1000"]);
    await goIdle(user, "--down");
    await instance.host.reboot();
    await until(() => instances().length === 0);
    await until(async () => !(await user.cluster("c", "--refresh")));
    expect(cloud.leftovers()).toEqual([]);
  });
});
