// What a script can see of a command, with what differs from run to run replaced by a word.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { sharedWithPods } from "./stage.mjs";

const SCRAPED =
  /Job submitted, ID: \d+|(Managed )?Job ID: \d+|Cluster name: \S+|Job finished \(status: \w+\)|^Job \d+: \w+/gm;

export function steady(text) {
  return text
    .replace(/\d{4}(-\d\d){5}-\d{6}/g, "TIME")
    .replace(/\b\d+(\.\d+){3}\b/g, "IP")
    .replace(/pid=\d+/g, "pid=N");
}

/** The exit code, the lines on stdout that scripts scrape, and the task's own lines, which all start with "says". */
export function ofCommand({ code, stdout }) {
  return {
    "exit code": code,
    "scraped lines": [...new Set(stdout.match(SCRAPED))].sort(),
    "task's lines": (steady(stdout).match(/^\([^)]*\) says .*/gm) ?? []).sort(),
  };
}

export const readShared = (tool, name) => readFileSync(join(sharedWithPods(tool), name), "utf8");

/** Of a file that `env -0` wrote: SkyPilot's variables, the task's own, and those that steer Python and CUDA. */
export function ofVariables(tool, name) {
  const entries = readShared(tool, name)
    .split("\0")
    .map((entry) => /^((?:SKY|MY_|CUDA_|PYTHON)\w*|HOME|PWD)=(.*)$/s.exec(entry))
    .filter(Boolean);
  assert.ok(entries.length > 0, `${name} holds no variable.`);
  return Object.fromEntries(entries.map(([, variable, value]) => [variable, steady(value)]));
}

const typeOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

/** The values of `fixedKeys`, and the types of the rest. */
export function ofJson(record, fixedKeys) {
  const entries = Object.entries(record).map(([key, value]) => [
    `key ${key}`,
    fixedKeys.includes(key) ? value : `<${typeOf(value)}>`,
  ]);
  return Object.fromEntries(entries);
}
