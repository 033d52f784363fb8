// The built CLI on hosts that work.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useBareMachines } from "../support/bare-machines.ts";
import { until } from "../support/until.ts";
import { host, hosts, jumpConfig, labUser, run } from "./bed.ts";
import { serveTwoReplicas } from "./service-suite.ts";

const LAUNCH = ["launch", "-y", "--infra", "ssh/lab", "-c"];
const WAIT_FOR_GO = "until [ -e /tmp/go ]; do sleep 0.05; done";

test("the ranks of a two-host job talk to each other, and find no Node.js", async () => {
  useBareMachines();
  const task = `
num_nodes: 2
workdir: .
run: |
  type node && exit 1
  head=$(echo "$SKYPILOT_NODE_IPS" | head -1)
  if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    perl listen.pl
  else
    until { echo "$(hostname) says $GREETING" >/dev/tcp/$head/7000; } 2>/dev/null; do sleep 0.1; done
  fi
`;
  const listen = `use IO::Socket::INET;
my $peer = IO::Socket::INET->new(LocalPort => 7000, Listen => 1)->accept;
print "From ", $peer->peerhost, ": ", <$peer>;`;
  const [head, worker] = await hosts(2);
  await worker.sh("echo 'export GREETING=hello' >.bashrc");
  const user = labUser([head, worker], { files: { "task.yaml": task, "listen.pl": listen } });
  expect((await user.ok(["check", "ssh"])).stdout).toContain(worker.ip);
  const { stdout, stderr } = await user.ok([...LAUNCH, "pair", "task.yaml"]);
  expect(stderr).toContain("aloft down pair");
  expect(stderr).not.toContain("aloft stop");
  expect(stdout).toContain(`From ${worker.ip}: ${worker.name} says hello`);
  expect(await user.cluster("pair")).toMatchObject({ status: "UP", region: "lab", head_ip: head.ip });
});

test("a job outlives a killed server, runs once and keeps its whole log", async () => {
  const box = await host();
  const user = labUser([box]);
  const script = `echo once >>/tmp/runs; seq -f 'n%g' 1 500; ${WAIT_FOR_GO}; seq -f 'n%g' 501 1000; touch /tmp/ended`;
  await user.ok([...LAUNCH, "c", "-d", script]);
  await user.jobReaches("c", 1, "RUNNING");
  await user.killServer();
  await box.sh("touch /tmp/go");
  await until(async () => (await box.sh("ls /tmp")).includes("ended"));

  const { stdout } = await user.ok(["logs", "c", "1"]);
  expect(stdout.match(/\bn\d+$/gm)).toEqual(Array.from({ length: 1000 }, (_, index) => `n${index + 1}`));
  expect(await user.job("c", 1)).toMatchObject({ status: "SUCCEEDED" });
  expect(await box.sh("cat /tmp/runs")).toBe("once");
});

test("autodown frees both hosts while the server is stopped", async () => {
  const boxes = await hosts(2, { gpus: 1 });
  const user = labUser(boxes);
  await user.ok([...LAUNCH, "c", "-d", "--num-nodes", "2", "--gpus", "H100:1", WAIT_FOR_GO]);
  await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
  await user.ok(["api", "stop"]);
  const remains = (box) => box.sh("ls .aloft-nodes; find /var/tmp/aloft-gpus -name 'gpu-*'");
  for (const box of boxes) expect(await remains(box)).toContain("gpu-0");

  for (const box of boxes) await box.sh("touch /tmp/go");
  for (const box of boxes)
    await until(async () => !(await remains(box)) && (await box.processes()).length === 0);
  expect(await user.cluster("c", "--refresh")).toBeUndefined();
});

test("gpus list counts what is free on each host, and a plan sees the same", async () => {
  const boxes = await hosts(2, { gpus: 2 });
  const user = labUser(boxes);
  await user.ok([...LAUNCH, "c", "--gpus", "H100:1"]);
  const { H100 } = await user.json(["gpus", "list", "--infra", "ssh/lab"]);
  expect(H100.map(({ free }) => free).sort()).toEqual([1, 2]);
  expect(H100[0]).toMatchObject({ cloud: "SSH", region: "lab", accelerator_count: 2, device_memory: 80 });
  expect((await user.ok(["gpus", "list", "H100", "--infra", "ssh"])).stdout).toContain("3 of 4 free");

  const plan = ["plan", "--gpus", "H100:2", "--num-nodes"];
  expect((await user.json([...plan, "1"])).choice).toMatchObject({ cloud: "ssh", hourly_cost: 0 });
  expect(await user.run([...plan, "2"])).toMatchObject({ code: 1, stderr: expect.stringContaining("free") });
});

test("two installations that race for one host's GPUs never share one", async () => {
  const box = await host({ gpus: 8 });
  const launches = [labUser([box]), labUser([box])].flatMap((user) =>
    ["a", "b", "c"].map((name) =>
      user.run([...LAUNCH, name, "--gpus", "H100:2", 'echo "got $CUDA_VISIBLE_DEVICES"']),
    ),
  );
  const results = await Promise.all(launches);
  const devices = results.flatMap(({ stdout }) => /got (\d,\d)$/m.exec(stdout)?.[1].split(",") ?? []);
  const refused = results.filter(({ code }) => code !== 0);
  expect(refused.map(({ stderr }) => stderr)).toEqual(Array(2).fill(expect.stringMatching(/free/)));
  expect(devices.sort().join("")).toBe("01234567");
  expect((await box.sh("ls .aloft-nodes")).split("\n")).toHaveLength(4);
});

test("down leaves the user's files and processes, and nothing of the cluster", async () => {
  const box = await host();
  await box.sh("mkdir data; echo precious >data/file; setsid -f sleep 888 &>/dev/null");
  const task = "setup: setsid -f sleep 999 >/dev/null 2>&1\nrun: ln -s /home/dev/data ~/data; sleep 777\n";
  const user = labUser([box], { files: { "task.yaml": task } });
  await user.ok([...LAUNCH, "c", "-d", "task.yaml"]);
  await until(async () => (await box.processes()).some((line) => line.startsWith("sleep 777")));
  expect((await user.run(["stop", "-y", "c"])).code).toBe(1);

  await user.ok(["down", "-y", "c"]);
  expect(await box.sh("cat data/file; ls .aloft-nodes")).toBe("precious");
  expect(await box.sh("ls .aloft-runtime")).toContain("agent-");
  await until(async () => (await box.processes()).join().trim() === "sleep 888");
});

test("ssh, scp and aloft shell reach a cluster behind a jump host", async () => {
  const [bastion, inner] = await hosts(2);
  const user = labUser(["inner"], { sshConfig: jumpConfig(bastion, inner), files: { "up.txt": "payload" } });
  await user.ok([...LAUNCH, "train", "true"]);
  const openssh = (program, ...args) =>
    run(program, ["-F", join(user.userHome, ".ssh/config"), ...args], { env: user.env, cwd: user.project });

  expect((await openssh("ssh", "train", "hostname")).stdout).toBe(`${inner.name}\n`);
  await openssh("scp", "up.txt", "train:");
  await openssh("scp", "train:up.txt", "down.txt");
  expect(readFileSync(join(user.project, "down.txt"), "utf8")).toBe("payload");
  expect((await user.ok(["shell", "train", "--", "cat", "up.txt"])).stdout).toBe("payload");
});

test("a cluster named like a pool's host does not take over that name", async () => {
  const box = await host();
  const user = labUser(["box"], { sshConfig: `Match originalhost box\n  HostName ${box.ip}\n` });
  await user.ok([...LAUNCH, "box", "true"]);
  await user.ok(["api", "stop"]);
  expect((await user.ok(["exec", "box", "hostname"])).stdout).toContain(box.name);
});

test("an absolute file mount needs no root, and leaves the host as it was", async () => {
  const box = await host();
  await box.asRoot("rm /etc/sudoers.d/dev");
  const task =
    'file_mounts:\n  /datasets/toy: ./toy\nrun: echo "$(id -un) read $(cat /datasets/toy/a.txt)"\n';
  const user = labUser([box], { files: { "task.yaml": task, "toy/a.txt": "rows" } });
  expect((await user.ok([...LAUNCH, "c", "task.yaml"])).stdout).toContain("dev read rows");
  expect(await box.sh("ls /")).not.toContain("datasets");
});

test("a service's replicas share a host, each on a port of its own", async () => {
  const box = await host();
  await serveTwoReplicas(labUser([box]), "ssh/lab");
  await expect.poll(box.processes, { timeout: 30_000 }).toEqual([]);
});
