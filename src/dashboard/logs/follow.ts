// Reads a log from near its end, each byte once, across dropped connections.
import { type Failure, isFailure } from "../../protocol/failure.ts";
import { isReadToEnd, type LogExtent } from "../../protocol/logs.ts";
import { ask, bytesOf, disconnection } from "../data/api.ts";
import { connection } from "../data/changes.ts";
import { pause, whileVisible } from "../data/waiting.ts";
import { MAX_LINES, Terminal } from "./terminal.ts";

/** What lies further back than this is skipped, so that neither a huge log nor a fast one is downloaded whole. */
const MAX_BEHIND_BYTES = 2 * 2 ** 20;
const RETRY_MS = 2000;
const AGAIN_MS = 250;

export interface Reading {
  terminal: Terminal;
  /** Earlier output was skipped. */
  isPartial: boolean;
  state: "opening" | "live" | "ended";
  failure?: Failure;
}

export const newReading = (): Reading => ({ terminal: new Terminal(), isPartial: false, state: "opening" });

/** `path` tells the log's extent, and `path/log` gives its bytes. */
export async function followLog(path: string, reading: Reading, onNews: () => void, signal: AbortSignal) {
  let offset = 0;

  async function readOn(visible: AbortSignal): Promise<void> {
    const query = { tail: offset === 0 ? MAX_LINES : undefined };
    const extent = await ask<LogExtent>({ path, query }, visible);
    const from = Math.max(offset, extent.start, extent.size - MAX_BEHIND_BYTES);
    if (from > offset) Object.assign(reading, { terminal: new Terminal(), isPartial: true });
    offset = from;
    if (isReadToEnd(extent, offset)) reading.state = "ended";
    else if (!extent.complete) reading.state = "live";
    reading.failure = undefined;
    onNews();
    if (reading.state === "ended") return;

    const enough = new AbortController();
    const chunks = bytesOf(
      { path: `${path}/log`, query: { offset } },
      AbortSignal.any([visible, enough.signal]),
    );
    // A quiet log cannot be told from a dead connection, but the stream of changes can.
    const stopWatching = connection.watch((now) => now === "lost" && enough.abort(disconnection()));
    try {
      for await (const chunk of chunks) {
        offset += chunk.length;
        reading.terminal.write(chunk);
        onNews();
        if (offset - from > 2 * MAX_BEHIND_BYTES) return;
      }
    } finally {
      stopWatching();
      enough.abort();
    }
  }

  while (!signal.aborted && reading.state !== "ended") {
    try {
      await whileVisible(signal, readOn);
      await pause(AGAIN_MS, signal);
    } catch (error) {
      if (signal.aborted || !isFailure(error, "unreachable", "transient")) throw error;
      reading.failure = error.failure;
      onNews();
      await pause(RETRY_MS, signal);
    }
  }
}

/** For a log that the server keeps whole, and that does not grow. */
export async function readKeptLog(path: string, reading: Reading, onNews: () => void, signal: AbortSignal) {
  for await (const chunk of bytesOf({ path }, signal)) reading.terminal.write(chunk);
  reading.state = "ended";
  onNews();
}
