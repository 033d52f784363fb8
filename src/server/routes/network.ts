import { withNodes } from "../head-access.ts";
import { route } from "../route.ts";

export const networkRoutes = [
  // No provider can know this: any host may be the client's.
  route({
    id: "getClusterNetwork",
    method: "GET",
    path: "/clusters/:name/network",
    summary: "Tell a client whether the head's ports are its own",
    access: "viewer",
    reply: { json: "ClusterNetwork" },
    async handle({ visit, params, signal }) {
      const report = await withNodes(visit, params.name, signal, (cluster, reach) =>
        visit.pool.call(cluster, 0, "report", {}, reach),
      );
      return { network_id: report.networkId ?? null };
    },
  }),
];
