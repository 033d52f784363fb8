import { readFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import * as z from "zod";
import { balancerFiles } from "../../balancer/files.ts";
import { ifExists } from "../../base/errors.ts";
import { type ServiceDownBody, type ServiceUpdateBody, UPDATE_MODES } from "../../protocol/services.ts";
import { noSuchService } from "../../serve/serving.ts";
import { assertMayUpdate } from "../access/confine.ts";
import { previewBody, query, wholeNumber, workFields } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Parts } from "../parts.ts";
import { type Intent, previewService, submitService } from "../submissions/services.ts";
import { select } from "../views/selection.ts";
import { explainService, serviceView } from "../views/services.ts";
import type { Visit } from "../visit.ts";

const BODIES: Record<"up" | "update", z.ZodType<ServiceUpdateBody>> = {
  up: z.strictObject(workFields),
  update: z.strictObject({ ...workFields, mode: z.enum(UPDATE_MODES).optional() }),
};
const downBody: z.ZodType<ServiceDownBody> = z.strictObject({
  replica_id: z.int().min(1).optional(),
  purge: z.boolean().optional(),
  async: z.boolean().optional(),
});
const listQuery = z.strictObject({ names: query.list, all_users: query.flag });

const SUMMARIES = { up: "Bring a service up", update: "Give a service a new version" };

function idOf({ serving }: Parts, name: string): string {
  const service = serving.find(name);
  if (!service) throw noSuchService(name);
  return service.id;
}

function sendLog(path: string, outgoing: ServerResponse): void {
  const bytes = ifExists(() => readFileSync(path));
  outgoing.writeHead(200, { "content-type": "application/octet-stream" }).end(bytes);
}

export const serviceRoutes = [
  route({
    id: "listServices",
    method: "GET",
    path: "/services",
    summary: "List services and their replicas",
    access: "viewer",
    query: listQuery,
    reply: { json: "ServiceReport" },
    handle({ visit, query }) {
      const { chosen, unmatched } = select(visit.caller, visit.serving.list(), query, (service) => service);
      return { services: chosen.map((service) => serviceView(visit, service)), unmatched };
    },
  }),
  route({
    id: "explainService",
    method: "GET",
    path: "/services/:name/why",
    summary: "Give a service's timeline, and what it waits for",
    access: "viewer",
    reply: { json: "ServiceExplanation" },
    handle: ({ visit, params }) => explainService(visit, params.name),
  }),
  route({
    id: "readReplicaLog",
    method: "GET",
    path: "/services/:name/replicas/:id/log",
    summary: "Read the log that the server has kept of a replica",
    access: "viewer",
    reply: "bytes",
    handle({ visit, params, outgoing }) {
      sendLog(
        visit.serviceFolders.logPath(idOf(visit, params.name), wholeNumber("A replica's id", params.id)),
        outgoing,
      );
    },
  }),
  route({
    id: "readBalancerLog",
    method: "GET",
    path: "/services/:name/balancer/log",
    summary: "Read the log of a service's load balancer",
    access: "viewer",
    reply: "bytes",
    handle: ({ visit, params, outgoing }) =>
      sendLog(balancerFiles(visit.home, idOf(visit, params.name)).log, outgoing),
  }),
  route({
    id: "downService",
    method: "POST",
    path: "/services/:name/down",
    summary: "Remove a service, or one of its replicas",
    access: "user",
    body: downBody,
    reply: { json: "ServiceRemoved" },
    handle: ({ visit, params, body }) => visit.serving.down(params.name, body, visit.caller),
  }),
  ...versionRoutes("up"),
  ...versionRoutes("update"),
];

function permitted(visit: Visit, intent: Intent): Intent {
  visit.serving.assertMayChange(intent.name, visit.caller);
  const service = visit.serving.find(intent.name);
  if (service && intent.kind === "update") assertMayUpdate(visit, service);
  return intent;
}

function versionRoutes(kind: "up" | "update") {
  return [
    route({
      id: kind === "up" ? "previewServiceUp" : "previewServiceUpdate",
      method: "POST",
      path: `/services/:name/${kind}/preview`,
      summary: `Say what \`serve ${kind}\` would do`,
      access: "user",
      isQuiet: true,
      spends: "service",
      body: previewBody,
      reply: { json: "ServicePreview" },
      handle: ({ visit, params: { name }, body }) =>
        previewService(visit, permitted(visit, { name, kind }), body),
    }),
    route({
      id: `${kind}Service`,
      method: "POST",
      path: `/services/:name/${kind}`,
      summary: SUMMARIES[kind],
      access: "user",
      spends: "service",
      body: BODIES[kind],
      reply: { json: "AcceptedService", status: 202 },
      handle: ({ visit, params: { name }, body, signal }) =>
        submitService(visit, permitted(visit, { name, kind }), body, signal),
    }),
  ];
}
