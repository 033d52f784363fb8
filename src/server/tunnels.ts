// A request for an upgrade takes the same way as any other, checks of access included. Its route may then accept it.
import { type IncomingMessage, type RequestListener, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { ignore } from "../base/async.ts";
import { TUNNEL_PROTOCOL } from "../protocol/api.ts";
import { failure } from "../protocol/failure.ts";

const UPGRADED = `HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: ${TUNNEL_PROTOCOL}\r\n\r\n`;

interface Exchange {
  incoming: IncomingMessage;
  outgoing: ServerResponse;
}

const upgrades = new WeakSet<IncomingMessage>();

/** Gives `listener` the upgrades too, each with a response of its own on which it can be refused. */
export function passUpgrades(server: Pick<Server, "on">, listener: RequestListener): void {
  server.on("upgrade", (incoming: IncomingMessage, socket: Socket, head: Buffer) => {
    socket.on("error", ignore).unshift(head);
    const outgoing = new ServerResponse(incoming);
    outgoing.shouldKeepAlive = false;
    outgoing.assignSocket(socket);
    outgoing.once("finish", () => outgoing.socket?.destroySoon());
    socket.on("drain", () => outgoing.emit("drain"));
    upgrades.add(incoming);
    listener(incoming, outgoing);
  });
}

/** Refuses a plain request to a tunnel's route. `acceptTunnel` does so too, but only after the route's work. */
export function assertUpgrade(incoming: IncomingMessage): void {
  const protocol = incoming.headers.upgrade?.toLowerCase();
  if (upgrades.has(incoming) && (protocol === "websocket" || protocol === TUNNEL_PROTOCOL)) return;
  throw failure("invalid_request", "This needs a WebSocket, and the request reached the server as a plain one.", {
    code: "upgrade_required",
    next: "If a proxy stands in front of the server, it must pass on the Upgrade and Connection headers.",
  });
}

/**
 * Turns the call's connection into a byte stream, each direction of which can end alone. The route must end or
 * destroy it. Until then a failure can be thrown as in any route; afterwards nobody would hear of it.
 */
export async function acceptTunnel({ incoming, outgoing }: Exchange): Promise<Duplex> {
  assertUpgrade(incoming);
  const { socket } = incoming;
  const isPlain = incoming.headers.upgrade?.toLowerCase() === TUNNEL_PROTOCOL;
  const webSockets = isPlain ? undefined : await import("../base/websocket-stream.ts");
  // The response keeps the socket's `close`, by which the call's signal aborts, but may write to it no more.
  Object.assign(outgoing, { writeHead: () => outgoing, write: () => true, end: () => outgoing });
  socket.setTimeout(0);
  if (!webSockets) socket.write(UPGRADED);
  const tunnel = webSockets ? webSockets.acceptWebSocket(incoming, socket) : socket;
  if (!tunnel || tunnel.destroyed) throw failure("cancelled", "The client has gone.");
  return tunnel.on("error", ignore);
}
