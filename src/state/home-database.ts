// A home's records are in SQLite or in PostgreSQL. Starting on the other would forget its machines.
import { existsSync } from "node:fs";
import { type Kysely, sql } from "kysely";
import { isDiskFull } from "../base/errors.ts";
import { readTextIfExists, writeAtomically } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import { failure } from "../protocol/failure.ts";
import { openDatabase, type Tables } from "./database.ts";
import { Store } from "./store.ts";

const UUID = /^[0-9a-f-]{36}/;

/** The fact that marks a SQLite file whose records have gone to PostgreSQL. */
export const MOVED_KEY = "moved";

/** Undefined unless the home's records are in PostgreSQL. */
export function notedInstallation(home: string): string | undefined {
  return readTextIfExists(homeLayout(home).postgresNote)?.trim();
}

export function notePostgres(home: string, installation: string): void {
  writeAtomically(homeLayout(home).postgresNote, `${installation}\n`);
}

export async function openHomeSqlite(home: string): Promise<Kysely<Tables>> {
  const layout = homeLayout(home);
  if (notedInstallation(home) !== undefined) {
    throw failure("conflict", `The records of ${home} are in PostgreSQL, and its URL has not been given.`, {
      code: "wrong_database",
      next: `Set ALOFT_DATABASE_URL, or \`database_url\` in ${layout.serverSettings}.`,
    });
  }
  const installation = UUID.exec(readTextIfExists(layout.installation) ?? "")?.[0];
  const db = await openDatabase(layout.database, { installation });
  const moved = await db.selectFrom("facts").select("value").where("key", "=", MOVED_KEY).executeTakeFirst();
  if (!moved) {
    await noteInstallation(db, layout.installation, installation);
    return db;
  }
  await db.destroy();
  throw failure("conflict", `${layout.database} has been moved to the database at ${moved.value}.`, {
    code: "wrong_database",
    next: "If the move was cut short, run `aloft api move-db` again. Otherwise this is an old copy: remove it.",
  });
}

async function noteInstallation(db: Kysely<Tables>, path: string, noted: string | undefined): Promise<void> {
  const installation = await new Store(db).installation();
  try {
    if (installation !== noted) writeAtomically(path, `${installation}\n`);
  } catch (error) {
    if (!isDiskFull(error)) throw error;
  }
}

export async function sqliteTables(db: Kysely<Tables>): Promise<string[]> {
  const { rows } = await sql<{ name: string }>`select name from sqlite_master
    where type = 'table' and name not like 'sqlite!_%' escape '!' order by rowid`.execute(db);
  return rows.map(({ name }) => name);
}

/** Throws if the home's SQLite holds records. */
export async function assertNothingLeftBehind(home: string): Promise<void> {
  const path = homeLayout(home).database;
  if (!existsSync(path)) return;
  const db = await openDatabase(path);
  try {
    for (const table of await sqliteTables(db)) {
      if (table === "facts") continue;
      const { rows } = await sql`select 1 as found from ${sql.table(table)} limit 1`.execute(db);
      if (rows.length === 0) continue;
      throw failure("conflict", `${path} holds records, which a server on PostgreSQL would not know of.`, {
        code: "wrong_database",
        next: "Run `aloft api move-db` to move them there, or take the database's URL away.",
      });
    }
  } finally {
    await db.destroy();
  }
}
