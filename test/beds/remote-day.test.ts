// A user's day on a laptop that has only a token: through nginx with TLS, to a server whose pool has real SSH hosts.
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { jobLines } from "../support/gates.ts";
import { installation } from "../support/installation.ts";
import { startForwarding } from "../support/port-forward.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import { wire } from "../support/wire.ts";
import { exchange } from "../unit/access/tcp.ts";
import { hosts, labUser, run } from "./bed.ts";
import { nginx } from "./nginx.ts";

const TASK = `
resources: {infra: ssh/lab}
num_nodes: 2
workdir: .
run: |
  [ $SKYPILOT_NODE_RANK = 0 ] || exit 0
  cat greeting
  for part in 1 2 3; do
    seq $((part * 1000)) $((part * 1000 + 999))
    until [ -e ~/go-$part ]; do sleep 0.05; done
  done
`;
const COUNTER = `perl -MIO::Socket::INET -e '
  $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 5); $| = 1; print "listening\\n";
  while ($client = $server->accept) { local $/; print $client length(<$client>); close $client }'`;

test("logs in, launches, follows, logs in to nodes, copies, forwards, runs a managed job and services, and cleans up", async () => {
  const [head, worker] = await hosts(2);
  const settings = "public_url: https://aloft.test\nallowed_service_hosts: [0.0.0.0]\n";
  const { server, url, user: addUser, adminToken } = await team(labUser([head, worker]), { settings });
  const [ann, bob] = [await addUser("ann"), await addUser("bob")];
  const proxy = await nginx(url, { idleSeconds: 1 });
  const network = await wire(proxy.port);
  const endpoint = `https://127.0.0.1:${network.port}/aloft`;
  const laptop = installation({ files: { "task.yaml": TASK, greeting: "hello\n" } });
  onTestFinished(() => void Object.assign(laptop.env, { ALOFT_ENDPOINT: "local" }));
  // OpenSSH finds its config by the account, whatever HOME says.
  const sshConfig = ["-F", join(laptop.userHome, ".ssh/config")];
  const onLaptop = async (program, ...args) =>
    (await run(program, args, { cwd: laptop.project, env: { PATH: process.env.PATH } })).stdout;
  const ssh = (...args) => onLaptop("ssh", ...sshConfig, ...args);

  const login = ["api", "login", "-e", endpoint];
  expect((await laptop.run(login, { input: ann.token })).stderr).toContain("cannot be trusted");
  await laptop.ok([...login, "--ca-file", proxy.caFile], { input: ann.token });

  const launch = laptop.start(["launch", "-y", "-c", "dev", "task.yaml"]);
  const printed = (line) =>
    until(() => {
      if (launch.child.exitCode !== null) throw new Error(launch.stderr);
      return launch.stdout.includes(`) ${line}\n`);
    });
  await printed(1999);
  await until(() => /\/log\?\S+ HTTP\/1.1" 504/.test(readFileSync(proxy.accessLog, "utf8")));
  await ssh("dev", "touch go-1");
  await printed(2999);
  network.cut();
  await ssh("dev", "touch go-2");
  await printed(3999);
  await server.killServer();
  await server.ok(["api", "start"]);
  await laptop.ok(["shell", "dev", "touch go-3"]);
  const { code, stdout } = await launch.ended;
  const numbers = Array.from({ length: 3000 }, (_, index) => String(1000 + index));
  expect([code, jobLines(stdout)]).toEqual([0, ["hello", ...numbers]]);

  const folders = await laptop.json(["logs", "dev", "--sync-down"]);
  expect(jobLines(readFileSync(join(folders[1], "run.log"), "utf8"))).toEqual(["hello", ...numbers]);
  const headIp = await laptop.json(["status", "--ip", "dev"]);
  expect([head.ip, worker.ip]).toContain(headIp);
  expect((await laptop.ok(["__complete", "--", "down", ""])).stdout).toContain("dev");

  const data = randomBytes(5_000_000);
  writeFileSync(join(laptop.project, "data"), data);
  await onLaptop("scp", ...sshConfig, "data", "dev-worker1:");
  await onLaptop("rsync", "-e", `ssh ${sshConfig.join(" ")}`, "dev-worker1:data", "back");
  expect(readFileSync(join(laptop.project, "back")).equals(data)).toBe(true);

  const counter = laptop.start(["exec", "dev", COUNTER]);
  await counter.printed("listening");
  const { ports } = await startForwarding(laptop, "dev", ":7000");
  expect(String(await exchange(ports[0], data))).toBe(String(data.length));
  await laptop.ok(["cancel", "-y", "dev", "2"]);

  const clientOf = (token, base = "aloft") => {
    const ca = readFileSync(proxy.caFile, "utf8");
    return new Client({
      home: laptop.home,
      login: { endpoint: `https://127.0.0.1:${proxy.port}/${base}`, token, ca },
    });
  };
  const refusedWith = (code) => ({ failure: { code } });
  await expect(clientOf(bob.token).sshTunnel("dev", 0)).rejects.toMatchObject(refusedWith("forbidden"));
  await expect(clientOf(bob.token).portTunnel("dev", 7000)).rejects.toMatchObject(refusedWith("forbidden"));
  await expect(clientOf(ann.token, "plain").sshTunnel("dev", 0)).rejects.toMatchObject(
    refusedWith("upgrade_required"),
  );
  const asOther = (token) => laptop.run(["shell", "dev", "true"], { env: { ALOFT_TOKEN: token } });
  expect((await asOther(bob.token)).stderr).toContain("Only its owner or an admin");
  expect((await asOther(adminToken)).code).toBe(0);
  await laptop.ok(["status"]);

  // The laptop holds no key and has run no server, and its ssh refuses a node with another key than it was told.
  const sshFolder = join(laptop.home, "ssh", "team");
  expect(
    readdirSync(laptop.home, { recursive: true }).filter((name) => /_key|^server|\.db/.test(name)),
  ).toEqual([]);
  const otherKey = readFileSync(`${process.env.ALOFT_HOSTS_DIR}/id_ed25519.pub`, "utf8");
  writeFileSync(join(sshFolder, "known_hosts"), `aloft-node ${otherKey}`);
  await expect(ssh("dev", "true")).rejects.toThrow("Host key verification failed");

  await laptop.ok(["down", "-y", "dev"]);
  expect(readFileSync(join(sshFolder, "config"), "utf8")).not.toContain("Host dev");
  const managed = await laptop.ok([
    "jobs",
    "launch",
    "-y",
    "--infra",
    "ssh/lab",
    "--workdir",
    ".",
    "cat greeting",
  ]);
  expect(jobLines(managed.stdout)).toEqual(["hello"]);
  await laptop.ok(["jobs", "logs", "1", "--sync-down"]);

  // A service's endpoint is named as the laptop would reach it, or comes with a word that it cannot.
  const serve = async (name, host) => {
    const text = `service: {readiness_probe: /, replicas: 1, load_balancer: {host: ${host}}}
resources: {infra: ssh/lab, ports: 8080}
run: sleep 600`;
    writeFileSync(join(laptop.project, "service.yaml"), text);
    return laptop.ok(["serve", "up", "-y", "-n", name, "service.yaml"]);
  };
  expect((await serve("inner", "127.0.0.1")).stderr).toContain("out of your reach");
  expect((await serve("outer", "0.0.0.0")).stdout).toMatch(/Endpoint URL: http:\/\/aloft\.test:\d+/);
  await laptop.ok(["serve", "logs", "outer", "--load-balancer", "--no-follow"]);
  await laptop.ok(["serve", "down", "-y", "--all"]);

  const reads = [
    ["check"],
    ["gpus", "list", "--infra", "ssh"],
    ["plan", "task.yaml"],
    ["why", "dev"],
    ["jobs", "queue"],
    ["jobs", "why", "1"],
    ["serve", "status"],
    ["volumes", "ls"],
    ["storage", "ls"],
    ["cost-report"],
    ["api", "status", "-a"],
  ];
  await Promise.all(reads.map((command) => laptop.json(command)));
  await laptop.ok(["api", "logout"]);
  expect(existsSync(join(laptop.home, "server"))).toBe(false);
});
