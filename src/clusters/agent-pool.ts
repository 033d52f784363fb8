// The server's connections to agents: opened on demand, shared, capped, and closed when unused.
import { ignore, Limiter } from "../base/async.ts";
import { errorCode } from "../base/errors.ts";
import { type CallName, type CallReply, type CallRequest, nodeLabel } from "../protocol/agent.ts";
import { AloftError, failure, isFailure } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import type { ClusterRecord } from "../state/records.ts";
import { AgentClient } from "../transport/agent-client.ts";
import type { Agents, Reach } from "./world.ts";

/** Each may cost an `ssh` process. Past the first figure idle ones are closed; past the second, new ones are refused. */
const KEPT_CONNECTIONS = 64;
const MAX_CONNECTIONS = 1024;
const CONCURRENT_DIALS = 32;

interface Link {
  client: Promise<AgentClient>;
  ready?: AgentClient;
  dialling: AbortController;
  /** Calls and streams that are using it, or about to. */
  users: number;
}

export class AgentPool implements Agents {
  readonly #providers: Providers;
  readonly #onLost: (clusterName: string) => void;
  /** Least recently used first. */
  readonly #links = new Map<string, Link>();
  readonly #dials = new Limiter(CONCURRENT_DIALS);

  /** `onLost` hears of a working connection that broke, which is the first sign of an autostop or a lost node. */
  constructor(providers: Providers, onLost: (clusterName: string) => void) {
    this.#providers = providers;
    this.#onLost = onLost;
  }

  async call<Name extends CallName>(
    cluster: ClusterRecord,
    node: number,
    name: Name,
    request: CallRequest<Name>,
    reach: Reach,
  ): Promise<CallReply<Name>> {
    const wasConnected = this.#links.get(keyOf(cluster, node))?.ready?.isOpen;
    const send = () => this.use(cluster, node, reach, (agent) => agent.call(name, request, reach.signal));
    try {
      return await send();
    } catch (error) {
      // A kept connection may have died unnoticed. Calls are safe to repeat, and dialling restarts a dead agent.
      if (!wasConnected || !isFailure(error, "unreachable")) throw error;
    }
    return send().catch((error) => {
      // The first try did go out.
      if (error instanceof AloftError && error.failure.code === "not_connected") delete error.failure.code;
      throw error;
    });
  }

  /** A failure with the code `not_connected` means that `work` never began. */
  async use<T>(
    cluster: ClusterRecord,
    node: number,
    reach: Reach,
    work: (agent: AgentClient) => Promise<T>,
  ): Promise<T> {
    const key = keyOf(cluster, node);
    const link = this.#link(key, cluster, node, reach);
    link.users++;
    try {
      const agent = await untilAborted(link.client, reach.signal).catch((error) => {
        throw withNextStep(error, cluster, "not_connected");
      });
      return await work(agent);
    } catch (error) {
      throw withNextStep(error, cluster);
    } finally {
      if (--link.users === 0 && !link.ready) this.#close(key, link);
    }
  }

  disconnect(cluster: ClusterRecord, from = 0): void {
    const prefix = `${cluster.fleet?.allocation.id}/`;
    for (const [key, link] of this.#links)
      if (key.startsWith(prefix) && Number(key.slice(prefix.length)) >= from) this.#close(key, link);
  }

  closeAll(): void {
    for (const [key, link] of this.#links) this.#close(key, link);
  }

  #link(key: string, cluster: ClusterRecord, node: number, reach: Reach): Link {
    const known = this.#links.get(key);
    this.#links.delete(key);
    if (known && known.ready?.isOpen !== false) {
      this.#links.set(key, known);
      return known;
    }
    this.#makeRoom();
    const dialling = new AbortController();
    const dial = () => this.#dial(cluster, node, { progress: reach.progress, signal: dialling.signal });
    const client = this.#dials.run(() =>
      dial().catch((error) => (wasReset(error) ? dial() : Promise.reject(error))),
    );
    const link: Link = { client, dialling, users: 0 };
    this.#links.set(key, link);
    client.then(
      async (agent) => {
        link.ready = agent;
        if (dialling.signal.aborted) agent.close();
        await agent.closed;
        if (this.#links.get(key) === link) this.#links.delete(key);
        if (!dialling.signal.aborted) this.#onLost(cluster.name);
      },
      () => this.#close(key, link),
    );
    return link;
  }

  async #dial({ name, fleet }: ClusterRecord, node: number, reach: Reach): Promise<AgentClient> {
    reach.signal.throwIfAborted();
    const machine = fleet?.machines.find((candidate) => candidate.index === node);
    if (!fleet || !machine) {
      throw failure("not_found", `Cluster ${name} has no ${nodeLabel(node)} node.`, {
        code: "node_gone",
        next: `See \`aloft why ${name}\`.`,
      });
    }
    const provider = await this.#providers.get(fleet.allocation.offer.cloud);
    const bytes = await provider.connect(fleet.allocation, machine, {
      ...reach,
      config: fleet.config,
      record: async () => {},
    });
    const agent = new AgentClient(bytes, `the agent on the ${nodeLabel(node)} node of ${name}`);
    try {
      // An address can pass to another machine.
      const { nodeId } = await agent.call("report", {}, reach.signal);
      if (nodeId === machine.id) return agent;
      throw failure("unreachable", `Another node, ${nodeId}, answered in place of ${machine.id}.`);
    } catch (error) {
      agent.close();
      throw error;
    }
  }

  #makeRoom(): void {
    for (const [key, link] of this.#links) {
      if (this.#links.size < KEPT_CONNECTIONS) return;
      if (link.users === 0) this.#close(key, link);
    }
    if (this.#links.size < MAX_CONNECTIONS) return;
    throw failure(
      "transient",
      `The server has ${MAX_CONNECTIONS} connections to nodes in use, which is its limit.`,
    );
  }

  #close(key: string, link: Link): void {
    if (this.#links.get(key) === link) this.#links.delete(key);
    link.dialling.abort(
      failure("unreachable", "The connection to the node was closed, as its cluster is changing."),
    );
    link.client.then((agent) => agent.close(), ignore);
  }
}

function keyOf({ fleet }: ClusterRecord, node: number): string {
  return `${fleet?.allocation.id}/${node}`;
}

/** An agent that is dying takes a connection and drops it. The next dial starts its successor. */
function wasReset(error: unknown): boolean {
  return isFailure(error, "unreachable") && ["ECONNRESET", "EPIPE"].includes(errorCode(error.cause) ?? "");
}

function withNextStep(error: unknown, { name }: ClusterRecord, code?: string): unknown {
  if (!isFailure(error, "unreachable")) return error;
  const next = `Try again, which restarts the agent if need be. \`aloft status --refresh ${name}\` checks the nodes.`;
  return new AloftError(
    { ...error.failure, code: code ?? error.failure.code, next: error.failure.next ?? next },
    { cause: error },
  );
}

function untilAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) return abort();
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
