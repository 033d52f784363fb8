// The keys, types and choices of SkyPilot's JSON Schemas that Aloft's lack.
import * as z from "zod";
import type { Difference } from "./surface-commands.ts";

export interface Schema {
  type?: string | string[];
  enum?: unknown[];
  case_insensitive_enum?: unknown[];
  pattern?: string;
  properties?: Record<string, Schema>;
  patternProperties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  anyOf?: Schema[];
  oneOf?: Schema[];
}

export function compareSchemas(format: string, theirs: Schema, ours: z.ZodType): Difference[] {
  const converted = z.toJSONSchema(ours, { io: "input", unrepresentable: "any" }) as Schema;
  return compare(theirs, [converted], []).map(({ name, kind }) => ({ name, kind: `${format}: ${kind}` }));
}

function formsOf(schema: Schema): Schema[] {
  const alternatives = schema.anyOf ?? schema.oneOf;
  if (!alternatives) return [schema];
  return [...(schema.properties ? [schema] : []), ...alternatives.flatMap(formsOf)];
}

const typesOf = ({ type }: Schema) => [type ?? []].flat();
const takesAnything = (form: Schema) => typesOf(form).length === 0 && !form.enum && !form.properties;
const otherValues = ({ additionalProperties: rest, patternProperties = {} }: Schema) => [
  ...(typeof rest === "object" ? [rest] : []),
  ...Object.values(patternProperties),
];

/** A pattern that only lists names is as good as those keys. */
function keysOf({
  properties,
  patternProperties = {},
  additionalProperties: rest,
}: Schema): [string, Schema][] {
  const patterned = Object.entries(patternProperties).flatMap(([pattern, child]) => {
    const names = /^\^\(([\w|]+)\)\$$/.exec(pattern)?.[1]?.split("|") ?? ["*"];
    return names.map((name): [string, Schema] => [name, child]);
  });
  const others = typeof rest === "object" ? { "*": rest } : {};
  return [...Object.entries({ ...properties, ...others }), ...patterned];
}

function takesChoice(form: Schema, choice: unknown): boolean {
  if (form.enum) return form.enum.includes(choice);
  return typesOf(form).includes(typeof choice) && new RegExp(form.pattern ?? "").test(String(choice));
}

function compare(theirs: Schema, candidates: Schema[], path: string[]): Difference[] {
  const ours = candidates.flatMap(formsOf);
  const name = path.join(".");
  if (ours.length === 0) return [{ name, kind: "unknown key" }];
  if (ours.some(takesAnything)) return [];
  const ourTypes = ours.flatMap(typesOf).map((type) => (type === "integer" ? "number" : type));
  return formsOf(theirs).flatMap((form) => {
    // A null is a key that is not set, everywhere.
    const types = typesOf(form).filter((type) => type !== "null");
    const lacking = types.filter((type) => !ourTypes.includes(type === "integer" ? "number" : type));
    if (lacking.length > 0) return lacking.map((type) => ({ name, kind: `cannot be of type ${type}` }));
    const choices = (form.enum ?? form.case_insensitive_enum ?? []).filter((choice) => choice !== null);
    const valuesAt = (key: string) => ours.flatMap((one) => one.properties?.[key] ?? otherValues(one));
    return [
      ...choices
        .filter((choice) => !ours.some((one) => takesChoice(one, choice)))
        .map((choice) => ({ name: `${name}: ${choice}`, kind: "unknown choice" })),
      ...keysOf(form).flatMap(([key, child]) => compare(child, valuesAt(key), [...path, key])),
      ...(form.items
        ? compare(
            form.items,
            ours.flatMap((one) => one.items ?? []),
            path,
          )
        : []),
    ];
  });
}
