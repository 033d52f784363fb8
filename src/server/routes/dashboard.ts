import * as z from "zod";
import { readDeployment } from "../../protocol/deployment.ts";
import { checked } from "../input.ts";
import { attemptViews } from "../job-attempts.ts";
import { route } from "../route.ts";

const jobId = z
  .string()
  .regex(/^\d{1,15}$/, "expected a whole number")
  .transform(Number);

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
  route({
    id: "listJobAttempts",
    method: "GET",
    path: "/jobs/:id/attempts",
    summary: "List a managed job's attempts, with where each ran and what ended it",
    access: "viewer",
    reply: { json: "JobAttempt[]" },
    async handle({ visit, params }) {
      const { job } = await visit.jobs.find({ ids: [checked(jobId, params.id)] });
      return attemptViews(visit.world, job);
    },
  }),
];
