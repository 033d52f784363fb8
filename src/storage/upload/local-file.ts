// One version of a local file, in the pieces in which it is sent.

import { createHash } from "node:crypto";
import type { Stats } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { errorCode } from "../../base/errors.ts";
import { failure } from "../../protocol/failure.ts";
import { onDisk, shown } from "../../sync/byte-path.ts";
import { fileFailure } from "../../sync/file-failure.ts";

/** Up to here a file is read whole, and told from another by its content. A larger one is told by its time. */
const SMALL_BYTES = 2 ** 20;
const CHUNK_BYTES = 256 * 2 ** 10;
const PIECE_BYTES = 16 * 2 ** 20;
/** S3's limit, which is the lowest. */
const MAX_PIECES = 10_000;

export const PARALLEL_PIECES = 4;
export const FILE_CHANGED = "file_changed";

export interface Piece {
  index: number;
  start: number;
  size: number;
  /** All of it, if the file is small. */
  content: Buffer | undefined;
  /** Throws before the last chunk if the file has changed, so that no store takes a mix of two versions. */
  chunks(): AsyncIterable<Buffer>;
  md5(): Promise<Buffer>;
  noteSent(): void;
}

export class LocalFile {
  readonly size: number;
  readonly modifiedAt: Date;
  readonly mode: number;
  onSent: (bytes: number) => void = () => {};
  readonly #path: string;
  readonly #handle: FileHandle;
  readonly #stats: Stats;
  #small: { content: Buffer; md5: Buffer } | undefined;

  /** `path` is a byte path. Undefined if the file is gone. */
  static async open(path: string): Promise<LocalFile | undefined> {
    let handle: FileHandle | undefined;
    try {
      handle = await open(onDisk(path));
      const file = new LocalFile(path, handle, await handle.stat());
      if (file.size <= SMALL_BYTES) await file.#readWhole();
      return file;
    } catch (error) {
      await handle?.close();
      if (errorCode(error) === "ENOENT") return undefined;
      throw fileFailure(error, "read", path);
    }
  }

  private constructor(path: string, handle: FileHandle, stats: Stats) {
    this.#path = path;
    this.#handle = handle;
    this.#stats = stats;
    this.size = stats.size;
    this.modifiedAt = stats.mtime;
    this.mode = stats.mode & 0o777;
  }

  /** With the size, it tells this version from others. */
  get stamp(): string {
    return this.#small?.md5.toString("hex") ?? String(this.modifiedAt.getTime());
  }

  get isOnePiece(): boolean {
    return this.size <= PIECE_BYTES;
  }

  whole(): Piece {
    return this.#piece(0, 0, this.size);
  }

  /** All but the last have the same size, as R2 demands, and that is a multiple of 256 KiB, as Google does. */
  pieces(): Piece[] {
    const step = PIECE_BYTES * Math.max(1, Math.ceil(this.size / PIECE_BYTES / MAX_PIECES));
    return Array.from({ length: Math.ceil(this.size / step) }, (_, index) =>
      this.#piece(index, index * step, Math.min(step, this.size - index * step)),
    );
  }

  close(): Promise<void> {
    return this.#handle.close();
  }

  async #readWhole(): Promise<void> {
    const chunks: Buffer[] = [];
    for await (const chunk of this.#chunks(0, this.size)) chunks.push(chunk);
    const content = Buffer.concat(chunks);
    this.#small = { content, md5: createHash("md5").update(content).digest() };
  }

  #piece(index: number, start: number, size: number): Piece {
    return {
      index,
      start,
      size,
      content: this.#small?.content,
      chunks: () => this.#chunks(start, size),
      md5: async () => this.#small?.md5 ?? this.#md5(start, size),
      noteSent: () => this.onSent(size),
    };
  }

  async #md5(start: number, size: number): Promise<Buffer> {
    const hash = createHash("md5");
    for await (const chunk of this.#chunks(start, size, Buffer.allocUnsafe(CHUNK_BYTES))) hash.update(chunk);
    return hash.digest();
  }

  async *#chunks(start: number, size: number, reused?: Buffer): AsyncIterable<Buffer> {
    try {
      for (let done = 0; done < size; ) {
        const wanted = Math.min(CHUNK_BYTES, size - done);
        const buffer = reused ?? Buffer.allocUnsafe(wanted);
        const { bytesRead } = await this.#handle.read(buffer, 0, wanted, start + done);
        done += bytesRead;
        if (bytesRead === 0 || (done === size && (await this.#hasChanged()))) throw this.#changed();
        yield buffer.subarray(0, bytesRead);
      }
    } catch (error) {
      throw fileFailure(error, "read", this.#path);
    }
  }

  async #hasChanged(): Promise<boolean> {
    const { size, mtimeMs } = await this.#handle.stat();
    return size !== this.size || mtimeMs !== this.#stats.mtimeMs;
  }

  #changed(): Error {
    return failure("conflict", `${shown(this.#path)} keeps changing while it is uploaded.`, {
      next: "Wait until it has been written, or list it in .skyignore.",
      code: FILE_CHANGED,
    });
  }
}
