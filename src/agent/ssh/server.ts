import type { Duplex } from "node:stream";
import ssh2, { type Algorithms, type AuthContext, type ParsedKey } from "ssh2";
import { failure } from "../../protocol/failure.ts";
import { serveForwarding } from "./forwarding.ts";
import { type LoginOptions, serveSession } from "./session.ts";

export interface SshOptions extends LoginOptions {
  /** A private key in OpenSSH's format. */
  hostKey: string;
  /** One public key line. */
  authorizedKey: string;
  /** The stream comes from Aloft's server, which has let its caller in by their token. */
  isVouchedFor?: boolean;
  /** Told how many terminals this connection has, whenever that changes. */
  onTerminals: (open: number) => void;
  onAuthenticated?: () => void;
}

const LOGIN_TIMEOUT_MS = 120_000;
/** A vanished client's terminal must not hold off autostop for ever, but a short outage should not end it. */
const KEEP_ALIVE = { keepaliveInterval: 60_000, keepaliveCountMax: 10 };
/** Clients prefer ChaCha20, which is many times slower than AES without ssh2's native add-on. */
const ALGORITHMS: Algorithms = {
  cipher: ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"],
  compress: ["none"],
};

/** Serves one SSH connection, and resolves when it has closed. */
export async function serveSsh(stream: Duplex, options: SshOptions): Promise<void> {
  const authorizedKey = ssh2.utils.parseKey(options.authorizedKey);
  if (authorizedKey instanceof Error || ssh2.utils.parseKey(options.hostKey) instanceof Error) {
    throw failure("invalid_request", "The SSH keys that this node was given cannot be read.");
  }

  let close = () => {};
  const closed = new Promise<void>((resolve) => {
    close = resolve;
  });
  const loginTimer = setTimeout(close, LOGIN_TIMEOUT_MS);
  const cleanUps = new Set<() => void>();
  const endings: Promise<void>[] = [];
  let terminals = 0;
  const countTerminal = (change: number) => {
    terminals += change;
    options.onTerminals(terminals);
  };

  const config = { hostKeys: [options.hostKey], algorithms: ALGORITHMS, ...KEEP_ALIVE };
  const server = new ssh2.Server(config, (connection) => {
    connection.on("error", close);
    connection.on("authentication", (attempt) => {
      if (options.isVouchedFor || isAuthorized(attempt, authorizedKey)) attempt.accept();
      else attempt.reject(["publickey"]);
    });
    connection.on("ready", () => {
      clearTimeout(loginTimer);
      options.onAuthenticated?.();
      serveForwarding(connection, options.home, cleanUps);
      connection.on("session", (accept) =>
        serveSession(accept(), { ...options, cleanUps, endings, countTerminal }),
      );
    });
  });
  for (const event of ["end", "finish", "close", "error"]) stream.on(event, close);
  // Any duplex stream will do, although the types ask for a socket.
  server.injectSocket(stream as Parameters<typeof server.injectSocket>[0]);

  await closed;
  clearTimeout(loginTimer);
  for (const cleanUp of cleanUps) cleanUp();
  stream.destroy();
  await Promise.all(endings);
}

function isAuthorized(attempt: AuthContext, key: ParsedKey): boolean {
  if (attempt.method !== "publickey" || !attempt.key.data.equals(key.getPublicSSH())) return false;
  // Without a signature the client only asks whether the key would do, and ssh2 logs nobody in.
  if (!attempt.signature) return true;
  // `verify` may return an Error, which is truthy.
  return attempt.blob !== undefined && key.verify(attempt.blob, attempt.signature, attempt.hashAlgo) === true;
}
