import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { getRequestListener, RequestError } from "@hono/node-server";
import { homeLayout } from "../base/home.ts";
import { listenOnSocket } from "../base/sockets.ts";
import type { ServerSettings } from "../config/server-settings.ts";
import { type Arrival, BY_SOCKET, noteArrival } from "./access/arrival.ts";
import { type Attach, TcpListeners } from "./access/tcp.ts";
import { createApp } from "./app.ts";
import { responseToUpgrade } from "./http/tunnels.ts";
import { log } from "./monitoring/log.ts";
import { type Parts, startParts } from "./parts.ts";

/** Time for the last replies to go out. Everything else is on record, and the next server resumes it. */
const SHUTDOWN_GRACE_MS = 30;

/** Answers what the listeners receive. */
export interface Handler {
  request(incoming: IncomingMessage, outgoing: ServerResponse, arrival: Arrival): void;
  upgrade(incoming: IncomingMessage, socket: Duplex, head: Buffer, arrival: Arrival): void;
}

export interface Listeners {
  baseUrl(): Promise<string>;
  close(): void;
}

export function createHandler(parts: Parts, shutDown: (reason: string) => void): Handler {
  const app = createApp(parts, shutDown);
  function answer(incoming: IncomingMessage, outgoing: ServerResponse): Promise<void> {
    // A path that cannot be read is refused as an unknown one is, so that it too needs a token.
    const errorHandler = (error: unknown) =>
      error instanceof RequestError
        ? app.fetch(new Request("http://aloft/api/(unreadable)"), { incoming, outgoing })
        : new Response(null, { status: 500 });
    return getRequestListener(app.fetch, { errorHandler })(incoming, outgoing);
  }
  return {
    request(incoming, outgoing, arrival) {
      noteArrival(incoming, arrival);
      void answer(incoming, outgoing);
    },
    upgrade(incoming, socket, head, arrival) {
      noteArrival(incoming, arrival);
      void answer(incoming, responseToUpgrade(incoming, socket, head));
    },
  };
}

/** Listens on the home's private socket, and on TCP if the home is deployed. */
export async function openListeners(
  home: string,
  settings: ServerSettings,
  handler: Handler,
): Promise<Listeners> {
  const attach: Attach = (server: Server, findArrival) => {
    server.on("request", (incoming, outgoing) => handler.request(incoming, outgoing, findArrival(incoming)));
    for (const event of ["upgrade", "connect"] as const) {
      server.on(event, (incoming, socket, head) =>
        handler.upgrade(incoming, socket, head, findArrival(incoming)),
      );
    }
  };
  const tcp = new TcpListeners(home, settings, attach);
  // First, since whoever finds the socket takes the server to be ready.
  await tcp.resume();
  // Log streams are quiet for as long as their jobs are.
  const local = createServer({ requestTimeout: 0, keepAliveTimeout: 60_000 });
  attach(local, () => BY_SOCKET);
  await listenOnSocket(local, homeLayout(home).socket);
  return {
    baseUrl: () => tcp.baseUrl(),
    close() {
      tcp.close();
      local.close();
    },
  };
}

/** Gives the function that ends the process. */
export function stopper(stopListening: () => void, atLast: () => void): (reason: string) => void {
  let isStopping = false;
  return (reason) => {
    if (isStopping) return;
    isStopping = true;
    log(`Stopping, because ${reason}.`);
    stopListening();
    setTimeout(() => {
      atLast();
      process.exit(0);
    }, SHUTDOWN_GRACE_MS);
  };
}

/** Serves the API from SQLite. Returns the function that ends the process. */
export async function listen(home: string): Promise<(reason: string) => void> {
  const parts = await startParts(home, async () => (await opening).baseUrl());
  const shutDown = stopper(
    () => void opening.then((listeners) => listeners.close()),
    () => parts.pool.closeAll(),
  );
  const opening: Promise<Listeners> = openListeners(home, parts.settings, createHandler(parts, shutDown));
  await opening;
  return shutDown;
}
