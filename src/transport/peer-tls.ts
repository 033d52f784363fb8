// The link from a head to a worker: TLS keyed by the cluster's secret, so each end proves itself to the
// other with no certificates. A new machine at an old worker's address cannot pass for it.
import { createHmac } from "node:crypto";
import { connect, createServer, type Server, type TLSSocket } from "node:tls";
import { ignore } from "../base/async.ts";

const HANDSHAKE_TIMEOUT_MS = 10_000;
const MAX_CONNECTIONS = 64;
/** The one suite with a pre-shared key, forward secrecy and authenticated encryption in every Node.js. */
export const PSK_SUITE = { ciphers: "ECDHE-PSK-CHACHA20-POLY1305", maxVersion: "TLSv1.2" as const };
const SUITE = { ...PSK_SUITE, ALPNProtocols: ["h2"] };

/** Each worker has a key of its own, so that one rank is never taken for another. */
function keyOf(secret: string, index: number): Buffer {
  return createHmac("sha256", secret).update(`worker ${index}`).digest();
}

export function createPeerServer(secret: string, index: number, serve: (socket: TLSSocket) => void): Server {
  const options = {
    ...SUITE,
    pskCallback: () => keyOf(secret, index),
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
  };
  const server = createServer(options, (socket) => serve(socket.setNoDelay(true)));
  server.maxConnections = MAX_CONNECTIONS;
  return server.on("tlsClientError", (_error, socket) => socket.on("error", ignore).destroy());
}

export function connectToPeer(host: string, port: number, secret: string, index: number): Promise<TLSSocket> {
  return new Promise((resolve, reject) => {
    const socket = connect({
      ...SUITE,
      host,
      port,
      pskCallback: () => ({ psk: keyOf(secret, index), identity: "head" }),
      // There is no certificate to hold a name.
      checkServerIdentity: () => undefined,
    });
    socket.setTimeout(HANDSHAKE_TIMEOUT_MS, () => socket.destroy(new Error("the connection timed out")));
    socket.on("error", reject);
    socket.once("secureConnect", () => resolve(socket.setTimeout(0).setNoDelay(true)));
  });
}
