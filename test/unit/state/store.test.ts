// Runs on SQLite, and among the beds on PostgreSQL.
import { expect, test } from "vitest";
import { AccountStore } from "../../../src/state/account-store.ts";
import { billsReaching } from "../../../src/state/bills.ts";
import { JobStore } from "../../../src/state/job-store.ts";
import { Store } from "../../../src/state/store.ts";
import { addJobs, emptyDatabase, USER } from "../../support/database.ts";

const DAY_MS = 86_400_000;
const NOW = 1_800_000_000_000;

test("a change is written whole or not at all", async () => {
  const store = new Store(await emptyDatabase());
  await expect(store.commit({ cluster: { name: "c" }, event: { clusterName: null } })).rejects.toThrow();
  expect(await store.clusters()).toEqual([]);
});

test("pruning drops old requests and the events of long-gone clusters, and nothing live", async () => {
  const store = new Store(await emptyDatabase());
  const event = (clusterName) => ({
    clusterName,
    clusterId: "id",
    requestId: null,
    at: 0,
    type: "note",
    message: "m",
  });
  await store.commit({ cluster: { name: "live" }, event: event("live") });
  await store.commit({ event: event("gone") });
  for (const id of ["finished", "waiting"]) await store.addRequest({ id, clusterName: "live", user: USER });
  await store.commit({ request: { id: "finished", finishedAt: 0 } });

  await store.prune(31 * DAY_MS);
  expect([(await store.timeline("live")).length, (await store.timeline("gone")).length]).toEqual([1, 0]);
  expect((await store.findRequests({ prefixes: [], unfinished: false })).map(({ id }) => id)).toEqual([
    "waiting",
  ]);
});

test("names are ordered by their bytes, and any text is kept whole", async () => {
  const store = new Store(await emptyDatabase());
  const lastEvent = "nul \0, 'quote', \\ and \u{1F680}";
  for (const name of ["b", "a_1", "a-2", "B", "a1"]) await store.commit({ cluster: { name, lastEvent } });
  expect(await store.clusters()).toEqual(["B", "a-2", "a1", "a_1", "b"].map((name) => ({ name, lastEvent })));
  expect(await store.cluster("no\0such")).toBeUndefined();
  expect([await store.isFirstTime("k"), await store.isFirstTime("k")]).toEqual([true, false]);
  expect([await store.firstValue("k", "1"), await store.firstValue("k", "2")]).toEqual(["1", "1"]);
});

test("jobs are found by whatever a user can type", async () => {
  const jobs = new JobStore(await emptyDatabase());
  await addJobs(jobs, "\u00c9tude 100%", 2);
  await addJobs(jobs, "nul\0name", 1);
  const ids = async (filter) => (await jobs.find(filter)).map(({ job }) => job.id);
  expect(await ids({ ids: [2, 2 ** 31, 1e30] })).toEqual([2]);
  expect(await ids({ ids: [] })).toEqual([]);
  expect(await ids({ statuses: [] })).toEqual([]);
  expect(await ids({ limit: 0 })).toEqual([]);
  expect(
    await ids({ submitted_after: -1e30, submitted_before: 1e30, before_id: 2 ** 53, limit: 2 ** 40 }),
  ).toEqual([3, 2, 1]);
  expect(await ids({ search: "\u00c9TUDE 100%" })).toEqual([2, 1]);
  expect((await jobs.find({ name: "nul\0name" })).map(({ job }) => job.name)).toEqual(["nul\0name"]);
  expect(await jobs.cancel({ ids: [3, 1] }, {})).toEqual([1, 3].map((id) => ({ id, hadEnded: false })));
  expect(await jobs.count({})).toEqual({ CANCELLING: 2, PENDING: 1 });
});

test("a job's spec is kept until it has ended, and its events until it expires", async () => {
  const jobs = new JobStore(await emptyDatabase());
  const [job] = await addJobs(jobs, "j", 1);
  expect(await addJobs(jobs, "j", 1)).toEqual([]);
  expect(await jobs.dropSpecIfUnused("j")).toBe(false);
  job.tasks[0].status = "SUCCEEDED";
  const note = { type: "note", message: "m", failure: null, at: NOW };
  const done = { at: NOW, expiresAt: NOW + 0.25 };
  expect(await jobs.commit({ job, note, announcements: [{ jobId: 1 }], done })).toEqual([
    { id: 1, jobId: 1 },
  ]);
  expect(await jobs.timeline(1)).toMatchObject([{ id: 1, time: NOW / 1000 }]);
  expect(await jobs.dropSpecIfUnused("j")).toBe(true);
  expect([await jobs.dueToExpire(NOW - 1), await jobs.dueToExpire(NOW + 1)]).toEqual([[], [1]]);
  await jobs.markExpired(1);
  expect([await jobs.timeline(1), await jobs.find({})]).toMatchObject([[], [{ isExpired: true }]]);
});

test("changes made at once lose none of each other, and a reader by cursor misses no event", async () => {
  const store = new Store(await emptyDatabase());
  await store.addBucket("s3://b", {});
  const keys = Array.from({ length: 30 }, (_, index) => `k${index}`);
  const seen = [];
  await Promise.all(
    keys.map(async (message) => {
      await store.updateBucket("s3://b", { [message]: true });
      await store.commit({ event: { clusterName: "c", clusterId: "c", requestId: "r", at: NOW, message } });
      const after = seen.at(-1)?.id ?? 0;
      for (const event of await store.requestEvents("r", after))
        if (event.id > (seen.at(-1)?.id ?? 0)) seen.push(event);
    }),
  );
  expect(Object.keys(await store.bucket("s3://b"))).toEqual(keys);
  expect(seen.map(({ message }) => message)).toEqual(keys);
});

test("requests, bills and the audit log are filtered and pruned", async () => {
  const db = await emptyDatabase();
  const [store, accounts] = [new Store(db), new AccountStore(db)];
  for (const id of ["ab", "ac", "b", "ab"]) await store.addRequest({ id, clusterName: "c", user: USER });
  await store.markCancelled("ac");
  expect((await store.unfinishedRequests("c")).map(({ isCancelled }) => isCancelled)).toEqual([
    false,
    true,
    false,
  ]);
  expect(await store.findRequests({ prefixes: ["a"], unfinished: true })).toMatchObject([
    { id: "ac" },
    { id: "ab" },
  ]);

  for (const until of [null, NOW]) await store.commit({ bills: [{ clusterId: "c", since: 1, until }] });
  expect([await billsReaching(db, NOW - 1), await billsReaching(db, NOW)]).toMatchObject([
    [{ until: NOW }],
    [],
  ]);

  for (const user of [null, "ann", null, null]) await accounts.addAudit({ at: NOW, user });
  await accounts.pruneAudit(NOW - 0.5, 1);
  expect((await accounts.audit({ since: NOW, limit: 10 })).map(({ id }) => id)).toEqual([4, 2]);
});

test("a job is found by where it runs, or last ran", async () => {
  const jobs = new JobStore(await emptyDatabase());
  const [moved, pipeline] = await addJobs(jobs, "j", 3);
  const on = (cloud, region, zone) => ({ offer: { cloud, region, zone } });
  Object.assign(moved.tasks[0], {
    previous: on("gcp", "us", "us-a"),
    attempt: { machines: on("aws", "us", "us-b") },
  });
  pipeline.tasks = [{ previous: on("aws", "eu", "eu-a") }, { previous: on("gcp", "us", "us-a") }, {}];
  for (const job of [moved, pipeline]) await jobs.commit({ job, announcements: [] });
  const ids = async (cloud, region = null, zone = null) =>
    (await jobs.find({ place: { cloud, region, zone } })).map(({ job }) => job.id);
  expect([await ids("aws"), await ids("gcp"), await ids(null, "us"), await ids(null)]).toEqual([
    [1],
    [2],
    [2, 1],
    [3, 2, 1],
  ]);
  expect([await ids("aws", null, "us-b"), await ids("aws", "us", "us-a")]).toEqual([[1], []]);
  expect(await jobs.count({ place: { cloud: "aws" } })).toEqual({ PENDING: 1 });
});
