// Installs the default environment, and what Python's own tools lack. pip and apt bring their mirrors and checksums.
import { cpSync, existsSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { failure } from "../../protocol/failure.ts";
import { run } from "../run-program.ts";
import type { ThisNode } from "../this-node.ts";
import { announce, freshFolder, installAt, inTurn, removeFolder } from "./installation.ts";
import { toolsLayout } from "./layout.ts";

/** An older pip lets the system's setuptools into isolated builds, which then make empty packages. */
const OLDEST_PIP = 23;
const FIND_SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))";
const PIP_VERSION = "import pip; print(pip.__version__)";
/** These say where and what a task's own packages are, and would send Aloft's astray. */
const TASKS_OWN = /^PIP_(USER|TARGET|PREFIX|ROOT|PYTHON|REQUIRE_\w+|CONSTRAINT|REQUIREMENT|NO_BINARY)$/;

/** A module rather than a shim, since programs run `sys.executable -m pip` too. */
const PIP_STAND_IN = `# Written by Aloft. It has pip installed at its first use. A package goes before a module of the same name.
import os
import subprocess
import sys

if __name__ != "__main__":
    raise ModuleNotFoundError("No module named 'pip'", name="pip")
if subprocess.call([INSTALL_PIP]) != 0:
    sys.exit(1)
os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])
`;

const ask = (python: string, code: string) => run([python, "-I", "-c", code]);
const isRecent = (version: string) => Number.parseInt(version, 10) >= OLDEST_PIP;

/** It downloads nothing, and takes a moment. */
export function installEnvironment(node: ThisNode, systemPython: string): Promise<void> {
  const files = toolsLayout(node.layout);
  const place = { name: "python", link: files.pythonEnvironment, program: "bin/python" };
  return installAt(node, place, async (folder) => {
    const made = await run([
      systemPython,
      "-I",
      "-m",
      "venv",
      "--system-site-packages",
      "--without-pip",
      folder,
    ]);
    if (!made.ok) {
      throw failure("system", `The Python environment ${place.link} could not be made.`, {
        detail: made.said,
        next: `Check that the disk has room, and that \`${systemPython} -m venv\` works.`,
      });
    }
    const python = join(folder, place.program);
    if (!isRecent((await ask(python, PIP_VERSION)).stdout)) {
      const standIn = PIP_STAND_IN.replace("INSTALL_PIP", () => JSON.stringify(files.installPip));
      writeFileSync(join(await sitePackages(python), "pip.py"), standIn);
    }
    return folder;
  });
}

async function sitePackages(python: string): Promise<string> {
  const { ok, stdout, said } = await ask(python, FIND_SITE_PACKAGES);
  if (ok) return stdout;
  throw failure("system", `${python} does not run.`, { detail: said, next: "Remove it, and try again." });
}

export function installPip(node: ThisNode): Promise<void> {
  const { python } = toolsLayout(node.layout);
  return inTurn(node, "pip", async () => {
    const site = await sitePackages(python);
    if (existsSync(join(site, "pip", "__init__.py"))) return;
    announce("Installing pip.");
    const scratch = freshFolder(node, "pip");
    try {
      const source = await fetchPip(node, python, scratch);
      for (const name of readdirSync(source).filter((entry) => /^pip-.*\.dist-info$/.test(entry))) {
        cpSync(join(source, name), join(site, name), { recursive: true });
      }
      cpSync(join(source, "pip"), join(scratch, "pip"), { recursive: true, dereference: true });
      renameSync(join(scratch, "pip"), join(site, "pip"));
      rmSync(join(site, "pip.py"), { force: true });
    } finally {
      removeFolder(scratch);
    }
  });
}

/** Gives a folder that holds pip. An old one has to do where no index answers. */
async function fetchPip(node: ThisNode, python: string, scratch: string): Promise<string> {
  let seed = (await ask(python, "import sys; print(sys._base_executable)")).stdout;
  if (!(await ask(seed, PIP_VERSION)).ok) {
    await installEnsurepip(node, python);
    const made = await run([python, "-I", "-m", "venv", join(scratch, "seed")]);
    if (!made.ok) {
      throw failure("system", "pip could not be installed.", {
        detail: made.said,
        next: "Check that the disk has room, and try again.",
      });
    }
    seed = join(scratch, "seed", "bin", "python");
  }
  const newer = join(scratch, "newer");
  if (!isRecent((await ask(seed, PIP_VERSION)).stdout) && (await pipInstall(seed, "pip", newer)).ok)
    return newer;
  return dirname((await ask(seed, "import pip; print(pip.__path__[0])")).stdout);
}

/** Ubuntu packs it apart, and `python -m venv` fails without it. */
export function installEnsurepip(node: ThisNode, python: string): Promise<void> {
  return inTurn(node, "ensurepip", async () => {
    if ((await ask(python, "import ensurepip")).ok) return;
    const name = (await ask(python, "import sys; print('python%d.%d-venv' % sys.version_info[:2])")).stdout;
    announce(`Installing ${name} with apt.`);
    // Left to itself, needrestart would restart services, the agent's among them.
    const quiet = ["env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"];
    const asRoot = process.getuid?.() === 0 ? quiet : ["sudo", "-n", "--preserve-env", ...quiet];
    const apt = [...asRoot, "apt-get", "-q", "-o", "DPkg::Lock::Timeout=600"];
    // This finishes an install that was interrupted, which apt will not do.
    await run([...asRoot, "dpkg", "--configure", "--pending"]);
    const updated = await run([...apt, "update"]);
    const installed = await run([...apt, "install", "-y", "--no-install-recommends", name]);
    if (installed.ok) return;
    throw failure(
      "system",
      `This node's Python needs ${name} for pip and venv, and apt could not install it.`,
      {
        detail: `${updated.said}\n${installed.said}`,
        next: "On a closed network, set `http_proxy` in the task's `envs`, or point apt at a mirror in `setup`.",
      },
    );
  });
}

export function installUv(node: ThisNode, python: string): Promise<void> {
  const files = toolsLayout(node.layout);
  return installAt(node, { name: "uv", link: files.uv, program: "bin/uv" }, async (folder) => {
    announce("Installing uv.");
    const { ok, said } = await pipInstall(python, "uv", folder);
    if (ok) return folder;
    throw failure("system", "This node has no uv, and pip could not install it.", {
      detail: said,
      next: "On a closed network, set `PIP_INDEX_URL` or `https_proxy` in the task's `envs`.",
    });
  });
}

function pipInstall(python: string, name: string, target: string) {
  const kept = Object.entries(process.env).filter(([variable]) => !TASKS_OWN.test(variable));
  // A task that uses only uv names its mirror only to uv.
  const index = process.env.UV_DEFAULT_INDEX || process.env.UV_INDEX_URL;
  const env = { ...(index && { PIP_INDEX_URL: index }), ...Object.fromEntries(kept) };
  const options = ["--disable-pip-version-check", "--no-input", "--retries=2", "--only-binary=:all:"];
  return run([python, "-I", "-m", "pip", "install", ...options, "--target", target, name], { env });
}
