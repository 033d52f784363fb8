import { Hono } from "hono";
import picomatch from "picomatch";
import * as z from "zod";
import { settlesWithin } from "../../base/async.ts";
import { isManaged } from "../../clusters/managed.ts";
import { enabledPlaces } from "../../clusters/survey.ts";
import { jobOfCluster } from "../../jobs/names.ts";
import type { AcceptedRequest, RequestKind, StatusReport } from "../../protocol/api.ts";
import { summarize, toFailure } from "../../protocol/failure.ts";
import { replicaOfCluster } from "../../serve/names.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { checkClusterName } from "../../task/names.ts";
import type { ApiEnv } from "../dispatch.ts";
import { explain } from "../explain.ts";
import { previewBody, query, REQUEST_BODIES, readBody, readQuery } from "../input.ts";
import { ORDERS } from "../orders.ts";
import { previewLaunch } from "../preview.ts";
import { serviceStatus } from "../service-views.ts";
import type { Services } from "../services.ts";
import { settingsFor } from "../settings.ts";
import { clusterView, requestView } from "../views.ts";
import type { Visit } from "../visit.ts";
import { orphanWarnings } from "./spending.ts";

/** How long the first `status` after a restart waits to learn of autostops that fired meanwhile. */
const CATCH_UP_MS = 3000;
const AUTODOWN_CATCH_UP_MS = 5000;
const statusQuery = z.object({ names: query.list, refresh: query.flag, verbose: query.flag });

export function clusterRoutes(services: Services) {
  const { providers } = services.world;
  const caughtUp = settlesWithin(services.caughtUp, CATCH_UP_MS);
  const routes = new Hono<ApiEnv>()
    .get("/clusters", async (c) => {
      const { names, refresh, verbose = false } = readQuery(c, statusQuery);
      await caughtUp;
      const first = select(await listable(services, names), names);
      if (refresh) await services.clusters.refresh(first.chosen.map(({ name }) => name));
      const chosen = refresh ? select(await listable(services, names), names).chosen : first.chosen;
      const newestFirst = chosen.sort((a, b) => b.launchedAt - a.launchedAt);
      const clusters = await Promise.all(
        newestFirst.map((cluster) => clusterView(providers, cluster, verbose)),
      );
      const infra = await describeInfra(c.var.visit);
      return c.json({
        clusters,
        unmatched: first.unmatched,
        enabled_infra: infra.enabled_infra,
        managed_jobs: await services.jobs.count({ skip_finished: true }),
        services: Object.fromEntries(services.serving.list().map((one) => [one.name, serviceStatus(one)])),
        warnings: [...infra.warnings, ...orphanWarnings(services), ...(await keptWarnings(services))],
      } satisfies StatusReport);
    })
    .get("/clusters/:name/why", async (c) => {
      await caughtUp;
      return c.json(await explain(services, c.req.param("name")));
    })
    .post("/clusters/:name/preview", async (c) => {
      checkClusterName(c.req.param("name"));
      return c.json(await previewLaunch(c.var.visit, c.req.param("name"), await readBody(c, previewBody)));
    });

  function accept<Kind extends RequestKind>(kind: Kind): void {
    routes.post(`/clusters/:name/${kind as RequestKind}`, async (c) => {
      const clusterName = c.req.param("name");
      if (kind === "launch") checkClusterName(clusterName);
      const body = await readBody(c, REQUEST_BODIES[kind]);
      const { order, warnings } = await ORDERS[kind](body, c.var.visit, clusterName);
      const about = {
        id: body.request_id,
        clusterName,
        user: c.var.visit.caller.user,
        command: body.command ?? null,
      };
      const submit = () => services.clusters.submit({ ...about, order });
      const launches = order.kind === "launch" ? [order] : [];
      const tasks = launches.map(({ task }) => task);
      const request = await services.buckets.admit(launches, about.command, () =>
        services.volumes.admit(tasks, about.command, submit),
      );
      return c.json({ ...requestView(request), warnings } satisfies AcceptedRequest, 202);
    });
  }
  for (const kind of Object.keys(ORDERS)) accept(kind as RequestKind);
  return routes;
}

/** The cluster of a managed job or a replica answers to its exact name alone, so that no pattern or `--all` reaches it. */
async function listable({ world, aliases }: Services, names: string[]): Promise<ClusterRecord[]> {
  const clusters = await world.store.clusters({ managed: false });
  for (const name of new Set(names.filter((one) => jobOfCluster(one) ?? replicaOfCluster(one)))) {
    const cluster = await world.store.cluster(name);
    if (!cluster || !isManaged(cluster)) continue;
    await aliases.add(cluster);
    clusters.push(cluster);
  }
  return clusters;
}

const select = (all: ClusterRecord[], patterns: string[]) => matchNames(all, patterns, ({ name }) => name);

/** With no patterns, all are chosen. */
export function matchNames<Item>(all: Item[], patterns: string[], nameOf: (item: Item) => string) {
  const matchers = patterns.map(matcherOf);
  const isChosen = (item: Item) => matchers.some((matches) => matches(nameOf(item)));
  return {
    chosen: patterns.length === 0 ? all : all.filter(isChosen),
    unmatched: patterns.filter((_, index) => !all.some((item) => matchers[index]?.(nameOf(item)))),
  };
}

/** An autodown frees what its cluster used, and may not have been seen yet. */
export async function noticeAutodowns(
  { world, clusters }: Services,
  matters: (cluster: ClusterRecord) => boolean,
): Promise<void> {
  const all = await world.store.clusters({ managed: false });
  const mayBeGone = all.filter((cluster) => cluster.autostop?.down && matters(cluster));
  await settlesWithin(clusters.refresh(mayBeGone.map(({ name }) => name)), AUTODOWN_CATCH_UP_MS);
}

/** `*`, `?` and `[…]` alone: a pattern decides what `down` removes, so it must mean nothing unexpected. */
export function matcherOf(pattern: string): (name: string) => boolean {
  const isGlob = /[*?[]/.test(pattern) && /^[\w.*?[\]^!-]+$/.test(pattern);
  return isGlob ? picomatch(pattern.replaceAll("[!", "[^"), { nonegate: true }) : (name) => name === pattern;
}

/** A broken config file is a warning here, since the user must still be able to see what is running. */
async function describeInfra(services: Visit): Promise<Pick<StatusReport, "enabled_infra" | "warnings">> {
  try {
    const { config, warnings } = await settingsFor(services);
    return {
      enabled_infra: [...(await enabledPlaces(services.world.providers, config)).values()].flat(),
      warnings,
    };
  } catch (error) {
    return { enabled_infra: [], warnings: [summarize(toFailure(error))] };
  }
}

/** They cost money, and are in neither the list of clusters nor the count of unfinished jobs. */
async function keptWarnings({ jobs }: Services): Promise<string[]> {
  const ids = (await jobs.keepingMachines()).join(" ");
  return ids
    ? [
        `Machines of failed jobs are kept for debugging, or to finish their uploads. \`aloft jobs cancel ${ids}\` removes them.`,
      ]
    : [];
}
