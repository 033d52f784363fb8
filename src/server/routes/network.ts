import { askHead } from "../head-access.ts";
import { route } from "../http/route.ts";

export const networkRoutes = [
  // No provider can know this: any host may be the client's.
  route({
    id: "getClusterNetwork",
    method: "GET",
    path: "/clusters/:name/network",
    summary: "Tell a client whether the head's ports are its own",
    access: "viewer",
    reply: { json: "ClusterNetwork" },
    async handle(call) {
      const report = await askHead(call, "report", {});
      return { network_id: report.networkId ?? null };
    },
  }),
];
