// Moves a home's records from SQLite to PostgreSQL. Whichever step it is cut short at, at most one of the two can be
// run, and running it again finishes the move.
import { createHash } from "node:crypto";
import { existsSync, renameSync } from "node:fs";
import { type Kysely, sql } from "kysely";
import { ifExists } from "../../base/errors.ts";
import { homeLayout } from "../../base/home.ts";
import { failure } from "../../protocol/failure.ts";
import type { DatabaseMove } from "../../protocol/replicas.ts";
import { openDatabase, type Tables } from "../database.ts";
import { MOVED_KEY, notedInstallation, notePostgres, sqliteTables } from "../home-database.ts";
import { Store } from "../store.ts";
import type { DatabaseAddress } from "./address.ts";
import { unfenced } from "./dialect.ts";
import { Session, storable } from "./session.ts";
import { beginSetUp, createTables, isAlofts, notEmpty } from "./set-up.ts";

type Row = Record<string, unknown>;
type Pages = AsyncIterable<Row[]>;

const PAGE_ROWS = 200;

export function assertMovable(home: string): void {
  const { database } = homeLayout(home);
  if (existsSync(database)) return;
  if (notedInstallation(home) !== undefined) throw alreadyMoved(home);
  throw failure("not_found", `There is nothing to move: ${database} does not exist.`, {
    next: "A new home only needs `database_url` in its server.yaml, or ALOFT_DATABASE_URL.",
  });
}

function alreadyMoved(home: string) {
  return failure("conflict", `The records of ${home} are in PostgreSQL already.`, {
    next: "To move them to another PostgreSQL server, use pg_dump.",
  });
}

/** The caller holds the server's lock. */
export async function moveToPostgres(
  home: string,
  address: DatabaseAddress,
): Promise<Omit<DatabaseMove, "saved_in">> {
  const { database, databaseBackup } = homeLayout(home);
  const session = await Session.open(address);
  try {
    const source = await openDatabase(database);
    const tables = await sqliteTables(source);
    const present = await beginSetUp(session);
    if (present.length === 0) {
      if (notedInstallation(home) !== undefined) throw alreadyMoved(home);
      await createTables(session);
      for (const table of tables) await copyTable(source, session, table);
    } else if (!isAlofts(present) || !tables.every((table) => present.includes(table))) {
      throw notEmpty(address, present);
    }

    const rows: DatabaseMove["rows"] = {};
    for (const table of tables) {
      const original = await digest(sqlitePages(source, table));
      rows[table] = original.count;
      if (original.sum === (await digest(postgresPages(session, table))).sum) continue;
      // One that was there before may only be the copy of a move that was cut short.
      if (present.length > 0) throw notEmpty(address, present);
      throw failure("internal", `The copy of the table ${table} differs from it, so nothing was moved.`);
    }

    await markMoved(source, address);
    await session.query("commit");
    notePostgres(home, await new Store(source).installation());
    await sql`pragma wal_checkpoint(truncate)`.execute(source);
    await source.destroy();
    for (const ending of ["", "-wal", "-shm"])
      ifExists(() => renameSync(database + ending, databaseBackup + ending));
    return { database: address.label, rows, backup: databaseBackup };
  } finally {
    session.close();
  }
}

async function markMoved(source: Kysely<Tables>, { label }: DatabaseAddress): Promise<void> {
  const insert = source.insertInto("facts").values({ key: MOVED_KEY, value: label });
  await insert.onConflict((conflict) => conflict.column("key").doUpdateSet({ value: label })).execute();
}

async function copyTable(source: Kysely<Tables>, session: Session, table: string): Promise<void> {
  const target = unfenced<Record<string, Row>>(session);
  // The migrations make some rows of their own, such as the installation's id.
  await target.deleteFrom(table).execute();
  for await (const rows of sqlitePages(source, table)) {
    if (rows.length > 0) await target.insertInto(table).values(rows).execute();
  }
  // Not the highest id that is left: those of deleted rows must not be given out again.
  const counter = await sql<{ seq: number }>`select seq from sqlite_sequence where name = ${table}`.execute(
    source,
  );
  const last = counter.rows[0]?.seq;
  if (!last) return;
  await session.query(
    `select setval(pg_get_serial_sequence(quote_ident(table_name), column_name), $2) from information_schema.columns
    where table_schema = current_schema() and table_name = $1 and is_identity = 'YES'`,
    [table, last],
  );
}

async function* sqlitePages(source: Kysely<Tables>, table: string): Pages {
  for (let after = 0; ; ) {
    const { rows } = await sql<Row & { _place: number }>`select rowid as _place, * from ${sql.table(table)}
      where rowid > ${after} order by rowid limit ${sql.lit(PAGE_ROWS)}`.execute(source);
    const last = rows.at(-1);
    if (!last) return;
    after = last._place;
    yield rows.filter((row) => table !== "facts" || row.key !== MOVED_KEY).map(({ _place, ...row }) => row);
  }
}

async function* postgresPages(session: Session, table: string): Pages {
  await sql`declare copied cursor for select * from ${sql.table(table)}`.execute(unfenced(session));
  for (;;) {
    const { rows } = await session.query<Row>(`fetch ${PAGE_ROWS} from copied`);
    if (rows.length === 0) break;
    yield rows;
  }
  await session.query("close copied");
}

/** The same for the same rows, in any order. */
async function digest(pages: Pages): Promise<{ count: number; sum: bigint }> {
  let count = 0;
  let sum = 0n;
  for await (const rows of pages) {
    for (const row of rows) {
      const columns = Object.keys(row).sort();
      const text = JSON.stringify(columns.map((column) => [column, asStored(row[column])]));
      sum += BigInt(`0x${createHash("sha256").update(text).digest("hex")}`);
    }
    count += rows.length;
  }
  return { count, sum };
}

/** SQLite keeps a fraction of a millisecond in a column of integers. PostgreSQL rounds it, a half to the even side. */
function asStored(value: unknown): unknown {
  if (typeof value !== "number") return storable(value);
  return Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
