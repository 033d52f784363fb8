// Which tools a node stands ready to install, and the files through which its shells find them.
import { rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { errorCode } from "../../base/errors.ts";
import { replaceIfChanged } from "../../base/files.ts";
import { makeFolderIn } from "../../base/folders.ts";
import type { ThisNode } from "../this-node.ts";
import { condaFinder, condaShellFile, condaShim } from "./conda-scripts.ts";
import { toolsLayout } from "./layout.ts";
import { pipInstaller, pipShim, pythonShim, uvShim } from "./python-shims.ts";
import { rayScripts } from "./ray-scripts.ts";

export function providedTools({ manifest, settings }: ThisNode) {
  const python = manifest.providesPython === true;
  const install = settings.current.membership?.conda?.install;
  return {
    python,
    conda: install ?? python,
    condaUpFront: install === true,
    /** Elsewhere the machine's own Python stays first. */
    activatesConda: install === true && python,
  };
}

/** What goes on the PATH, behind the user's own programs and ahead of the system's. */
export function toolFolders(node: ThisNode): string[] {
  const { shims, python } = toolsLayout(node.layout);
  const provided = providedTools(node);
  if (provided.python) return [shims, dirname(python)];
  return provided.conda ? [shims] : [];
}

/** It installs nothing. It is part of the health check, which a full disk must not fail. */
export function writeToolFiles(node: ThisNode): void {
  try {
    writeScripts(node);
    linkRayScripts(node);
  } catch (error) {
    console.error(new Date(), "The scripts for Python, conda and Ray could not be written:", error);
  }
}

function writeScripts(node: ThisNode): void {
  const files = toolsLayout(node.layout);
  const provided = providedTools(node);
  const installer = [process.execPath, process.argv[1] ?? "", "install", node.layout.home];
  const context = { files, installer };
  const shim = (name: string) => join(files.shims, name);
  const { isDedicated, sharesPorts } = node.manifest;
  const ray = rayScripts({ folder: files.ray, ownsMachine: isDedicated === true && !sharesPorts });
  const scripts = {
    [shim("python")]: provided.python && pythonShim(context),
    [shim("python3")]: provided.python && pythonShim(context),
    [shim("pip")]: provided.python && pipShim(context),
    [shim("pip3")]: provided.python && pipShim(context),
    [files.installPip]: provided.python && pipInstaller(context),
    [shim("uv")]: provided.python && uvShim(context, "uv"),
    [shim("uvx")]: provided.python && uvShim(context, "uvx"),
    [shim("conda")]: provided.conda && condaShim(context),
    [files.findConda]: provided.conda && condaFinder(context),
    [files.shellFile]: provided.conda && condaShellFile(context, provided.activatesConda),
    [join(files.ray, "start_cluster")]: ray.start,
    [join(files.ray, "stop_cluster")]: ray.stop,
  };
  for (const [path, script] of Object.entries(scripts)) {
    if (script) {
      makeFolderIn(node.layout.state, dirname(path));
      replaceIfChanged(path, script, 0o755);
    } else {
      rmSync(path, { force: true });
    }
  }
}

/** Links, so that an upgrade renews the scripts and yet never replaces a file of the user's. */
function linkRayScripts({ layout }: ThisNode): void {
  const { ray, rayLinks } = toolsLayout(layout);
  makeFolderIn(layout.home, rayLinks);
  for (const name of ["start_cluster", "stop_cluster"]) {
    try {
      symlinkSync(join(ray, name), join(rayLinks, name));
    } catch (error) {
      if (errorCode(error) !== "EEXIST") throw error;
    }
  }
}
