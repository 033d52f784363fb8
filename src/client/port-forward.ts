import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { ignore } from "../base/async.ts";
import { networkIdentity } from "../base/network-identity.ts";
import { MAX_PORT } from "../base/ports.ts";
import { splice } from "../base/splice.ts";
import { type Failure, failure, isFailure, toFailure } from "../protocol/failure.ts";
import { type LoopbackListener, listenOnLoopback } from "./loopback-listener.ts";

export interface PortRequest {
  remote: number;
  /** Default: the same as `remote`. 0 is any free port. */
  local?: number;
}

export interface ForwardedPort {
  local: number;
  remote: number;
  /** The node shares this machine's ports and the two numbers are the same, so nothing stands in between. */
  direct: boolean;
}

export interface ForwardOptions {
  /** Told how each connection began: with null, or with why it was dropped. Forwarding goes on either way. */
  onConnection?: (port: ForwardedPort, problem: Failure | null) => void;
}

/** What forwarding needs of the server. */
export interface ForwardTarget {
  networkId(): Promise<string | null>;
  tunnel(port: number): Promise<Duplex>;
}

/** Ports of a cluster's head, shown on this machine. Each connection has its own tunnel, so no server has to last. */
export class PortForward {
  /** In the order asked for. */
  readonly ports: ForwardedPort[] = [];
  /** Resolves after `close`. Rejects when a connection finds the cluster stopped or gone. */
  readonly closed: Promise<void>;
  readonly #target: ForwardTarget;
  readonly #options: ForwardOptions;
  readonly #listeners: LoopbackListener[] = [];
  readonly #sockets = new Set<Socket>();
  #settle: (error?: unknown) => void = ignore;

  static async open(
    target: ForwardTarget,
    requests: PortRequest[],
    options: ForwardOptions,
  ): Promise<PortForward> {
    const wanted = requests.map(({ remote, local = remote }) => ({ local, remote }));
    checkPorts(wanted);
    const sharesPorts = (await target.networkId()) === networkIdentity();
    const forward = new PortForward(target, options);
    try {
      if (sharesPorts) refuseLoops(wanted.filter(({ local, remote }) => local !== remote));
      for (const { local, remote } of wanted) {
        await forward.#add({ local, remote, direct: sharesPorts && local === remote });
      }
      // A port that the system chose can make a loop too.
      if (sharesPorts) refuseLoops(forward.ports.filter((port) => !port.direct));
    } catch (error) {
      forward.close();
      throw error;
    }
    return forward;
  }

  private constructor(target: ForwardTarget, options: ForwardOptions) {
    this.#target = target;
    this.#options = options;
    this.closed = new Promise((resolve, reject) => {
      this.#settle = (error) => (error ? reject(error) : resolve());
    });
    this.closed.catch(ignore);
  }

  /** Stops listening, and ends the open connections. */
  close(): void {
    for (const listener of this.#listeners) listener.close();
    for (const socket of this.#sockets) socket.destroy();
    this.#settle();
  }

  async #add(port: ForwardedPort): Promise<void> {
    if (!port.direct) {
      const listener = await listenOnLoopback(port.local, (socket) => void this.#carry(socket, port));
      this.#listeners.push(listener);
      port.local = listener.port;
    }
    this.ports.push(port);
  }

  async #carry(socket: Socket, port: ForwardedPort): Promise<void> {
    this.#sockets.add(socket);
    socket.on("error", ignore).once("close", () => this.#sockets.delete(socket));
    let tunnel: Duplex;
    try {
      tunnel = await this.#target.tunnel(port.remote);
    } catch (error) {
      socket.resetAndDestroy();
      if (!isEndOfCluster(error)) return this.#options.onConnection?.(port, toFailure(error));
      this.#settle(error);
      return this.close();
    }
    const carrying = splice(socket, tunnel);
    this.#options.onConnection?.(port, null);
    await carrying;
  }
}

function isEndOfCluster(error: unknown): boolean {
  const code = isFailure(error, "not_found", "conflict") ? error.failure.code : undefined;
  return code === "cluster_not_found" || code === "cluster_not_up";
}

type PortPair = Required<PortRequest>;

function checkPorts(pairs: PortPair[]): void {
  const refuse = (message: string) => failure("invalid_request", message, { code: "usage" });
  const isPort = (port: number) => Number.isInteger(port) && port >= 1 && port <= MAX_PORT;
  if (pairs.length === 0) throw refuse("There is no port to forward.");
  const taken = new Set<number>();
  for (const { local, remote } of pairs) {
    if (!isPort(remote)) throw refuse(`${remote} is not a port. Ports go from 1 to ${MAX_PORT}.`);
    if (local === 0) continue;
    if (!isPort(local)) throw refuse(`${local} is not a port. Ports go from 1 to ${MAX_PORT}.`);
    if (taken.has(local)) throw refuse(`The local port ${local} is given twice.`);
    taken.add(local);
  }
}

/** Where the node's ports are this machine's, listening on a port that is also a destination would feed itself. */
function refuseLoops(pairs: PortPair[]): void {
  const loop = pairs.find(({ local }) => pairs.some(({ remote }) => remote === local));
  if (!loop) return;
  throw failure(
    "conflict",
    `The node shares this machine's ports, so port ${loop.local} cannot be both a local and a remote port.`,
    { next: "Choose another local port with `LOCAL:REMOTE`." },
  );
}
