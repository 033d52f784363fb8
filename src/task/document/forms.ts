// The building blocks of the task and settings schemas: zod definitions that also say, in words, what they take.
import * as z from "zod";
import type { Node } from "./tree.ts";

/** Lets the reader of a file leave out a kind of key. */
export type Tag = "internal" | "former" | "machinery" | "needs_trust";

export interface Hints {
  /** Completes "but expected …". */
  expected?: string;
  choices?: readonly string[];
  /** A sentence about a rejected text. */
  advise?: (typed: string) => string;
  /** What to validate, if not the value as YAML reads it. */
  input?: (node: Node) => unknown;
  /** Free text. Other text is kept short, since patterns are run over it. */
  unbounded?: boolean;
  tag?: Tag;
}

const hints = new WeakMap<z.core.$ZodType, Hints>();

/** Includes the hints of the schema that this one was copied from, as `describe` does. */
export function hintsOf(schema: z.core.$ZodType): Hints {
  const { parent } = schema._zod;
  return { ...(parent && hintsOf(parent)), ...hints.get(schema) };
}

export function hinted<S extends z.ZodType>(schema: S, added: Hints): S {
  const copy = schema.clone();
  hints.set(copy, added);
  return copy;
}

/** A scalar that `parse` turns into its meaning, or into undefined if it has none. */
export function form<Input, Output>(
  expected: string,
  input: z.ZodType<Input>,
  parse: (value: Input) => Output | undefined,
  more: Hints = {},
) {
  const schema = input.transform((value, context) => {
    const parsed = parse(value);
    if (parsed !== undefined) return parsed;
    context.issues.push({ code: "custom", input: value, message: expected });
    return z.NEVER;
  });
  return hinted(schema, { expected, ...more });
}

export const text = hinted(z.string(), { expected: "text", unbounded: true });
export const word = hinted(z.string().min(1), { expected: "text that is not empty" });
export const boolean = hinted(z.boolean(), { expected: "true or false" });
export const number = hinted(z.number(), { expected: "a number" });
export const positiveNumber = hinted(z.number().positive(), { expected: "a number above 0" });
export const url = pattern("an http:// or https:// URL", /^https?:\/\/[^\s/]\S*$/);
export const anything = z.unknown();
export const anyMap = mapOf(anything);

export function pattern(expected: string, shape: RegExp) {
  return hinted(z.string().regex(shape), { expected });
}

export function integer(min?: number, max?: number) {
  if (min === undefined) return hinted(z.int(), { expected: "a whole number" });
  if (max === undefined) return hinted(z.int().min(min), { expected: `a whole number of ${min} or more` });
  return hinted(z.int().min(min).max(max), { expected: `a whole number from ${min} to ${max}` });
}

/** One of `names`, in any case. */
export function choice<const Name extends string>(names: readonly Name[]) {
  const inAnyCase = z.string().regex(new RegExp(`^(${names.map(anyCase).join("|")})$`));
  const find = (typed: string) => names.find((name) => name.toLowerCase() === typed.toLowerCase());
  return form(`one of ${names.join(", ")}`, z.union([z.enum(names), inAnyCase]), find, { choices: names });
}

/** The patterns of a JSON Schema take no flags. */
export function anyCase(name: string): string {
  return name.replace(/[a-z]/gi, (letter) => `[${letter.toLowerCase()}${letter.toUpperCase()}]`);
}

/** A map with these keys, all optional. A null value counts as absent. */
export function section<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.strictObject(shape).partial();
}

export function mapOf<Value extends z.ZodType>(value: Value, key: z.ZodString = z.string()) {
  return z.record(key, value);
}

export function listOf<Item extends z.ZodType>(item: Item) {
  return z.array(item);
}

export function nonEmptyListOf<Item extends z.ZodType>(item: Item) {
  return hinted(z.array(item).min(1), { expected: "a list of at least one item" });
}

/** At most one scalar form, one list and one map: the shape of the value picks among them. */
export function either<const Options extends readonly z.ZodType[]>(...options: Options) {
  return z.union(options);
}

export function oneOrMany<Item extends z.ZodType>(item: Item) {
  return either(item, listOf(item));
}

export function tagged<S extends z.ZodType>(tag: Tag, schema: S): S {
  return hinted(schema, { tag });
}

export const internal = tagged("internal", anything).describe("Written by SkyPilot for itself, and ignored.");

/** A key that still works, and is no longer offered. */
export function former<S extends z.ZodType>(schema: S, successor: string): S {
  return tagged("former", schema).describe(`Former spelling of ${successor}.`);
}
