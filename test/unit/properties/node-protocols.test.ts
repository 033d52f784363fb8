// The readers that a node and a load balancer have of their own.
import { PassThrough, Readable } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { packet, readPackets, sized, uint32 } from "../../../src/agent/ssh/sftp/wire.ts";
import { messagesOf, send } from "../../../src/balancer/control.ts";
import { cases, cut, cutPoints } from "../../support/properties.ts";

const bytes = fc.uint8Array({ maxLength: 20 }).map(Buffer.from);
const streamOf = (whole, points) => Readable.from(cut(whole, points), { objectMode: false });

test("SFTP's packets are read back however they are cut, and never past their end", async () => {
  async function read(whole, points) {
    const fields = [];
    for await (const reader of readPackets(streamOf(whole, points))) {
      fields.push([reader.byte(), reader.uint32(), reader.bytes()]);
      expect(() => reader.byte()).toThrow("too short");
    }
    return fields;
  }
  const packets = fc.array(fc.tuple(fc.nat(255), fc.nat(2 ** 32 - 1), bytes), { minLength: 1 });
  const property = fc.asyncProperty(packets, cutPoints, async (sent, points) => {
    const whole = Buffer.concat(sent.map(([type, id, name]) => packet(type, [uint32(id), sized(name)])));
    expect(await read(whole, points)).toEqual(sent);
    expect(await read(whole.subarray(0, -1), points)).toEqual(sent.slice(0, -1));
  });
  await fc.assert(property, cases(50));
});

test("a balancer's messages are read back however they are cut, and one that is cut short is not", async () => {
  const read = (whole, points) => Readable.from(messagesOf(streamOf(whole, points))).toArray();
  const messages = fc.array(fc.record({ kind: fc.string({ unit: "binary" }) }, { noNullPrototype: true }), {
    minLength: 1,
  });
  const property = fc.asyncProperty(messages, cutPoints, async (sent, points) => {
    const wire = new PassThrough();
    for (const message of sent) send(wire, message);
    const whole = Buffer.concat(await wire.end().toArray());
    expect(await read(whole, points)).toEqual(sent);
    expect(await read(whole.subarray(0, -1), points)).toEqual(sent.slice(0, -1));
  });
  await fc.assert(property, cases(50));
});
