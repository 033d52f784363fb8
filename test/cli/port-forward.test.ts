// On `local` the node's ports are this machine's, so the tests' own services stand for a job's.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { installation } from "../support/installation.ts";
import { startForwarding } from "../support/port-forward.ts";
import { until } from "../support/until.ts";
import { dial, echoService, exchange, readAll, service } from "../unit/access/tcp.ts";

/** Privileged, so that the system never hands it to another test. */
const CLOSED_PORT = 1;

async function withCluster() {
  const user = installation();
  await user.ok(["launch", "-y", "-c", "c", "--infra", "local"]);
  return user;
}

const echoed = async (port, text) => String(await exchange(port, text));

test("carries many connections to several ports, and either side may finish sending first", async () => {
  const user = await withCluster();
  const echo = await echoService();
  const heard = [];
  const greeter = await service(async (socket) => heard.push(await readAll(socket.end("hello"))));
  const { command, ports } = await startForwarding(user, "c", `:${echo.port}`, `0:${greeter.port}`);

  const messages = Array.from({ length: 150 }, (_, index) => randomBytes(index * 3000));
  const answers = await Promise.all(messages.map((message) => exchange(ports[0], message)));
  expect(answers.map((answer, index) => answer.equals(messages[index]))).not.toContain(false);

  const socket = dial(ports[1]);
  expect(String(await readAll(socket))).toBe("hello");
  const upload = randomBytes(20e6);
  socket.end(upload);
  await until(() => heard.length === 1);
  expect(heard[0].equals(upload)).toBe(true);
  await until(() => echo.sockets.size + greeter.sockets.size === 0);

  command.child.kill("SIGINT");
  expect(await command.ended).toMatchObject({ code: 130, stderr: "Press Ctrl-C to stop.\n" });
});

test("a reader that stalls holds back its own sender only, and one that leaves ends it", async () => {
  const user = await withCluster();
  const size = 100e6;
  let finishedSenders = 0;
  const source = await service((socket) => {
    socket.on("finish", () => finishedSenders++).resume();
    socket.end(Buffer.alloc(size));
  });
  const { ports } = await startForwarding(user, "c", `:${source.port}`);

  const [stalled, leaving] = [dial(ports[0]).end(), dial(ports[0])];
  await Promise.all([once(stalled, "readable"), once(leaving, "readable")]);
  expect((await exchange(ports[0], "")).length).toBe(size);
  expect(finishedSenders).toBe(1);

  leaving.destroy();
  expect((await readAll(stalled)).length).toBe(size);
  await until(() => source.sockets.size === 0);
});

test("a sender learns that the service has hung up", async () => {
  const user = await withCluster();
  const rude = await service((socket) => socket.end("bye", () => socket.destroy()));
  const { ports } = await startForwarding(user, "c", `:${rude.port}`);
  const socket = dial(ports[0]);
  expect(String(await readAll(socket))).toBe("bye");
  await until(() => {
    socket.write("more");
    return socket.destroyed;
  });
});

test("says once that nothing listens, outlives the server and the agent, and ends with the cluster", async () => {
  const user = await withCluster();
  const echo = await echoService();
  const { command, ports } = await startForwarding(user, "c", `:${echo.port}`, `:${CLOSED_PORT}`);
  for (let count = 0; count < 3; count++) await expect(exchange(ports[1], "")).rejects.toThrow("ECONNRESET");

  const open = dial(ports[0]);
  open.write("x");
  await once(open, "data");
  await user.killServer();
  await until(() => open.readableEnded || open.destroyed);
  expect(await echoed(ports[0], "after the server")).toBe("after the server");
  expect(command.stderr.match(/Nothing listens on port 1 of the node/g)).toHaveLength(1);

  process.kill((await user.cluster("c")).node_info[0].pid, "SIGKILL");
  await until(async () => (await echoed(ports[0], "again").catch(() => "")) === "again");

  await user.ok(["stop", "-y", "c"]);
  await expect(exchange(ports[0], "")).rejects.toThrow();
  const stopped = { code: 1, stderr: expect.stringContaining("Cluster c is STOPPED, not UP.") };
  expect(await command.ended).toMatchObject(stopped);
  expect(await user.run(["port-forward", "c", "80"])).toMatchObject({ ...stopped, stdout: "" });
});

test("leaves a port that the node shares to its service, and prints one JSON value", async () => {
  const user = await withCluster();
  const echo = await echoService();
  const command = user.start(["port-forward", "c", `${echo.port}`, `:${echo.port}`, "-o", "json"]);
  await command.printed("\n}\n");
  const report = JSON.parse(command.stdout);
  const common = { address: "127.0.0.1", remote_port: echo.port };
  expect(report).toEqual({
    cluster_name: "c",
    ports: [
      { ...common, local_port: echo.port, direct: true },
      { ...common, local_port: expect.any(Number), direct: false },
    ],
  });
  for (const { local_port } of report.ports) expect(await echoed(local_port, "hi")).toBe("hi");

  await user.ok(["down", "-y", "c"]);
  await expect(exchange(report.ports[1].local_port, "")).rejects.toThrow();
  const { code, stdout, stderr } = await command.ended;
  expect([code, JSON.parse(stdout)]).toEqual([1, report]);
  expect(stderr).toContain("There is no cluster named c.");
});

test("refuses what it cannot forward", async () => {
  const user = await withCluster();
  const { port } = await echoService();
  const refusals = [
    [["c", `${port}:80`], 1, `Port ${port} is in use on this machine.`],
    [["c", "8001:8002", "8002:8001"], 1, "cannot be both a local and a remote port"],
    [["other", "80"], 1, "There is no cluster named other."],
    [["c", "http"], 2, '"http" does not name a port.'],
    [["c", "80:"], 2, '"80:" does not name a port.'],
    [["c", "70000:80"], 2, "70000 is not a port."],
    [["c", ":0"], 2, "0 is not a port."],
    [["c", "8001:80", "8001:81"], 2, "The local port 8001 is given twice."],
    [["c"], 2, "Missing required argument"],
  ];
  for (const [args, code, message] of refusals) {
    const result = await user.run(["port-forward", ...args]);
    expect(result).toMatchObject({ code, stdout: "", stderr: expect.stringContaining(message) });
  }
});

test("the SDK forwards until it is closed, and gives single connections", async () => {
  const user = await withCluster();
  const echo = await echoService();
  const aloft = new Client({ home: user.home });
  const forward = await aloft.portForward("c", [{ local: 0, remote: echo.port }]);
  const open = dial(forward.ports[0].local);
  open.write("ping");
  expect(String(await once(open, "data"))).toBe("ping");
  forward.close();
  await forward.closed;
  await until(() => echo.sockets.size === 0);

  expect(String(await readAll((await aloft.portTunnel("c", echo.port)).end("one")))).toBe("one");
  await expect(aloft.portTunnel("c", CLOSED_PORT)).rejects.toMatchObject({
    failure: { code: "port_closed" },
  });
});
