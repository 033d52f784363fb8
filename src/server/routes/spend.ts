import * as z from "zod";
import { billsReaching } from "../../state/bills.ts";
import { query } from "../input.ts";
import { route } from "../route.ts";
import { firstDay, monthStart, spendReport } from "../spend.ts";

const DEFAULT_DAYS = 30;
const MAX_DAYS = 366;

export const spendRoutes = [
  route({
    id: "getSpend",
    method: "GET",
    path: "/spend",
    summary: "Estimate what was spent on each day, and by each user against their budget",
    access: "viewer",
    query: z.object({ days: query.count.pipe(z.int().min(1).max(MAX_DAYS).optional()) }),
    reply: { json: "SpendReport" },
    async handle({ visit, query: { days = DEFAULT_DAYS } }) {
      const now = visit.world.clock.now();
      const bills = await billsReaching(visit.database, Math.min(firstDay(now, days), monthStart(now)));
      return spendReport(bills, visit.accounts.list(), now, days);
    },
  }),
];
