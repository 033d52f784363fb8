// A real Docker engine and a registry that last for one test file, and engines for the bed's hosts. See docker.sh.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { stringify } from "yaml";
import { quote } from "../../src/base/shell.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { CLIENT_IP, run } from "./bed.ts";

export const TOOLS = process.env.ALOFT_DOCKER;
const SCRIPT = join(TOOLS, "docker.sh");
const CLIENT = join(TOOLS, "bin", "docker");
export const PASSWORD = "open 'sesame' $HOME";

const uniqueName = () => `e${randomBytes(4).toString("hex")}`;
const works = (promise) =>
  promise.then(
    () => true,
    () => false,
  );

/** Each is the bed's small system, after this script. */
const IMAGES = {
  base: "mkdir -p /opt/tool; echo 'echo the tool ran' >/opt/tool/tool; chmod +x /opt/tool/tool; echo own >/root/own",
  "no-bash": "rm /usr/bin/bash",
  "no-libstdcxx": "rm /usr/lib/*/libstdc++.so.6",
};
/** Its user and its entrypoint must have no say. */
const SETTINGS = ["ENV PATH=/opt/tool:/usr/bin FROM_IMAGE=yes", "USER 1234", 'ENTRYPOINT ["/nowhere"]'];

export function dockerBed({ isEmpty = false } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "docker-"));
  const data = join(folder, uniqueName());
  const address = `unix://${folder}/socket`;
  const started = [];
  const docker = async (...args) =>
    (await run(CLIENT, ["--host", address, "--config", join(folder, "client"), ...args])).stdout.trim();

  const bed = {
    docker,
    client: CLIENT,
    registry: "",
    /** For a user whose Docker is this engine, which has no NVIDIA runtime. */
    env: { DOCKER_HOST: address, PATH: `${TOOLS}/bin:${process.env.PATH}` },
    containers: () => docker("ps", "--all", "--format", "{{.State}}"),
    /** The flags that log a launch in to the registry. */
    login: (password = PASSWORD) =>
      Object.entries({ USERNAME: "ann", PASSWORD: password, SERVER: bed.registry }).flatMap(
        ([name, value]) => ["--secret", `SKYPILOT_DOCKER_${name}=${value}`],
      ),
  };

  async function startRegistry() {
    const hash = await run("perl", ["-e", 'print crypt($ARGV[0], q($2b$04$) . "a" x 22)', PASSWORD]);
    const config = {
      version: "0.1",
      storage: { filesystem: { rootdirectory: join(folder, "registry") } },
      auth: { htpasswd: { realm: "bed", path: join(folder, "htpasswd") } },
      http: { addr: `${CLIENT_IP}:0` },
    };
    writeFiles(folder, { htpasswd: `ann:${hash.stdout}\n`, "registry.yaml": stringify(config) });
    const child = spawn(join(TOOLS, "bin", "docker-registry"), ["serve", join(folder, "registry.yaml")], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    started.push(child);
    child.stderr.on("data", (text) => {
      bed.registry ||= /listening on ([\d.:]+)/.exec(text)?.[1] ?? "";
    });
    await until(() => bed.registry);
    const auths = { [bed.registry]: { auth: btoa(`ann:${PASSWORD}`) } };
    writeFiles(folder, { "client/config.json": JSON.stringify({ auths }) });
  }

  beforeAll(async () => {
    mkdirSync(data);
    started.push(spawn(SCRIPT, ["engine", data, `${folder}/socket`], { stdio: "ignore" }));
    await Promise.all([isEmpty || startRegistry(), until(() => works(docker("version")))]);
    if (isEmpty) return;
    await docker("import", join(TOOLS, "rootfs.tar"), "system");
    for (const [name, script] of Object.entries(IMAGES)) {
      await docker("run", "--name", name, "--network=none", "system", "/bin/sh", "-c", script);
      await docker("commit", ...SETTINGS.flatMap((line) => ["--change", line]), name, `${name}:1`);
      await docker("rm", name);
    }
    await docker("tag", "base:1", `${bed.registry}/lab/base:1`);
    await docker("push", `${bed.registry}/lab/base:1`);
    await docker("rmi", `${bed.registry}/lab/base:1`);
  });

  afterAll(async () => {
    await Promise.all(started.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    await tidy(data);
    rmSync(folder, { recursive: true, force: true });
  });
  return bed;
}

const AWAIT_ENGINE = "until docker version >/dev/null 2>&1; do sleep 0.1; done";
const tidy = (data) => until(() => works(run(SCRIPT, ["tidy", data])));

/**
 * A script that installs Docker on a host, to start at each boot. Call this before the host is made.
 * NVIDIA's hook is there, and does nothing. A slow one ends before the engine has started.
 */
export function dockerInstaller({ isSlow = false } = {}) {
  const data = `/mnt/${uniqueName()}`;
  onTestFinished(() => tidy(data));
  const start = `setsid -f ${SCRIPT} engine ${data} /run/docker.sock </dev/null >/dev/null 2>&1`;
  return `set -e
mkdir -p ${data}/bin
ln -s /usr/bin/true ${data}/bin/nvidia-container-runtime-hook
ln -s /usr/bin/true /usr/local/bin/nvidia-container-runtime-hook
ln -s ${CLIENT} /usr/local/bin/docker
[ -s /etc/rc.local ] || echo '#!/bin/sh' >/etc/rc.local
echo ${quote(start)} >>/etc/rc.local
chmod 755 /etc/rc.local
${isSlow ? `setsid -f sh -c ${quote(`sleep 1; ${start}`)} >/dev/null 2>&1` : `${start}\n${AWAIT_ENGINE}`}`;
}
