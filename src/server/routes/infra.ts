import { Hono } from "hono";
import * as z from "zod";
import { BUILD } from "../../base/build.ts";
import { isAllowed } from "../../clusters/survey.ts";
import type { Config } from "../../config/load.ts";
import { API_VERSION, type CheckReport, type InfraCheck, type ServerInfo } from "../../protocol/api.ts";
import { type Failure, failure, toFailure } from "../../protocol/failure.ts";
import type { Providers } from "../../providers/registry.ts";
import { CLOUDS, findCloud } from "../../task/clouds.ts";
import type { ApiEnv } from "../dispatch.ts";
import { configSchema, readBody } from "../input.ts";
import type { Services } from "../services.ts";
import { settingsFor } from "../settings.ts";
import { STORE_CLOUDS, withStores } from "../store-check.ts";

const CHECKED = [...new Set([...CLOUDS, ...STORE_CLOUDS])];
const checkBody = z.strictObject({ infra: z.array(z.string()).default([]), config: configSchema });

export function infraRoutes(services: Services) {
  const { providers, storage } = services.world;
  const health = {
    status: "healthy",
    version: BUILD.version,
    commit: BUILD.id,
    api_version: API_VERSION,
  } as const;
  return new Hono<ApiEnv>()
    .get("/health", (c) => c.json(health))
    .get("/info", (c) =>
      c.json({ ...health, pid: process.pid, user: c.var.visit.caller.user } satisfies ServerInfo),
    )
    .post("/check", async (c) => {
      const body = await readBody(c, checkBody);
      const { config, warnings } = await settingsFor(c.var.visit, body.config);
      const named = new Set(body.infra.map(cloudOf));
      const clouds =
        named.size > 0
          ? [...named].filter((name) => findCloud(name))
          : providers.registrations.map(({ name }) => name);
      const machines = await Promise.all(clouds.map((cloud) => check(providers, cloud, config)));
      const infra = withStores(storage, config, machines, named);
      return c.json({ infra, warnings } satisfies CheckReport);
    });
}

function cloudOf(infra: string): string {
  const cloud = findCloud(infra.split("/")[0] ?? "", CHECKED);
  if (cloud) return cloud;
  throw failure("invalid_request", `There is no infrastructure named ${infra}.`, {
    next: `Known: ${CHECKED.join(", ")}.`,
  });
}

async function check(providers: Providers, cloud: string, config: Config): Promise<InfraCheck> {
  const about = { cloud, display_name: providers.displayName(cloud) };
  const disabled = (reason: Failure) => ({
    ...about,
    enabled: false,
    capabilities: [],
    found: [],
    failures: [reason],
  });
  if (!isAllowed(config, cloud)) {
    return disabled({ class: "infeasible", message: "It is not among the `allowed_clouds` of your config." });
  }
  try {
    const result = await (await providers.get(cloud)).check(config);
    return { ...about, ...result, capabilities: result.enabled ? ["compute"] : [] };
  } catch (error) {
    return disabled(toFailure(error));
  }
}
