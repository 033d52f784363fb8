// Installs Miniforge, whose packages come from conda-forge and so need no licence from Anaconda.
import { createHash } from "node:crypto";
import { createReadStream, readFileSync, rmSync } from "node:fs";
import { machine } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { withoutPassword } from "../../base/outbound.ts";
import { failure } from "../../protocol/failure.ts";
import { run } from "../run-program.ts";
import type { ThisNode } from "../this-node.ts";
import { tryDownload } from "./download.ts";
import { announce, installAt } from "./installation.ts";
import { toolsLayout } from "./layout.ts";

const DEFAULT_MIRROR = "https://github.com/conda-forge/miniforge/releases/download";
const VERSION = "25.3.1-0";
/** They describe the task's own Python, and break the installer's. */
const TASKS_OWN = /^(PYTHONPATH|PYTHONHOME|LD_LIBRARY_PATH|VIRTUAL_ENV)$/;

export function installConda(node: ThisNode): Promise<void> {
  const { conda } = toolsLayout(node.layout);
  const mirror = node.settings.current.membership?.conda?.mirror ?? DEFAULT_MIRROR;
  const system = process.platform === "darwin" ? "MacOSX" : "Linux";
  const url = `${mirror.replace(/\/+$/, "")}/${VERSION}/Miniforge3-${VERSION}-${system}-${machine()}.sh`;
  return installAt(node, { name: "conda", link: conda, program: "bin/conda" }, async (folder) => {
    announce(`Installing conda (Miniforge ${VERSION}) at ${conda}.`);
    const installer = join(folder, "installer.sh");
    await downloadVerified(url, installer);
    const base = join(folder, "base");
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !TASKS_OWN.test(name)));
    const { ok, said } = await run(["bash", installer, "-b", "-p", base], { env });
    rmSync(installer);
    if (ok) return base;
    throw failure("system", "Miniforge's installer failed.", {
      detail: said,
      next: "Check that the disk has 1 GB free, and that the home folder's path has no space in it.",
    });
  });
}

async function downloadVerified(url: string, file: string): Promise<void> {
  await download(`${url}.sha256`, file);
  const [expected] = readFileSync(file, "utf8").trim().split(/\s/);
  await download(url, file);
  const hash = createHash("sha256");
  await pipeline(createReadStream(file), hash);
  if (hash.digest("hex") === expected) return;
  const message = `The download of ${withoutPassword(url)} does not match its SHA-256 checksum, and was not used.`;
  throw failure("system", message, {
    next: "Try again. If it happens again, check your proxy, and the mirror that `runtime.miniforge_mirror` names.",
  });
}

async function download(url: string, file: string): Promise<void> {
  const problem = await tryDownload(url, file);
  if (problem === undefined) return;
  throw failure("system", `This node has no conda, and ${withoutPassword(url)} could not be downloaded.`, {
    detail: problem,
    next: "On a closed network, set `https_proxy` in the task's `envs`, or set `runtime.miniforge_mirror` in the config and launch again.",
  });
}
