import * as z from "zod";
import { BUILD } from "../../base/build.ts";
import { isAllowed, whyClosed } from "../../clusters/survey.ts";
import type { Config } from "../../config/load.ts";
import { API_VERSION, type InfraCheck } from "../../protocol/api.ts";
import { type Failure, failure, toFailure } from "../../protocol/failure.ts";
import type { Providers } from "../../providers/registry.ts";
import { CLOUDS, findCloud } from "../../task/clouds.ts";
import { configSchema } from "../http/input.ts";
import { route } from "../http/route.ts";
import { settingsFor } from "../settings.ts";
import { STORE_CLOUDS, withStores } from "../views/store-check.ts";

const CHECKED = [...new Set([...CLOUDS, ...STORE_CLOUDS])];
const checkBody = z.strictObject({ infra: z.array(z.string()).default([]), config: configSchema });

const HEALTH = {
  status: "healthy",
  version: BUILD.version,
  commit: BUILD.id,
  api_version: API_VERSION,
} as const;

export const infraRoutes = [
  route({
    id: "getInfo",
    method: "GET",
    path: "/info",
    summary: "Describe the server, and who the caller is to it",
    access: "viewer",
    reply: { json: "ServerInfo" },
    handle: ({ visit: { caller } }) => ({
      ...HEALTH,
      pid: process.pid,
      user: { id: caller.user.id, name: caller.user.name },
      role: caller.role,
    }),
  }),
  route({
    id: "checkInfra",
    method: "POST",
    path: "/check",
    summary: "Check which infrastructure the server can use",
    access: "viewer",
    isQuiet: true,
    body: checkBody,
    reply: { json: "CheckReport" },
    async handle({ visit, body }) {
      const { providers, storage } = visit.world;
      const { config, warnings } = await settingsFor(visit, body.config);
      const named = new Set(body.infra.map(cloudOf));
      const clouds =
        named.size > 0
          ? [...named].filter((name) => findCloud(name))
          : providers.registrations.map(({ name }) => name);
      const machines = await Promise.all(clouds.map((cloud) => check(providers, cloud, config)));
      return { infra: withStores(storage, config, machines, named), warnings };
    },
  }),
];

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
  const closed = whyClosed(config, cloud);
  if (closed) return disabled(closed);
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
