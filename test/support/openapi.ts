import { readFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect } from "vitest";

export const DOCUMENT_TEXT = readFileSync(new URL("../../docs/openapi.json", import.meta.url), "utf8");
export const DOCUMENT = JSON.parse(DOCUMENT_TEXT);

/** Each with its `method` and `path`. */
export const OPERATIONS = Object.entries(DOCUMENT.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({
    ...operation,
    path,
    method: method.toUpperCase(),
  })),
);

/** The document lets replies gain keys. Here a key that it does not list is a fault. */
const components = JSON.parse(JSON.stringify(DOCUMENT.components), (_, value) =>
  value?.type === "object" && value.properties ? { additionalProperties: false, ...value } : value,
);
const ajv = new Ajv2020({ strict: false, validateFormats: false });
const validators = new Map();

export function expectToFit(schema, value, label) {
  if (!validators.has(schema)) validators.set(schema, ajv.compile({ ...schema, components }));
  const validate = validators.get(schema);
  expect(validate(value) ? [] : validate.errors, label).toEqual([]);
}

/** `reply` is as `team().call` gives it. */
export function expectAsDocumented(operation, { status, headers, text }) {
  const { content } = status < 400 ? (operation.responses[status] ?? {}) : components.responses.Refusal;
  const type = headers.get("content-type")?.split(";")[0];
  const label = `${operation.operationId}: ${status} ${type}`;
  if (text === "" && content && !content["application/json"]) return;
  expect(Object.keys(content ?? {}), label).toContain(type);
  const { schema } = content[type];
  if (!schema) return;
  const documents = type === "application/json" ? [text] : text.split("\n").filter(Boolean);
  for (const document of documents) expectToFit(schema, JSON.parse(document), label);
}
