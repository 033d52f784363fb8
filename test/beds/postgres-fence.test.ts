import { once } from "node:events";
import { connect, createServer } from "node:net";
import { sql } from "kysely";
import { expect, onTestFinished, test } from "vitest";
import { JobStore } from "../../src/state/job-store.ts";
import { DatabaseAddress } from "../../src/state/postgres/address.ts";
import { setUpDatabase } from "../../src/state/postgres/set-up.ts";
import { Store } from "../../src/state/store.ts";
import { addJobs, bed } from "../support/database.ts";
import { scratch } from "../support/scratch.ts";
import { holdLease } from "./postgres-bed.ts";

const lapse = (url) => bed.postgres.query(url, "update lease set expires_at = now()");
const names = async (db) => (await new Store(db).clusters()).map(({ name }) => name);

test.each([
  ["a transaction", (store) => store.commit({ cluster: { name: "late" } })],
  ["a single statement", (store) => store.saveVolume({ volume: { name: "late" } })],
])("the fence keeps %s of the last holder out", async (_, write) => {
  const url = await bed.postgres.setUp();
  const old = await holdLease(url);
  await expect(holdLease(url)).rejects.toThrow("is held");
  lapse(url);
  const next = await holdLease(url);

  await expect(write(new Store(old.db))).rejects.toMatchObject({ failure: { code: "fenced" } });
  expect(old.deposed).toEqual(["another replica has taken the lease"]);
  expect([await names(next.db), await new Store(next.db).volumes()]).toEqual([[], []]);
});

test("a holder that is frozen in a transaction neither holds up the next one nor commits", async () => {
  const url = await bed.postgres.setUp();
  const old = await holdLease(url);
  let next;
  const frozen = old.db.transaction().execute(async (db) => {
    await db.insertInto("clusters").values({ name: "c", data: '{"name":"old"}' }).execute();
    lapse(url);
    next = await holdLease(url);
    await new Store(next.db).commit({ cluster: { name: "c" } });
  });
  await expect(frozen).rejects.toMatchObject({ failure: { code: "fenced" } });
  expect(await names(next.db)).toEqual(["c"]);
});

test("a write that looks like a read cannot go round the fence", async () => {
  const { db } = await holdLease(await bed.postgres.setUp());
  await expect(sql`select nextval('jobs_id_seq')`.execute(db)).rejects.toMatchObject({
    failure: { detail: expect.stringContaining("read-only") },
  });
});

/** A network that breaks at the next message that matches, before or after the database has had it. */
async function breakable(url) {
  let fault;
  let breaks = 0;
  const sockets = new Set();
  const proxy = createServer((near) => {
    const far = connect(bed.postgres.port, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.setNoDelay(true).on("error", () => {}));
    far.pipe(near);
    near.on("data", (bytes) => {
      if (!fault?.at.test(bytes.toString("latin1"))) return void far.write(bytes);
      // The database is not told, so the transaction stays open there, with its locks.
      far.unpipe(near);
      near.destroy();
      breaks++;
      if (fault.isDelivered) far.write(bytes);
      fault = undefined;
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    proxy.close();
    for (const socket of sockets) socket.destroy();
  });
  return {
    url: url.replace(`:${bed.postgres.port}/`, `:${proxy.address().port}/`),
    breaks: () => breaks,
    breakAt(at, isDelivered) {
      fault = { at, isDelivered };
    },
  };
}

test("wherever the connection breaks, a write is made once and its caller gets its result", async () => {
  const network = await breakable(await bed.postgres.setUp());
  const { db, deposed } = await holdLease(network.url);
  const jobs = new JobStore(db);
  const expected = [];
  for (const at of [/begin read write/, /insert into/, /commit\0/]) {
    for (const isDelivered of [false, true]) {
      network.breakAt(at, isDelivered);
      const added = await addJobs(jobs, `${at} ${isDelivered}`, 2);
      expected.push(...added.map(({ id }) => id));
      network.breakAt(at, isDelivered);
      await jobs.note(added[0].id, { type: "note", message: "once", at: 1 });
      expect(await jobs.timeline(added[0].id)).toHaveLength(1);
    }
  }
  network.breakAt(/select/, true);
  expect((await jobs.notDone()).map(({ job }) => job.id)).toEqual(expected);
  expect([expected.length, network.breaks(), deposed]).toEqual([12, 13, []]);
});

test("a holder steps down if the database comes back without a write that it had confirmed", async () => {
  const url = await bed.postgres.setUp();
  const network = await breakable(url);
  const { db, deposed } = await holdLease(network.url);
  await new Store(db).commit({ cluster: { name: "c" } });
  bed.postgres.query(url, "delete from clusters; update fence set last_write = last_write - 1");
  network.breakAt(/select/, false);
  await expect(names(db)).rejects.toMatchObject({ failure: { code: "fenced" } });
  expect(deposed).toEqual(["the database has lost its last writes"]);
});

test("replicas that start at once set a database up once; a stranger's home and a newer format are refused", async () => {
  const [home, url] = [scratch(), bed.postgres.newDatabase()];
  const address = new DatabaseAddress(url);
  await Promise.all([1, 2, 3, 4].map(() => setUpDatabase(home, address)));
  await expect(setUpDatabase(scratch(), address)).rejects.toThrow("belongs to another home");
  await expect(setUpDatabase(home, new DatabaseAddress(bed.postgres.newDatabase()))).rejects.toThrow(
    "is empty",
  );
  await expect(setUpDatabase(home, new DatabaseAddress(await bed.postgres.setUp()))).rejects.toThrow(
    "another installation",
  );
  bed.postgres.query(url, "update facts set value = '999' where key = 'format'");
  await expect(setUpDatabase(home, address)).rejects.toThrow("newer version");
});
