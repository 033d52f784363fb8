import * as z from "zod";
import { hintsOf } from "../../src/task/document/forms.ts";

export interface Leaf {
  /** `*` is any key of a map, and `[]` an item of a list. */
  path: string[];
  /** Each form that the value may take. */
  forms: z.ZodType[];
}

/** Every place in a schema where a value can be set. */
export function leavesOf(schema: z.ZodType): Leaf[] {
  const leaves = new Map<string, Leaf>();
  const visit = (declared, path: string[]) => {
    const form = declared instanceof z.ZodOptional ? declared.unwrap() : declared;
    if (form instanceof z.ZodUnion) for (const option of form.options) visit(option, path);
    else if (form instanceof z.ZodArray) visit(form.element, [...path, "[]"]);
    else if (form instanceof z.ZodRecord) visit(form.valueType, [...path, "*"]);
    else if (form instanceof z.ZodObject)
      for (const [name, child] of Object.entries(form.shape)) visit(child, [...path, name]);
    else leaves.set(path.join("."), { path, forms: [...(leaves.get(path.join("."))?.forms ?? []), form] });
  };
  visit(schema, []);
  return [...leaves.values()];
}

const TEXTS = [
  "other",
  "/other",
  "http://127.0.0.1:1",
  "7h",
  "64M",
  "nvme:7",
  "10.0.0.7",
  '{"a": 7}',
  "aws",
  "secrets:A",
  "LOCAL_CREDENTIALS",
];

/** Values that a leaf's own schema takes. */
export function samplesOf({ forms }: Leaf): unknown[] {
  return forms.flatMap((form) =>
    [...(hintsOf(form).choices ?? []), true, false, 7, 0, ...TEXTS].filter(
      (value) => form.safeParse(value).success,
    ),
  );
}

/** `base` with `value` at `path`. `keyAt` names the entry of the map that it is given the path of. */
export function withValue(base: unknown, path: string[], value: unknown, keyAt: (path: string) => string) {
  const set = (node, depth: number): unknown => {
    const step = path[depth];
    if (step === undefined) return value;
    if (step === "[]") return [set(Array.isArray(node) ? node[0] : undefined, depth + 1)];
    const key = step === "*" ? keyAt(path.slice(0, depth).join(".")) : step;
    const fields = typeof node === "object" && !Array.isArray(node) ? node : {};
    return { ...fields, [key]: set(fields?.[key], depth + 1) };
  };
  return set(base, 0);
}
