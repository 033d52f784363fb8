import type { EventEmitter } from "node:events";
import type { ServerResponse } from "node:http";
import { failure } from "../../protocol/failure.ts";

const CLIENT_LEFT = failure("cancelled", "The client has gone.");

export function whenClientLeaves(connection: EventEmitter): AbortSignal {
  const left = new AbortController();
  connection.once("close", () => left.abort(CLIENT_LEFT));
  return left.signal;
}

/** The headers of a reply that has one JSON object a line. */
export const JSON_LINES = { "content-type": "application/x-ndjson" };

export function writeLine(outgoing: ServerResponse, value: object): void {
  outgoing.write(`${JSON.stringify(value)}\n`);
}
