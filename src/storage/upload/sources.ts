// The files of a storage's local source, each with its key in the bucket.
import { isUtf8 } from "node:buffer";
import { realpathSync, statSync } from "node:fs";
import { basename } from "node:path";
import { ifExists } from "../../base/errors.ts";
import { failure } from "../../protocol/failure.ts";
import { onDisk, shown, toBytePath } from "../../sync/byte-path.ts";
import { KIND } from "../../sync/messages.ts";
import { Pace } from "../../sync/pace.ts";
import { Walk } from "../../sync/walk.ts";
import type { StorageSource } from "../../task/types.ts";

const MAX_KEY_BYTES = 1024;

export type LocalSource = Exclude<StorageSource, { kind: "url" }>;

export interface Root {
  /** A byte path with no links in it. */
  path: string;
  /** A file's key, or what the keys of a folder's files start with. */
  prefix: string;
  /** For a remote user's upload, the byte path on their machine. */
  origin?: string;
}

export interface SourceFile {
  path: string;
  key: string;
  size: number;
}

export interface ListingRules {
  /** A folder that is never entered. */
  home: string;
  forbiddenKeys: RegExp | undefined;
  signal: AbortSignal;
  warn(message: string): void;
}

const realPath = (path: string) => ifExists(() => realpathSync.native(path, "latin1"));

/** Throws if the source cannot be uploaded. A link that the user names is followed. */
export function rootsOf(source: LocalSource, under = ""): Root[] {
  const base = under ? `${under}/` : "";
  return (source.kind === "folder" ? [source.path] : source.paths).map((given, index) => {
    const path = realPath(given);
    const typed = source.uploadedFrom?.[index] ?? given;
    const origin = source.uploadedFrom && toBytePath(typed);
    const invalid = (problem: string, next: string) =>
      failure("invalid_request", `The storage's source ${JSON.stringify(typed)} ${problem}.`, { next });
    if (path === undefined) throw invalid("does not exist", "Check the path.");
    const stats = statSync(onDisk(path));
    if (source.kind === "folder") {
      if (stats.isDirectory()) return { path, origin, prefix: base };
      throw invalid("is not a folder", "Give a single file in a list: `source: [PATH]`.");
    }
    if (!stats.isDirectory() && !stats.isFile()) throw invalid("is no file or folder", "Leave it out.");
    return { path, origin, prefix: base + basename(typed) + (stats.isDirectory() ? "/" : "") };
  });
}

export async function* filesOf(root: Root, rules: ListingRules): AsyncIterable<SourceFile> {
  // A repository's own folder may hold logins, and its files cannot be updated one by one.
  const excluded = new Set([`${root.path}/.git`, realPath(rules.home) ?? ""]);
  // An upload's rule files may be links, which lead to the server's own files.
  const walk = new Walk({
    root: root.path,
    excluded,
    ignoreRules: root.origin === undefined,
    warn: rules.warn,
  });
  const pace = new Pace();
  const prefix = toBytePath(root.prefix);
  try {
    while (!walk.isDone) {
      await pace.rest();
      rules.signal.throwIfAborted();
      for (const { kind, path, size } of walk.nextBatch(pace)) {
        const named = (root.origin ?? root.path) + path.slice(root.path.length);
        if (kind === KIND.link)
          rules.warn(`Skipped the link ${shown(named)}, since a bucket holds only files.`);
        if (kind !== KIND.file) continue;
        const relative = path.slice(root.path.length).replace(/^\//, "");
        yield { path, size, key: checkedKey(prefix + relative, named, rules.forbiddenKeys) };
      }
    }
  } finally {
    walk.close();
  }
}

function checkedKey(byteKey: string, path: string, forbidden: RegExp | undefined): string {
  const bytes = Buffer.from(byteKey, "latin1");
  const key = bytes.toString();
  const refuse = (problem: string) =>
    failure("invalid_request", `${shown(path)} cannot go in the bucket, since its name ${problem}.`, {
      next: "Rename it, or list it in .skyignore.",
    });
  if (!isUtf8(bytes)) throw refuse("is not UTF-8");
  if (bytes.length > MAX_KEY_BYTES) throw refuse(`is longer than ${MAX_KEY_BYTES} bytes, with its folders`);
  if (forbidden?.test(key)) throw refuse("has a character that this store does not keep there");
  return key;
}
