// Cloud machines whose Python is as bare as stock Ubuntu's, and a mirror of what they may install.
import { execFileSync } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { createReadStream, existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { cloudUser } from "../support/cloud-suite.ts";
import { writeFiles } from "../support/scratch.ts";
import { gcpBed } from "./gcp-bed.ts";
import { serve } from "./instances.ts";

const SCRIPT = fileURLToPath(new URL("python-tools.sh", import.meta.url));
const FILES = execFileSync(SCRIPT, ["folder"], { encoding: "utf8" }).trim();
const sha256 = (path) => createHash("sha256").update(readFileSync(path)).digest("hex");
const canonical = (name) => name.toLowerCase().replace(/[-_.]+/g, "-");

/**
 * An index for pip and uv, a repository for apt, and Miniforge's releases. It serves as a proxy for any host too.
 * `intercept(path, response)` may answer in its place, by returning true.
 */
export async function toolMirror() {
  const mirror = { url: "", requests: [], intercept: undefined };
  mirror.url = await serve((request, response) => {
    const path = new URL(request.url, mirror.url).pathname;
    mirror.requests.push(path);
    if (mirror.intercept?.(path, response)) return;
    const [, section, name] = path.split("/");
    if (section === "simple") return response.setHeader("content-type", "text/html").end(indexPage(name));
    const installer = join(FILES, "miniforge.sh");
    if (path.endsWith(".sh.sha256"))
      return response.end(`${sha256(installer)}  ./${basename(path, ".sha256")}\n`);
    const file = section === "miniforge" ? installer : join(FILES, section, basename(path));
    if (!existsSync(file)) return response.writeHead(404).end();
    response.setHeader("content-length", statSync(file).size);
    return createReadStream(file).pipe(response);
  });
  return mirror;
}

function indexPage(project) {
  return readdirSync(join(FILES, "wheels"))
    .filter((wheel) => canonical(wheel.split("-")[0]) === project)
    .map((wheel) => `<a href="/wheels/${wheel}#sha256=${sha256(join(FILES, "wheels", wheel))}">${wheel}</a>`)
    .join("\n");
}

/** The cluster `c`, up and unused. `isBare` takes pip and ensurepip away. */
export async function pythonCluster({ flags = [], files = {}, config = {}, isBare = false } = {}) {
  const bed = await gcpBed();
  const mirror = await toolMirror();
  const runtime = { miniforge_mirror: `${mirror.url}/miniforge` };
  const user = cloudUser(bed, { files, config: { runtime, ...config } });
  await user.ok(["launch", "-y", "-c", "c", "--infra", "gcp", ...flags]);
  const hosts = bed.instances().map(({ host }) => host);
  for (const host of hosts) {
    await host.asRoot(`rm -rf /etc/apt/sources.list.d /etc/apt/apt.conf.d/*prox* /var/lib/man-db/auto-update
      echo 'deb [trusted=yes] ${mirror.url}/apt ./' >/etc/apt/sources.list
      ${isBare ? "dpkg --purge python3-pip python3-venv python3.11-venv; rm -rf /usr/lib/python3.11/ensurepip" : ""}`);
  }

  const index = `${mirror.url}/simple`;
  function submit(command, task, more) {
    const envs = { PIP_INDEX_URL: index, PIP_TRUSTED_HOST: new URL(index).host, UV_DEFAULT_INDEX: index };
    const name = `${randomUUID()}.yaml`;
    writeFiles(user.root, { [name]: JSON.stringify({ ...task, envs: { ...envs, ...task.envs } }) });
    return user.run([...command, join(user.root, name), ...more]);
  }
  return {
    user,
    mirror,
    hosts,
    launch: (task, ...more) => submit(["launch", "-y", "-c", "c"], task, more),
    exec: (run, ...more) => submit(["exec", "c"], { run }, more),
  };
}

/** What a command that must succeed printed. */
export async function printed(command) {
  const { code, stdout, stderr } = await command;
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}
