// Byte streams to a node: to its SSH server, or to one of its ports.
import type { Duplex } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { ignore } from "../../base/async.ts";
import { MAX_PORT } from "../../base/ports.ts";
import { splice } from "../../base/splice.ts";
import { PORT_CONNECTED } from "../../protocol/agent.ts";
import { failure } from "../../protocol/failure.ts";
import type { AgentClient } from "../../transport/agent-client.ts";
import { assertMayEnter } from "../access/confine.ts";
import { assertOwnsCluster } from "../access/ownership.ts";
import { withNodes } from "../head-access.ts";
import { wholeNumber } from "../http/input.ts";
import { type Call, route } from "../http/route.ts";
import { acceptTunnel, assertUpgrade } from "../http/tunnels.ts";

type NodeCall = Call<"/:name/:node", unknown, unknown>;

export const tunnelRoutes = [
  route({
    id: "openSshTunnel",
    method: "GET",
    path: "/clusters/:name/nodes/:node/ssh",
    summary: "Connect to a node's SSH server, which asks a caller over TCP for no key. The head is node 0",
    access: "user",
    reply: "tunnel",
    handle: (call) => withAgent(call, (agent) => tunnelToSsh(call, agent)),
  }),
  route({
    id: "openPortTunnel",
    method: "GET",
    path: "/clusters/:name/nodes/:node/ports/:port",
    summary: "Connect to a port of a node",
    access: "user",
    reply: "tunnel",
    handle: (call) => withAgent(call, (agent) => tunnelToPort(call, agent, portNumber(call.params.port))),
  }),
];

function withAgent(call: NodeCall, work: (agent: AgentClient) => Promise<void>): Promise<void> {
  const { visit, params, signal, incoming } = call;
  return withNodes(visit, params.name, signal, (cluster, reach) => {
    assertOwnsCluster(visit.caller, cluster);
    assertMayEnter(visit, cluster);
    assertUpgrade(incoming);
    return visit.pool.use(cluster, wholeNumber("A node's number", params.node), reach, work);
  });
}

async function tunnelToSsh(call: NodeCall, agent: AgentClient): Promise<void> {
  const tunnel = await acceptTunnel(call);
  try {
    const session = agent.open("ssh", { isVouchedFor: call.visit.caller.isRemote }, call.signal);
    tunnel.pipe(session);
    await pipeline(session, tunnel).catch(ignore);
    session.destroy();
  } finally {
    tunnel.destroy();
  }
}

/** The client's leaving must not abort the stream, which may still hold the last of what it sent. */
async function tunnelToPort(call: NodeCall, agent: AgentClient, port: number): Promise<void> {
  const stream = agent.open("port", { port });
  try {
    await untilConnected(stream);
    await splice(await acceptTunnel(call), stream);
  } catch (error) {
    stream.destroy();
    throw error;
  }
}

/** Takes the agent's sign off the stream and leaves the rest, or rejects with its refusal. */
function untilConnected(stream: Duplex): Promise<void> {
  return new Promise((resolve, reject) => {
    stream.once("data", (chunk: Buffer) => {
      stream.pause().unshift(chunk.subarray(PORT_CONNECTED.length));
      resolve();
    });
    finished(stream).catch(reject);
  });
}

function portNumber(text: string): number {
  if (/^[1-9]\d{0,4}$/.test(text) && Number(text) <= MAX_PORT) return Number(text);
  throw failure("invalid_request", `${text} is not a port. Ports go from 1 to ${MAX_PORT}.`);
}
