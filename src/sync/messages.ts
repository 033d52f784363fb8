// The sender lists its tree in batches without waiting. The receiver answers each batch with the files
// that it lacks, the sender streams those in order, and the receiver confirms. That takes one round
// trip if nothing has changed, and two otherwise.
import { failure } from "../protocol/failure.ts";

const PROTOCOL_VERSION = 1;

export const FRAME = {
  // From the sender.
  hello: 1,
  listing: 2,
  listingEnd: 3,
  /** Starts the next wanted file, or starts it over. */
  fileStart: 4,
  fileData: 5,
  fileEnd: 6,
  /** The next wanted file no longer exists. */
  fileGone: 7,
  // From the receiver.
  wanted: 8,
  done: 9,
  failed: 10,
} as const;
export type FrameType = (typeof FRAME)[keyof typeof FRAME];

/** A listing goes depth first: a `folder`, what it holds, then `leave`. The root comes first, unnamed. */
export const KIND = { file: 0, link: 1, folder: 2, leave: 3 } as const;

export interface Entry {
  kind: number;
  /** One component, as a byte path. */
  name: string;
  mode: number;
  size: number;
  mtimeMs: number;
  /** Where a link points. */
  target: string;
}

export interface FileHeader {
  mode: number;
  size: number;
  mtimeMs: number;
  /** Written so lately that a further edit could leave a coarse timestamp as it is. */
  isFresh: boolean;
  hasCoarseTime: boolean;
}

/** Owners are not kept, so set-user-ID and set-group-ID would lend out the wrong account. */
export const KEPT_MODE_BITS = 0o1777;

const ENTRY_BYTES = 23;

export function brokenProtocol(detail: string) {
  return failure("internal", "The server and the node did not understand each other while copying files.", {
    detail,
    next: "Run the command again, and report this if it comes back.",
  });
}

export function encodeHello(prune: boolean): Buffer {
  return Buffer.of(PROTOCOL_VERSION, Number(prune));
}

export function decodeHello(payload: Buffer): { prune: boolean } {
  if (payload[0] !== PROTOCOL_VERSION) {
    throw failure("unsupported", "The server and the node run versions of Aloft that cannot share files.", {
      detail: `The server speaks version ${payload[0]} of file sync, and the node version ${PROTOCOL_VERSION}.`,
      next: "Use the newest version of Aloft that has been used with this cluster.",
    });
  }
  return { prune: payload[1] === 1 };
}

export function encodeListing(entries: Entry[]): Buffer {
  let texts = "";
  for (const entry of entries) texts += entry.name + entry.target;
  const textStart = 2 + entries.length * ENTRY_BYTES;
  const payload = Buffer.allocUnsafe(textStart + texts.length);
  const view = viewOf(payload);
  view.setUint16(0, entries.length);
  let at = 2;
  for (const entry of entries) {
    view.setUint8(at, entry.kind);
    view.setUint16(at + 1, entry.mode);
    view.setFloat64(at + 3, entry.size);
    view.setFloat64(at + 11, entry.mtimeMs);
    view.setUint16(at + 19, entry.name.length);
    view.setUint16(at + 21, entry.target.length);
    at += ENTRY_BYTES;
  }
  payload.write(texts, textStart, "latin1");
  return payload;
}

export function decodeListing(payload: Buffer): Entry[] {
  const textStart = payload.length < 2 ? 2 : 2 + payload.readUInt16BE(0) * ENTRY_BYTES;
  if (textStart > payload.length) throw brokenProtocol("a listing is cut short");
  const view = viewOf(payload);
  const texts = payload.toString("latin1", textStart);
  const entries: Entry[] = [];
  let textAt = 0;
  for (let at = 2; at < textStart; at += ENTRY_BYTES) {
    const nameEnd = textAt + view.getUint16(at + 19);
    const targetEnd = nameEnd + view.getUint16(at + 21);
    entries.push({
      kind: view.getUint8(at),
      name: texts.slice(textAt, nameEnd),
      mode: view.getUint16(at + 1) & KEPT_MODE_BITS,
      size: view.getFloat64(at + 3),
      mtimeMs: view.getFloat64(at + 11),
      target: texts.slice(nameEnd, targetEnd),
    });
    textAt = targetEnd;
  }
  if (textAt !== texts.length) throw brokenProtocol("a listing's names do not add up");
  if (entries.some(({ target }) => target.includes("\0")))
    throw brokenProtocol("a link's target is not allowed");
  return entries;
}

export function encodeFileHeader(header: FileHeader): Buffer {
  const payload = Buffer.allocUnsafe(20);
  payload.writeUInt16BE(header.mode, 0);
  payload.writeDoubleBE(header.size, 2);
  payload.writeDoubleBE(header.mtimeMs, 10);
  payload.writeUInt8(Number(header.isFresh), 18);
  payload.writeUInt8(Number(header.hasCoarseTime), 19);
  return payload;
}

export function decodeFileHeader(payload: Buffer): FileHeader {
  if (payload.length !== 20) throw brokenProtocol("a file's header has the wrong length");
  return {
    mode: payload.readUInt16BE(0) & KEPT_MODE_BITS,
    size: payload.readDoubleBE(2),
    mtimeMs: payload.readDoubleBE(10),
    isFresh: payload[18] === 1,
    hasCoarseTime: payload[19] === 1,
  };
}

function viewOf(buffer: Buffer): DataView {
  return new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
}
