// A mount needs something to be mounted on, and nothing may be created on the host. So a host folder that lacks
// the mount point is covered by a "shadow": a folder of the node's, with a stand-in for each of the host's entries.

import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join, relative } from "node:path";
import { errorCode, ifExists } from "../base/errors.ts";
import { makeFolderIn } from "../base/folders.ts";
import { isWithin } from "../base/paths.ts";
import { failure } from "../protocol/failure.ts";

/** Where the host's own `/` is, inside the view. */
export const HOST_ROOT = "/.aloft-host";
/** Holds the shadows, inside the view's folder. */
export const STATE_FOLDER = ".aloft-view";

/** Mounts look exactly like the folders they stand for, but links are far cheaper. */
const MAX_MOUNTS_PER_SHADOW = 64;
const STICKY = 0o1000;
/** These tell stand-ins from what jobs create: a mode that nothing else has, and a date that no link has. */
const STAND_IN_MODE = STICKY | 0o500;
const STAND_IN_TIME = 0;

export interface Mount {
  /** On the host. */
  source: string;
  /** In the view. */
  target: string;
  /** The source may have gone by the time it is mounted. */
  optional?: boolean;
}

/** Brings the shadows up to date, and lists the mounts in order, for a view that is put together on `stage`. */
export function planMounts(viewRoot: string, destinations: string[]): { stage: string; mounts: Mount[] } {
  const root = fs.realpathSync(viewRoot);
  const stage = join(root, STATE_FOLDER, "stage");
  makeFolderIn(root, stage, { mode: 0o700 });
  // A destination inside another is there already, since the data is laid out as the view is.
  const outermost = [...new Set(destinations)].filter(
    (path) => !destinations.some((other) => other !== path && isWithin(path, other)),
  );

  const shadowed = new Set(["/"]);
  makeMountPoint(root, "/", HOST_ROOT, true);
  for (const destination of outermost) {
    if (isWithin(root, destination) || isWithin(destination, root)) {
      throw failure("invalid_request", `${destination} overlaps the node's own folder.`);
    }
    const data = ifExists(() => fs.statSync(join(root, destination)));
    if (!data) throw failure("not_found", `The files for ${destination} are gone. Launch the task again.`);
    const folder = folderToShadow(root, destination, data.isDirectory());
    if (!folder) continue;
    shadowed.add(folder);
    makeMountPoint(root, folder, destination, data.isDirectory());
  }

  // Sorting puts a folder before those inside it.
  const mounts = [...shadowed].sort().flatMap((folder) => {
    const shadow = shadowOf(root, folder);
    return [{ source: shadow, target: folder }, ...refreshStandIns(folder, shadow, [root, ...outermost])];
  });
  return {
    stage,
    mounts: [...mounts, ...outermost.map((target) => ({ source: join(root, target), target }))],
  };
}

function shadowOf(root: string, folder: string): string {
  return join(root, STATE_FOLDER, createHash("sha256").update(folder).digest("hex").slice(0, 16));
}

function isStandIn(entry: fs.Stats): boolean {
  if (entry.isSymbolicLink()) return entry.mtimeMs === STAND_IN_TIME;
  return (entry.mode & 0o1777) === STAND_IN_MODE;
}

function look(path: string): fs.Stats | undefined {
  return fs.lstatSync(path, { throwIfNoEntry: false });
}

function canEnter(folder: string): boolean {
  try {
    fs.accessSync(folder, fs.constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** The last folder on the way that is the host's. Undefined if the host has a mount point that will do. */
function folderToShadow(root: string, destination: string, isFolder: boolean): string | undefined {
  let folder = "/";
  for (const name of destination.split("/").slice(1)) {
    // What the node has made stays in view, even if the host has since got an entry of that name.
    const own = look(join(shadowOf(root, folder), name));
    if (own && !isStandIn(own)) return folder;
    const path = join(folder, name);
    const host = look(path);
    const fits = path === destination && !isFolder ? host?.isFile() : host?.isDirectory() && canEnter(path);
    if (!fits) return folder;
    folder = path;
  }
  return undefined;
}

/** Goes one name at a time, so that a link left by a job cannot lead out of the shadow. */
function makeMountPoint(root: string, folder: string, destination: string, isFolder: boolean): void {
  const shadow = shadowOf(root, folder);
  makeFolderIn(root, shadow);
  fs.chmodSync(shadow, (fs.statSync(folder).mode & 0o1777) | 0o700);

  let path = shadow;
  const names = relative(folder, destination).split("/");
  for (const [index, name] of names.entries()) {
    path = join(path, name);
    const wantsFolder = isFolder || index < names.length - 1;
    const found = look(path);
    if (found && !isStandIn(found) && (wantsFolder ? found.isDirectory() : found.isFile())) continue;
    if (found && (found.isDirectory() ? fs.readdirSync(path).length > 0 : found.isFile() && found.size > 0)) {
      throw failure("conflict", `Files that a job made are in the way of ${destination}. Move ${path} away.`);
    }
    if (found) remove(path, found);
    create(path, wantsFolder);
  }
}

/** Makes the shadow's stand-ins match the host's entries. What is on the way to `realPaths` is never a link. */
function refreshStandIns(folder: string, shadow: string, realPaths: string[]): Mount[] {
  const entries = fs.readdirSync(folder, { withFileTypes: true });
  const names = new Set(entries.map(({ name }) => name));
  for (const name of fs.readdirSync(shadow).filter((name) => !names.has(name))) {
    const stale = look(join(shadow, name));
    if (stale && isStandIn(stale)) remove(join(shadow, name), stale);
  }

  // In a folder such as /tmp, entries come and go too fast to be mounted.
  const isScratch = (fs.statSync(folder).mode & STICKY) !== 0;
  const isSmall = entries.filter((entry) => entry.isDirectory()).length <= MAX_MOUNTS_PER_SHADOW;
  const mountsAll = folder === "/" || (isSmall && !isScratch);
  const mounts: Mount[] = [];
  for (const entry of entries) {
    const source = join(folder, entry.name);
    const standIn = join(shadow, entry.name);
    const found = look(standIn);
    if (found && !isStandIn(found)) continue;
    // A mount point stays one, because removing it would take it from jobs that are running.
    const isMountPoint = entry.isDirectory() ? found?.isDirectory() : found?.isFile();
    const mustBeReal = isMountPoint || realPaths.some((path) => isWithin(path, source));
    if (!entry.isSymbolicLink() && (mustBeReal || (mountsAll && entry.isDirectory()))) {
      if (found && !isMountPoint) remove(standIn, found);
      if (!isMountPoint) create(standIn, entry.isDirectory(), STAND_IN_MODE);
      mounts.push({ source, target: source, optional: true });
    } else {
      unlessRaced(() =>
        link(standIn, found, entry.isSymbolicLink() ? fs.readlinkSync(source) : HOST_ROOT + source),
      );
    }
  }
  return mounts;
}

function link(path: string, found: fs.Stats | undefined, target: string): void {
  if (found?.isSymbolicLink() && fs.readlinkSync(path) === target) return;
  if (found) remove(path, found);
  fs.symlinkSync(target, path);
  fs.lutimesSync(path, STAND_IN_TIME, STAND_IN_TIME);
}

function create(path: string, isFolder: boolean, mode?: number): void {
  unlessRaced(() => (isFolder ? fs.mkdirSync(path, mode) : fs.writeFileSync(path, "", { flag: "wx", mode })));
}

/** Never recursive. */
function remove(path: string, entry: fs.Stats): void {
  unlessRaced(() => (entry.isDirectory() ? fs.rmdirSync(path) : fs.unlinkSync(path)));
}

/** Another job may have changed the same entry first. */
function unlessRaced(change: () => void): void {
  try {
    change();
  } catch (error) {
    if (!["EEXIST", "ENOENT", "EISDIR", "ENOTEMPTY"].includes(errorCode(error) ?? "")) throw error;
  }
}
