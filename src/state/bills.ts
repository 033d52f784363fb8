// Each stretch of time for which a cluster's machines cost money. These outlast clusters, users and failed launches.
import type { Kysely } from "kysely";
import type { Tables } from "./database.ts";
import type { User } from "./records.ts";
import { parse } from "./stored-json.ts";

export interface Bill {
  clusterId: string;
  user: User;
  hourlyCost: number;
  since: number;
  /** Null while the machines run. */
  until: number | null;
}

/** Opens a bill, or closes it. */
export async function writeBill(db: Kysely<Tables>, bill: Bill): Promise<void> {
  const row = { ended_at: bill.until, data: JSON.stringify(bill) };
  await db
    .insertInto("bills")
    .values({ id: `${bill.clusterId} ${bill.since}`, ...row })
    .onConflict((conflict) => conflict.column("id").doUpdateSet(row))
    .execute();
}

export async function billsReaching(db: Kysely<Tables>, time: number): Promise<Bill[]> {
  const rows = await db
    .selectFrom("bills")
    .select("data")
    .where((where) => where.or([where("ended_at", "is", null), where("ended_at", ">", time)]))
    .orderBy("id")
    .execute();
  return rows.map(parse<Bill>);
}
