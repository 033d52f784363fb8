import { expect, test } from "vitest";
import { systemClock } from "../../../src/base/clock.ts";
import { Buckets } from "../../../src/buckets/buckets.ts";
import { Clusters } from "../../../src/clusters/clusters.ts";
import { select } from "../../../src/server/views/selection.ts";
import { openDatabase } from "../../../src/state/database.ts";
import { JobStore } from "../../../src/state/job-store.ts";
import { Store } from "../../../src/state/store.ts";
import { Volumes } from "../../../src/volumes/volumes.ts";
import { bucketRecord, volumeRecord } from "../../support/records.ts";
import { failureOf } from "../../support/storage.ts";
import { until } from "../../support/until.ts";

const ann = { user: { id: "u-0000000a", name: "ann" }, role: "user" };
const bob = { user: { id: "u-0000000b", name: "bob" }, role: "user" };
const owner = { user: { id: "1234abcd", name: "root" }, role: "admin" };

async function records() {
  const database = await openDatabase(":memory:");
  const observer = {
    requestChanged() {},
    statusChanged: async () => [],
    bug: (error) => expect.fail(error.stack),
  };
  const world = {
    store: new Store(database),
    clock: systemClock,
    storage: { endpointOf: () => null },
    observer,
  };
  return { world, store: world.store, jobStore: new JobStore(database) };
}

test.each(["launch", "exec", "start", "stop", "down", "autostop"])(
  "a queued %s leaves alone a cluster that has since become another's",
  async (kind) => {
    const { world, store } = await records();
    const usage = { seconds: 0, cost: 0, running: null };
    const cluster = {
      id: "1",
      name: "c",
      user: ann.user,
      status: "INIT",
      fleet: null,
      owed: null,
      failure: null,
      usage,
    };
    await store.commit({ cluster });
    const waiting = { status: "PENDING", failure: null, jobId: null, finishedAt: null };
    await store.addRequest({ id: "late", clusterName: "c", kind, order: { kind }, ...bob, ...waiting });
    await new Clusters(world).resume();
    await until(async () => (await store.request("late")).finishedAt);
    expect((await store.request("late")).failure).toMatchObject({
      code: "forbidden",
      message: "Cluster c belongs to ann.",
    });
    expect(await store.cluster("c")).toMatchObject(cluster);
  },
);

test("another's volume is mounted only by an admin, or if it is shared", async () => {
  const { world, store, jobStore } = await records();
  await store.saveVolume(volumeRecord("data", ann.user));
  const tasks = [{ volumes: [{ kind: "existing", name: "data" }] }];
  const mount = (actor, shared = undefined) =>
    new Volumes(world, jobStore).admit(tasks, { actor, command: "c", shared }, async () => "stored");
  expect(await failureOf(mount(bob))).toMatchObject({
    code: "forbidden",
    next: expect.stringContaining("shared_volumes"),
  });
  expect(await store.volume("data")).toEqual(volumeRecord("data", ann.user));
  expect([await mount(ann), await mount(owner), await mount(bob, ["data"])]).toEqual(Array(3).fill("stored"));
});

test("a bucket is whose task first named it, and others may only read it by its URL", async () => {
  const { world, store, jobStore } = await records();
  const buckets = new Buckets(world, jobStore);
  const use = (actor, name, mount) =>
    buckets.admit(
      [{ buckets: [{ bucket: { store: "s3", name }, ...mount }], config: {} }],
      { actor, command: null },
      async () => "stored",
    );
  const named = { mode: "COPY", named: { persistent: false } };
  const race = await Promise.allSettled([use(ann, "new", named), use(bob, "new", named)]);
  expect(race.map(({ status }) => status)).toEqual(["fulfilled", "rejected"]);
  expect((await failureOf(use(bob, "new", { mode: "MOUNT" }))).message).toBe("s3://new belongs to ann.");
  for (const mount of [{ mode: "COPY" }, { mode: "MOUNT", readOnly: true }])
    expect(await use(bob, "new", mount)).toBe("stored");
  await use(owner, "new", named);
  expect((await store.bucket("s3://new")).user).toEqual(ann.user);

  await store.addBucket("s3://old", bucketRecord("old", undefined));
  const forget = (actor) => buckets.delete({ url: "s3://old", purge: true }, actor);
  expect((await failureOf(forget(bob))).message).toBe("s3://old belongs to the server's owner.");
  expect((await forget(owner)).outcome).toBe("forgotten");
});

test("the home's owner lists what they made under another id, or none, and no team member's things", () => {
  const things = [
    { name: "renamed", user: { id: "ffff0000", name: "me" } },
    { name: "old" },
    { name: "anns", user: ann.user },
  ];
  const listed = (caller) =>
    select(caller, things, { names: [] }, (thing) => thing).chosen.map(({ name }) => name);
  expect(listed(owner)).toEqual(["renamed", "old"]);
  expect(listed(ann)).toEqual(["anns"]);
  expect(listed({ ...bob, role: "viewer" })).toEqual(["renamed", "old", "anns"]);
});
