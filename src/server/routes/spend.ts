import * as z from "zod";
import { DAY_MS } from "../../base/times.ts";
import { resourcesLabel } from "../../clusters/labels.ts";
import { pastCluster } from "../../clusters/usage.ts";
import { hourlyCostOfMachines } from "../../protocol/offer.ts";
import type { ClusterCost } from "../../protocol/spending.ts";
import { billsReaching } from "../../state/bills.ts";
import type { PastCluster } from "../../state/records.ts";
import { isListed, listedOwner } from "../access/ownership.ts";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";
import { firstDay, monthStart, spendReport } from "../spend/report.ts";
import { acceleratorsOf, dollars } from "../views/offers.ts";

const DEFAULT_DAYS = 30;
const MAX_DAYS = 366;
const costQuery = z.strictObject({ days: query.count, all_users: query.flag });

export const spendRoutes = [
  route({
    id: "getSpend",
    method: "GET",
    path: "/spend",
    summary: "Estimate what was spent on each day, and by each user against their budget",
    access: "viewer",
    query: z.strictObject({ days: query.count.pipe(z.int().min(1).max(MAX_DAYS).optional()) }),
    reply: { json: "SpendReport" },
    async handle({ visit, query: { days = DEFAULT_DAYS } }) {
      const now = visit.world.clock.now();
      const bills = await billsReaching(visit.database, Math.min(firstDay(now, days), monthStart(now)));
      return spendReport(bills, visit.accounts.list(), now, days);
    },
  }),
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
];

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
