// Tells open dashboards what has changed. With none open it does nothing, and a burst makes one message.
import type { ServerResponse } from "node:http";
import { type Change, HEARTBEAT_SECONDS, type Topic } from "../protocol/dashboard.ts";
import { JSON_LINES, writeLine } from "./http/responses.ts";

const GATHER_MS = 250;
const MAX_LISTED_JOBS = 200;
/** The reader then asks again, which has its token checked again. */
const STREAM_MS = 5 * 60_000;
const NOTHING: Change = { topics: [], job_ids: [] };

export class Changes {
  readonly #readers = new Set<ServerResponse>();
  readonly #topics = new Set<Topic>();
  readonly #jobs = new Set<number>();

  note(topic: Topic, jobId?: number): void {
    if (this.#readers.size === 0) return;
    if (this.#topics.size === 0) setTimeout(() => this.#tell(), GATHER_MS);
    this.#topics.add(topic);
    if (jobId !== undefined && this.#jobs.size <= MAX_LISTED_JOBS) this.#jobs.add(jobId);
  }

  stream(reader: ServerResponse): void {
    // The second header keeps nginx from holding lines back.
    reader.writeHead(200, { ...JSON_LINES, "x-accel-buffering": "no" });
    send(reader, NOTHING);
    this.#readers.add(reader);
    const heartbeat = setInterval(() => send(reader, NOTHING), HEARTBEAT_SECONDS * 1000);
    const limit = setTimeout(() => reader.end(), STREAM_MS);
    reader.once("close", () => {
      clearInterval(heartbeat);
      clearTimeout(limit);
      this.#readers.delete(reader);
    });
  }

  #tell(): void {
    const ids = this.#jobs.size > MAX_LISTED_JOBS ? null : [...this.#jobs];
    for (const reader of this.#readers) send(reader, { topics: [...this.#topics], job_ids: ids });
    this.#topics.clear();
    this.#jobs.clear();
  }
}

function send(reader: ServerResponse, change: Change): void {
  // One that has fallen behind is cut off, since it reads everything afresh when it comes back.
  if (reader.writableNeedDrain) reader.destroy();
  else if (!reader.writableEnded) writeLine(reader, change);
}
