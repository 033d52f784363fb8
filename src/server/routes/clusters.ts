import picomatch from "picomatch";
import * as z from "zod";
import { settlesWithin } from "../../base/async.ts";
import { isManaged } from "../../clusters/managed.ts";
import { enabledPlaces } from "../../clusters/survey.ts";
import { jobOfCluster } from "../../jobs/names.ts";
import type { RequestBodies, RequestKind, StatusReport } from "../../protocol/api.ts";
import { summarize, toFailure } from "../../protocol/failure.ts";
import { replicaOfCluster } from "../../serve/names.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { checkClusterName } from "../../task/names.ts";
import { explain } from "../explain.ts";
import { previewBody, query, REQUEST_BODIES } from "../input.ts";
import { ORDERS } from "../orders.ts";
import { previewLaunch } from "../preview.ts";
import { route } from "../route.ts";
import { serviceStatus } from "../service-views.ts";
import type { Services } from "../services.ts";
import { settingsFor } from "../settings.ts";
import { clusterView, requestView } from "../views.ts";
import type { Visit } from "../visit.ts";
import { orphanWarnings } from "./spending.ts";

const AUTODOWN_CATCH_UP_MS = 5000;
const statusQuery = z.object({ names: query.list, refresh: query.flag, verbose: query.flag });

const SUMMARIES: Record<RequestKind, string> = {
  launch: "Launch a cluster, or reuse it, and run a task on it",
  exec: "Run a task on a cluster that is up",
  start: "Start a stopped cluster",
  stop: "Stop a cluster, keeping its disks",
  down: "Remove a cluster and its disks",
  autostop: "Set or cancel a cluster's autostop",
};

export const clusterRoutes = [
  route({
    id: "listClusters",
    method: "GET",
    path: "/clusters",
    summary: "List clusters, and count unfinished jobs and services",
    access: "viewer",
    query: statusQuery,
    reply: { json: "StatusReport" },
    async handle({ visit, query: { names, refresh, verbose = false } }) {
      await visit.caughtUp;
      const first = select(await listable(visit, names), names);
      if (refresh) await visit.clusters.refresh(first.chosen.map(({ name }) => name));
      const chosen = refresh ? select(await listable(visit, names), names).chosen : first.chosen;
      const newestFirst = chosen.sort((a, b) => b.launchedAt - a.launchedAt);
      const clusters = await Promise.all(
        newestFirst.map((cluster) => clusterView(visit.world.providers, cluster, verbose)),
      );
      const infra = await describeInfra(visit);
      return {
        clusters,
        unmatched: first.unmatched,
        enabled_infra: infra.enabled_infra,
        managed_jobs: await visit.jobs.count({ skip_finished: true }),
        services: Object.fromEntries(visit.serving.list().map((one) => [one.name, serviceStatus(one)])),
        warnings: [...infra.warnings, ...orphanWarnings(visit), ...(await keptWarnings(visit))],
      };
    },
  }),
  route({
    id: "explainCluster",
    method: "GET",
    path: "/clusters/:name/why",
    summary: "Give a cluster's timeline, and what it waits for",
    access: "viewer",
    reply: { json: "Explanation" },
    async handle({ visit, params }) {
      await visit.caughtUp;
      return explain(visit, params.name);
    },
  }),
  route({
    id: "previewLaunch",
    method: "POST",
    path: "/clusters/:name/preview",
    summary: "Say what a launch would do",
    access: "user",
    spends: true,
    body: previewBody,
    reply: { json: "LaunchPreview" },
    handle({ visit, params, body }) {
      checkClusterName(params.name);
      return previewLaunch(visit, params.name, body);
    },
  }),
  ...(Object.keys(SUMMARIES) as RequestKind[]).map(requestRoute),
];

function requestRoute<Kind extends RequestKind>(kind: Kind) {
  return route({
    id: `${kind}Cluster`,
    method: "POST",
    path: `/clusters/:name/${kind as RequestKind}`,
    summary: SUMMARIES[kind],
    access: "user",
    spends: kind === "launch" || kind === "start",
    body: REQUEST_BODIES[kind] as z.ZodType<RequestBodies[Kind]>,
    reply: { json: "AcceptedRequest", status: 202 },
    async handle({ visit, params: { name: clusterName }, body }) {
      if (kind === "launch") checkClusterName(clusterName);
      const { order, warnings } = await ORDERS[kind](body, visit, clusterName);
      const about = {
        id: body.request_id,
        clusterName,
        user: visit.caller.user,
        command: body.command ?? null,
      };
      const submit = () => visit.clusters.submit({ ...about, order });
      const launches = order.kind === "launch" ? [order] : [];
      const tasks = launches.map(({ task }) => task);
      const request = await visit.buckets.admit(launches, about.command, () =>
        visit.volumes.admit(tasks, about.command, submit),
      );
      return { ...requestView(request), warnings };
    },
  });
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
