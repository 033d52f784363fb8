import Database from "libsql";

/** Changes a SQLite database, while its server may be running. */
export function editRecords(file, edit) {
  const database = new Database(file);
  database.exec("pragma busy_timeout = 60000");
  database.transaction(() => edit(database)).immediate();
  database.close();
}
