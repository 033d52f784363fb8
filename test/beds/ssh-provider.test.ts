// The provider itself, in this process, against real hosts.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, copyFileSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { resolveRoute } from "../../src/providers/runtime/ssh-route.ts";
import { createSshProvider } from "../../src/providers/ssh/provider.ts";
import { useBareMachines } from "../support/bare-machines.ts";
import { builtAgent, conformance, driver, failureOf, gpus, greet } from "../support/conformance.ts";
import { isRunning } from "../support/installation.ts";
import { nodeMirror } from "../support/node-mirror.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { CLIENT_IP, host, hosts, jumpConfig, KEY, poolFile, run } from "./bed.ts";

function lab(members, { sshConfig = "", login = {}, config = {} } = {}) {
  const home = scratch({ "ssh_node_pools.yaml": poolFile(members, login) });
  writeFiles(process.env.HOME, { ".ssh/config": sshConfig, ".ssh/known_hosts": "" });
  const provider = createSshProvider({ home, agent: builtAgent() });
  return { home, ...driver(provider, { provision: { ssh_timeout: 3 }, ...config }) };
}

async function onlyFailure({ provider, config }) {
  const { enabled, failures } = await provider.check(config);
  expect(enabled).toBe(false);
  expect(failures).toHaveLength(1);
  return failures[0];
}

conformance("ssh", async () => lab(await Promise.all([host({ gpus: 4 }), host()])));

describe("placing nodes", () => {
  test("looking at a pool delivers nothing, and a dead host does not spoil it", async () => {
    const [alive, dead] = await hosts(2);
    await dead.crash();
    const { offers, rejections } = await lab([dead, alive]).offers();
    expect(offers).toMatchObject([{ cloud: "ssh", region: "lab", hourlyCost: 0 }]);
    expect(rejections).toMatchObject([
      { class: "unreachable", message: `Host ${dead.ip} cannot be reached.` },
    ]);
    expect(await alive.sh("ls -A")).toBe(".ssh");
  });

  test("a host is on record before it is touched", async () => {
    const box = await host();
    const cluster = await lab([box]).plan();
    cluster.operation.record = () => Promise.reject(new Error("The database is full."));
    await expect(cluster.create()).rejects.toThrow("The database is full.");
    expect(await box.sh("ls -A")).toBe(".ssh");
  });

  test("a node that loses its GPUs to a rival moves to another host", async () => {
    const [first, second] = await hosts(2, { gpus: 2 });
    const cluster = await lab([first, second]).plan(gpus(2));
    const rival = await lab([first]).plan(gpus(1));
    const { record } = cluster.operation;
    cluster.operation.record = async (notes) => {
      await record(notes);
      await rival.create();
    };
    expect(await cluster.create()).toMatchObject([{ internalIp: second.ip }]);
    expect(await cluster.list()).toMatchObject([{ internalIp: second.ip, state: "running" }]);
    expect(await first.sh("ls .aloft-nodes")).toBe(`${rival.allocation.nameOnCloud}-0`);
  });

  test("a host's own User beats the pool's, which beats a general one, and a cluster keeps its account", async () => {
    const box = await host();
    const sshConfig = `Host box\n  HostName ${box.ip}\n  User dev\n`;
    const cluster = await lab(["box"], { sshConfig, login: { user: "nobody" } }).launch();
    expect((await lab([box], { sshConfig: "User nobody\n" }).offers()).offers).toHaveLength(1);
    writeFiles(process.env.HOME, { ".ssh/config": sshConfig.replace("dev", "nobody") });
    expect(await cluster.list()).toEqual(cluster.machines);
  });

  test("one machine under two names is one host", async () => {
    const box = await host();
    const { offers } = lab([box, "alias"], { sshConfig: `Host alias\n  HostName ${box.ip}\n` });
    expect(await offers({ nodes: 2 })).toMatchObject({ offers: [], rejections: [{ class: "infeasible" }] });
  });

  test("a host reached through a tunnel to its loopback gives its real address", async () => {
    const box = await host();
    const sshConfig = jumpConfig(box, { ip: "127.0.0.1" });
    expect((await lab(["inner"], { sshConfig }).launch()).machines).toMatchObject([{ internalIp: box.ip }]);
  });

  test("another host's nodes in a shared home folder are not discovered here", async () => {
    const box = await host();
    const { provider, installation, config, launch } = lab([box]);
    await launch();
    await box.sh(`sed -i 's/"hostname":"[^"]*"/"hostname":"other"/' .aloft-nodes/*/.aloft-node/node.json`);
    expect(await provider.discover(installation, config)).toEqual({ allocations: [], failures: [] });
  });
});

describe("removing nodes", () => {
  test("needs neither the pool's file, nor the runtime, nor a whole manifest", async () => {
    useBareMachines();
    const box = await host({ gpus: 1 });
    const { home, launch } = lab([box]);
    const cluster = await launch(gpus(1));
    await greet(await cluster.connect(cluster.machines[0]));
    rmSync(join(home, "ssh_node_pools.yaml"));
    await box.sh("rm -r .aloft-runtime; truncate -s 40 .aloft-nodes/*/.aloft-node/node.json");
    expect(await cluster.list()).toEqual(cluster.machines);
    expect(await box.sh("ls -A")).not.toContain(".aloft-runtime");

    await cluster.delete();
    expect(await box.sh("ls .aloft-nodes; find /var/tmp/aloft-gpus -name 'gpu-*'")).toBe("");
    await until(async () => (await box.processes()).length === 0);
  });

  test("ends the processes of a node whose folder is gone", async () => {
    const box = await host();
    const cluster = await lab([box]).launch();
    const mark = `ALOFT_MARK=${cluster.machines[0].id}/1`;
    await box.sh(
      `${mark} setsid -f sleep 999 &>/dev/null; setsid -f sleep 888 &>/dev/null
      until rm -rf .aloft-nodes; do sleep 0.1; done`,
    );
    await cluster.delete();
    expect((await box.processes()).map((line) => line.trim())).toEqual(["sleep 888"]);
  });
});

describe("the stream to an agent", () => {
  test("survives a chatty login, another shell, and a config meant for terminals", async () => {
    const [chatty, plain] = await hosts(2);
    await chatty.sh(
      `echo 'printf "Welcome\\ngpu 0, Fake, 1"; echo "Permission denied (really)" >&2' >.bashrc`,
    );
    await plain.asRoot("sed -i '/^dev:/s#/bin/bash#/bin/dash#' /etc/passwd");
    const sshConfig = `RequestTTY force
RemoteCommand tmux attach
LocalForward 10.9.9.9:1 localhost:1
ExitOnForwardFailure yes
SessionType none
StdinNull yes
`;
    const { launch, offers } = lab([chatty, plain], { sshConfig });
    expect((await offers(gpus(1, "Fake"))).offers).toEqual([]);
    const cluster = await launch({ nodes: 2 });
    for (const machine of cluster.machines) await greet(await cluster.connect(machine));
  });

  test("carries a large transfer both ways unchanged", async ({ annotate }) => {
    const box = await host();
    const cluster = await lab([box]).launch();
    const echo = `require("net").createServer((peer) => peer.pipe(peer)).listen("agent.sock", () => console.log())`;
    const listen = `setsid -f node -e '${echo}' 2>/dev/null`;
    await box.sh(`cd .aloft-nodes/*/.aloft-node; read -r < <(${listen})`);

    const stream = await cluster.connect(cluster.machines[0]);
    onTestFinished(() => stream.destroy());
    const [block, blocks] = [randomBytes(2 ** 20), 256];
    const [sent, received] = [createHash("sha1"), createHash("sha1")];
    let bytes = 0;
    stream.on("data", (chunk) => {
      received.update(chunk);
      bytes += chunk.length;
    });
    const startedAt = performance.now();
    for (let count = 0; count < blocks; count++) {
      sent.update(block);
      if (!stream.write(block)) await once(stream, "drain");
    }
    await until(() => bytes === blocks * block.length);
    await annotate(`${Math.round(bytes / 1000 / (performance.now() - startedAt))} MB/s each way at once`);
    expect(received.digest("hex")).toBe(sent.digest("hex"));
  });

  test("tells a dead agent from a dead host", async () => {
    const box = await host();
    const cluster = await lab([box]).launch();
    const connect = async () => greet(await cluster.connect(cluster.machines[0]));
    const first = await connect();
    await box.sh("read -r pid _ < <(readlink .aloft-nodes/*/.aloft-node/lock/lock.*); kill -KILL $pid");
    expect((await first.closed).failure).toMatchObject({ class: "unreachable", code: "agent_gone" });

    const second = await connect();
    await box.crash();
    expect((await second.closed).failure).toMatchObject({
      class: "unreachable",
      message: `The connection to host ${box.ip} was lost.`,
    });
    expect(await failureOf(cluster.list())).toMatchObject({ class: "unreachable" });
    expect(await failureOf(cluster.delete())).toMatchObject({ class: "unreachable" });
  });

  test("a shared connection that is stuck is passed by, and an idle one ends", async () => {
    const box = await host();
    const { home, launch } = lab([box]);
    const cluster = await launch();
    const target = { address: box.ip, user: "dev", port: null, identityFiles: [KEY] };
    const { controlPath } = await resolveRoute(target, { home, connectTimeoutSeconds: 3 });
    const master = async () => {
      const { stderr } = await run("ssh", ["-F", "/dev/null", "-S", controlPath, "-O", "check", box.ip]);
      return Number(/pid=(\d+)/.exec(stderr)[1]);
    };
    const stuck = await master();
    process.kill(stuck, "SIGSTOP");
    try {
      expect(await cluster.list()).toEqual(cluster.machines);
    } finally {
      process.kill(stuck, "SIGKILL");
    }
    const fresh = await master();
    await until(() => !isRunning(fresh));
  });
});

describe("a host of another platform", () => {
  async function foreignLab() {
    useBareMachines();
    const box = await host();
    await box.addCommand("uname", '/usr/bin/uname "$@" | sed "s/$(/usr/bin/uname -m)/aarch64/"');
    const mirror = await nodeMirror(readFileSync(process.execPath), { address: CLIENT_IP });
    return { box, mirror, ...lab([box], { config: { runtime: { node_mirror: mirror.url } } }) };
  }

  test.each(["node", "server"])("gets the official Node.js, fetched by the %s", async (fetcher) => {
    const { box, mirror, launch } = await foreignLab();
    if (fetcher === "server") await box.addCommand("curl", "exit 7");
    const cluster = await launch();
    await greet(await cluster.connect(cluster.machines[0]));
    expect(mirror.clients).toEqual([fetcher]);
    expect(await box.sh("ls .aloft-runtime")).toContain("node-Linux-aarch64");
  });
});

describe("a broken path", () => {
  test("names the jump host or the host behind it, whichever is down", async () => {
    const [bastion, inner] = await hosts(2);
    const through = () => lab(["inner"], { sshConfig: jumpConfig(bastion, inner) });
    await inner.crash();
    expect(await onlyFailure(through())).toMatchObject({
      class: "unreachable",
      message: "Host inner cannot be reached through jump host bastion.",
    });
    await inner.boot();
    await bastion.crash();
    expect(await onlyFailure(through())).toMatchObject({
      class: "unreachable",
      message: "Jump host bastion (on the way to inner) cannot be reached.",
      next: expect.stringContaining("`ssh bastion`"),
    });
  });

  test("names a jump host that refuses the key, or refuses to forward", async () => {
    const [bastion, inner] = await hosts(2);
    const through = () => lab(["inner"], { sshConfig: jumpConfig(bastion, inner) });
    await bastion.sh("sed -i 's/^/no-port-forwarding /' .ssh/authorized_keys");
    expect(await onlyFailure(through())).toMatchObject({
      class: "permission",
      message: "Forwarding to host inner through jump host bastion is not allowed.",
    });
    await bastion.sh(": >.ssh/authorized_keys");
    expect(await onlyFailure(through())).toMatchObject({
      class: "auth",
      message: "Jump host bastion (on the way to inner) refused your SSH keys for user dev.",
    });
  });

  test("a ProxyCommand works, and its dead jump host is named", async () => {
    const [bastion, inner] = await hosts(2);
    const proxy = `ssh -F /dev/null -i ${KEY} -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no`;
    const sshConfig = `Host ${inner.ip}\n  ProxyCommand ${proxy} -W %h:%p dev@${bastion.ip}\n`;
    expect((await lab([inner], { sshConfig }).offers()).offers).toHaveLength(1);
    await bastion.asRoot("kill $(cat /run/sshd.pid)");
    expect((await onlyFailure(lab([inner], { sshConfig }))).message).toBe(
      `Jump host ${bastion.ip}, on the way to host ${inner.ip}, cannot be reached.`,
    );
  });

  test("an unprotected key is named with its fix", async () => {
    const key = join(scratch(), "key");
    copyFileSync(KEY, key);
    chmodSync(key, 0o644);
    expect(await onlyFailure(lab([await host()], { login: { identity_file: key } }))).toMatchObject({
      class: "auth",
      next: `Run \`chmod 600 ${key}\`.`,
      scope: { place: "everywhere" },
    });
  });

  test("a name that is not found is named", async () => {
    expect((await onlyFailure(lab(["nowhere.invalid"]))).message).toContain(
      "the name nowhere.invalid was not found",
    );
  });

  test("an unknown host is refused if the user's config is strict", async () => {
    const strict = lab([await host()], { sshConfig: "StrictHostKeyChecking yes\n" });
    expect(await onlyFailure(strict)).toMatchObject({
      class: "auth",
      message: expect.stringContaining("does not trust"),
    });
  });

  test("a changed host key is refused even if the user's config is lax", async () => {
    const box = await host();
    const lax = lab([box], { sshConfig: "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n" });
    expect((await lax.offers()).offers).toHaveLength(1);
    await box.changeHostKey();
    expect(await onlyFailure(lax)).toMatchObject({
      class: "auth",
      message: expect.stringContaining("has changed"),
    });
  });

  test("a host without bash says so", async () => {
    const box = await host();
    await box.asRoot("sed -i '/^dev:/s#/bin/bash#/bin/dash#' /etc/passwd; rm /usr/bin/bash");
    expect((await onlyFailure(lab([box]))).message).toBe(`Host ${box.ip} lacks bash, which Aloft needs.`);
  });
});
