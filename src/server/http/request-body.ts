import type { IncomingMessage } from "node:http";
import { failure } from "../../protocol/failure.ts";
import type { Visit } from "../visit.ts";
import type { Route } from "./route.ts";

const MB = 2 ** 20;
/** Room for a task file and settings at their own limits, spelled as JSON. */
const SOCKET_LIMIT_MB = 64;
/** Nobody else is answered while a task is parsed, which can take seconds for each megabyte. */
const DEFAULT_REMOTE_LIMIT_MB = 0.25;

export function bodyLimitOf({ maxBodyBytes = 0 }: Route, { caller, settings }: Visit): number {
  const limitMb = caller.isRemote ? (settings.limits?.body_mb ?? DEFAULT_REMOTE_LIMIT_MB) : SOCKET_LIMIT_MB;
  return Math.max(maxBodyBytes, limitMb * MB);
}

export async function readJson(incoming: IncomingMessage, maxBytes: number): Promise<unknown> {
  if (Number(incoming.headers["content-length"]) > maxBytes) throw tooLarge(maxBytes);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    // The connection must outlast a refusal, to carry it.
    for await (const chunk of incoming.iterator({ destroyOnReturn: false })) {
      size += chunk.length;
      if (size > maxBytes) break;
      chunks.push(chunk);
    }
    if (size <= maxBytes) return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    throw failure("invalid_request", "The request's body is not JSON.");
  }
  throw tooLarge(maxBytes);
}

function tooLarge(maxBytes: number) {
  return failure("invalid_request", `The request is larger than the limit of ${maxBytes / MB} MB.`, {
    code: "too_large",
    next: "Move long scripts and data out of the task, into its workdir or a file mount.",
  });
}
