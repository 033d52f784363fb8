import { readFileSync, watchFile } from "node:fs";
import { createServer, type Server, type ServerOptions } from "node:https";
import { resolve } from "node:path";
import { createSecureContext } from "node:tls";
import { errorMessage } from "../../base/errors.ts";
import { expandHome } from "../../base/files.ts";
import type { ServerSettings } from "../../config/server-settings.ts";
import { failure, summarize, toFailure } from "../../protocol/failure.ts";
import { log } from "../monitoring/log.ts";

const RENEWAL_CHECK_MS = 1000;
const HANDSHAKE_TIMEOUT_MS = 20_000;

/** Once it listens, it picks up renewed files. */
export function createTlsServer(
  home: string,
  { cert_file: certFile, key_file: keyFile }: NonNullable<ServerSettings["tls"]>,
  options: ServerOptions,
): Server {
  if (!certFile || !keyFile) {
    throw failure("invalid_request", "In server.yaml, `tls` needs both cert_file and key_file.");
  }
  const files = { cert: resolve(home, expandHome(certFile)), key: resolve(home, expandHome(keyFile)) };
  const server = createServer({ ...options, ...readPair(files), handshakeTimeout: HANDSHAKE_TIMEOUT_MS });

  function renew(): void {
    try {
      server.setSecureContext(readPair(files));
      log("Using the renewed certificate.");
    } catch (error) {
      // The two files of a renewal seldom arrive at once.
      log(`Keeping the present certificate. ${summarize(toFailure(error))}`);
    }
  }
  return server.once("listening", () => {
    for (const file of Object.values(files)) watchFile(file, { interval: RENEWAL_CHECK_MS }, renew);
  });
}

function readPair(files: { cert: string; key: string }) {
  try {
    const pair = { cert: readFileSync(files.cert), key: readFileSync(files.key) };
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw failure("invalid_request", `${files.cert} and ${files.key} cannot be used for TLS.`, {
      detail: errorMessage(error),
      next: "In server.yaml, name a certificate and its key, both PEM, with no passphrase.",
    });
  }
}
