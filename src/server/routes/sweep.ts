import * as z from "zod";
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import { hourlyCostOf, type Orphan } from "../../clusters/sweep.ts";
import { toFailure } from "../../protocol/failure.ts";
import type { OrphanInfo, SweepBody } from "../../protocol/spending.ts";
import type { Providers } from "../../providers/registry.ts";
import { configSchema } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Parts } from "../parts.ts";
import { settingsFor } from "../settings.ts";
import { dollars } from "../views/offers.ts";

const sweepBody: z.ZodType<SweepBody> = z.strictObject({
  remove: z.array(z.string()).optional(),
  config: configSchema,
});

export const sweepRoutes = [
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
      // A removal goes on when its client leaves, and so does the search that it begins with.
      const unstoppable = new AbortController().signal;
      const found = await sweeper.look(config, body.remove ? unstoppable : signal);
      warnings.push(...(await volumes.strays(config)));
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

export function orphanWarnings({ sweeper: { orphans } }: Parts): string[] {
  if (orphans.length === 0) return [];
  const cost = orphans.reduce((total, orphan) => total + hourlyCostOf(orphan), 0);
  const what = orphans.length === 1 ? "1 cluster that is" : `${orphans.length} clusters that are`;
  const price = cost > 0 ? `, at $${cost.toFixed(2)} an hour` : "";
  return [`Something is left of ${what} no longer on record${price}. Run \`aloft sweep\`.`];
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
