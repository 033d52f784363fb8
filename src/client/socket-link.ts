import { Agent, type IncomingMessage, request } from "node:http";
import type { Duplex } from "node:stream";
import { BUILD } from "../base/build.ts";
import { errorCode, errorMessage } from "../base/errors.ts";
import { homeLayout } from "../base/home.ts";
import { connectSocket } from "../base/sockets.ts";
import { BUILD_HEADER, SSH_AGENT_HEADER, TUNNEL_PROTOCOL } from "../protocol/api.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { ANSWER_LOST, NO_ACTIVE_SERVER } from "../protocol/replicas.ts";
import { type Call, failureIn, isDropped, type Link, pathWithQuery, readAll } from "./link.ts";

const ATTEMPTS = 4;
const NO_SERVER = ["ENOENT", "ECONNREFUSED"];

/** The way to a home's own server, which it starts when there is none. */
export class SocketLink implements Link {
  readonly #agent = new Agent({ keepAlive: true });
  readonly #startServer: (() => Promise<void>) | undefined;
  #starting: Promise<void> | undefined;

  constructor(home: string, startServer?: () => Promise<void>) {
    this.#startServer = startServer;
    Object.assign(this.#agent, { createConnection: () => connectSocket(homeLayout(home).socket) });
  }

  async respond(call: Call): Promise<IncomingMessage> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      this.#send(call, {}).on("response", resolve).on("error", reject);
    });
    if ((response.statusCode ?? 500) >= 400) throw await refusalOf(response);
    return response;
  }

  tunnel(call: Call): Promise<Duplex> {
    return new Promise((resolve, reject) => {
      const outgoing = this.#send(call, { connection: "upgrade", upgrade: TUNNEL_PROTOCOL });
      outgoing.on("error", reject);
      outgoing.on("response", (response) => refusalOf(response).then(reject, reject));
      outgoing.on("upgrade", (_response, socket, head) => {
        socket.allowHalfOpen = true;
        socket.unshift(head);
        resolve(socket);
      });
    });
  }

  async persist<T>(call: Call, attempt: () => Promise<T>): Promise<T> {
    for (let count = 1; ; count++) {
      try {
        return await attempt();
      } catch (error) {
        const code = error instanceof AloftError ? error.failure.code : undefined;
        const mayRepeat = code === NO_ACTIVE_SERVER || (code === ANSWER_LOST && !call.once);
        if (mayRepeat && count < ATTEMPTS) continue;
        const absent = code === "server_outdated" || NO_SERVER.includes(errorCode(error) ?? "");
        if (!absent && !isDropped(error)) throw error;
        if (count === ATTEMPTS || (absent && !this.#startServer)) throw noServer(error);
        if (absent) await this.#startOnce();
      }
    }
  }

  #startOnce(): Promise<void> | undefined {
    this.#starting ??= this.#startServer?.().finally(() => {
      this.#starting = undefined;
    });
    return this.#starting;
  }

  #send(call: Call, extraHeaders: Record<string, string>) {
    const { method, body, signal } = call;
    const headers: Record<string, string> = { ...extraHeaders };
    // Only a client that can start a server may ask an older one to step down.
    if (this.#startServer) headers[BUILD_HEADER] = JSON.stringify(BUILD);
    if (process.env.SSH_AUTH_SOCK) headers[SSH_AGENT_HEADER] = encodeURIComponent(process.env.SSH_AUTH_SOCK);
    if (body !== undefined) headers["content-type"] = "application/json";
    // With no `servername`, Node works one out for TLS, which takes 4 ms the first time.
    const options = {
      agent: this.#agent,
      servername: "",
      method,
      path: pathWithQuery(call),
      headers,
      signal,
    };
    return request(options).end(body === undefined ? undefined : JSON.stringify(body));
  }
}

async function refusalOf(response: IncomingMessage): Promise<AloftError> {
  const text = (await readAll(response)).toString();
  const refusal = failureIn(text);
  if (refusal) return new AloftError(refusal);
  return failure("internal", `The server answered with status ${response.statusCode}.`, { detail: text });
}

function noServer(cause: unknown): AloftError {
  return failure("unreachable", "Aloft's server does not answer.", {
    code: "no_server",
    detail: errorMessage(cause),
    next: "Run `aloft api start`. `aloft api logs --server-logs` shows why it stopped.",
    cause,
  });
}
