// What the two ways to a server have in common: the home's private socket, and TCP.
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { errorCode } from "../base/errors.ts";
import { FAILURE_CLASSES, type Failure } from "../protocol/failure.ts";

export interface Call {
  method: "GET" | "POST";
  path: string;
  query?: Record<string, string | number | boolean | string[] | undefined>;
  body?: unknown;
  signal?: AbortSignal;
  /** The answer may rightly be long in coming. Over TCP, silence then drops the call, for its maker to resume. */
  waits?: boolean;
  /** Not safe to repeat, so it is sent again only if it is known not to have been acted on. */
  once?: boolean;
  /** Silence does not end it, since it cannot be resumed and may take any time. */
  endless?: boolean;
}

export interface Link {
  /** Rejects unless the answer is a success. */
  respond(call: Call): Promise<IncomingMessage>;
  tunnel(call: Call): Promise<Duplex>;
  /** Repeats `attempt` for as long as its failure may pass. */
  persist<T>(call: Call, attempt: () => Promise<T>): Promise<T>;
}

const DROPPED = ["ECONNRESET", "EPIPE", "EAGAIN", "ETIMEDOUT", "EHOSTUNREACH", "ENETUNREACH"];

export function isDropped(error: unknown): boolean {
  return DROPPED.includes(errorCode(error) ?? "");
}

export function pathWithQuery({ path, query = {} }: Call): string {
  const search = new URLSearchParams();
  for (const [key, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) search.append(key, String(value));
  }
  return search.size > 0 ? `${path}?${search}` : path;
}

export async function readAll(response: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of response) chunks.push(chunk);
  return Buffer.concat(chunks);
}

/** Undefined if the body is not Aloft's, as a proxy's is not. */
export function failureIn(body: string): Failure | undefined {
  try {
    const { error } = JSON.parse(body) as { error: Failure };
    return FAILURE_CLASSES.includes(error.class) && typeof error.message === "string" ? error : undefined;
  } catch {
    return undefined;
  }
}
