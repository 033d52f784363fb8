// Lets a test decide when a job goes on, and see how far it has come.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "./until.ts";

export function gate(user, name = "gate") {
  const path = join(user.root, name);
  return {
    path,
    /** Bash that blocks until `open` is called. */
    wait: `until [ -e ${path} ]; do sleep 0.1; done`,
    open: () => writeFileSync(path, ""),
  };
}

/** A file outside the nodes that jobs append lines to. */
export function journal(user, name = "journal") {
  const path = join(user.root, name);
  const lines = () => (existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : []);
  return {
    path,
    lines,
    write: (text) => `echo "${text}" >> ${path}`,
    has: (count) => until(() => lines().length >= count && lines()),
  };
}

/** What a job printed, without the prefixes and the CLI's own lines. */
export function jobLines(stdout) {
  return [...stdout.matchAll(/^\([^)]*pid=\d+[^)]*\) (.*)$/gm)].map((match) => match[1]);
}

export const nodeFolder = (user, node) => join(user.home, "local", "nodes", node.id);
