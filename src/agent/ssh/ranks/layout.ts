import { join } from "node:path";
import { isExecutable } from "../../../base/programs.ts";
import type { NodeLayout } from "../../node-folder.ts";

/** The files that let a node's `ssh` reach the cluster's other nodes. None is in anyone's `~/.ssh`. */
export function rankSshLayout({ state }: NodeLayout) {
  const folder = join(state, "ssh");
  return {
    folder,
    config: join(folder, "config"),
    key: join(folder, "key"),
    knownHosts: join(folder, "known_hosts"),
    wrappers: join(folder, "bin"),
  };
}

/** With no real client the wrappers stay out of sight, so that `command -v ssh || install` still installs. */
export function pathWithWrappers(layout: NodeLayout, path: string): string {
  const { wrappers } = rankSshLayout(layout);
  return hasSsh(wrappers) && path.split(":").some(hasSsh) ? `${wrappers}:${path}` : path;
}

const hasSsh = (folder: string) => isExecutable(join(folder, "ssh"));
