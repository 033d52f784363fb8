// The stored format. A migration that has been released is never edited: add one to the end.
// They run on PostgreSQL too, so they keep to `text`, `integer` and `bigint`: see postgres/dialect.ts.
import { randomUUID } from "node:crypto";
import { type Kysely, sql } from "kysely";
import { failure } from "../protocol/failure.ts";
import { parse } from "./stored-json.ts";

type Facts = { facts: { key: string; value: string } };
type Migration = (db: Kysely<Facts>) => Promise<void>;

type Engine = "sqlite" | "postgres";

const FORMAT_KEY = "format";
const FIND_FACTS = {
  sqlite: "select name from sqlite_master where name = 'facts'",
  postgres: "select tablename from pg_tables where tablename = 'facts' and schemaname = current_schema()",
};

const MIGRATIONS: Migration[] = [
  async ({ schema }) => {
    await schema
      .createTable("clusters")
      .addColumn("name", "text", (column) => column.primaryKey())
      .addColumn("managed_job", "integer")
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createTable("past_clusters")
      .addColumn("id", "text", (column) => column.primaryKey())
      .addColumn("removed_at", "bigint", (column) => column.notNull())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createTable("requests")
      .addColumn("position", "integer", (column) => column.primaryKey().autoIncrement())
      .addColumn("id", "text", (column) => column.notNull().unique())
      .addColumn("cluster_name", "text", (column) => column.notNull())
      .addColumn("finished_at", "bigint")
      .addColumn("cancelled", "integer", (column) => column.notNull())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createIndex("requests_by_cluster")
      .on("requests")
      .columns(["finished_at", "cluster_name"])
      .execute();
    await schema
      .createTable("events")
      .addColumn("id", "integer", (column) => column.primaryKey().autoIncrement())
      .addColumn("cluster_name", "text", (column) => column.notNull())
      .addColumn("cluster_id", "text")
      .addColumn("request_id", "text")
      .addColumn("managed_job", "integer")
      .addColumn("at", "bigint", (column) => column.notNull())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema.createIndex("events_by_cluster").on("events").columns(["cluster_name", "id"]).execute();
    await schema.createIndex("events_by_request").on("events").columns(["request_id", "id"]).execute();
    await schema.createIndex("events_by_job").on("events").columns(["managed_job", "id"]).execute();
    await schema
      .createTable("job_specs")
      .addColumn("id", "text", (column) => column.primaryKey())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createTable("jobs")
      .addColumn("id", "integer", (column) => column.primaryKey().autoIncrement())
      .addColumn("spec_id", "text", (column) => column.notNull())
      .addColumn("request_id", "text", (column) => column.notNull())
      .addColumn("name", "text", (column) => column.notNull())
      .addColumn("status", "text", (column) => column.notNull())
      .addColumn("submitted_at", "bigint", (column) => column.notNull())
      .addColumn("done_at", "bigint")
      .addColumn("expires_at", "bigint")
      .addColumn("cancellation", "text")
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    for (const column of ["spec_id", "request_id", "name", "status", "expires_at"]) {
      await schema.createIndex(`jobs_by_${column}`).on("jobs").column(column).execute();
    }
    await schema
      .createTable("announcements")
      .addColumn("id", "integer", (column) => column.primaryKey().autoIncrement())
      .addColumn("job_id", "integer", (column) => column.notNull())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema.createIndex("announcements_by_job").on("announcements").column("job_id").execute();
  },
  async ({ schema }) => {
    await schema
      .createTable("volumes")
      .addColumn("name", "text", (column) => column.primaryKey())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
  },
  async ({ schema }) => {
    await schema
      .createTable("buckets")
      .addColumn("url", "text", (column) => column.primaryKey())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
  },
  async ({ schema }) => {
    await schema
      .createTable("services")
      .addColumn("name", "text", (column) => column.primaryKey())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema.alterTable("clusters").addColumn("service", "text").execute();
  },
  async ({ schema }) => {
    await schema
      .createTable("accounts")
      .addColumn("id", "text", (column) => column.primaryKey())
      .addColumn("name", "text", (column) => column.notNull().unique())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createTable("tokens")
      .addColumn("id", "text", (column) => column.primaryKey())
      .addColumn("user_id", "text", (column) => column.notNull())
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema
      .createTable("audit")
      .addColumn("id", "integer", (column) => column.primaryKey().autoIncrement())
      .addColumn("at", "bigint", (column) => column.notNull())
      .addColumn("user_name", "text")
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema.createIndex("audit_by_time").on("audit").column("at").execute();
  },
  async ({ schema }) => {
    await schema
      .createTable("bills")
      .addColumn("id", "text", (column) => column.primaryKey())
      .addColumn("ended_at", "bigint")
      .addColumn("data", "text", (column) => column.notNull())
      .execute();
    await schema.createIndex("bills_by_end").on("bills").column("ended_at").execute();
  },
  async (db) => {
    // All that is stored so far is the home's owner's, whom the empty text stands for.
    for (const [table, name] of [
      ["requests", "owner"],
      ["jobs", "owner"],
      ["jobs", "user_name"],
    ] as const) {
      await db.schema
        .alterTable(table)
        .addColumn(name, "text", (column) => column.notNull().defaultTo(sql`''`))
        .execute();
    }
    const { rows } = await sql<{ id: number; data: string }>`select id, data from jobs`.execute(db);
    for (const { id, data } of rows) {
      await sql`update jobs set user_name = ${JSON.parse(data).user.name} where id = ${id}`.execute(db);
    }
    // Lets jobs be counted, whatever the filter, without reading their records.
    const counted = ["status", "cancellation", "owner", "user_name", "name"];
    await db.schema.createIndex("jobs_for_counts").on("jobs").columns(counted).execute();
  },
  async (db) => {
    for (const name of ["cloud", "region", "zone"]) {
      await db.schema.alterTable("jobs").addColumn(name, "text").execute();
    }
    type Placed = { offer: Record<string, string | null> } | null | undefined;
    type Task = { attempt?: { machines: Placed } | null; previous: Placed };
    const { rows } = await sql<{ id: number; data: string }>`select id, data from jobs`.execute(db);
    for (const row of rows) {
      const places = parse<{ tasks: Task[] }>(row).tasks.map(
        (task) => task.attempt?.machines ?? task.previous,
      );
      const offer = places.findLast(Boolean)?.offer;
      if (!offer) continue;
      await sql`update jobs set cloud = ${offer.cloud}, region = ${offer.region}, zone = ${offer.zone}
        where id = ${row.id}`.execute(db);
    }
  },
];

/** 0 for an empty database. */
export async function storedFormat<Tables extends Facts>(
  database: Kysely<Tables>,
  engine: Engine,
): Promise<number> {
  const db = database as unknown as Kysely<Facts>;
  const { rows } = await sql.raw(FIND_FACTS[engine]).execute(db);
  if (rows.length === 0) return 0;
  const row = await db.selectFrom("facts").select("value").where("key", "=", FORMAT_KEY).executeTakeFirst();
  return Number(row?.value ?? 0);
}

export async function assertNotNewer<Tables extends Facts>(
  db: Kysely<Tables>,
  name: string,
  engine: Engine,
): Promise<void> {
  const format = await storedFormat(db, engine);
  if (format <= MIGRATIONS.length) return;
  throw failure(
    "unsupported",
    `${name} was written by a newer version of Aloft, and has been left as it is.`,
    {
      code: "newer_database",
      detail: `Its format is ${format}, and this version reads up to ${MIGRATIONS.length}.`,
      next: "Upgrade Aloft.",
    },
  );
}

/** All or nothing, so a crash leaves the format as it was. */
export async function migrate<Tables extends Facts>(
  db: Kysely<Tables>,
  engine: Engine,
  installation?: string,
): Promise<void> {
  await db.transaction().execute((transaction) => applyMigrations(transaction, engine, installation));
}

/** Within the caller's transaction. */
export async function applyMigrations<Tables extends Facts>(
  database: Kysely<Tables>,
  engine: Engine,
  installation: string = randomUUID(),
): Promise<void> {
  const db = database as unknown as Kysely<Facts>;
  const format = await storedFormat(db, engine);
  if (format >= MIGRATIONS.length) return;
  if (format === 0) await createFacts(db, installation);
  for (const migration of MIGRATIONS.slice(format)) await migration(db);
  await db
    .updateTable("facts")
    .set({ value: String(MIGRATIONS.length) })
    .where("key", "=", FORMAT_KEY)
    .execute();
}

async function createFacts(db: Kysely<Facts>, installation: string): Promise<void> {
  await db.schema
    .createTable("facts")
    .addColumn("key", "text", (column) => column.primaryKey())
    .addColumn("value", "text", (column) => column.notNull())
    .execute();
  const facts = [
    { key: FORMAT_KEY, value: "0" },
    { key: "installation", value: installation },
  ];
  await db.insertInto("facts").values(facts).execute();
}
