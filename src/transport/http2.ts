// The conventions that both ends of an agent connection share.
import type { Http2Session } from "node:http2";
import { failureSchema } from "../protocol/agent.ts";
import type { Failure } from "../protocol/failure.ts";

/** A stream's parameters travel with its opening, which saves a round trip. */
export const PARAMETERS_HEADER = "aloft-parameters";
export const FAILURE_HEADER = "aloft-failure";
export const RESULT_HEADER = "aloft-result";
export const NO_RESULT = "ok";
/** Tasks may be 8 MB, and JSON can spell a character in six bytes. */
const MAX_MESSAGE_BYTES = 64 * 2 ** 20;

/** HTTP/2's default window of 64 KB would allow 1.3 MB/s at 50 ms. These allow 80. */
export const SESSION_OPTIONS = {
  settings: { initialWindowSize: 4 * 2 ** 20, maxFrameSize: 2 ** 18 },
  maxSessionMemory: 512,
};
export const CONNECTION_WINDOW_BYTES = 32 * 2 ** 20;

const PING_INTERVAL_MS = 5000;
const SILENT_INTERVALS_ALLOWED = 4;

export function encodeHeader(value: unknown): string {
  return Buffer.from(JSON.stringify(value)).toString("base64url");
}

export function decodeHeader(header: string | string[] | undefined): unknown {
  return JSON.parse(Buffer.from(String(header), "base64url").toString());
}

/** Headers are limited in size, and a program's last words are not. */
export function encodeFailure(failure: Failure): string {
  return encodeHeader({
    ...failure,
    message: failure.message.slice(0, 4000),
    detail: failure.detail?.slice(-4000),
  });
}

export function decodeFailure(header: string | string[]): Failure {
  return failureSchema.parse(decodeHeader(header));
}

/**
 * Calls `onSilent` when the peer stops answering, since a machine that loses power closes nothing.
 * Any bytes moving count as an answer, because a ping can be queued behind a large upload.
 */
export function watchForSilence(session: Http2Session, onSilent: (seconds: number) => void): void {
  let isPinging = false;
  let silentIntervals = 0;
  let bytesBefore = -1;
  const timer = setInterval(() => {
    if (session.destroyed) return;
    const bytes = (session.socket?.bytesRead ?? 0) + (session.socket?.bytesWritten ?? 0);
    silentIntervals = isPinging && bytes === bytesBefore ? silentIntervals + 1 : 0;
    bytesBefore = bytes;
    if (silentIntervals >= SILENT_INTERVALS_ALLOWED) onSilent((silentIntervals * PING_INTERVAL_MS) / 1000);
    if (isPinging) return;
    isPinging = true;
    session.ping(() => {
      isPinging = false;
    });
  }, PING_INTERVAL_MS).unref();
  session.once("close", () => clearInterval(timer));
}

export async function readMessage(stream: AsyncIterable<Buffer>): Promise<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    if (size > MAX_MESSAGE_BYTES) throw new RangeError("The message is too large.");
    chunks.push(chunk);
  }
  return JSON.parse(Buffer.concat(chunks).toString());
}
