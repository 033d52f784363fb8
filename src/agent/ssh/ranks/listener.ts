// Where the cluster's nodes log in to this one. A connection is handed whole to a process of its own, so
// that a running `mpirun` outlasts a restart or an upgrade of the agent.
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { ignore, Limiter } from "../../../base/async.ts";
import { errorCode } from "../../../base/errors.ts";
import type { RankAccess } from "../../../protocol/agent.ts";
import { acceptRankLogin } from "../../logins.ts";
import type { ThisNode } from "../../this-node.ts";
import type { Usage } from "../../usage.ts";
import { LOOPBACK } from "./client-files.ts";

/** Each login costs a process before it has shown a key. Other addresses, as after NAT, cannot crowd out the nodes'. */
const LOGINS_UNDER_WAY = { fromNodes: 8, fromElsewhere: 1 };
const MAX_WAITING_FROM_ELSEWHERE = 256;

export class RankListener {
  readonly #node: ThisNode;
  readonly #usage: Usage;
  readonly #fromNodes = new Limiter(LOGINS_UNDER_WAY.fromNodes);
  readonly #fromElsewhere = new Limiter(LOGINS_UNDER_WAY.fromElsewhere);
  #waitingFromElsewhere = 0;
  #port: Promise<number | null> | undefined;
  #listening: { host: string; server: Server } | undefined;

  constructor(node: ThisNode, usage: Usage) {
    this.#node = node;
    this.#usage = usage;
  }

  /** Gives the port, or null if it cannot listen: most jobs never log in, so that must not fail the node. */
  listen({ nodes }: RankAccess): Promise<number | null> {
    const host = nodes === 1 ? LOOPBACK : this.#node.manifest.listenAddress;
    // A lone node has been given workers.
    if (this.#listening?.host === LOOPBACK && host !== LOOPBACK) {
      this.#listening.server.close();
      this.#listening = undefined;
      this.#port = undefined;
    }
    this.#port ??= this.#listenOn(host, this.#node.settings.current.sshPort ?? 0).catch((error) => {
      console.error(new Date(), `The agent cannot listen for logins on ${host}:`, error);
      this.#port = undefined;
      return null;
    });
    return this.#port;
  }

  async #listenOn(host: string, port: number): Promise<number> {
    const server = createServer(
      { pauseOnConnect: true, noDelay: true },
      (socket) => void this.#admit(socket),
    );
    try {
      await once(server.listen(port, host), "listening");
    } catch (error) {
      // The other nodes learn the new port at the server's next look.
      if (port !== 0 && errorCode(error) === "EADDRINUSE") return this.#listenOn(host, 0);
      throw error;
    }
    this.#listening = { host, server };
    return (server.on("error", ignore).address() as AddressInfo).port;
  }

  async #admit(socket: Socket): Promise<void> {
    socket.on("error", ignore);
    const logIn = () =>
      acceptRankLogin(this.#node, this.#usage, socket).catch((error) => console.error(new Date(), error));
    if (this.#isFromNode(socket)) {
      await this.#fromNodes.run(logIn);
    } else if (this.#waitingFromElsewhere < MAX_WAITING_FROM_ELSEWHERE) {
      this.#waitingFromElsewhere++;
      await this.#fromElsewhere.run(logIn);
      this.#waitingFromElsewhere--;
    }
    socket.destroy();
  }

  #isFromNode({ remoteAddress = "" }: Socket): boolean {
    const address = remoteAddress.replace(/^::ffff:/, "");
    const nodes = this.#node.settings.current.peers?.nodes ?? [];
    return address === LOOPBACK || nodes.some(({ ip }) => ip === address);
  }
}
