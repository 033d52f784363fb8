import { expect, test } from "vitest";
import { failureOf, gpus } from "../../support/conformance.ts";
import { gcpDriver } from "../../support/gcp/account.ts";
import { computeError } from "../../support/gcp/replies.ts";
import { sharingWith } from "../../support/sharing.ts";

const READ = ["get", "list"];
const WRITE = ["create", "delete", "get", "list", "update"];
const USERS = [
  { role: "roles/storage.admin", members: ["user:a@example.com"] },
  { role: "roles/storage.objectViewer", members: ["user:b@example.com"], condition: { expression: "true" } },
];
const DENIED = {
  refusal: computeError(
    403,
    "forbidden",
    "a does not have storage.buckets.setIamPolicy access to the bucket.",
  ),
};

async function withBuckets(options = {}) {
  const driven = await gcpDriver(options);
  const { access, compute } = driven.cloud;
  for (const name of ["data", "results"]) {
    const policy = { version: 3, etag: "first", bindings: structuredClone(USERS) };
    access.buckets.set(name, { policy, objects: new Map() });
  }
  const accountOf = ({ machines }) => compute.instances.get(machines[0].id).resource.serviceAccounts[0];
  return {
    ...driven,
    ...sharingWith(driven, { api: "gcs" }),
    accountOf,
    rights: (cluster, bucket) => access.rightsOn(bucket, accountOf(cluster).email),
    bindings: (bucket) => access.buckets.get(bucket).policy.bindings,
  };
}

test("clusters that share at once each get their own buckets, until their own removal", async () => {
  const { cloud, launch, share, reads, writes, rights, bindings } = await withBuckets();
  const [ours, theirs] = await Promise.all([launch({ nodes: 2 }), launch()]);
  const foreign = { ...writes("data"), api: "s3" };
  expect(
    await Promise.all([
      share(ours, reads("data"), foreign, writes("results")),
      share(theirs, writes("data")),
    ]),
  ).toEqual([[true, false, true], [true]]);
  expect([rights(ours, "data"), rights(ours, "results")]).toEqual([READ, WRITE]);
  expect([rights(theirs, "data"), rights(theirs, "results")]).toEqual([WRITE, []]);
  expect(await ours.lastWords()).toBeNull();

  cloud.calls.length = 0;
  expect(await share(ours, reads("data"), writes("results"))).toEqual([true, true]);
  expect(cloud.calls.filter(({ name }) => !/Get|List/.test(name))).toEqual([]);
  await share(ours, reads("results"));
  expect(rights(ours, "results")).toEqual(WRITE);

  await ours.delete();
  expect(rights(theirs, "data")).toEqual(WRITE);
  await theirs.delete();
  expect([bindings("data"), bindings("results"), cloud.leftovers()]).toEqual([USERS, USERS, []]);
});

test("the user's change between a read and a write is kept", async () => {
  const { cloud, launch, share, reads, rights, bindings } = await withBuckets();
  const cluster = await launch();
  const added = { role: "roles/storage.objectUser", members: ["user:c@example.com"] };
  const before = () => {
    cloud.access.buckets.get("data").policy = { version: 3, etag: "second", bindings: [...USERS, added] };
  };
  cloud.inject("Buckets.SetPolicy", { before });
  expect(await share(cluster, reads("data"))).toEqual([true]);
  expect(rights(cluster, "data")).toEqual(READ);
  expect(bindings("data")).toContainEqual(added);
});

test("a sweep takes back a grant whose reply was lost, after the machines have gone", async () => {
  const { cloud, launch, share, sweep, writes, rights, bindings } = await withBuckets();
  const cluster = await launch();
  cloud.inject("Buckets.SetPolicy", { loseReply: true });
  cloud.inject("Buckets.SetPolicy", { refusal: computeError(503, "backendError", "Try again.") });
  expect(await failureOf(share(cluster, writes("data")))).toMatchObject({ class: "unknown_outcome" });
  expect(rights(cluster, "data")).toEqual(WRITE);
  cloud.compute.instances.clear();
  await sweep(cluster);
  expect([bindings("data"), cloud.leftovers()]).toEqual([USERS, []]);
});

test("a bucket that cannot be shared is an answer, and holds up neither the others nor a removal", async () => {
  const { cloud, launch, share, remove, reads, reasons, bindings } = await withBuckets();
  const cluster = await launch();
  cloud.inject("Objects.Insert", DENIED);
  expect(await share(cluster, reads("data"))).toEqual([false]);
  cloud.inject("Buckets.SetPolicy", DENIED);
  const uses = ["data", "missing", "data/o", "results"].map(reads);
  expect(await share(cluster, ...uses)).toEqual([false, false, false, true]);
  expect(reasons[1]).toMatch(/to data\. .*storage\.buckets\.setIamPolicy/);
  expect(bindings("data")).toEqual(USERS);

  cloud.inject("Buckets.GetPolicy", DENIED);
  reasons.length = 0;
  await remove(cluster);
  expect(reasons).toEqual([expect.stringMatching(/aloft-c-.* on the bucket data could not be removed/)]);
  expect([bindings("results"), cloud.leftovers()]).toEqual([USERS, []]);
});

test("an account that others have too, or whose scopes are narrow, is given nothing", async () => {
  const { cloud, config, launch, share, reads, accountOf, bindings } = await withBuckets();
  const narrow = await launch();
  accountOf(narrow).scopes = ["https://www.googleapis.com/auth/compute"];
  cloud.tpu.isEnabled = true;
  const tpu = await launch(gpus(1, "tpu-v2-8"));
  cloud.access.lacking = ["iam.serviceAccounts.create"];
  const shared = await launch();
  config.gcp.remote_identity = "mine@lab.iam.gserviceaccount.com";
  cloud.access.accounts.add(config.gcp.remote_identity);
  const users = await launch();
  for (const cluster of [narrow, tpu, shared, users])
    expect(await share(cluster, reads("data"))).toEqual([false]);
  expect(bindings("data")).toEqual(USERS);
});
