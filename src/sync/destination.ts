import {
  chmodSync,
  lstatSync,
  lutimesSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmdirSync,
  type Stats,
  statSync,
  symlinkSync,
  unlinkSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { errorCode, ifExists } from "../base/errors.ts";
import { makeFolderIn } from "../base/folders.ts";
import { isWithin } from "../base/paths.ts";
import { HOME_MOUNTS } from "../base/volume-links.ts";
import { failure } from "../protocol/failure.ts";
import { onDisk, shown, UNSAFE_NAME } from "./byte-path.ts";
import { fileFailure } from "./file-failure.ts";
import { Folder, ifPermitted } from "./folder.ts";
import { brokenProtocol, type Entry, KEPT_MODE_BITS, KIND } from "./messages.ts";
import type { Pace } from "./pace.ts";
import { SentRecord } from "./sent-record.ts";
import { temporaryIn } from "./temporary.ts";
import { asSeconds, isSameTime } from "./timestamps.ts";

export interface WantedFile {
  folder: Folder;
  path: string;
  replacedBytes: number;
}

/** What a listing leaves to do, in order: a file to receive, or a folder to settle after its files. */
export type Step = WantedFile | Folder;

export interface Place {
  path: string;
  /** A folder around `path` that is never made. */
  base: string;
  /** Where buckets are. A sync must neither replace nor prune what they hold. */
  mountPoints: string[];
}

const MAY_BE_MISSING = { throwIfNoEntry: false } as const;

/** Compares a listing with the disk, and makes the folders and links. */
export class Destination {
  private readonly path: string;
  private readonly base: string;
  private readonly mountPoints: string[];
  private readonly volumeLinks = new Set<string>();
  private readonly prune: boolean;
  private readonly pace: Pace;
  private readonly open: Folder[] = [];
  private hasStarted = false;
  record: SentRecord | undefined;

  constructor({ path, base, mountPoints }: Place, prune: boolean, pace: Pace) {
    this.path = path;
    this.base = base;
    this.mountPoints = [...mountPoints];
    this.prune = prune;
    this.pace = pace;
  }

  get isFullyListed(): boolean {
    return this.hasStarted && this.open.length === 0;
  }

  /** The answer has a byte for each entry: 1 for a file that is wanted or a link that was made. */
  async compare(entries: Entry[]): Promise<{ answer: Buffer; steps: Step[] }> {
    const answer = Buffer.alloc(entries.length);
    const steps: Step[] = [];
    let path = this.path;
    let index = -1;
    try {
      for (const entry of entries) {
        index++;
        if (index % 8 === 0 && this.pace.isDue) await this.pace.rest();
        if (!this.hasStarted && entry.kind === KIND.folder) {
          this.enterRoot(entry);
          continue;
        }
        const folder = this.hasStarted ? this.open.at(-1) : this.startSingleFile(entry);
        if (!folder) throw brokenProtocol("the listing goes on after its end");
        if (entry.kind === KIND.leave) {
          this.open.pop();
          if (!this.mountPoints.includes(folder.path)) this.record?.add(folder.path);
          steps.push(folder);
          continue;
        }
        if (UNSAFE_NAME.test(entry.name))
          throw brokenProtocol(`the name ${shown(entry.name)} is not allowed`);
        path = `${folder.path}/${entry.name}`;
        // An empty folder of that name is harmless.
        this.refuseInMount(entry.kind === KIND.folder ? folder.path : path);
        const found = lstatSync(onDisk(path), MAY_BE_MISSING);
        if (found && leadsToVolume(path, found)) {
          // Were the link replaced, the job would write to a plain folder that it takes for the volume.
          this.mountPoints.push(path);
          this.volumeLinks.add(path);
          if (entry.kind !== KIND.folder) this.refuseInMount(path);
        }
        if (entry.kind === KIND.folder) {
          const isMount = found && this.mountPoints.includes(path);
          this.open.push(isMount ? new Folder(path, found) : makeFolder(folder, path, found, entry));
          continue;
        }
        this.record?.add(path);
        if (found && isUpToDate(path, found, entry)) continue;
        if (found?.isDirectory()) await this.removeFolder(folder, path);
        if (entry.kind === KIND.link) makeLink(folder, path, entry);
        else if (entry.kind === KIND.file) steps.push({ folder, path, replacedBytes: found?.size ?? 0 });
        else throw brokenProtocol(`unknown kind of entry ${entry.kind}`);
        if (!this.open.length) steps.push(folder);
        answer[index] = 1;
      }
      this.record?.flush();
    } catch (error) {
      throw fileFailure(error, "write", path);
    }
    return { answer, steps };
  }

  /** The folders that a listing which broke off is still inside, innermost first. */
  unfinishedFolders(): Folder[] {
    return this.open.toReversed();
  }

  /** A destination that exists may be a link to a folder. It keeps its mode: it could be a home, or /tmp. */
  private enterRoot(entry: Entry): void {
    this.hasStarted = true;
    if (this.mountPoints.length > 0)
      this.refuseInMount(join(realPart(dirname(this.path)), basename(this.path)));
    const isNew = !ifExists(() => statSync(onDisk(this.path)))?.isDirectory();
    if (isNew) {
      makeFolderIn(this.base, dirname(this.path), { onDisk });
      ifExists(() => unlinkSync(onDisk(this.path)));
      makeFolderIn(this.base, this.path, { onDisk, mode: entry.mode | 0o700 });
    }
    const root = realFolder(this.path, isNew ? entry : undefined);
    this.open.push(root);
    if (this.prune) this.record = new SentRecord(this.path, root.path, this.pace);
  }

  private startSingleFile(entry: Entry): Folder {
    if (entry.kind !== KIND.file) throw brokenProtocol("the listing has no root");
    this.hasStarted = true;
    entry.name = basename(this.path);
    if (this.mountPoints.length > 0) this.refuseInMount(realPart(dirname(this.path)));
    makeFolderIn(this.base, dirname(this.path), { onDisk });
    return realFolder(dirname(this.path));
  }

  private refuseInMount(path: string): void {
    const point = this.mountPoints.find((one) => isWithin(path, one));
    if (point === undefined) return;
    const kind = this.volumeLinks.has(point) ? "volume" : "bucket";
    throw failure("conflict", `Files cannot be copied to ${shown(point)}, where a ${kind} is mounted.`, {
      next: `Leave that folder out with \`.skyignore\`, or mount the ${kind} elsewhere.`,
    });
  }

  private async removeFolder(parent: Folder, path: string): Promise<void> {
    await this.record?.removeEarlierUnder(path);
    parent.prepareForChange();
    try {
      rmdirSync(onDisk(path));
    } catch (error) {
      if (errorCode(error) !== "ENOTEMPTY" && errorCode(error) !== "EEXIST") throw error;
      throw failure("conflict", `${shown(path)} is a folder with files in it on the node, but not here.`, {
        next: "Aloft does not delete such a folder. Move or remove it on the node, or rename your file.",
      });
    }
  }
}

function leadsToVolume(path: string, found: Stats): boolean {
  return found.isSymbolicLink() && readlinkSync(onDisk(path), "latin1").startsWith(`${HOME_MOUNTS}/`);
}

/** Resolves links in as much of the path as exists. */
function realPart(path: string): string {
  const real = ifExists(() => realpathSync.native(onDisk(path), "latin1"));
  return real ?? join(realPart(dirname(path)), basename(path));
}

function realFolder(path: string, wanted?: Entry): Folder {
  const real = realpathSync.native(onDisk(path), "latin1");
  return new Folder(real, lstatSync(onDisk(real)), wanted);
}

/** A file that differs only in its mode is mended in place. */
function isUpToDate(path: string, found: Stats, entry: Entry): boolean {
  if (entry.kind === KIND.link) {
    return found.isSymbolicLink() && readlinkSync(onDisk(path), "latin1") === entry.target;
  }
  if (!found.isFile() || found.size !== entry.size || !isSameTime(found, entry.mtimeMs)) return false;
  if ((found.mode & KEPT_MODE_BITS) !== entry.mode) ifPermitted(() => chmodSync(onDisk(path), entry.mode));
  return true;
}

function makeFolder(parent: Folder, path: string, found: Stats | undefined, entry: Entry): Folder {
  if (found?.isDirectory()) return new Folder(path, found, entry);
  parent.prepareForChange();
  if (found) ifExists(() => unlinkSync(onDisk(path)));
  makeFolderIn(parent.path, path, { onDisk, mode: entry.mode | 0o700 });
  const folder = new Folder(path, lstatSync(onDisk(path)), entry);
  folder.isSwept = true;
  return folder;
}

function makeLink(parent: Folder, path: string, entry: Entry): void {
  parent.prepareForChange();
  const temporary = onDisk(temporaryIn(parent.path));
  symlinkSync(onDisk(entry.target), temporary);
  try {
    ifPermitted(() => lutimesSync(temporary, asSeconds(Date.now()), asSeconds(entry.mtimeMs)));
    renameSync(temporary, onDisk(path));
  } catch (error) {
    ifExists(() => unlinkSync(temporary));
    throw error;
  }
}
