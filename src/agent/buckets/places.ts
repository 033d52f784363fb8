// Where on the node's disk a destination is, and making room there.
import {
  existsSync,
  lstatSync,
  readdirSync,
  readlinkSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
} from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { ifExists } from "../../base/errors.ts";
import { makeFolderIn } from "../../base/folders.ts";
import { followLinks, isWithin } from "../../base/paths.ts";
import { failure } from "../../protocol/failure.ts";
import { inHome } from "../incoming-files.ts";
import { resolveDestination } from "../mount-view.ts";
import { isWritable, writingAnywhere } from "../real-paths.ts";
import { run } from "../run-program.ts";
import type { ThisNode } from "../this-node.ts";

export interface Place {
  /** As the agent and the mount table see it. */
  path: string;
  /** Where jobs see it, if that is through the mount view. */
  inView: string | null;
}

/** The last name is never followed: it may be our own link, or a mount that has died. */
export function placeOf(node: ThisNode, destination: string): Place {
  const { manifest, layout } = node;
  const real = (path: string) => join(followLinks(dirname(path)), basename(path));
  if (!destination.startsWith("/")) return { path: real(inHome(node, destination)), inView: null };
  if (manifest.isDedicated) return { path: real(resolve(destination)), inView: null };
  const inView = resolveDestination(destination, { home: layout.home });
  return { path: real(join(layout.mountView, inView)), inView };
}

/** A mount hides what is there, and takes in whatever is put there later. */
export function assertMountable({ layout }: ThisNode, destination: string, { path, inView }: Place): void {
  const own = [layout.state, layout.workdir, layout.logs].map(followLinks);
  if (
    own.some((folder) => isWithin(folder, path)) ||
    (!inView && isWithin(path, followLinks(layout.state)))
  ) {
    throw failure(
      "invalid_request",
      `A bucket cannot be mounted at ${destination}, which the node itself uses.`,
      {
        next: "Use a folder of its own, such as `~/data`.",
      },
    );
  }
  assertEmpty(destination, path);
  if (inView) assertEmpty(destination, inView);
}

export function assertEmpty(destination: string, path: string): void {
  const found = ifExists(() => lstatSync(path));
  const names = found?.isDirectory() ? readdirSync(path) : undefined;
  if (!found || names?.length === 0) return;
  const what = names
    ? `holds files, such as ${names[0]},`
    : `is a ${found.isSymbolicLink() ? "link" : "file"},`;
  throw failure("conflict", `${destination} ${what} which a mount would hide.`, {
    code: "destination_not_empty",
    next: `Move ${path} away on the node, or choose another destination.`,
  });
}

export async function makeFolder(node: ThisNode, path: string): Promise<void> {
  const home = followLinks(node.layout.home);
  if (isWithin(path, home)) return makeFolderIn(home, path);
  if (isWritable(path)) return makeFolderIn("/", path);
  if (!existsSync(path)) await asWriterOfAll(path, ["mkdir", "-p", "--", path]);
}

/** A new, empty folder of this account's, as FUSE requires. */
export async function makeMountPoint(node: ThisNode, path: string): Promise<void> {
  if (existsSync(path) && !isWritable(path)) {
    if (isWritable(dirname(path))) rmdirSync(path);
    else await asWriterOfAll(path, ["rmdir", "--", path]);
  }
  await makeFolder(node, path);
}

export async function asWriterOfAll(path: string, command: string[]): Promise<void> {
  const { ok, said } = await run(["sudo", ...writingAnywhere(), ...command]);
  if (ok) return;
  throw failure("permission", `The node's account may not write to ${path}.`, {
    detail: said,
    next: "Use a destination under `~/`.",
  });
}

function isLinkTo(path: string, target: string): boolean {
  return !!ifExists(() => lstatSync(path))?.isSymbolicLink() && readlinkSync(path) === target;
}

/** Nothing that removes a node follows a link, so what lies behind it outlives the cluster. */
export async function link(node: ThisNode, destination: string, path: string, target: string): Promise<void> {
  if (isLinkTo(path, target)) return;
  assertEmpty(destination, path);
  await makeFolder(node, dirname(path));
  ifExists(() => rmdirSync(path));
  symlinkSync(target, path);
}

export function unlink(path: string, target: string): void {
  if (isLinkTo(path, target)) unlinkSync(path);
}
