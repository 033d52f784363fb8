// The readers of what Aloft's programs send each other.
import { once } from "node:events";
import { mkdirSync, readdirSync } from "node:fs";
import { createServer as createHttp2Server } from "node:http2";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { Duplex, PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import WebSocket, { Sender } from "ws";
import { WebSocketStream } from "../../../src/base/websocket-stream.ts";
import { jsonLines } from "../../../src/client/json-lines.ts";
import { loadConfig } from "../../../src/config/load.ts";
import { AGENT_CALLS } from "../../../src/protocol/agent.ts";
import { AloftError } from "../../../src/protocol/failure.ts";
import { checked, REQUEST_BODIES } from "../../../src/server/http/input.ts";
import { Channel } from "../../../src/sync/channel.ts";
import * as sync from "../../../src/sync/messages.ts";
import { receiveTree } from "../../../src/sync/receive.ts";
import { loadTaskFile } from "../../../src/task/load.ts";
import { AgentClient } from "../../../src/transport/agent-client.ts";
import { agentServer } from "../../../src/transport/agent-server.ts";
import { encodeHeader, FAILURE_HEADER, RESULT_HEADER, readMessage } from "../../../src/transport/http2.ts";
import { cases, checkReader, cut, cutPoints, shapedLike, valueOrRefusal } from "../../support/properties.ts";
import { scratch } from "../../support/scratch.ts";

const bytes = (maxLength) => fc.uint8Array({ maxLength }).map(Buffer.from);

/** Gives a stream that reads `pieces` and then ends, and what is written to it. */
function playing(pieces) {
  const written = new PassThrough();
  const readable = Readable.from(pieces, { objectMode: false });
  return { stream: Duplex.from({ readable, writable: written }), written: buffer(written) };
}

describe("copying files", () => {
  const name = fc.oneof(
    fc.constantFrom("", "a", "b", "..", ".", "a/b", "/", "a\0"),
    bytes(4).map((part) => part.toString("latin1")),
  );
  const amount = fc.oneof(fc.nat(3), fc.double());
  const entry = fc.record({
    kind: fc.nat(4),
    name,
    mode: fc.constantFrom(0o700, 0o755, 0o1777),
    size: amount,
    mtimeMs: amount,
    target: name,
  });
  const header = fc.record({
    mode: fc.nat(0o777),
    size: amount,
    mtimeMs: amount,
    isFresh: fc.boolean(),
    hasCoarseTime: fc.boolean(),
  });

  function framed(frames) {
    const { stream, written } = playing([]);
    const channel = new Channel(stream);
    for (const [type, payload] of frames) channel.write(type, payload);
    channel.finish();
    return written;
  }

  async function unframed(pieces) {
    const channel = new Channel(playing(pieces).stream);
    const frames = [];
    for (;;) {
      const frame = await channel
        .read()
        .catch((error) => void expect(error.failure.class).toBe("unreachable"));
      if (!frame) return frames;
      frames.push([frame.type, Buffer.concat(frame.pieces)]);
    }
  }

  test("listings and headers are read back", () => {
    const property = fc.property(fc.array(entry, { maxLength: 4 }), header, (entries, fields) => {
      const read = () => sync.decodeListing(sync.encodeListing(entries));
      if (entries.some(({ target }) => target.includes("\0"))) expect(read).toThrow("understand");
      else expect(read()).toEqual(entries);
      expect(sync.decodeFileHeader(sync.encodeFileHeader(fields))).toEqual(fields);
    });
    fc.assert(property, cases(100));
  });

  test("frames are read back however they are cut, and one that is cut short is not", async () => {
    const frames = fc.array(fc.tuple(fc.nat(255), bytes(20)), { minLength: 1 });
    const property = fc.asyncProperty(frames, cutPoints, async (sent, points) => {
      const whole = await framed(sent);
      expect(await unframed(cut(whole, points))).toEqual(sent);
      expect(await unframed(cut(whole.subarray(0, -1), points))).toEqual(sent.slice(0, -1));
    });
    await fc.assert(property, cases(100));
  });

  test("any frames end in a verdict that was foreseen, and write nothing outside the destination", async () => {
    const { FRAME, KIND } = sync;
    const blank = { name: "", mode: 0o700, size: 0, mtimeMs: 0, target: "" };
    const tree = (entries) => [{ ...blank, kind: KIND.folder }, ...entries, { ...blank, kind: KIND.leave }];
    const file = fc
      .tuple(header, bytes(3))
      .map(([fields, data]) => [
        [FRAME.fileStart, sync.encodeFileHeader(fields)],
        [FRAME.fileData, data],
        [FRAME.fileEnd],
      ]);
    const stray = fc.tuple(fc.tuple(fc.nat(11), bytes(30)));
    const root = scratch();
    const verdicts = new Set();
    let count = 0;
    const rest = fc.array(fc.oneof(file, file, stray), { maxLength: 2 });
    const property = fc.asyncProperty(fc.array(entry, { maxLength: 2 }), rest, async (entries, more) => {
      const opening = [
        [FRAME.hello, sync.encodeHello(true)],
        [FRAME.listing, sync.encodeListing(tree(entries))],
        [FRAME.listingEnd],
      ];
      const { stream, written } = playing([await framed([...opening, ...more.flat()])]);
      const folder = join(root, String(count++));
      mkdirSync(folder);
      await receiveTree(stream, join(folder, "in"), root);
      const [type, payload] = (await unframed([await written])).at(-1);
      verdicts.add(type);
      const problem = type === FRAME.failed && JSON.parse(payload);
      if (problem.class === "internal") expect(problem.message).toBe(sync.brokenProtocol("").message);
      expect(["in", ".in.aloft-sent"]).toEqual(expect.arrayContaining(readdirSync(folder)));
    });
    await fc.assert(property, cases(100));
    expect(verdicts).toEqual(new Set([FRAME.done, FRAME.failed]));
  });
});

describe("calls to an agent", () => {
  const NAMES = Object.keys(AGENT_CALLS);
  const messages = (side) =>
    fc.oneof(...NAMES.map((name) => fc.tuple(fc.constant(name), shapedLike(AGENT_CALLS[name][side]))));

  async function clientOf(serve) {
    const path = join(scratch(), "socket");
    const server = createServer(serve).listen(path);
    await once(server, "listening");
    const client = new AgentClient(connect(path), "the agent");
    onTestFinished(() => void [client.close(), server.close()]);
    return client;
  }

  function foreseen(error) {
    expect(error).toBeInstanceOf(AloftError);
    expect(error.failure.class).not.toBe("internal");
    return error.failure.class;
  }

  test("a handler gets only a request that fits, and any other is refused", async () => {
    const reached = () => Promise.reject(new AloftError({ class: "cancelled", message: "Reached." }));
    const client = await clientOf(
      agentServer({ calls: Object.fromEntries(NAMES.map((name) => [name, reached])) }),
    );
    const verdicts = new Set();
    // No value at all is sent as a message that is not JSON.
    const property = fc.asyncProperty(messages("request"), fc.nat(9), async ([name, value], die) => {
      const request = die === 0 ? undefined : value;
      const verdict = await client.call(name, request).catch(foreseen);
      expect(verdict).toBe(
        AGENT_CALLS[name].request.safeParse(request).success ? "cancelled" : "invalid_request",
      );
      verdicts.add(verdict);
    });
    await fc.assert(property, cases(100));
    expect(verdicts.size).toBe(2);
  });

  test("any reply and trailers give a value or a clear failure, and the connection lives on", async () => {
    let answer: { body: string; trailers: object };
    const server = createHttp2Server().on("stream", (stream) => {
      const { body, trailers } = answer;
      stream.on("error", () => {}).respond({ ":status": 200 }, { waitForTrailers: true });
      stream
        .on("wantTrailers", () => stream.sendTrailers(trailers))
        .end(body)
        .resume();
    });
    const client = await clientOf((socket) => server.emit("connection", socket));
    const value = fc.oneof(fc.constantFrom("ok", "?"), fc.jsonValue({ maxDepth: 1 }).map(encodeHeader));
    const odd = fc.dictionary(fc.constantFrom(FAILURE_HEADER, RESULT_HEADER), value, { minKeys: 1 });
    const trailers = fc.oneof(fc.constant({ [RESULT_HEADER]: "ok" }), odd);
    const verdicts = new Set();
    const property = fc.asyncProperty(
      messages("reply"),
      trailers,
      fc.nat(9),
      async ([name, reply], sent, die) => {
        answer = { body: JSON.stringify(reply).slice(die === 0 ? 1 : 0), trailers: sent };
        verdicts.add(await client.call(name, {}).then(() => "value", foreseen));
        expect(client.isOpen).toBe(true);
      },
    );
    await fc.assert(property, cases(100));
    expect(verdicts).toEqual(new Set(["value", "unreachable", "unrecognized"]));
  });

  test("a message is read back however it is cut, even within a character", async () => {
    const property = fc.asyncProperty(
      fc.json({ stringUnit: "binary", maxDepth: 2 }),
      cutPoints,
      async (json, points) => {
        expect(await readMessage(Readable.from(cut(Buffer.from(json), points)))).toEqual(JSON.parse(json));
      },
    );
    await fc.assert(property, cases(100));
  });
});

describe("the API", () => {
  test("a launch's body gives a task and settings, or a clear refusal", () => {
    const home = scratch();
    const bodies = shapedLike(REQUEST_BODIES.launch.shape.task.shape.overrides).map((overrides) => ({
      request_id: "request-1",
      task: { cwd: "/project", command: "true", overrides },
    }));
    checkReader(fc.oneof(bodies, shapedLike(REQUEST_BODIES.launch)), 250, (body) => {
      const { task, config } = checked(REQUEST_BODIES.launch, body);
      valueOrRefusal(() => loadConfig({ home, submission: config }));
      return loadTaskFile(task);
    });
  });

  test("the lines of a stream are read back however they are cut", async () => {
    const lines = fc.array(fc.string({ unit: "binary" }).map((text) => JSON.stringify(text)));
    const property = fc.asyncProperty(lines, cutPoints, async (sent, points) => {
      const pieces = cut(Buffer.from(sent.map((line) => `${line}\n`).join("")), points);
      const chunks = Readable.from(pieces, { objectMode: false });
      expect(await Readable.from(jsonLines(chunks)).toArray()).toEqual(sent.map((line) => JSON.parse(line)));
    });
    await fc.assert(property, cases(100));
  });
});

describe("a tunnel over a WebSocket", () => {
  /** The server's end, after the handshake, on a connection that delivers `pieces` and then closes. */
  function tunnelOn(pieces) {
    const network = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
    const socket = new WebSocket(null, undefined, { autoPong: true });
    socket.setSocket(network, Buffer.alloc(0), { maxPayload: 2 ** 20, allowSynchronousEvents: true });
    for (const piece of [...pieces, null]) network.push(piece);
    return new WebSocketStream(socket);
  }
  const frame = (opcode, data) =>
    Buffer.concat(Sender.frame(data, { fin: true, opcode, mask: true, readOnly: true }));
  const END = frame(1, Buffer.from("end"));
  const read = (pieces) => buffer(tunnelOn(pieces).iterator({ destroyOnReturn: false }));

  test("its bytes arrive however they are cut, and only its own sign ends them", async () => {
    const parts = fc.array(fc.oneof(bytes(200), fc.constant(Buffer.from("end"))));
    const property = fc.asyncProperty(parts, cutPoints, async (sent, points) => {
      const frames = sent.map((part) => frame(2, part));
      expect(await read(cut(Buffer.concat([...frames, END]), points))).toEqual(Buffer.concat(sent));
      await expect(read(cut(Buffer.concat(frames), points))).rejects.toMatchObject({ code: "ECONNRESET" });
    });
    await fc.assert(property, cases(100));
  });

  test("any other bytes end it as a lost connection", async () => {
    const property = fc.asyncProperty(bytes(40), cutPoints, async (noise, points) => {
      await expect(read(cut(noise, points))).rejects.toMatchObject({ code: "ECONNRESET" });
    });
    await fc.assert(property, cases(100));
  });
});
