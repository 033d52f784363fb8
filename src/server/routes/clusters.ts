import * as z from "zod";
import { isManaged } from "../../clusters/managed.ts";
import { jobOfCluster } from "../../jobs/names.ts";
import type { RequestBodies, RequestKind, StatusReport } from "../../protocol/api.ts";
import { replicaOfCluster } from "../../serve/names.ts";
import { mayChange } from "../../state/owners.ts";
import { checkClusterName } from "../../task/names.ts";
import { assertMayEnter } from "../access/confine.ts";
import { assertNameIsNotReserved, assertOwnsCluster, isListed, listedOwner } from "../access/ownership.ts";
import { launchPreviewBody, query, REQUEST_BODIES } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Parts } from "../parts.ts";
import { ORDERS } from "../submissions/orders.ts";
import { previewLaunch } from "../submissions/preview.ts";
import { clusterView, requestView } from "../views/clusters.ts";
import { explain } from "../views/explain.ts";
import type { ShownCluster } from "../views/overview.ts";
import { select } from "../views/selection.ts";
import { serviceStatus } from "../views/services.ts";
import type { Visit } from "../visit.ts";
import { orphanWarnings } from "./sweep.ts";

const statusQuery = z.strictObject({
  names: query.list,
  all_users: query.flag,
  refresh: query.flag,
  verbose: query.flag,
});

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
    handle: ({ visit, query }) => statusReport(visit, query),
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
    path: "/clusters/:name/launch/preview",
    summary: "Say what a launch would do",
    access: "user",
    isQuiet: true,
    spends: "cluster",
    body: launchPreviewBody,
    reply: { json: "LaunchPreview" },
    async handle({ visit, params, body }) {
      await assertMayAsk(visit, "launch", params.name);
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
    spends: kind === "launch" || kind === "start" ? "cluster" : undefined,
    body: REQUEST_BODIES[kind] as z.ZodType<RequestBodies[Kind]>,
    reply: { json: "AcceptedRequest", status: 202 },
    async handle({ visit, params: { name: clusterName }, body }) {
      const { caller, settings } = visit;
      await assertMayAsk(visit, kind, clusterName);
      const { order, warnings } = await ORDERS[kind](body, visit, clusterName);
      const about = {
        id: body.request_id,
        clusterName,
        user: caller.user,
        role: caller.role,
        command: body.command ?? null,
      };
      const submit = () => visit.clusters.submit({ ...about, order });
      const launches = order.kind === "launch" ? [order] : [];
      const tasks = launches.map(({ task }) => task);
      const use = { actor: caller, command: about.command, shared: settings.shared_volumes };
      const request = await visit.buckets.admit(launches, use, () => visit.volumes.admit(tasks, use, submit));
      return { ...requestView(request), warnings };
    },
  });
}

/** Refuses before anything is planned or recorded. The cluster's queue, and then its loop, look again. */
async function assertMayAsk(visit: Visit, kind: RequestKind, name: string): Promise<void> {
  if (kind === "launch") checkClusterName(name);
  const cluster = await visit.world.store.cluster(name);
  if (cluster) assertOwnsCluster(visit.caller, cluster);
  else if (kind === "launch") await assertNameIsNotReserved(visit, name);
  if (kind !== "stop" && kind !== "down") assertMayEnter(visit, cluster);
}

async function statusReport(visit: Visit, asked: z.infer<typeof statusQuery>): Promise<StatusReport> {
  const { caller, overview, serving } = visit;
  const choose = async () =>
    select(caller, await listable(visit, asked.names), asked, ({ record }) => record);
  await visit.caughtUp;
  const first = await choose();
  if (asked.refresh) await visit.clusters.refresh(first.chosen.map(({ record }) => record.name));
  const { chosen } = asked.refresh ? await choose() : first;
  // A task's `envs`, scripts and config often hold what should have been a secret.
  const show = ({ record, view }: ShownCluster) =>
    asked.verbose && mayChange(caller, record.user)
      ? { ...view, last_creation_yaml: record.creation.yaml }
      : view;
  const owner = listedOwner(caller, asked.all_users);
  const infra = await overview.infra(visit);
  const jobs = await overview.jobs(owner);
  const services = serving.list().filter(({ user }) => isListed(owner, user));
  const orphans = caller.role === "admin" ? orphanWarnings(visit) : [];
  return {
    clusters: chosen.sort((a, b) => b.record.launchedAt - a.record.launchedAt).map(show),
    unmatched: first.unmatched,
    enabled_infra: infra.enabled_infra,
    managed_jobs: jobs.unfinished,
    services: Object.fromEntries(services.map((one) => [one.name, serviceStatus(one)])),
    warnings: [...infra.warnings, ...orphans, ...keptWarnings(jobs.keepingMachines)],
  };
}

/** The cluster of a managed job or a replica answers to its exact name alone, so that no pattern or `--all` reaches it. */
async function listable({ world, aliases, overview }: Parts, names: string[]): Promise<ShownCluster[]> {
  const clusters = [...(await overview.clusters())];
  for (const name of new Set(names.filter((one) => jobOfCluster(one) ?? replicaOfCluster(one)))) {
    const record = await world.store.cluster(name);
    if (!record || !isManaged(record)) continue;
    await aliases.add(record);
    clusters.push({ record, view: await clusterView(world.providers, record) });
  }
  return clusters;
}

/** They cost money, and are in neither the list of clusters nor the count of unfinished jobs. */
function keptWarnings(jobs: number[]): string[] {
  const ids = jobs.join(" ");
  return ids
    ? [
        `Machines of failed jobs are kept for debugging, or to finish their uploads. \`aloft jobs cancel ${ids}\` removes them.`,
      ]
    : [];
}
