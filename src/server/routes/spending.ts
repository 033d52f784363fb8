import * as z from "zod";
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import { hourlyCostOf, type Orphan } from "../../clusters/sweep.ts";
import { pastCluster } from "../../clusters/usage.ts";
import { toFailure } from "../../protocol/failure.ts";
import { hourlyCostOfMachines } from "../../protocol/offer.ts";
import type { ClusterCost, OrphanInfo, SweepBody } from "../../protocol/spending.ts";
import type { Providers } from "../../providers/registry.ts";
import type { PastCluster } from "../../state/records.ts";
import { configSchema, query } from "../input.ts";
import { isListed, listedOwner } from "../ownership.ts";
import { route } from "../route.ts";
import type { Services } from "../services.ts";
import { settingsFor } from "../settings.ts";
import { acceleratorsOf, dollars } from "../views.ts";

const DAY_MS = 86_400_000;
const DEFAULT_DAYS = 30;
const costQuery = z.object({ days: query.count, all_users: query.flag });
const sweepBody: z.ZodType<SweepBody> = z.strictObject({
  remove: z.array(z.string()).optional(),
  config: configSchema,
});

export const spendingRoutes = [
  route({
    id: "listCosts",
    method: "GET",
    path: "/costs",
    summary: "List what each cluster has cost, present and past",
    access: "viewer",
    query: costQuery,
    reply: { json: "ClusterCost[]" },
    async handle({ visit, query: { days = DEFAULT_DAYS, all_users: allUsers } }) {
      const { store, clock } = visit.world;
      const now = clock.now();
      const owner = listedOwner(visit.caller, allUsers);
      const live = (await store.clusters()).flatMap((cluster) => {
        const soFar = pastCluster(cluster, now);
        return soFar && isListed(owner, soFar.user) ? [costView(soFar, cluster.status)] : [];
      });
      const liveIds = new Set(live.map((cost) => cost.cluster_hash));
      const gone = (await store.pastClusters(days === 0 ? 0 : now - days * DAY_MS))
        .filter(({ id, user }) => !liveIds.has(id) && isListed(owner, user))
        .map((past) => costView(past, "TERMINATED"));
      const newestFirst = (costs: ClusterCost[]) => costs.sort((a, b) => b.launched_at - a.launched_at);
      return [...newestFirst(live), ...newestFirst(gone)];
    },
  }),
  route({
    id: "sweep",
    method: "POST",
    path: "/sweep",
    summary: "Find machines that are on no record, and remove those that are named",
    access: "admin",
    body: sweepBody,
    reply: { json: "SweepReport" },
    async handle({ visit, body, signal }) {
      const { sweeper, volumes, world } = visit;
      const { config, warnings } = await settingsFor(visit, body.config);
      const found = await sweeper.look(config, signal);
      warnings.push(...(await volumes.strays(config)));
      // A removal goes on when its client leaves.
      const unstoppable = new AbortController().signal;
      const orphans = found.orphans.map(async (orphan) => {
        const view = orphanView(world.providers, orphan);
        if (!body.remove?.includes(view.id)) return view;
        return sweeper.remove(orphan, config, unstoppable).then(
          () => ({ ...view, removed: true }),
          (error) => ({ ...view, failure: toFailure(error) }),
        );
      });
      return { orphans: await Promise.all(orphans), failures: found.failures, warnings };
    },
  }),
];

export function orphanWarnings({ sweeper: { orphans } }: Services): string[] {
  if (orphans.length === 0) return [];
  const cost = orphans.reduce((total, orphan) => total + hourlyCostOf(orphan), 0);
  const what = orphans.length === 1 ? "1 cluster that is" : `${orphans.length} clusters that are`;
  const price = cost > 0 ? `, at $${cost.toFixed(2)} an hour` : "";
  return [`Something is left of ${what} no longer on record${price}. Run \`aloft sweep\`.`];
}

function costView(
  { id, name, user, launchedAt, usage, offer, nodes }: PastCluster,
  status: ClusterCost["status"],
): ClusterCost {
  const infra = [offer.cloud, offer.region, offer.zone].filter((part) => part !== null).join("/");
  return {
    name,
    cluster_hash: id,
    status,
    user_name: user.name,
    launched_at: launchedAt / 1000,
    duration: usage.seconds,
    num_nodes: nodes,
    resources: {
      infra,
      instance_type: offer.instanceType,
      accelerators: acceleratorsOf(offer) ?? undefined,
      use_spot: offer.spot,
    },
    resources_str: resourcesLabel(offer, nodes, "short"),
    hourly_cost: dollars(hourlyCostOfMachines(offer, nodes)),
    total_cost: dollars(usage.cost),
  };
}

function orphanView(providers: Providers, orphan: Orphan): OrphanInfo {
  const { allocation, machines } = orphan;
  const stopped = machines?.filter((machine) => machine.state === "stopped").length ?? 0;
  return {
    id: allocation.id,
    cluster_name: allocation.clusterName,
    cluster_name_on_cloud: allocation.nameOnCloud,
    infra: placeLabel(providers, allocation.offer),
    resources_str: resourcesLabel(allocation.offer, allocation.nodes, "short"),
    running_nodes: machines && machines.length - stopped,
    stopped_nodes: machines && stopped,
    hourly_cost: dollars(hourlyCostOf(orphan)),
    removed: false,
    failure: null,
  };
}
