// Writes docs/openapi.json from the routes, their zod schemas and the types of their replies. `--print` only prints it.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { createGenerator } from "ts-json-schema-generator";

const root = fileURLToPath(new URL("..", import.meta.url));
const BYTES = { "application/octet-stream": {} };
const DESCRIPTION = `The HTTP API of Aloft's server. Times are Unix seconds, and costs US dollars. Replies may gain keys.
\`x-role\` is the least role that may call an operation: \`public\` needs no token, and \`socket\` is for the server's own machine.`;

const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const json = (schema) => ({ "application/json": { schema } });

async function loadServer() {
  const outfile = join(root, "dist", `.routes.${process.pid}.cjs`);
  const contents = `export * as z from "zod";
    export { ROUTES } from "./src/server/routes/index.ts";
    export { configSchema, taskSchema } from "./src/server/http/input.ts";
    export { API_VERSION } from "./src/protocol/api.ts";`;
  mkdirSync(join(root, "dist"), { recursive: true });
  const options = { bundle: true, platform: "node", packages: "external", logLevel: "error" };
  await build({ stdin: { contents, resolveDir: root }, outfile, ...options });
  try {
    return createRequire(import.meta.url)(outfile);
  } finally {
    rmSync(outfile);
  }
}

function replySchemas() {
  const config = { path: join(root, "src/protocol/replies.ts"), tsconfig: join(root, "tsconfig.json") };
  const generator = createGenerator({
    ...config,
    skipTypeCheck: true,
    additionalProperties: true,
    jsDoc: "extended",
  });
  try {
    const { Replies: _, ...schemas } = generator.createSchema("Replies").definitions;
    return schemas;
  } catch (error) {
    // As it is thrown, it prints as a whole syntax tree.
    throw new Error(`${error.message}, in ${error.diagnostic?.file?.fileName}`);
  }
}

const { z, ROUTES, configSchema, taskSchema, API_VERSION } = await loadServer();
const schemas = replySchemas();
z.globalRegistry.add(taskSchema, { id: "TaskSubmission" });
z.globalRegistry.add(configSchema, { id: "ConfigSubmission" });

/** Moves what has a name among the document's own schemas. */
function fromZod(schema, io) {
  const { $schema: _, $defs = {}, ...converted } = z.toJSONSchema(schema, { io, unrepresentable: "any" });
  for (const [name, { id: _id, ...named }] of Object.entries($defs)) schemas[name] = named;
  return converted;
}

function parametersOf({ id, path, query }) {
  const inPath = [...path.matchAll(/:(\w+)/g)].map(([, name]) => ({
    name,
    in: "path",
    required: true,
    schema: { type: "string" },
  }));
  const inQuery = Object.entries(query?.shape ?? {}).map(([name, field]) => {
    // What is read from the text is what a client means by it.
    const schema = fromZod(field, "output");
    if (!(schema.items ?? schema).type)
      throw new Error(`The type of ${id}'s parameter ${name} cannot be told. Pipe it into a plain schema.`);
    return { name, in: "query", required: !field.safeParse(undefined).success, schema };
  });
  return [...inPath, ...inQuery];
}

function successOf({ reply }) {
  if (reply === "tunnel")
    return { 101: { description: "A WebSocket, whose binary messages are the connection's bytes" } };
  if (reply === "bytes") return { 200: { description: "Bytes", content: BYTES } };
  if (reply === "text") return { 200: { description: "Text", content: { "text/plain": {} } } };
  if (reply === "document")
    return { 200: { description: "A JSON document", content: json({ type: "object" }) } };
  if (reply.lines) {
    const content = { "application/x-ndjson": { schema: ref(reply.lines) } };
    return { 200: { description: "One such JSON object on each line", content } };
  }
  const schema = reply.json.endsWith("[]")
    ? { type: "array", items: ref(reply.json.slice(0, -2)) }
    : ref(reply.json);
  const description = reply.status === 202 ? "Accepted. The server carries it through" : "Done";
  return { [reply.status ?? 200]: { description, content: json(schema) } };
}

function operationOf(route) {
  const { id, summary, access, body } = route;
  const parameters = parametersOf(route);
  return {
    operationId: id,
    summary: summary.replace(/\.$/, ""),
    "x-role": access,
    security: access === "public" || access === "socket" ? [] : undefined,
    parameters: parameters.length > 0 ? parameters : undefined,
    requestBody: body && { required: true, content: json(fromZod(body, "input")) },
    responses: { ...successOf(route), default: { $ref: "#/components/responses/Refusal" } },
  };
}

const paths = {};
for (const route of ROUTES) {
  const path = `/api${route.path.replace(/:(\w+)/g, "{$1}")}`;
  paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(route) };
}
const sorted = (object) => Object.fromEntries(Object.entries(object).sort(([a], [b]) => (a < b ? -1 : 1)));
const refusal = { type: "object", properties: { error: ref("Failure") }, required: ["error"] };
const document = {
  openapi: "3.1.0",
  info: {
    title: "Aloft",
    version: String(API_VERSION),
    description: DESCRIPTION,
    license: { name: "Apache-2.0", identifier: "Apache-2.0" },
  },
  security: [{ token: [] }],
  paths: sorted(paths),
  components: {
    securitySchemes: { token: { type: "http", scheme: "bearer" } },
    responses: { Refusal: { description: "What went wrong, and what to do next", content: json(refusal) } },
    schemas: sorted(schemas),
  },
};

const text = `${JSON.stringify(document, null, 2).replace(/"#\/(definitions|\$defs)\//g, '"#/components/schemas/')}\n`;
if (process.argv.includes("--print")) process.stdout.write(text);
else writeFileSync(join(root, "docs/openapi.json"), text);
