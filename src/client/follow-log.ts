import { setTimeout } from "node:timers/promises";
import type { JobLog, LogQuery } from "../protocol/api.ts";
import { type Failure, isFailure } from "../protocol/failure.ts";
import { isReadToEnd, type LogExtent } from "../protocol/logs.ts";
import type { Connection } from "./connection.ts";
import { RESUME_PAUSE_MS } from "./follow-request.ts";
import { isDropped } from "./link.ts";

export interface LogOptions<Log = JobLog> extends LogQuery {
  /** Go on until the job ends. Default: true. */
  follow?: boolean;
  signal?: AbortSignal;
  /** Called before the first byte. */
  onStart?: (log: Log) => void;
  /** Called when the node stops answering, before trying to get it back. */
  onInterrupted?: (reason: Failure) => void;
}

const RECONNECT_WINDOW_MS = 30_000;
const RECONNECT_PAUSE_MS = 1000;

/** `settle` turns a path that means "the latest" into one that stays with the same job. */
export async function* followLog<Log extends LogExtent & { job: unknown }>(
  connection: Connection,
  firstPath: string,
  { follow = true, tail, file, rank, signal = connection.signal, onStart, onInterrupted }: LogOptions<Log>,
  settle: (log: Log) => string = () => firstPath,
): AsyncGenerator<Buffer, Log["job"]> {
  const look = (path: string, lines?: number) =>
    connection.json<Log>({ method: "GET", path, query: { file, rank, tail: lines }, signal });

  let log = await look(firstPath, tail);
  onStart?.(log);
  const path = settle(log);
  const sizeAtStart = log.size;
  let offset = log.start;
  let failingSince: number | undefined;

  const isAllRead = () => (follow ? isReadToEnd(log, offset) : offset >= sizeAtStart);

  /** A stream that is dropped, or silent for too long, has only ended early. */
  async function* readOn(): AsyncGenerator<Buffer> {
    const query = { file, rank, offset, follow };
    try {
      yield* await connection.stream({ method: "GET", path: `${path}/log`, query, signal, waits: follow });
    } catch (error) {
      if (!isDropped(error)) throw error;
      if (connection.isRemote) await setTimeout(RESUME_PAUSE_MS);
    }
  }

  while (!isAllRead()) {
    try {
      for await (const chunk of readOn()) {
        offset += chunk.length;
        failingSince = undefined;
        yield chunk;
      }
      log = await look(path);
      failingSince = undefined;
      if (!follow && offset >= log.size) break;
    } catch (error) {
      signal?.throwIfAborted();
      if (!isFailure(error, "unreachable", "transient")) throw error;
      // The connection has already waited for a team's server as long as it will.
      if (connection.isRemote && error.failure.code === "no_server") throw error;
      if (failingSince === undefined) onInterrupted?.(error.failure);
      failingSince ??= performance.now();
      if (performance.now() - failingSince > RECONNECT_WINDOW_MS) throw error;
      await setTimeout(RECONNECT_PAUSE_MS, undefined, { signal }).catch(() => signal?.throwIfAborted());
    }
  }
  return log.job;
}
