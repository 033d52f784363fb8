import { createServer, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import type { Duplex } from "node:stream";
import type * as z from "zod";
import { ignore } from "../base/async.ts";
import { errorMessage, isDiskFull } from "../base/errors.ts";
import {
  AGENT_CALLS,
  AGENT_PROTOCOL,
  AGENT_STREAMS,
  type CallName,
  type CallReply,
  type CallRequest,
  type StreamName,
  type StreamRequest,
} from "../protocol/agent.ts";
import { type Failure, failure, toFailure } from "../protocol/failure.ts";
import {
  CONNECTION_WINDOW_BYTES,
  decodeHeader,
  encodeFailure,
  encodeHeader,
  FAILURE_HEADER,
  NO_RESULT,
  PARAMETERS_HEADER,
  RESULT_HEADER,
  readMessage,
  SESSION_OPTIONS,
  watchForSilence,
} from "./http2.ts";

const NODE_DISK_FULL = {
  message: "The node's disk is full.",
  next: "Free some space there, as with `aloft shell CLUSTER`, and try again.",
};

/** Each handler's signal aborts when the caller has gone. What a stream's handler returns is its result. */
export interface AgentHandlers {
  calls: {
    [Name in CallName]: (
      request: CallRequest<Name>,
      signal: AbortSignal,
    ) => CallReply<Name> | Promise<CallReply<Name>>;
  };
  streams: {
    [Name in StreamName]: (
      request: StreamRequest<Name>,
      stream: Duplex,
      signal: AbortSignal,
    ) => Promise<unknown>;
  };
}

/** Returns the function that serves one connection. */
export function agentServer(handlers: AgentHandlers): (connection: Duplex) => void {
  const server = createServer(SESSION_OPTIONS);
  server.on("session", (session) => {
    session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    watchForSilence(session, () => session.destroy());
  });
  server.on(
    "stream",
    (stream, headers) => void answer(handlers, stream, headers).catch(() => stream.destroy()),
  );
  return (connection) => {
    connection.on("error", ignore);
    server.emit("connection", connection);
  };
}

async function answer(handlers: AgentHandlers, stream: ServerHttp2Stream, headers: IncomingHttpHeaders) {
  const gone = new AbortController();
  let problem: Failure | undefined;
  let result: unknown;
  stream.on("error", ignore).on("close", () => gone.abort());
  // The verdict goes in the trailers, so that a stream can fail after it has begun.
  stream.respond({ ":status": 200 }, { waitForTrailers: true });
  stream.on("wantTrailers", () => {
    if (problem) stream.sendTrailers({ [FAILURE_HEADER]: encodeFailure(problem) });
    else stream.sendTrailers({ [RESULT_HEADER]: result === undefined ? NO_RESULT : encodeHeader(result) });
  });

  try {
    result = await dispatch(handlers, stream, headers, gone.signal);
  } catch (error) {
    problem = isDiskFull(error) ? { ...toFailure(error), ...NODE_DISK_FULL } : toFailure(error);
    if (problem.class === "internal" && !gone.signal.aborted)
      console.error(new Date(), headers[":path"], error);
  }
  if (!stream.destroyed) stream.end().resume();
}

async function dispatch(
  { calls, streams }: AgentHandlers,
  stream: ServerHttp2Stream,
  headers: IncomingHttpHeaders,
  signal: AbortSignal,
): Promise<unknown> {
  const [, version, kind, name = ""] = (headers[":path"] ?? "").split("/");
  if (version === AGENT_PROTOCOL && kind === "call" && Object.hasOwn(AGENT_CALLS, name)) {
    const message = await readMessage(stream.iterator({ destroyOnReturn: false })).catch((error) => {
      throw malformed(errorMessage(error));
    });
    const handler = calls[name as CallName] as (request: unknown, signal: AbortSignal) => unknown;
    stream.write(
      JSON.stringify(await handler(checked(AGENT_CALLS[name as CallName].request, message), signal)),
    );
    return undefined;
  }
  if (version === AGENT_PROTOCOL && kind === "stream" && Object.hasOwn(AGENT_STREAMS, name)) {
    const request = checked(AGENT_STREAMS[name as StreamName], parametersOf(headers));
    return streams[name as StreamName](request as never, stream, signal);
  }
  throw failure("unsupported", `The node's agent does not know the request ${headers[":path"]}.`, {
    next: "Use the newest version of Aloft that has worked with this cluster.",
  });
}

function checked(schema: z.ZodType, message: unknown): unknown {
  const result = schema.safeParse(message);
  if (result.success) return result.data;
  const detail = result.error.issues.map((issue) => `${issue.path.join(".")}: ${issue.message}`).join("; ");
  throw malformed(detail);
}

function parametersOf(headers: IncomingHttpHeaders): unknown {
  try {
    return decodeHeader(headers[PARAMETERS_HEADER]);
  } catch (error) {
    throw malformed(errorMessage(error));
  }
}

function malformed(detail: string) {
  return failure("invalid_request", "The node's agent was sent a malformed request.", { detail });
}
