import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { AgentPool } from "../../../src/clusters/agent-pool.ts";
import { AgentClient } from "../../../src/transport/agent-client.ts";
import { agentServer } from "../../../src/transport/agent-server.ts";
import { until } from "../../support/until.ts";

const REPORT = { nodeId: "a-0", cpus: 1, devices: [], port: null, terminals: 0 };
const serveAgent = agentServer({ calls: { report: () => REPORT } });

async function dialler(serve) {
  const server = createServer(serve).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  return () => connect(server.address().port, "127.0.0.1");
}

test("a connection that is closed keeps no timer running, which would keep it in memory", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const client = new AgentClient((await dialler(serveAgent))(), "the agent");
  await client.call("report", {});
  expect(vi.getTimerCount()).toBe(2);
  client.close();
  await until(() => vi.getTimerCount() === 0, 10_000);
});

test.each([
  [1, "reached"],
  [2, "not_connected"],
])("a dying agent's reset is dialled again once: after %i, %s", async (resets, outcome) => {
  let dials = 0;
  const dial = await dialler((socket) =>
    ++dials > resets ? serveAgent(socket) : socket.once("data", () => socket.resetAndDestroy()),
  );
  const pool = new AgentPool({ get: async () => ({ connect: dial }) }, () => {});
  onTestFinished(() => pool.closeAll());
  const fleet = { allocation: { id: "a", offer: {} }, machines: [{ id: REPORT.nodeId, index: 0 }] };
  const use = pool.use(
    { name: "c", fleet },
    0,
    { signal: new AbortController().signal },
    async () => "reached",
  );
  expect([await use.catch((error) => error.failure.code), dials]).toEqual([outcome, 2]);
});
