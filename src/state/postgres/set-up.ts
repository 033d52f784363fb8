// Makes an empty database Aloft's, and sees to it that a home and a database belong together.

import { homeLayout } from "../../base/home.ts";
import { failure } from "../../protocol/failure.ts";
import type { Tables } from "../database.ts";
import { assertNothingLeftBehind, notedInstallation, notePostgres } from "../home-database.ts";
import { applyMigrations, assertNotNewer } from "../migrations.ts";
import { Store } from "../store.ts";
import type { DatabaseAddress } from "./address.ts";
import { unfenced } from "./dialect.ts";
import { CREATE_LEASE } from "./lease.ts";
import { Session } from "./session.ts";

/** "Aloft" in ASCII. */
const SET_UP_LOCK = 0x41_6c_6f_66_74;

/** Begins a transaction that no other replica, and no move, is in at the same time. Gives the tables' names. */
export async function beginSetUp(session: Session): Promise<string[]> {
  await session.query(`begin; select pg_advisory_xact_lock(${SET_UP_LOCK})`);
  const { rows } = await session.query<{ tablename: string }>(
    "select tablename from pg_tables where schemaname = current_schema() order by tablename",
  );
  return rows.map(({ tablename }) => tablename);
}

export async function createTables(session: Session): Promise<void> {
  const { rows } = await session.query("select current_setting('server_encoding') as encoding");
  if (rows[0]?.encoding !== "UTF8") {
    throw failure("unsupported", `The database's encoding is ${rows[0]?.encoding}, and Aloft needs UTF8.`, {
      next: "Make one with `createdb --encoding UTF8 --template template0`.",
    });
  }
  await session.query(CREATE_LEASE);
  await applyMigrations(unfenced<Tables>(session), "postgres");
}

export function isAlofts(tables: string[]): boolean {
  return ["facts", "lease", "fence"].every((table) => tables.includes(table));
}

export function notEmpty(address: DatabaseAddress, tables: string[]) {
  return failure("conflict", `The database at ${address.label} is not empty, and has been left as it is.`, {
    code: "database_not_empty",
    detail: `Its tables: ${tables.join(", ")}.`,
    next: "Give Aloft a new database of its own.",
  });
}

/** A database that is in use is only looked at: the holder of the lease migrates it. */
export async function setUpDatabase(home: string, address: DatabaseAddress): Promise<void> {
  await assertNothingLeftBehind(home);
  const session = await Session.open(address);
  try {
    const tables = await beginSetUp(session);
    if (tables.length > 0 && !isAlofts(tables)) throw notEmpty(address, tables);
    const db = unfenced<Tables>(session);
    const noted = notedInstallation(home);
    if (tables.length === 0 && noted === undefined) {
      await createTables(session);
      // Under the lock, so that the next replica finds both or neither.
      notePostgres(home, await new Store(db).installation());
      await session.query("commit");
      return;
    }
    const found = tables.length === 0 ? undefined : await new Store(db).installation();
    if (found !== noted) throw mismatch(home, address, found, noted);
    await assertNotNewer(db, `The database at ${address.label}`, "postgres");
  } finally {
    session.close();
  }
}

function mismatch(home: string, { label }: DatabaseAddress, found?: string, noted?: string) {
  const file = homeLayout(home).postgresNote;
  const code = "wrong_database";
  if (noted === undefined) {
    return failure("conflict", `The database at ${label} belongs to another home than ${home}.`, {
      code,
      next: `Replicas must share one ALOFT_HOME. If that has been lost, write ${found} to ${file}.`,
    });
  }
  const state = found === undefined ? "is empty" : "holds another installation";
  return failure("conflict", `The database at ${label} ${state}, and this home's records are not in it.`, {
    code,
    next: `Correct its URL, or restore it. To forget this home's machines and go on, delete ${file}.`,
  });
}
