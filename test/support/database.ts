// Which database the suites run on: SQLite, unless test/beds/postgres-setup.ts has started PostgreSQL.
import { onTestFinished } from "vitest";
import { openDatabase } from "../../src/state/database.ts";

export const USER = { id: "0123abcd", name: "ann" };

export const bed = { postgres: undefined };

/** For a new installation. */
export const databaseVariables = () =>
  bed.postgres ? { ALOFT_DATABASE_URL: bed.postgres.newDatabase() } : {};

export async function emptyDatabase() {
  const db = await (bed.postgres?.openEmpty() ?? openDatabase(":memory:"));
  onTestFinished(() => db.destroy());
  return db;
}

/** `name` is also the id of their request and of their spec. */
export function addJobs(jobStore, name, count) {
  const tasks = () => [{ status: "PENDING" }];
  const build = (id) => ({ id, name, user: USER, submittedAt: Date.now(), tasks: tasks() });
  return jobStore.add(name, { id: name }, count, build);
}
