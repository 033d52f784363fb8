import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import WebSocket, { WebSocketServer } from "ws";
import { WebSocketStream } from "../../../src/base/websocket-stream.ts";
import { until } from "../../support/until.ts";
import { listening, wire } from "../../support/wire.ts";

async function pair(pingMs = undefined) {
  const server = createServer();
  const accepted = once(new WebSocketServer({ server }), "connection");
  const network = await wire(await listening(server));
  const socket = new WebSocket(`ws://127.0.0.1:${network.port}`);
  const [[other]] = await Promise.all([accepted, once(socket, "open")]);
  const [near, far] = [socket, other].map((end) => new WebSocketStream(end, pingMs).on("error", () => {}));
  onTestFinished(() => void [near.destroy(), far.destroy()]);
  return { near, far, network, socket };
}

async function readToEnd(stream) {
  const chunks = [];
  await once(
    stream.on("data", (chunk) => chunks.push(chunk)),
    "end",
  );
  return Buffer.concat(chunks);
}

test("each direction ends alone, and what is sent just before the close arrives", async () => {
  const { near, far } = await pair();
  const [question, answer] = [randomBytes(3_000_000), randomBytes(3_000_000)];
  near.end(question);
  expect((await readToEnd(far)).equals(question)).toBe(true);
  far.end(answer, () => far.destroy());
  expect((await readToEnd(near)).equals(answer)).toBe(true);
});

test("a reader that stalls holds its sender back, for longer than silence would be borne", async () => {
  const { near, far, socket } = await pair(100);
  const size = 64 * 2 ** 20;
  let pings = 0;
  socket.on("ping", () => pings++);
  near.end(Buffer.alloc(size));
  await until(() => pings > 8);
  expect(far.readableLength).toBeLessThan(2 ** 21);
  expect(near.writableFinished).toBe(false);
  expect((await readToEnd(far)).length).toBe(size);
});

test.each(["cut", "deaden"])(
  "a link that is lost (%s) is an error at both ends, and no end of the bytes",
  async (how) => {
    const { near, far, network } = await pair(50);
    const reading = Promise.allSettled([near, far].map(readToEnd));
    network[how]();
    expect((await reading).map(({ reason }) => reason?.code)).toEqual(["ECONNRESET", "ECONNRESET"]);
  },
);
