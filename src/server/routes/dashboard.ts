import * as z from "zod";
import { readDeployment } from "../../protocol/deployment.ts";
import { checked } from "../input.ts";
import { attemptViews } from "../job-attempts.ts";
import { route } from "../route.ts";
import type { Visit } from "../visit.ts";

const STARTED_AT = Date.now();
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
      await endStrandedSessions(visit);
      const base = await visit.baseUrl();
      // After the `#`, where no proxy's log and no referrer has it.
      return { url: `${base}/dashboard/#code=${await visit.accounts.issueCode(visit.caller)}` };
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

/**
 * A laptop's last server gave up its port when it stopped, and an open tab goes on sending its token to whoever has
 * that port now. So those tokens are revoked before a new port is opened.
 */
async function endStrandedSessions({ home, replica, accounts, owner }: Visit): Promise<void> {
  if (replica || readDeployment(home)) return;
  const stranded = accounts
    .tokens()
    .filter(({ kind, createdAt }) => kind === "session" && createdAt < STARTED_AT);
  for (const { id } of stranded) await accounts.revoke({ user: owner, role: "admin", isRemote: false }, id);
}
