// A request for an upgrade takes the same way as any other, checks of access included. Its route may then accept it.
import { type IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { ignore } from "../../base/async.ts";
import { TUNNEL_PROTOCOL } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";

const UPGRADED = `HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: ${TUNNEL_PROTOCOL}\r\n\r\n`;

/** An event of the call's response. */
export const TUNNEL_OPENED = "tunnelOpened";

interface Exchange {
  incoming: IncomingMessage;
  outgoing: ServerResponse;
}

const upgrades = new WeakSet<IncomingMessage>();

/** Node gives an upgrade no response. With this one it can be answered, and refused, as any request is. */
export function responseToUpgrade(incoming: IncomingMessage, socket: Duplex, head: Buffer): ServerResponse {
  socket.on("error", ignore).unshift(head);
  const outgoing = new ServerResponse(incoming);
  outgoing.shouldKeepAlive = false;
  outgoing.assignSocket(socket as Socket);
  outgoing.once("finish", () => incoming.socket.destroySoon());
  socket.on("drain", () => outgoing.emit("drain"));
  upgrades.add(incoming);
  return outgoing;
}

/** Refuses a plain request to a tunnel's route. `acceptTunnel` does so too, but only after the route's work. */
export function assertUpgrade(incoming: IncomingMessage): void {
  const protocol = incoming.headers.upgrade?.toLowerCase();
  if (upgrades.has(incoming) && (protocol === "websocket" || protocol === TUNNEL_PROTOCOL)) return;
  throw failure(
    "invalid_request",
    "This needs a WebSocket, and the request reached the server as a plain one.",
    {
      code: "upgrade_required",
      next: "If a proxy stands in front of the server, it must pass on the Upgrade and Connection headers.",
    },
  );
}

/**
 * Turns the call's connection into a byte stream, each direction of which can end alone. The route must end or
 * destroy it. Until then a failure can be thrown as in any route; afterwards nobody would hear of it.
 */
export async function acceptTunnel({ incoming, outgoing }: Exchange): Promise<Duplex> {
  assertUpgrade(incoming);
  const { socket } = incoming;
  const isPlain = incoming.headers.upgrade?.toLowerCase() === TUNNEL_PROTOCOL;
  const webSockets = isPlain ? undefined : await import("../../base/websocket-stream.ts");
  // The response keeps the socket's `close`, by which the call's signal aborts, but may write to it no more.
  Object.assign(outgoing, { writeHead: () => outgoing, write: () => true, end: () => outgoing });
  socket.setTimeout(0);
  if (!webSockets) socket.write(UPGRADED);
  const tunnel = webSockets ? webSockets.acceptWebSocket(incoming, socket) : socket;
  if (!tunnel || tunnel.destroyed) throw failure("cancelled", "The client has gone.");
  outgoing.emit(TUNNEL_OPENED);
  return tunnel.on("error", ignore);
}
