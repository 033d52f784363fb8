// What is particular to a SQLite file.
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { sql } from "kysely";
import Database from "libsql";
import { expect, test } from "vitest";
import { toFailure } from "../../../src/protocol/failure.ts";
import { openDatabase } from "../../../src/state/database.ts";
import { JobStore } from "../../../src/state/job-store.ts";
import { Store } from "../../../src/state/store.ts";
import { addJobs } from "../../support/database.ts";
import { scratch } from "../../support/scratch.ts";

test("a database keeps its identity when opened again, and only its owner can read it", async () => {
  const path = join(scratch(), "state.db");
  const first = await new Store(await openDatabase(path)).installation();
  expect(await new Store(await openDatabase(path)).installation()).toBe(first);
  for (const file of [path, `${path}-wal`]) expect(statSync(file).mode & 0o077).toBe(0);
});

test("a database from a newer version is refused, untouched", async () => {
  const path = join(scratch(), "state.db");
  const db = await openDatabase(path);
  await db.updateTable("facts").set({ value: "999" }).where("key", "=", "format").execute();
  const contents = () => [path, `${path}-wal`].map((file) => readFileSync(file, "base64"));
  const before = contents();
  await expect(openDatabase(path)).rejects.toThrow("newer version");
  expect(contents()).toEqual(before);
});

test("a damaged database is named, and left as it is", async () => {
  const garbage = "not a database ".repeat(500);
  const path = join(scratch({ "state.db": garbage }), "state.db");
  await expect(openDatabase(path)).rejects.toMatchObject({ code: "DAMAGED_DATABASE" });
  expect(readFileSync(path, "utf8")).toBe(garbage);
});

test("a database that is locked, read-only or full is no bug of Aloft's, for which a job would be ended", async () => {
  const path = join(scratch(), "state.db");
  const db = await openDatabase(path);
  const pragma = (text) => sql.raw(`pragma ${text}`).execute(db);
  const refusal = () => new Store(db).firstValue("key", "x".repeat(100_000)).catch(toFailure);
  const naming = (words) => ({ class: "system", message: expect.stringContaining(words) });

  await pragma("busy_timeout = 0");
  const other = new Database(path);
  other.exec("begin immediate");
  expect(await refusal()).toMatchObject(naming("locked"));
  other.exec("rollback");
  await pragma("max_page_count = 1");
  expect(await refusal()).toMatchObject(naming("is full"));
  await pragma("query_only = on");
  expect(await refusal()).toMatchObject(naming("cannot be read or written"));
});

test("jobs that were stored before their places had columns are found by place", async () => {
  const path = join(scratch(), "state.db");
  const jobs = new JobStore(await openDatabase(path));
  const [placed] = await addJobs(jobs, "j", 2);
  placed.tasks[0].previous = { offer: { cloud: "aws", region: "us-east-1", zone: null } };
  await jobs.commit({ job: placed, announcements: [] });
  const sqlite = new Database(path);
  for (const column of ["cloud", "region", "zone"]) sqlite.exec(`alter table jobs drop column ${column}`);
  sqlite.exec("update facts set value = '7' where key = 'format'");
  const found = await new JobStore(await openDatabase(path)).find({ place: { region: "us-east-1" } });
  expect(found).toMatchObject([{ job: { id: placed.id } }]);
});
