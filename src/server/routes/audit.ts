import * as z from "zod";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 10_000;

const toMs = (seconds: number | undefined) =>
  seconds === undefined ? undefined : Math.round(seconds * 1000);

export const auditRoutes = [
  route({
    id: "listAudit",
    method: "GET",
    path: "/audit",
    summary: "List changes, tunnels and refusals, newest first",
    access: "admin",
    query: z.strictObject({
      user: query.text,
      since: query.time,
      until: query.time,
      limit: query.count.refine((count = 0) => count <= MAX_LIMIT, `expected at most ${MAX_LIMIT}`),
    }),
    reply: { json: "AuditEntry[]" },
    async handle({ visit, query: { user, since, until, limit = DEFAULT_LIMIT } }) {
      const records = await visit.audit.find({ user, since: toMs(since), until: toMs(until), limit });
      return records.map(({ id, at, user: name, ...rest }) => ({
        id,
        time: at / 1000,
        user_name: name,
        ...rest,
      }));
    },
  }),
];
