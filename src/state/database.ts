import { closeSync, openSync, statSync } from "node:fs";
import { type Generated, Kysely, type SqliteDatabase, SqliteDialect } from "kysely";
import Database from "libsql";
import { codedError, errorCode, errorMessage } from "../base/errors.ts";
import { assertNotNewer, migrate, storedFormat } from "./migrations.ts";

/** `data` is JSON. The other columns exist to be searched by. */
export interface Tables {
  facts: { key: string; value: string };
  clusters: { name: string; managed_job: number | null; service: string | null; data: string };
  past_clusters: { id: string; removed_at: number; data: string };
  requests: {
    position: Generated<number>;
    id: string;
    cluster_name: string;
    finished_at: number | null;
    cancelled: number;
    /** As `ownerOf` gives it. */
    owner: Generated<string>;
    data: string;
  };
  events: {
    id: Generated<number>;
    cluster_name: string;
    cluster_id: string | null;
    request_id: string | null;
    managed_job: number | null;
    at: number;
    data: string;
  };
  job_specs: { id: string; data: string };
  jobs: {
    id: Generated<number>;
    spec_id: string;
    /** Chosen by the client, so that a submission which is sent twice counts once. */
    request_id: string;
    name: string;
    status: string;
    submitted_at: number;
    /** When nothing was left to do for it, not even to clean up. */
    done_at: number | null;
    /** When its logs and files are to be deleted, until they have been. */
    expires_at: number | null;
    /** JSON. Set by whoever cancels, where all else is set by the job's own loop. */
    cancellation: string | null;
    /** As `ownerOf` gives it. */
    owner: Generated<string>;
    user_name: Generated<string>;
    /** Where it runs, or last ran. */
    cloud: string | null;
    region: string | null;
    zone: string | null;
    data: string;
  };
  services: { name: string; data: string };
  bills: { id: string; ended_at: number | null; data: string };
  volumes: { name: string; data: string };
  buckets: { url: string; data: string };
  accounts: { id: string; name: string; data: string };
  tokens: { id: string; user_id: string; data: string };
  audit: { id: Generated<number>; at: number; user_name: string | null; data: string };
  announcements: { id: Generated<number>; job_id: number; data: string };
}

const MAX_CACHED_STATEMENTS = 200;

/** What is known of a database from outside it. */
export interface Provenance {
  /** The id that its machines are labelled with, which a database that is made anew takes over. */
  installation?: string;
}

/** Opens, and migrates, the SQLite database at `path`, or one in memory for `:memory:`. */
export async function openDatabase(path: string, { installation }: Provenance = {}): Promise<Kysely<Tables>> {
  const size = statSync(path, { throwIfNoEntry: false })?.size;
  const hasHeldRecords = installation !== undefined && size !== undefined;
  // Before SQLite sees it, which would delete the log that goes with it.
  if (hasHeldRecords && size === 0) throw damaged(path, "it is empty");
  // SQLite gives its side files the mode of this one.
  if (path !== ":memory:") closeSync(openSync(path, "a", 0o600));
  try {
    const sqlite = new Database(path);
    const database = withStatementCache(sqlite, path);
    const db = new Kysely<Tables>({ dialect: new SqliteDialect({ database }) });
    sqlite.exec("pragma busy_timeout = 5000");
    await assertNotNewer(db, path, "sqlite");
    if (hasHeldRecords && (await storedFormat(db, "sqlite")) === 0) throw damaged(path, "it has no tables");
    // An intent must outlast a power failure, and a secret must not outlast its row.
    sqlite.exec("pragma journal_mode = wal; pragma synchronous = full; pragma secure_delete = on");
    await migrate(db, "sqlite", installation);
    return db;
  } catch (error) {
    throw explained(error, path);
  }
}

const damaged = (path: string, how: string) => codedError("DAMAGED_DATABASE", `${path}: ${how}`);

/** What is left unexplained counts as a bug, and enough of those in a row end a managed job. */
const TROUBLES: [sqliteCode: RegExp, code: string][] = [
  [/^SQLITE_(FULL|IOERR_SHMSIZE)/, "FULL_DATABASE"],
  [/^SQLITE_(NOTADB|CORRUPT)/, "DAMAGED_DATABASE"],
  [/^SQLITE_(BUSY|LOCKED|PROTOCOL)/, "LOCKED_DATABASE"],
  [/^SQLITE_(IOERR|READONLY|CANTOPEN|PERM)/, "UNWRITABLE_DATABASE"],
];

function explained(error: unknown, path: string): unknown {
  const [, code] = TROUBLES.find(([pattern]) => pattern.test(errorCode(error) ?? "")) ?? [];
  return code ? codedError(code, `${path}: ${errorMessage(error)}`) : error;
}

/** Each statement that libsql prepares holds native memory that the garbage collector does not count. */
function withStatementCache(sqlite: Database.Database, path: string): SqliteDatabase {
  const statements = new Map<string, ReturnType<SqliteDatabase["prepare"]>>();
  function explaining<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      throw explained(error, path);
    }
  }
  return {
    close: () => void sqlite.close(),
    prepare(sql) {
      const known = statements.get(sql);
      if (known) return known;
      const prepared = explaining(() => sqlite.prepare(sql));
      // SQLite rolls back by itself when the disk is full, and to ask again would hide that error by another.
      const isNeedless = () => sql === "rollback" && !sqlite.inTransaction;
      const statement = {
        reader: /^(select|pragma wal_checkpoint)\b|\breturning\b/i.test(sql),
        all: (parameters: readonly unknown[]) => explaining(() => prepared.all(parameters)),
        run: (parameters: readonly unknown[]) =>
          isNeedless() ? { changes: 0, lastInsertRowid: 0 } : explaining(() => prepared.run(parameters)),
        iterate: (parameters: readonly unknown[]) => prepared.iterate(parameters),
      };
      if (statements.size < MAX_CACHED_STATEMENTS) statements.set(sql, statement);
      return statement;
    },
  };
}
