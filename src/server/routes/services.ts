import { readFileSync } from "node:fs";
import { Hono } from "hono";
import * as z from "zod";
import { balancerFiles } from "../../balancer/files.ts";
import { ifExists } from "../../base/errors.ts";
import {
  type ServiceDownBody,
  type ServiceReport,
  type ServiceUpdateBody,
  UPDATE_MODES,
} from "../../protocol/services.ts";
import { noSuchService } from "../../serve/serving.ts";
import type { ApiEnv } from "../dispatch.ts";
import { checked, previewBody, query, readBody, readQuery, workFields } from "../input.ts";
import { whenClientLeaves } from "../responses.ts";
import { previewService, submitService } from "../service-submission.ts";
import { explainService, serviceView } from "../service-views.ts";
import type { Services } from "../services.ts";
import { matchNames } from "./clusters.ts";

const BODIES: Record<"up" | "update", z.ZodType<ServiceUpdateBody>> = {
  up: z.strictObject(workFields),
  update: z.strictObject({ ...workFields, mode: z.enum(UPDATE_MODES).optional() }),
};
const downBody: z.ZodType<ServiceDownBody> = z.strictObject({
  replica_id: z.int().min(1).optional(),
  purge: z.boolean().optional(),
  async: z.boolean().optional(),
});
const listQuery = z.object({ names: query.list });
const replicaId = z.coerce.number().int().min(1);

export function serviceRoutes(services: Services) {
  const { serving, serviceFolders, home } = services;
  const idOf = (name: string) => {
    const service = serving.find(name);
    if (!service) throw noSuchService(name);
    return service.id;
  };
  const logAt = (path: string) => new Uint8Array(ifExists(() => readFileSync(path)) ?? []);

  const routes = new Hono<ApiEnv>()
    .get("/services", (c) => {
      const { chosen, unmatched } = matchNames(
        serving.list(),
        readQuery(c, listQuery).names,
        ({ name }) => name,
      );
      const views = chosen.map((service) => serviceView(services, service));
      return c.json({ services: views, unmatched } satisfies ServiceReport);
    })
    .get("/services/:name/why", async (c) => c.json(await explainService(services, c.req.param("name"))))
    .get("/services/:name/replicas/:id/log", (c) => {
      const replica = checked(replicaId, c.req.param("id"));
      return c.body(logAt(serviceFolders.logPath(idOf(c.req.param("name")), replica)));
    })
    .get("/services/:name/balancer/log", (c) =>
      c.body(logAt(balancerFiles(home, idOf(c.req.param("name"))).log)),
    )
    .post("/services/:name/down", async (c) =>
      c.json(await serving.down(c.req.param("name"), await readBody(c, downBody))),
    );

  for (const kind of ["up", "update"] as const) {
    routes.post(`/services/:name/${kind}/preview`, async (c) => {
      const intent = { name: c.req.param("name"), kind };
      return c.json(await previewService(c.var.visit, intent, await readBody(c, previewBody)));
    });
    routes.post(`/services/:name/${kind}`, async (c) => {
      const intent = { name: c.req.param("name"), kind };
      const body = await readBody(c, BODIES[kind]);
      return c.json(await submitService(c.var.visit, intent, body, whenClientLeaves(c.env.outgoing)), 202);
    });
  }
  return routes;
}
