import { readDeployment } from "../../protocol/deployment.ts";
import { route } from "../http/route.ts";

export const dashboardRoutes = [
  route({
    id: "createDashboardLink",
    method: "POST",
    path: "/dashboard/links",
    summary: "Make a link that signs one browser in as the caller",
    access: "viewer",
    reply: { json: "DashboardLink" },
    async handle({ visit }) {
      const base = await visit.baseUrl();
      // An open tab goes on sending its token to whoever has the port after this server.
      const isFleeting = base !== readDeployment(visit.home)?.bound?.url;
      const code = await visit.accounts.issueCode(visit.caller, isFleeting);
      // After the `#`, where no proxy's log and no referrer has it.
      return { url: `${base}/dashboard/#code=${code}` };
    },
  }),
  route({
    id: "followChanges",
    method: "GET",
    path: "/changes",
    summary: "Follow, for five minutes, which kinds of record have changed",
    access: "viewer",
    reply: { lines: "Change" },
    handle: ({ visit, outgoing }) => visit.changes.stream(outgoing),
  }),
];
