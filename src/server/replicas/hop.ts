// The way from a standby to the holder of the lease: HTTP over TLS, keyed by a secret that only the database tells.
import { once } from "node:events";
import {
  type ClientRequest,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type ServerResponse,
  STATUS_CODES,
} from "node:http";
import { Agent, createServer, request } from "node:https";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";
import { ignore } from "../../base/async.ts";
import { errorMessage } from "../../base/errors.ts";
import { splice } from "../../base/splice.ts";
import { BUILD_HEADER, SSH_AGENT_HEADER } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import type { Holder } from "../../state/postgres/lease.ts";
import { PSK_SUITE } from "../../transport/peer-tls.ts";
import type { Arrival } from "../access/arrival.ts";
import type { Handler } from "../listen.ts";

const ARRIVAL_HEADER = "x-aloft-arrival";
const HANDSHAKE_TIMEOUT_MS = 5000;
const OF_ONE_CONNECTION = ["connection", "keep-alive", "expect", "upgrade"];
/** These speak of the standby's machine: its version and its SSH agent. */
const OF_ONE_MACHINE = [BUILD_HEADER, SSH_AGENT_HEADER].map((name) => name.toLowerCase());

/** `address` is HOST or HOST:PORT. Gives where it listens. */
export async function openHop(
  address: string,
  secret: string,
  handler: Handler,
): Promise<Pick<Holder, "host" | "port">> {
  const server = createServer({
    ...PSK_SUITE,
    pskCallback: () => Buffer.from(secret, "hex"),
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    allowHalfOpen: true,
    keepAlive: true,
    keepAliveInitialDelay: 30_000,
  });
  // The standby's own listeners limit how slowly a request may come.
  Object.assign(server, { requestTimeout: 0, keepAliveTimeout: 0 });
  const arrivalOf = ({ headers }: IncomingMessage) => JSON.parse(String(headers[ARRIVAL_HEADER])) as Arrival;
  server.on("request", (incoming, outgoing) => handler.request(incoming, outgoing, arrivalOf(incoming)));
  server.on("upgrade", (incoming, socket, head) =>
    handler.upgrade(incoming, socket, head, arrivalOf(incoming)),
  );

  const [, name = address, port = "0"] = /^(\[.*\]|[^:]*):(\d+)$/.exec(address) ?? [];
  const host = name.replace(/^\[(.*)\]$/, "$1");
  try {
    await once(server.listen({ host, port: Number(port), backlog: 4096 }), "listening");
  } catch (error) {
    throw failure("system", `The server cannot listen for other replicas at ${address}.`, {
      detail: errorMessage(error),
      next: "Set ALOFT_REPLICA_ADDRESS to an address of this machine that they can reach, as HOST or HOST:PORT.",
    });
  }
  return { host, port: (server.address() as AddressInfo).port };
}

export interface Call {
  incoming: IncomingMessage;
  outgoing: ServerResponse;
  arrival: Arrival;
  isUpgrade: boolean;
}

/** `unsent` has read nothing of the request, which can be passed on later. `cut` may have been carried out. */
export type Outcome = "answered" | "unsent" | "cut";

/** A standby's connections to one holder. */
export class Relay {
  readonly holder: Holder;
  readonly #agent: Agent;
  readonly #tunnels = new Set<{ destroy(): void }>();

  constructor(holder: Holder) {
    this.holder = holder;
    this.#agent = new Agent({
      ...PSK_SUITE,
      keepAlive: true,
      maxCachedSessions: 0,
      pskCallback: () => ({ psk: Buffer.from(holder.secret, "hex"), identity: "replica" }),
      // There is no certificate to hold a name.
      checkServerIdentity: () => undefined,
    });
  }

  /** A frozen holder closes nothing, and its callers would wait for ever. */
  close(): void {
    this.#agent.destroy();
    for (const tunnel of this.#tunnels) tunnel.destroy();
  }

  pass(call: Call): Promise<Outcome> {
    const { incoming, outgoing, isUpgrade } = call;
    const { host, port } = this.holder;
    const { method, url: path } = incoming;
    const onward = request({
      agent: this.#agent,
      host,
      port,
      servername: "",
      method,
      path,
      headers: onwardHeaders(call),
    });
    const hangUp = () => outgoing.writableFinished || onward.destroy();
    outgoing.once("close", hangUp);

    return new Promise((resolve) => {
      let isSent = false;
      whenConnected(onward, () => {
        isSent = true;
        if (isUpgrade) onward.end();
        else incoming.pipe(onward).flushHeaders();
      });
      onward.on("error", () => {
        outgoing.off("close", hangUp);
        resolve(isSent ? "cut" : "unsent");
      });
      onward.on("response", (reply) => {
        outgoing.writeHead(reply.statusCode ?? 502, without(reply.headers, OF_ONE_CONNECTION)).flushHeaders();
        pipeline(reply, outgoing, () => {
          // It was answered before its body was read, and the rest is wanted by nobody.
          if (!isUpgrade && !incoming.complete) incoming.socket.destroySoon();
        });
        resolve("answered");
      });
      // Only now do bytes pass unread: until the holder has agreed, they could be a request with an arrival of its own.
      onward.on("upgrade", (reply, socket, head) => {
        const lines = Object.entries(reply.headers).map(([name, value]) => `${name}: ${value}\r\n`);
        incoming.socket.write(`HTTP/1.1 101 ${STATUS_CODES[101]}\r\n${lines.join("")}\r\n`);
        outgoing.off("close", hangUp);
        socket.allowHalfOpen = true;
        socket.on("error", ignore).unshift(head);
        this.#tunnels.add(socket.once("close", () => this.#tunnels.delete(socket)));
        splice(incoming.socket, socket);
        resolve("answered");
      });
    });
  }
}

function whenConnected(onward: ClientRequest, send: () => void): void {
  onward.once("socket", (socket) => {
    if (onward.reusedSocket) return send();
    const timer = setTimeout(
      () => onward.destroy(new Error("The holder does not answer.")),
      HANDSHAKE_TIMEOUT_MS,
    );
    socket.once("close", () => clearTimeout(timer));
    socket.once("secureConnect", () => {
      clearTimeout(timer);
      send();
    });
  });
}

function onwardHeaders({ incoming: { headers }, arrival, isUpgrade }: Call): IncomingHttpHeaders {
  const kept = without(headers, [...OF_ONE_CONNECTION, ...OF_ONE_MACHINE]);
  // Set last, over whatever the client sent under that name.
  kept[ARRIVAL_HEADER] = JSON.stringify(arrival);
  if (!isUpgrade) return kept;
  return {
    ...without(kept, ["content-length", "transfer-encoding"]),
    connection: "upgrade",
    upgrade: headers.upgrade,
  };
}

function without(headers: IncomingHttpHeaders, names: string[]): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.includes(name)));
}
