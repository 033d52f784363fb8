import * as z from "zod";
import type { GpuQuery, PlanBody } from "../../protocol/planning.ts";
import { configSchema, taskSchema } from "../http/input.ts";
import { route } from "../http/route.ts";
import { plan } from "../submissions/plan.ts";
import { listGpus } from "../views/gpus.ts";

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

export const planningRoutes = [
  route({
    id: "planTask",
    method: "POST",
    path: "/plan",
    summary: "Say where a task would run, and at what price",
    access: "viewer",
    isQuiet: true,
    body: planBody,
    reply: { json: "PlanReport" },
    handle: ({ visit, body }) => plan(visit, body),
  }),
  route({
    id: "listGpus",
    method: "POST",
    path: "/gpus",
    summary: "List accelerators and their prices",
    access: "viewer",
    isQuiet: true,
    body: gpuQuery,
    reply: { json: "GpuReport" },
    handle: ({ visit, body }) => listGpus(visit, body),
  }),
];
