/** One of the servers that share a PostgreSQL database. */
export interface ReplicaInfo {
  name: string;
  /** The active one holds the lease and runs the loops. A standby passes requests on to it. */
  role: "active" | "standby";
  /** How many times the lease has been taken. Null until the database has been reached. */
  epoch: number | null;
}

/** What `api move-db` did. */
export interface DatabaseMove {
  /** Its host, port and name. */
  database: string;
  /** How many each table has. */
  rows: Record<string, number>;
  /** Where the SQLite file now is. */
  backup: string;
}
