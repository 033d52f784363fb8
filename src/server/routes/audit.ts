import * as z from "zod";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 10_000;

/** Unix seconds, as whole milliseconds. */
const time = query.text
  .transform((text) => (text === undefined ? undefined : Math.round(Number(text) * 1000)))
  .pipe(z.int("expected Unix seconds").optional());

export const auditRoutes = [
  route({
    id: "listAudit",
    method: "GET",
    path: "/audit",
    summary: "List changes, tunnels and refusals, newest first",
    access: "admin",
    query: z.object({
      user: query.text,
      since: time,
      until: time,
      limit: query.count.refine((count = 0) => count <= MAX_LIMIT, `expected at most ${MAX_LIMIT}`),
    }),
    reply: { json: "AuditEntry[]" },
    async handle({ visit, query: { limit = DEFAULT_LIMIT, ...filter } }) {
      const records = await visit.audit.find({ ...filter, limit });
      return records.map((record) => ({ ...record, at: record.at / 1000 }));
    },
  }),
];
