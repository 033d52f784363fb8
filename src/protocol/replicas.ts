/** One of the servers that share a PostgreSQL database. */
export interface ServerReplicaInfo {
  name: string;
  /** The active one holds the lease and runs the loops. A standby passes requests on to it. */
  role: "active" | "standby";
  /** How many times the lease has been taken. Null until the database has been reached. */
  epoch: number | null;
}

/** A standby could not pass a call on. */
export const NO_ACTIVE_SERVER = "no_active_server";
/** It did, and heard no answer, so the call may have been carried out. */
export const ANSWER_LOST = "answer_lost";

/** Has the server's program move the records and print the outcome, in place of serving. */
export const MOVE_DATABASE = "--move-db";
export const NO_DATABASE_URL = "no_database_url";

/** What `api move-db` did. */
export interface DatabaseMove {
  /** Its host, port and name. */
  database: string;
  /** How many each table has. */
  rows: Record<string, number>;
  /** Where the SQLite file now is. */
  backup: string;
  /** The file that the URL was added to, unless it was set already. */
  saved_in: string | null;
}
