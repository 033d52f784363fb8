import { copyFileSync, existsSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { expect, test } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { openDatabase } from "../../src/state/database.ts";
import { openHomeSqlite } from "../../src/state/home-database.ts";
import { JobStore } from "../../src/state/job-store.ts";
import { DatabaseAddress } from "../../src/state/postgres/address.ts";
import { moveToPostgres } from "../../src/state/postgres/move.ts";
import { Store } from "../../src/state/store.ts";
import { addJobs, bed } from "../support/database.ts";
import { gate } from "../support/gates.ts";
import { installation } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { scratch } from "../support/scratch.ts";
import { holdLease, PASSWORD } from "./postgres-bed.ts";

const countTables = (url) =>
  bed.postgres.query(url, "select count(*) from pg_tables where schemaname = 'public'");

test("move-db carries a home over under a running job, and neither database can then be run by mistake", async () => {
  const user = installation({ env: { ALOFT_DATABASE_URL: "" } });
  const [jobs, held, layout] = [managed(user), gate(user), homeLayout(user.home)];
  const url = bed.postgres.newDatabase();
  async function refused(args, options, words) {
    const { code, stderr } = await user.run(args, options);
    expect([code, stderr]).toEqual([1, expect.stringContaining(words)]);
    expect(stderr).not.toContain(PASSWORD);
  }
  const move = ["api", "move-db"];
  await jobs.reaches(await jobs.submit("--infra", "local", held.wait), "RUNNING");
  await user.ok(["users", "add", "ann"]);
  await refused(move, { input: url }, "aloft api stop");
  await user.ok(["api", "stop"]);
  await refused(["status"], { env: { ALOFT_DATABASE_URL: url } }, "aloft api move-db");
  await refused(["status"], { env: { ALOFT_REPLICA: "b" } }, "only share PostgreSQL");
  await refused(move, {}, "No database's URL");
  await refused(move, { input: url.replace(PASSWORD, `1/${PASSWORD}`) }, "percent-encoded");
  await refused(move, { input: url.replace(PASSWORD, `${PASSWORD}x`) }, "refused Aloft");

  const moved = await user.json(move, { input: `${url}\n` });
  expect(moved).toMatchObject({ rows: { jobs: 1, clusters: 1 }, backup: layout.databaseBackup });
  expect([existsSync(layout.database), statSync(layout.serverSettings).mode & 0o077]).toEqual([false, 0]);
  await refused(move, {}, "in PostgreSQL already");

  renameSync(layout.serverSettings, `${layout.serverSettings}.away`);
  await refused(["status"], {}, "are in PostgreSQL");
  renameSync(`${layout.serverSettings}.away`, layout.serverSettings);
  const other = scratch();
  copyFileSync(moved.backup, homeLayout(other).database);
  await expect(openHomeSqlite(other)).rejects.toThrow("has been moved");

  held.open();
  expect(await jobs.done(1)).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
  expect(await user.json(["users", "list"])).toContainEqual(expect.objectContaining({ name: "ann" }));
  expect([jobs.remains(), readFileSync(layout.serverLog, "utf8").includes(PASSWORD)]).toEqual([[], false]);
});

/** With several pages of jobs, the last of which has been deleted. */
async function homeWithJobs() {
  const home = scratch();
  const db = await openDatabase(homeLayout(home).database);
  await addJobs(new JobStore(db), "j", 450);
  await db.deleteFrom("jobs").where("id", "=", 450).execute();
  await db.updateTable("jobs").set({ expires_at: 1_800_000_000_000.5 }).execute();
  return { home, db };
}

test("rows, counters and the installation's id are kept, and a move that was cut short is finished", async () => {
  const { home, db: source } = await homeWithJobs();
  const [installationId, rows] = [
    await new Store(source).installation(),
    await new JobStore(source).find({}),
  ];
  const url = bed.postgres.newDatabase();
  const { backup } = await moveToPostgres(home, new DatabaseAddress(url));
  // As if it had ended just after PostgreSQL's commit.
  renameSync(backup, homeLayout(home).database);
  rmSync(homeLayout(home).postgresNote);
  await expect(openHomeSqlite(home)).rejects.toThrow("has been moved");
  await moveToPostgres(home, new DatabaseAddress(url));

  const { db } = await holdLease(url);
  expect([await new Store(db).installation(), await new JobStore(db).find({})]).toEqual([
    installationId,
    rows,
  ]);
  expect(await addJobs(new JobStore(db), "next", 1)).toMatchObject([{ id: 451 }]);
});

test("a database that is not empty is refused, and a copy that fails leaves both as they were", async () => {
  const { home, db } = await homeWithJobs();
  const foreign = bed.postgres.newDatabase();
  bed.postgres.query(foreign, "create table theirs (id int)");
  for (const url of [foreign, await bed.postgres.setUp()]) {
    await expect(moveToPostgres(home, new DatabaseAddress(url))).rejects.toThrow("is not empty");
  }
  await db.updateTable("jobs").set({ done_at: "not a time" }).where("id", "=", 449).execute();
  const empty = bed.postgres.newDatabase();
  await expect(moveToPostgres(home, new DatabaseAddress(empty))).rejects.toThrow("not a time");
  expect([countTables(foreign), countTables(empty)]).toEqual(["1", "0"]);
  expect(await new JobStore(await openHomeSqlite(home)).find({})).toHaveLength(449);
});
