import { Hono } from "hono";
import * as z from "zod";
import type { GpuQuery, PlanBody } from "../../protocol/planning.ts";
import type { ApiEnv } from "../dispatch.ts";
import { listGpus } from "../gpus.ts";
import { configSchema, readBody, taskSchema } from "../input.ts";
import { plan } from "../plan.ts";

const planBody: z.ZodType<PlanBody> = z.strictObject({
  task: taskSchema,
  config: configSchema,
  clouds: z.array(z.string()).min(1).optional(),
});

const gpuQuery: z.ZodType<GpuQuery> = z.strictObject({
  accelerator: z.string().optional(),
  infra: z.string().optional(),
  all_regions: z.boolean().optional(),
  config: configSchema,
});

export function planningRoutes() {
  return new Hono<ApiEnv>()
    .post("/plan", async (c) => c.json(await plan(c.var.visit, await readBody(c, planBody))))
    .post("/gpus", async (c) => c.json(await listGpus(c.var.visit, await readBody(c, gpuQuery))));
}
