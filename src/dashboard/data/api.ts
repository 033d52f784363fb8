// Calls to the server. They reject with an `AloftError`, or with the reason of their signal.
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import { session } from "./session.ts";

type QueryValue = string | number | boolean | undefined | readonly (string | number)[];

export interface Call {
  /** Below `/api`. */
  path: string;
  query?: Record<string, QueryValue>;
  /** Makes it a POST. */
  body?: object;
  /** Default: the session's. */
  token?: string;
}

/** Keeps each value within its own segment. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export async function ask<Reply>(call: Call, signal?: AbortSignal): Promise<Reply> {
  const response = await send(call, signal);
  return response.json().catch(() => dropped(signal));
}

export async function* bytesOf(call: Call, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  const reader = (await send(call, signal)).body?.getReader();
  while (reader) {
    const { done, value } = await reader.read().catch(() => dropped(signal));
    if (done) return;
    yield value;
  }
}

export async function* linesOf<Line>(call: Call, signal?: AbortSignal): AsyncGenerator<Line> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of bytesOf(call, signal)) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/** `crypto.randomUUID` is missing where a server is reached without TLS. */
export function newRequestId(): string {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const isDisconnection = (cause?: Failure) => cause?.code === "disconnected";

async function send({ path, query = {}, body, token }: Call, signal?: AbortSignal): Promise<Response> {
  const url = new URL(`../api${path}`, location.href);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
  }
  const sentAs = session.current;
  const bearer = token ?? (sentAs.state === "in" ? sentAs.login.token : "");
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${bearer}`, ...(body && { "content-type": "application/json" }) },
    body: body && JSON.stringify(body),
    cache: "no-store",
    redirect: "error",
    signal,
  }).catch(() => dropped(signal));
  if (response.ok) return response;

  const refusal: Failure | undefined = (await response.json().catch(() => undefined))?.error;
  // A proxy answers in its own way for a server that is down.
  if (!refusal?.message) return dropped(signal, `The reply had the status ${response.status}.`);
  if (response.status === 401 && !token && sentAs.state === "in" && session.current === sentAs) {
    session.set({ state: "out", reason: "Your session has ended." });
  }
  throw new AloftError(refusal);
}

function dropped(signal?: AbortSignal, detail?: string): never {
  signal?.throwIfAborted();
  throw disconnection(detail);
}

export function disconnection(detail?: string): AloftError {
  return failure("unreachable", "The server is not answering.", {
    code: "disconnected",
    detail,
    next: "If it has been restarted on this machine, `aloft dashboard` gives its new address.",
  });
}
