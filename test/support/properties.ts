// Property tests draw the same cases at every run. PROPERTY_SEED draws others, and PROPERTY_SCALE that many times more.
import fc from "fast-check";
import { expect } from "vitest";
import * as z from "zod";
import { AloftError } from "../../src/protocol/failure.ts";

export function cases(count) {
  const { PROPERTY_SEED = 20260601, PROPERTY_SCALE = 1 } = process.env;
  return { seed: Number(PROPERTY_SEED), numRuns: Math.ceil(count * Number(PROPERTY_SCALE)) };
}

const sharedState = () =>
  [Object, Object.prototype, Array.prototype, Function.prototype]
    .map((shared) => Reflect.ownKeys(shared).length)
    .join();
const AT_FIRST = sharedState();

/** Gives what `read` does, or undefined if it refuses clearly. Any other error, or a changed prototype, fails. */
export function valueOrRefusal(read) {
  try {
    return read();
  } catch (error) {
    if (!(error instanceof AloftError) || error.failure.class === "internal") throw error;
    expect(error.failure.message).not.toBe("");
    return undefined;
  } finally {
    expect(sharedState()).toBe(AT_FIRST);
  }
}

/** A reader that refused everything would pass, so some of the cases must be accepted, and some refused. */
export function checkReader(inputs, count, read) {
  const verdicts = new Set();
  const property = fc.property(inputs, (input) => {
    verdicts.add(valueOrRefusal(() => read(input)) === undefined ? "refused" : "accepted");
  });
  fc.assert(property, cases(count));
  expect([...verdicts].sort()).toEqual(["accepted", "refused"]);
}

const WORDS = [
  ...[
    "",
    " ",
    "a",
    "A_1",
    "1",
    "-1",
    "4+",
    "true",
    "/a",
    "~/a",
    "../a",
    "$A",
    "a\0b",
    "a\nb",
    "\ud800",
    "é😀",
  ],
  ...[
    "__proto__",
    "constructor",
    "prototype",
    "toString",
    "1-run",
    "request-1",
    "https://a.example/b",
    "http://[",
  ],
];
const word = fc.constantFrom(...WORDS);
const scalar = fc.oneof(
  word,
  fc.constantFrom(null, true, false, 0, 1, -1, 0.5, 8080, 2 ** 31, 2 ** 53, 1e300),
);
const mapOf = (value) => fc.array(fc.tuple(word, value), { maxLength: 2 }).map(Object.fromEntries);
const anything = fc.oneof(scalar, fc.array(scalar, { maxLength: 2 }), mapOf(fc.oneof(scalar, mapOf(scalar))));
const BY_TYPE = {
  string: word,
  boolean: fc.boolean(),
  null: fc.constant(null),
  integer: fc.constantFrom(0, 1, 2, -1, 8080, 2 ** 31),
  number: fc.constantFrom(0, 1, 0.5, -1, 1e300),
};

function fitting(schema) {
  const options = schema.anyOf ?? schema.oneOf;
  if (options) return fc.oneof(...options.map(nearly));
  if (schema.enum || "const" in schema) return fc.constantFrom(...(schema.enum ?? [schema.const]));
  if (schema.prefixItems) return fc.tuple(...schema.prefixItems.map(nearly));
  if (schema.items) return fc.array(nearly(schema.items), { maxLength: 2 });
  const fields = Object.entries(schema.properties ?? {}).map(([key, child]) => [key, nearly(child)]);
  if (fields.length > 0) {
    const entries = fields.map(([key, value]) => fc.tuple(fc.constant(key), value));
    const required = entries.filter((_, index) => schema.required?.includes(fields[index][0]));
    const others = fc.array(fc.oneof(...entries), { maxLength: 3 });
    return fc.tuple(others, fc.tuple(...required)).map((lists) => Object.fromEntries(lists.flat()));
  }
  if (schema.type === "object") return mapOf(nearly(schema.additionalProperties || {}));
  return BY_TYPE[schema.type] ?? anything;
}

const nearly = (schema) => fc.oneof({ arbitrary: fitting(schema), weight: 15 }, anything);

/** JSON that mostly has the schema's keys and types, so that it gets past the first check, with awkward values. */
export const shapedLike = (schema) => nearly(z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }));

/** `text` with a few stretches removed, repeated, or replaced by one of `scraps`. */
export function damaged(text, scraps) {
  const edit = fc.tuple(fc.nat(text.length), fc.nat(8), fc.option(fc.constantFrom("", ...scraps)));
  const apply = (whole, [at, length, scrap]) =>
    whole.slice(0, at) + (scrap ?? whole.slice(at, at + length).repeat(2)) + whole.slice(at + length);
  return fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => edits.reduce(apply, text));
}

export const cutPoints = fc.array(fc.nat(), { maxLength: 12 });

/** `bytes` in the pieces that `cutPoints` chose. */
export function cut(bytes, points) {
  const ends = [...new Set([...points.map((point) => point % (bytes.length + 1)), bytes.length])];
  ends.sort((a, b) => a - b);
  return ends
    .map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end))
    .filter((piece) => piece.length > 0);
}
