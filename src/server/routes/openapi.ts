import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { route } from "../http/route.ts";

export const openApiRoutes = [
  route({
    id: "getOpenApi",
    method: "GET",
    path: "/openapi.json",
    summary: "Give this document",
    access: "viewer",
    reply: "document",
    async handle({ outgoing }) {
      const document = await readFile(join(__dirname, "openapi.json"));
      outgoing.writeHead(200, { "content-type": "application/json" }).end(document);
    },
  }),
];
