// What a node needs for buckets: rclone, and FUSE for those that are mounted.

import { closeSync, openSync } from "node:fs";
import { dirname, join } from "node:path";
import { errorCode } from "../../base/errors.ts";
import { readTextIfExists } from "../../base/files.ts";
import { findProgram, findPrograms, isExecutable } from "../../base/programs.ts";
import { failure } from "../../protocol/failure.ts";
import { run } from "../run-program.ts";
import type { ThisNode } from "../this-node.ts";
import { RCLONE_VERSION } from "./official-rclone.ts";

/** The first that shows and hurries its upload queue. */
const OLDEST_MINOR_VERSION = 68;
const CAP_SYS_ADMIN = 1n << 21n;
const POD_ADVICE =
  "If your cluster allows privileged pods, remove this one and launch again with " +
  "`--config 'kubernetes.pod_config={spec: {containers: [{securityContext: {privileged: true}}]}}'`.";

export const RCLONE_BUILD = [
  process.platform === "darwin" ? "osx" : process.platform,
  process.arch === "x64" ? "amd64" : process.arch,
].join("-");

/** On a shared host it lies beside the nodes, so that the next cluster finds it. */
export function ownRclone({ manifest, layout }: ThisNode): string {
  return join(manifest.isDedicated ? layout.state : dirname(layout.home), `rclone-${RCLONE_VERSION}`);
}

export async function findRclone(node: ThisNode): Promise<string | undefined> {
  for (const program of [ownRclone(node), ...findPrograms("rclone")].filter(isExecutable)) {
    const [, major, minor] = /^rclone v(\d+)\.(\d+)/.exec((await run([program, "version"])).stdout) ?? [];
    if (Number(major) > 1 || Number(minor) >= OLDEST_MINOR_VERSION) return program;
  }
  return undefined;
}

export function assertFuse({ manifest }: ThisNode, url: string): void {
  const closed = whyNoFuse();
  const reason = closed ?? whyNoHelper();
  if (!reason) return;
  const copy = "`mode: COPY`, which needs no FUSE, but does not write back to the bucket.";
  const isPod = manifest.platform?.name === "pod";
  throw failure("unsupported", `${url} cannot be mounted, as the node has no FUSE: ${reason}.`, {
    code: "no_fuse",
    next: isPod && closed ? `${POD_ADVICE} Or use ${copy}` : `Use ${copy}`,
  });
}

function whyNoFuse(): string | undefined {
  if (process.platform !== "linux") return "mounts need Linux";
  try {
    closeSync(openSync("/dev/fuse", "r+"));
  } catch (error) {
    return errorCode(error) === "ENOENT" ? "there is no /dev/fuse" : "this account may not open /dev/fuse";
  }
  return isRoot() && !has("fusermount3") && !mayMount() ? "it lacks the capability SYS_ADMIN" : undefined;
}

function whyNoHelper(): string | undefined {
  return has("fusermount3") || needsOwnHelper() ? undefined : "the package `fuse3` is not installed";
}

export function needsOwnHelper(): boolean {
  return !has("fusermount3") && isRoot() && has("mount") && has("umount");
}

function mayMount(): boolean {
  const [, held = "0"] = /^CapEff:\s*(\w+)/m.exec(readTextIfExists("/proc/self/status") ?? "") ?? [];
  return (BigInt(`0x${held}`) & CAP_SYS_ADMIN) !== 0n;
}

const isRoot = () => process.getuid?.() === 0;
const has = (program: string) => findProgram(program) !== undefined;

/** So that `sudo` and containers see a mount too. On a shared host, the others are strangers. */
export async function letsOthersIn({ manifest }: ThisNode): Promise<boolean> {
  if (!manifest.isDedicated) return false;
  if (isRoot()) return true;
  if (/^\s*user_allow_other\s*$/m.test(readTextIfExists("/etc/fuse.conf") ?? "")) return true;
  return (await run(["sudo", "-n", "tee", "-a", "/etc/fuse.conf"], { input: "\nuser_allow_other\n" })).ok;
}
