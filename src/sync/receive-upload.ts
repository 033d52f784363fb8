// The receiver for a sender that is not trusted. It speaks the protocol of `receive.ts`, but only ever adds to a
// new tree: each name is made once, in a folder made here, so no link is followed and no earlier tree changes.
// A file that an earlier tree has is not sent, but shared with it by a hard link.
import { chmodSync, linkSync, lstatSync, lutimesSync, mkdirSync, symlinkSync, utimesSync } from "node:fs";
import { dirname } from "node:path";
import type { Duplex } from "node:stream";
import { errorCode, ifExists } from "../base/errors.ts";
import { AloftError, failure, toFailure } from "../protocol/failure.ts";
import { onDisk, shown, toBytePath, UNSAFE_NAME } from "./byte-path.ts";
import { Channel, type Frame } from "./channel.ts";
import { ifPermitted } from "./folder.ts";
import { IncomingFile } from "./incoming-file.ts";
import {
  decodeFileHeader,
  decodeHello,
  decodeListing,
  type Entry,
  FRAME,
  KEPT_MODE_BITS,
  KIND,
} from "./messages.ts";
import { Pace } from "./pace.ts";
import { asSeconds, isSameTime } from "./timestamps.ts";

export interface UploadTarget {
  /** It does not exist yet, and nothing else writes there. */
  path: string;
  /** Trees that this receiver made before. They may be incomplete or vanish, but their paths are never reused. */
  bases: string[];
  /** Throws if a source of this size could never be kept. */
  assertFits(bytes: number): void;
  /** Called before the disk is used, and rejects if there is no room. */
  charge(bytes: number): Promise<void>;
  refund(bytes: number): void;
  /** Called when the tree is whole, before the sender hears so. */
  commit(): void;
}

/** What each name counts for, so that empty files and links are not free. */
export const NAME_BYTES = 256;
const BLOCK_BYTES = 4096;

export function contentBytes(size: number): number {
  return Math.max(1, Math.ceil(size / BLOCK_BYTES)) * BLOCK_BYTES;
}

const MAX_NAME_BYTES = 255;
const MAX_PATH_BYTES = 3072;
const MAX_TIME_MS = 8.64e15;
/** Above the sender's own window, and the answers that it may leave unread. They bound the memory. */
const MAX_WANTED_FILES = 40_000;
const MAX_UNSENT_BYTES = 4 << 20;
/** The server must be able to read what it keeps. */
const OWNER_READS_FILE = 0o400;
const OWNER_READS_FOLDER = 0o500;

/** Ends its side of the stream, and never rejects: a failure goes to the sender. */
export async function receiveUpload(stream: Duplex, open: () => Promise<UploadTarget>): Promise<void> {
  const channel = new Channel(stream);
  try {
    const hello = await channel.read();
    if (hello.type !== FRAME.hello) throw malformed("the first frame is no greeting");
    decodeHello(Buffer.concat(hello.pieces));
    const target = await open();
    await new UploadReceiver(channel, target).run();
    target.commit();
    channel.write(FRAME.done);
  } catch (error) {
    channel.write(FRAME.failed, Buffer.from(JSON.stringify(forSender(error))));
  } finally {
    channel.finish();
  }
}

interface NewFolder {
  /** Below the tree's root: empty, or starting with a slash. */
  relative: string;
  mode: number;
  mtimeMs: number;
  /** The earlier trees in which this is a real folder too. */
  bases: string[];
  /** Its wanted files, and one more until the listing leaves it. */
  unfinished: number;
}

interface WantedFile {
  /** None for a source that is a single file. */
  folder: NewFolder | undefined;
  name: string;
}

class UploadReceiver {
  readonly #channel: Channel;
  readonly #target: UploadTarget;
  readonly #root: string;
  readonly #bases: string[];
  readonly #pace = new Pace();
  readonly #open: NewFolder[] = [];
  /** By batch, since short arrays keep `shift` cheap. None is empty. */
  readonly #wanted: WantedFile[][] = [];
  #wantedCount = 0;
  #listedBytes = 0;
  #hasStarted = false;
  #incoming: { file: IncomingFile; size: number; missingBytes: number } | undefined;

  constructor(channel: Channel, target: UploadTarget) {
    this.#channel = channel;
    this.#target = target;
    this.#root = toBytePath(target.path);
    this.#bases = target.bases.map(toBytePath);
  }

  async run(): Promise<void> {
    let isListed = false;
    try {
      while (!isListed || this.#wantedCount > 0) {
        if (this.#pace.isDue) await this.#pace.rest();
        const frame = await this.#channel.read();
        const next = this.#wanted[0]?.[0];
        if (frame.type === FRAME.listing) await this.#answer(decodeListing(Buffer.concat(frame.pieces)));
        else if (frame.type === FRAME.listingEnd && this.#hasStarted && !this.#open.length) isListed = true;
        else if (next) await this.#receive(frame, next);
        else throw malformed(`unexpected frame ${frame.type}`);
      }
    } finally {
      await this.#discard();
    }
  }

  async #answer(entries: Entry[]): Promise<void> {
    const answer = Buffer.alloc(entries.length);
    const files: WantedFile[] = [];
    for (const [index, entry] of entries.entries()) {
      if (this.#pace.isDue) await this.#pace.rest();
      const folder = this.#open.at(-1);
      if (this.#hasStarted && !folder) throw malformed("the listing goes on after its end");
      this.#hasStarted = true;
      if (entry.kind === KIND.leave && folder) this.#finishOneOf(this.#open.pop());
      else if (await this.#add(entry, folder)) {
        files.push({ folder, name: entry.name });
        answer[index] = 1;
      }
    }
    if (files.length > 0) this.#wanted.push(files);
    this.#wantedCount += files.length;
    if (this.#wantedCount > MAX_WANTED_FILES || this.#channel.unsentBytes > MAX_UNSENT_BYTES)
      throw malformed("the listing runs too far ahead");
    this.#channel.write(FRAME.wanted, answer);
  }

  /** Tells whether it is a file that must be sent. */
  async #add(entry: Entry, folder: NewFolder | undefined): Promise<boolean> {
    const relative = relativePath({ folder, name: entry.name });
    checkEntry(entry, relative, folder === undefined);
    const path = this.#unusedPath(relative);
    const bases = folder?.bases ?? this.#bases;

    if (entry.kind === KIND.file) {
      this.#listedBytes += entry.size;
      this.#target.assertFits(this.#listedBytes);
      await this.#target.charge(NAME_BYTES);
      if (bases.some((base) => shareIfSame(base + relative, path, entry))) return false;
      this.#target.refund(NAME_BYTES);
      if (folder) folder.unfinished++;
      return true;
    }
    await this.#target.charge(NAME_BYTES + contentBytes(0));
    if (entry.kind === KIND.link) {
      symlinkSync(onDisk(entry.target), onDisk(path));
      ifPermitted(() => lutimesSync(onDisk(path), asSeconds(Date.now()), asSeconds(entry.mtimeMs)));
    } else {
      mkdirSync(onDisk(path), 0o700);
      const alike = bases.filter((base) => ifExists(() => lstatSync(onDisk(base + relative)))?.isDirectory());
      this.#open.push({ relative, mode: entry.mode, mtimeMs: entry.mtimeMs, bases: alike, unfinished: 1 });
    }
    return false;
  }

  async #receive({ type, pieces }: Frame, wanted: WantedFile): Promise<void> {
    const incoming = this.#incoming;
    if (type === FRAME.fileStart) {
      await this.#discard();
      const header = decodeFileHeader(Buffer.concat(pieces));
      checkNumbers(header);
      this.#target.assertFits(header.size);
      await this.#target.charge(NAME_BYTES + contentBytes(header.size));
      const folder = dirname(this.#root + relativePath(wanted));
      const file = new IncomingFile(folder, { ...header, mode: header.mode | OWNER_READS_FILE });
      this.#incoming = { file, size: header.size, missingBytes: header.size };
    } else if (type === FRAME.fileData && incoming) {
      incoming.missingBytes -= pieces.reduce((sum, piece) => sum + piece.length, 0);
      if (incoming.missingBytes < 0) throw malformed("a file is longer than its header says");
      await incoming.file.write(pieces);
    } else if (type === FRAME.fileEnd && incoming) {
      if (incoming.missingBytes > 0) throw malformed("a file is shorter than its header says");
      await incoming.file.land(this.#unusedPath(relativePath(wanted)), 0);
      this.#incoming = undefined;
      this.#finishFile(wanted);
    } else if (type === FRAME.fileGone && !incoming) {
      this.#finishFile(wanted);
    } else {
      throw malformed(`unexpected frame ${type}`);
    }
  }

  #unusedPath(relative: string): string {
    const path = this.#root + relative;
    if (!lstatSync(onDisk(path), { throwIfNoEntry: false })) return path;
    throw failure("invalid_request", `The upload has ${shown(relative.slice(1))} twice.`, {
      next: "If two names differ only in case, the server's disk cannot tell them apart. Rename one.",
    });
  }

  #finishFile({ folder }: WantedFile): void {
    this.#wanted[0]?.shift();
    if (this.#wanted[0]?.length === 0) this.#wanted.shift();
    this.#wantedCount--;
    this.#finishOneOf(folder);
  }

  /** A folder's mode and time come last, since filling it needs one and moves the other. */
  #finishOneOf(folder: NewFolder | undefined): void {
    if (!folder || --folder.unfinished > 0) return;
    const path = onDisk(this.#root + folder.relative);
    ifPermitted(() => utimesSync(path, asSeconds(Date.now()), asSeconds(folder.mtimeMs)));
    ifPermitted(() => chmodSync(path, folder.mode | OWNER_READS_FOLDER));
  }

  async #discard(): Promise<void> {
    const incoming = this.#incoming;
    if (!incoming) return;
    this.#incoming = undefined;
    await incoming.file.discard();
    this.#target.refund(NAME_BYTES + contentBytes(incoming.size));
  }
}

function relativePath({ folder, name }: WantedFile): string {
  return folder ? `${folder.relative}/${name}` : "";
}

function checkEntry(entry: Entry, relative: string, isRoot: boolean): void {
  const { kind, name, target } = entry;
  const isLink = kind === KIND.link && !isRoot;
  if (kind !== KIND.file && kind !== KIND.folder && !isLink)
    throw malformed(isRoot ? "the source is no file or folder" : `unknown kind of entry ${kind}`);
  if (isRoot ? name !== "" : UNSAFE_NAME.test(name))
    throw malformed(`the name ${shown(name.slice(0, MAX_NAME_BYTES))} is not allowed`);
  if (isLink && (target === "" || target.includes("\0"))) throw malformed("a link has no valid target");
  checkNumbers(entry);
  if (name.length > MAX_NAME_BYTES || Math.max(relative.length, target.length) > MAX_PATH_BYTES) {
    const start = shown(relative.slice(1, MAX_NAME_BYTES));
    throw failure("invalid_request", `The path or link that starts with ${start} is too long to upload.`, {
      next: "Shorten it, or list it in .skyignore.",
    });
  }
}

function checkNumbers({ size, mtimeMs }: Pick<Entry, "size" | "mtimeMs">): void {
  if (!Number.isSafeInteger(size) || size < 0) throw malformed(`${size} is no size`);
  if (!(Math.abs(mtimeMs) <= MAX_TIME_MS)) throw malformed(`${mtimeMs} is no time`);
}

/** The mode must be the same too, since changing it would change the earlier tree. */
function shareIfSame(earlier: string, path: string, entry: Entry): boolean {
  try {
    const found = lstatSync(onDisk(earlier), { throwIfNoEntry: false });
    if (!found?.isFile() || found.size !== entry.size || !isSameTime(found, entry.mtimeMs)) return false;
    if ((found.mode & KEPT_MODE_BITS) !== (entry.mode | OWNER_READS_FILE)) return false;
    linkSync(onDisk(earlier), onDisk(path));
    return true;
  } catch {
    // The disk has no hard links, or the file has too many. It is sent instead.
    return false;
  }
}

function malformed(detail: string): AloftError {
  return failure("invalid_request", "The upload is malformed.", {
    code: "malformed_upload",
    detail,
    next: "Use the same version of Aloft as the server.",
  });
}

/** The system's errors name the server's paths, and the protocol's speak of a node. */
function forSender(error: unknown) {
  const known = toFailure(error);
  if (error instanceof AloftError) {
    const isAboutProtocol = known.class === "internal" || known.class === "unsupported";
    return isAboutProtocol ? malformed(known.detail ?? known.message).failure : known;
  }
  const cause = known.class === "system" ? ` ${known.message}` : "";
  return failure("system", `The server could not store the upload.${cause}`, {
    detail: errorCode(error),
    next: "Try again, and tell an admin if this comes back.",
  }).failure;
}
