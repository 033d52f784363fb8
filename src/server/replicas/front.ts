// Where a replica's listeners bring each request: it is answered here, passed to the holder, or made to wait.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { ignore, Notifier } from "../../base/async.ts";
import { API_VERSION } from "../../protocol/api.ts";
import { type Failure, summarize, toFailure } from "../../protocol/failure.ts";
import type { Health } from "../../protocol/operations.ts";
import { ANSWER_LOST, NO_ACTIVE_SERVER } from "../../protocol/replicas.ts";
import type { Holder } from "../../state/postgres/lease.ts";
import { DATABASE_UNREACHABLE } from "../../state/postgres/session.ts";
import type { Arrival } from "../access/arrival.ts";
import { responseToUpgrade } from "../http/tunnels.ts";
import type { Handler } from "../listen.ts";
import { log, logAt } from "../monitoring/log.ts";
import { type Call, Relay } from "./hop.ts";

const RETRY_MS = 200;
const OUTAGE_PATIENCE_MS = 2000;
const TAKEOVER_MS = 5000;

const NO_DATABASE: Failure = {
  class: "transient",
  code: DATABASE_UNREACHABLE,
  message: "The server cannot reach its database. Running jobs go on, and nothing has been lost.",
  next: "Try again shortly. The server's log says why.",
};
const NO_HOLDER: Failure = {
  class: "transient",
  code: NO_ACTIVE_SERVER,
  message: "This replica cannot reach the server's active one.",
  next: "Try again shortly. If it lasts, see that the replicas can reach each other's ALOFT_REPLICA_ADDRESS.",
};
const CUT: Failure = {
  class: "transient",
  code: ANSWER_LOST,
  message: "The server's active replica was lost before it answered.",
  next: "If you asked for a change, look whether it was made before you try again.",
};

const isForHealth = ({ method, url = "" }: IncomingMessage) =>
  (method === "GET" || method === "HEAD") && url.split("?")[0] === "/api/health";

export class Front implements Handler {
  readonly #patienceMs: number;
  readonly #changes = new Notifier();
  /** Which of the connections to the database are down. */
  readonly #outages = new Set<string>();
  #own: Handler | undefined;
  #relay: Relay | undefined;

  constructor(leaseMs: number) {
    this.#patienceMs = leaseMs + TAKEOVER_MS;
  }

  /** From now on this process answers. */
  lead(handler: Handler): void {
    this.#own = handler;
    this.#changes.notify();
  }

  follow(holder: Holder | null): void {
    if (holder?.process === this.#relay?.holder.process) return;
    this.#relay?.close();
    this.#relay = holder ? new Relay(holder) : undefined;
    this.#changes.notify();
  }

  noteOutage(connection: string, cause: unknown): void {
    const wasDown = this.#outages.size > 0;
    if (cause) this.#outages.add(connection);
    else this.#outages.delete(connection);
    if (cause && !wasDown) logAt("error", summarize(toFailure(cause)));
    if (!wasDown || this.#outages.size > 0) return;
    log("The database answers again.");
    this.#changes.notify();
  }

  request(incoming: IncomingMessage, outgoing: ServerResponse, arrival: Arrival): void {
    if (isForHealth(incoming) && !(this.#own && this.#outages.size === 0)) {
      this.#tellHealth(outgoing);
      return;
    }
    const call = () => ({ incoming, outgoing, arrival, isUpgrade: false });
    this.#route(incoming, (own) => own.request(incoming, outgoing, arrival), call).catch(() =>
      outgoing.destroy(),
    );
  }

  upgrade(incoming: IncomingMessage, socket: Duplex, head: Buffer, arrival: Arrival): void {
    socket.on("error", ignore);
    let outgoing: ServerResponse | undefined;
    const call = () => {
      outgoing ??= responseToUpgrade(incoming, socket, head);
      return { incoming, outgoing, arrival, isUpgrade: true };
    };
    const answer = (own: Handler) => {
      outgoing?.detachSocket(incoming.socket);
      // A response that was made has put the first bytes back already.
      own.upgrade(incoming, socket, outgoing ? Buffer.alloc(0) : head, arrival);
    };
    if (incoming.method === "CONNECT") socket.destroy();
    else this.#route(incoming, answer, call).catch(() => socket.destroy());
  }

  async #route(incoming: IncomingMessage, answer: (own: Handler) => void, call: () => Call): Promise<void> {
    const startedAt = performance.now();
    while (!incoming.socket.destroyed) {
      const isDown = this.#outages.size > 0;
      if (this.#own && !isDown) return answer(this.#own);
      if (performance.now() - startedAt > (isDown ? OUTAGE_PATIENCE_MS : this.#patienceMs)) {
        return refuse(call().outgoing, isDown ? NO_DATABASE : NO_HOLDER);
      }
      const outcome = this.#relay && !isDown ? await this.#relay.pass(call()) : "unsent";
      if (outcome === "answered") return;
      if (outcome === "cut") return refuse(call().outgoing, CUT);
      await this.#changes.next({ timeoutMs: RETRY_MS });
    }
  }

  #tellHealth(outgoing: ServerResponse): void {
    const isHealthy = this.#outages.size === 0;
    const health: Health = {
      status: isHealthy ? "healthy" : "unhealthy",
      api_version: API_VERSION,
      replica: { role: this.#own ? "active" : "standby" },
    };
    outgoing
      .writeHead(isHealthy ? 200 : 503, { "content-type": "application/json" })
      .end(JSON.stringify(health));
  }
}

function refuse(outgoing: ServerResponse, error: Failure): void {
  const headers = { "content-type": "application/json", "retry-after": "1", connection: "close" };
  outgoing.writeHead(503, headers).end(JSON.stringify({ error }));
}
