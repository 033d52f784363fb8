// One file of the catalog on disk: parsed once, read again when it changes, and replaced only when that is safe.
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { ifExists } from "../base/errors.ts";
import { readTextIfExists, writeAtomically } from "../base/files.ts";
import { failure } from "../protocol/failure.ts";
import { WHOLE_CLOUD } from "../protocol/scopes.ts";
import { CsvError } from "./csv.ts";

export interface Format<T> {
  parse(bytes: Buffer): T;
  rows(content: T): number;
}

export interface Version<T> {
  content: T;
  writtenAt: number;
}

const checksumOf = (bytes: Buffer) => createHash("sha256").update(bytes).digest("hex");

export class CatalogFile<T> {
  readonly path: string;
  readonly #format: Format<T>;
  /** Holds the checksums of what Aloft wrote. A file that has none of them is the user's. */
  readonly #checksumsPath: string;
  #parsed: { stamp: string; content: T } | undefined;
  #checked: { stamp: string; isEdited: boolean } | undefined;

  constructor(path: string, format: Format<T>) {
    this.path = path;
    this.#format = format;
    this.#checksumsPath = join(dirname(path), `.${basename(path)}.sha256`);
  }

  /** Undefined if there is no such file. */
  read(): Version<T> | undefined {
    const state = this.#state();
    if (!state) return undefined;
    if (this.#parsed?.stamp !== state.stamp) {
      this.#parsed = { stamp: state.stamp, content: this.#parse(readFileSync(this.path)) };
    }
    return { content: this.#parsed.content, writtenAt: state.writtenAt };
  }

  isEdited(): boolean {
    const state = this.#state();
    if (!state) return false;
    if (this.#checked?.stamp !== state.stamp) {
      const isOurs = readTextIfExists(this.#checksumsPath)?.includes(checksumOf(readFileSync(this.path)));
      this.#checked = { stamp: state.stamp, isEdited: !isOurs };
    }
    return this.#checked.isEdited;
  }

  /** Throws if the download is broken. A file that the user has edited, even a moment ago, is left alone. */
  replaceWith(bytes: Buffer): void {
    const content = this.#format.parse(bytes);
    if (this.isEdited()) return;
    const current = this.read();
    const [rows, rowsBefore] = [this.#format.rows(content), current ? this.#format.rows(current.content) : 0];
    if (rows < rowsBefore / 2) {
      throw new CsvError(`It has ${rows} rows in place of ${rowsBefore}. To take it, delete ${this.path}.`);
    }
    mkdirSync(dirname(this.path), { recursive: true, mode: 0o700 });
    // Both are on record first, so that a crash between the writes does not make the file look edited.
    const versions = current ? [readFileSync(this.path), bytes] : [bytes];
    writeAtomically(this.#checksumsPath, `${versions.map(checksumOf).join("\n")}\n`);
    writeAtomically(this.path, bytes);
    this.#parsed = { stamp: this.#state()?.stamp ?? "", content };
  }

  #state() {
    const stats = ifExists(() => statSync(this.path));
    if (stats && !stats.isFile()) throw this.#unreadable("It is not a file.");
    return stats && { stamp: `${stats.ino} ${stats.size} ${stats.ctimeMs}`, writtenAt: stats.mtimeMs };
  }

  #parse(bytes: Buffer): T {
    try {
      return this.#format.parse(bytes);
    } catch (error) {
      throw error instanceof CsvError ? this.#unreadable(error.message) : error;
    }
  }

  #unreadable(detail: string) {
    return failure("invalid_request", `The catalog file ${this.path} cannot be read.`, {
      code: "invalid_catalog",
      detail,
      next: "Correct the file. One that Aloft downloaded can be deleted, and is then downloaded again.",
      scope: WHOLE_CLOUD,
    });
  }
}
