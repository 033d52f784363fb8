// Hosts with a real sshd, each of which lasts for one test.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { stringify } from "yaml";
import { quote } from "../../src/base/shell.ts";
import { machinesAreBare } from "../support/bare-machines.ts";
import { installation } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";

// Anywhere else, the bed's addresses could be somebody's real machines.
if (process.env.ALOFT_BED_NETWORK !== readlinkSync("/proc/self/ns/net")) {
  throw new Error("Run these tests with `npm run test:beds`, which gives them a network of their own.");
}

const SCRIPT = fileURLToPath(new URL("hosts.sh", import.meta.url));
export const KEY = join(process.env.ALOFT_HOSTS_DIR, "id_ed25519");
/** Where the hosts reach the tests. */
export const CLIENT_IP = "10.77.0.1";

export const run = promisify(execFile);

/** Runs hosts.sh. */
export async function bed(...args) {
  const env = { ...process.env, ALOFT_HOSTS_NODE: machinesAreBare() ? "" : process.execPath };
  return (await run(SCRIPT, args, { env })).stdout.trim();
}

export async function host({ gpus = 0, model = "NVIDIA H100 80GB HBM3" } = {}) {
  const name = `h${randomBytes(4).toString("hex")}`;
  onTestFinished(() => bed("preempt", name));
  const ip = await bed("create", name);
  const asRoot = (script) => bed("exec", name, "bash", "-c", script);
  const addCommand = (command, script) =>
    asRoot(`cd /usr/local/bin; echo ${quote(`#!/bin/sh\n${script}`)} >${command}; chmod 755 ${command}`);
  const lines = Array.from({ length: gpus }, (_, index) => `echo "${index}, ${model}, 81559"`);
  await addCommand("nvidia-smi", lines.join("\n"));

  return {
    name,
    ip,
    asRoot,
    addCommand,
    /** Runs a script as the login account, without the network. */
    sh: (script) => bed("exec", name, "runuser", "-u", "dev", "--", "bash", "-c", `cd; ${script}`),
    crash: () => bed("crash", name),
    boot: () => bed("start", name),
    /** Cuts the host off from the tests. Healing ends every partition, so only one test file may use this. */
    async partition() {
      onTestFinished(() => bed("heal"));
      await bed("partition", name, "client");
      return () => bed("heal");
    },
    async changeHostKey() {
      await asRoot(
        "cd /etc/ssh; rm ssh_host_ed25519_key*; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key",
      );
      await bed("stop", name);
      await bed("start", name);
    },
    /** The command lines of the login account's processes, apart from sshd's own. */
    async processes() {
      const listed = await asRoot(
        "for p in /proc/[0-9]*; do [[ $(stat -c %U $p) != dev ]] || { tr '\\0\\n' '  ' <$p/cmdline; echo; }; done 2>/dev/null; true",
      );
      return listed.split("\n").filter((line) => line.trim() && !line.startsWith("sshd"));
    },
  };
}

export const hosts = (count, options) => Promise.all(Array.from({ length: count }, () => host(options)));

/** The pool `lab`, of bed hosts or plain addresses. */
export function poolFile(members, login = {}) {
  const addresses = members.map((member) => member.ip ?? member);
  return stringify({ lab: { user: "dev", identity_file: KEY, ...login, hosts: addresses } });
}

/** An SSH config in which `inner` is reached through `bastion`. */
export function jumpConfig(bastion, inner) {
  return `Host bastion
  HostName ${bastion.ip}
  User dev
  IdentityFile ${KEY}
Host inner
  HostName ${inner.ip}
  ProxyJump bastion
`;
}

/** A user of the built CLI whose pool `lab` has these hosts. */
export function labUser(members, { sshConfig = undefined, login = {}, ...options } = {}) {
  const user = installation({ config: "provision:\n  ssh_timeout: 5\n", ...options });
  writeFiles(user.userHome, { ".sky/ssh_node_pools.yaml": poolFile(members, login) });
  if (sshConfig) writeFiles(user.userHome, { ".ssh/config": sshConfig });
  return user;
}
