// The server's ports: the deployed one, and one on loopback for a laptop's dashboard.
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerOptions } from "node:http";
import type { AddressInfo } from "node:net";
import { hostname } from "node:os";
import { errorCode, errorMessage, isDiskFull } from "../../base/errors.ts";
import { isLoopbackHost } from "../../base/hosts.ts";
import { hostAndPort } from "../../base/ports.ts";
import type { ServerSettings } from "../../config/server-settings.ts";
import {
  DEFAULT_PORT,
  type Deployment,
  MUST_LISTEN,
  readDeployment,
  writeDeployment,
} from "../../protocol/deployment.ts";
import { failure, summarize, toFailure } from "../../protocol/failure.ts";
import { log, logAt } from "../monitoring/log.ts";
import type { Arrival } from "./arrival.ts";
import { clientAddressBehind } from "./proxies.ts";

const RETRY_MS = 2000;
const MAX_CONNECTIONS = 10_000;

/** These bound how slowly a request may arrive. A reply, and so a stream or a tunnel, may take for ever. */
const OPTIONS: ServerOptions = {
  headersTimeout: 20_000,
  requestTimeout: 30 * 60_000,
  connectionsCheckingInterval: 5000,
  // Longer than the 60 s for which proxies commonly reuse a connection.
  keepAliveTimeout: 75_000,
  // Finds the quiet streams whose laptops have been shut.
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
};

/** Has `server` answer its requests, each of which comes from where `findArrival` says. */
export type Attach = (server: Server, findArrival: (incoming: IncomingMessage) => Arrival) => void;

export class TcpListeners {
  readonly #home: string;
  readonly #settings: ServerSettings;
  readonly #attach: Attach;
  readonly #servers: Server[] = [];
  #deployedUrl: string | undefined;
  #loopbackUrl: Promise<string> | undefined;
  #retry: NodeJS.Timeout | undefined;

  constructor(home: string, settings: ServerSettings, attach: Attach) {
    this.#home = home;
    this.#settings = settings;
    this.#attach = attach;
  }

  /** Listens if the home is deployed. Jobs must be looked after even if that fails, so it is tried again. */
  async resume(): Promise<void> {
    const deployment = readDeployment(this.#home);
    if (!deployment) return;
    const { wanted } = deployment;
    try {
      const bound = await this.#deploy(deployment);
      this.#deployedUrl = bound.url;
      this.#note({ wanted, bound });
      log(`Listening at ${bound.url}. \`aloft tokens create\`, on this machine, issues a token.`);
      for (const warning of bound.warnings) logAt("warn", warning);
    } catch (error) {
      if (process.argv.includes(MUST_LISTEN)) throw error;
      const cause = toFailure(error);
      if (!this.#retry)
        logAt("error", `${summarize(cause)} Only the private socket answers until that is mended.`);
      if (cause.message !== deployment.failure?.message) this.#note({ ...deployment, failure: cause });
      this.#retry = setTimeout(() => void this.resume(), RETRY_MS);
    }
  }

  /** Where a browser reaches this server, with no `/` at the end. */
  async baseUrl(): Promise<string> {
    if (this.#deployedUrl) return this.#deployedUrl;
    this.#loopbackUrl ??= this.#listen(createServer(OPTIONS), "127.0.0.1", 0, []).then(
      ({ port }) => `http://127.0.0.1:${port}`,
      (error) => {
        this.#loopbackUrl = undefined;
        throw error;
      },
    );
    return this.#loopbackUrl;
  }

  close(): void {
    clearTimeout(this.#retry);
    for (const server of this.#servers) server.close();
  }

  /** A server on a full disk must start all the same, or nobody could remove their machines. */
  #note(deployment: Deployment): void {
    try {
      writeDeployment(this.#home, deployment);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
    }
  }

  async #deploy({ wanted, bound: before }: Deployment): Promise<NonNullable<Deployment["bound"]>> {
    const { tls, public_url: publicUrl, trusted_proxies: proxies = [] } = this.#settings;
    const host = wanted.host ?? this.#settings.host ?? (wanted.deploy ? "0.0.0.0" : "127.0.0.1");
    // Port 0 takes a free one, which clients must find again after a restart.
    const wantedPort = (wanted.port ?? this.#settings.port ?? DEFAULT_PORT) || (before?.port ?? 0);
    const server = tls
      ? (await import("./tls.ts")).createTlsServer(this.#home, tls, OPTIONS)
      : createServer(OPTIONS);
    const { address, port } = await this.#listen(server, host, wantedPort, proxies);

    const name = ["0.0.0.0", "::"].includes(address) ? hostname() : host;
    const ownUrl = `${tls ? "https" : "http"}://${hostAndPort(name, port)}`;
    const isExposed = !tls && !isLoopbackHost(address);
    const warnings = isExposed ? [plainHttpWarning(host, port)] : [];
    return { host, port, url: publicUrl?.replace(/\/+$/, "") ?? ownUrl, at: Date.now(), warnings };
  }

  async #listen(server: Server, host: string, port: number, proxies: string[]): Promise<AddressInfo> {
    const addressOf = clientAddressBehind(proxies);
    this.#attach(server, (incoming) => ({ isRemote: true, address: addressOf(incoming) }));
    server.maxConnections = MAX_CONNECTIONS;
    try {
      await once(server.listen({ host, port, backlog: 4096 }), "listening");
    } catch (error) {
      throw cannotListen(host, port, error);
    }
    server.on("error", (error) => log("The listener failed:", error));
    this.#servers.push(server);
    return server.address() as AddressInfo;
  }
}

function plainHttpWarning(host: string, port: number): string {
  return (
    `Port ${port} of ${host} serves plain HTTP, so tokens and secrets cross the network unencrypted. ` +
    "Set `tls` in server.yaml, or let only a proxy that adds TLS reach the port."
  );
}

function cannotListen(host: string, port: number, error: unknown) {
  if (errorCode(error) === "EADDRINUSE") {
    return failure("conflict", `Port ${port} of ${host} is in use.`, {
      code: "port_in_use",
      next: "Stop what is using it, or choose another with --port.",
    });
  }
  return failure("system", `The server cannot listen on port ${port} of ${host}.`, {
    detail: errorMessage(error),
    next: "Give --host an address of this machine, and --port a number above 1023.",
  });
}
