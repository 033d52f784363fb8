// Each error goes from the stand-in through the real client, in the form and at the moment that GCP gives it.
import { describe, expect, test } from "vitest";
import { scopeOf } from "../../../src/planner/blocks.ts";
import { classify, errorSchema } from "../../../src/providers/gcp/api/errors.ts";
import { failureOf, gpus } from "../../support/conformance.ts";
import { gcpDriver } from "../../support/gcp/account.ts";
import { apiDisabled } from "../../support/gcp/cloud.ts";
import { computeError, Refusal, rpcError } from "../../support/gcp/replies.ts";
import { until } from "../../support/until.ts";

const ending = (code, message = code, status = 400) => ({ endsWith: [{ code, message }], status });
const refused = (status, reason, message = reason) => ({ refusal: computeError(status, reason, message) });
const verdictOf = ({ class: kind, scope }) => (scope ? `${kind} ${scope.place} ${scope.shape}` : kind);

const IN_REGION = "Quota 'NVIDIA_L4_GPUS' exceeded.  Limit: 1.0 in region us-central1.";
const EXHAUSTED = "ZONE_RESOURCE_POOL_EXHAUSTED";

test.each([
  [EXHAUSTED, ending(EXHAUSTED, "Try later.", 503), "capacity zone same"],
  ["the same with details", ending(`${EXHAUSTED}_WITH_DETAILS`), "capacity zone same"],
  ["insufficientCapacity", refused(503, "insufficientCapacity"), "capacity zone same"],
  [
    "a 503 that means no capacity",
    refused(503, "backendError", "The zone does not have enough resources available to fulfill the request."),
    "capacity zone same",
  ],
  [
    "a wrapper",
    { endsWith: [{ code: "VM_MIN_COUNT_NOT_REACHED" }, { code: "QUOTA_EXCEEDED", message: IN_REGION }] },
    "quota region same",
  ],
  ["preemption during the create", ending("UNSUPPORTED_OPERATION"), "capacity zone same"],
  ["a regional quota", refused(403, "quotaExceeded", IN_REGION), "quota region same"],
  [
    "a global quota",
    ending("QUOTA_EXCEEDED", "Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 1.0 globally.", 403),
    "quota cloud same",
  ],
  [
    "a quota that any machine needs",
    ending("QUOTA_EXCEEDED", "Quota 'IN_USE_ADDRESSES' exceeded.  Limit: 8.0 in region us-central1."),
    "quota region any",
  ],
  [
    "a 403 that is a rate limit",
    refused(403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'"),
    "transient region any",
  ],
  ["429", refused(429, "tooMany"), "transient region any"],
  [
    "too many creates from an image",
    ending("RESOURCE_OPERATION_RATE_EXCEEDED", "Slow.", 403),
    "transient zone same",
  ],
  ["RESOURCE_NOT_READY", ending("RESOURCE_NOT_READY"), "transient"],
  ["401", refused(401, "authError"), "auth cloud any"],
  ["IAM_PERMISSION_DENIED", ending("IAM_PERMISSION_DENIED"), "permission cloud any"],
  ["insufficientPermissions", refused(403, "insufficientPermissions"), "permission cloud any"],
  ["a denied policy", refused(400, "bad", "Policy update access denied."), "permission cloud any"],
  ["an API that is off", { refusal: apiDisabled("Compute Engine", "compute") }, "permission cloud any"],
  [
    "a zone that is closed",
    refused(403, "forbidden", "Location us-central1-a is not found or access is unauthorized."),
    "permission zone any",
  ],
  [
    "a region that Google has not opened to the project",
    refused(403, "forbidden", "Permission denied on 'locations/me-central2-a' (or it may not exist)."),
    "permission zone any",
  ],
  [
    "a disk type that the zone lacks",
    refused(404, "notFound", "The resource 'zones/us-central1-a/diskTypes/hyperdisk-balanced' was not found"),
    "invalid_request zone same",
  ],
  [
    "an organization's policy on places",
    refused(412, "conditionNotMet", "Location violates constraint constraints/gcp.resourceLocations"),
    "permission region any",
  ],
  [
    "a machine type that the zone lacks",
    refused(400, "invalid", "Invalid value for field 'resource.machineType'"),
    "invalid_request zone same",
  ],
  ["a 500", refused(500, "backendError"), "unknown_outcome"],
  ["a machine that was never made", ending("RESOURCE_NOT_FOUND", "Not found.", 404), "unknown_outcome"],
  ["something new", ending("GREMLINS", "Gremlins.", 409), "unrecognized zone same"],
])("a create that meets %s", async (_name, fault, verdict) => {
  const { cloud, plan } = await gcpDriver();
  cloud.inject("Instances.Insert", fault, 2);
  const cluster = await plan({ useSpot: true });
  const failure = await failureOf(cluster.create());
  expect(verdictOf(failure)).toBe(verdict);
  expect(failure.detail).toContain(fault.refusal?.message ?? fault.endsWith.at(-1).message);
  expect(failure.code).not.toBe("nothing_created");
  await cluster.delete();
  expect(cloud.leftovers()).toEqual([]);
});

const quotaFailure = (description) => ({
  code: 8,
  message: "Resource exhausted",
  details: [{ "@type": "type.googleapis.com/google.rpc.QuotaFailure", violations: [{ description }] }],
});

test.each([
  [{ code: 8, message: 'There is no more capacity in the zone "us-central1-a"' }, "capacity zone same"],
  [{ code: 9, message: "Insufficient reserved capacity. Contact customer support." }, "capacity zone same"],
  [{ code: 3, message: "Cannot update the node while in state PREEMPTED" }, "capacity zone same"],
  [{ code: 3, message: "The runtime version is unknown" }, "invalid_request cloud same"],
  [quotaFailure("Limit 8 in zone us-central1-a"), "quota zone same"],
  [quotaFailure("Limit 8 in region us-central1"), "quota region same"],
  [{ code: 10, message: "unable to queue the operation" }, "transient"],
  [{ code: 8, message: "You have reached IN_USE_ADDRESSES limit. [EID: 0x1]" }, "quota region same"],
  [{ code: 8, message: "Quota exceeded for limit 'Requests per minute'" }, "transient region any"],
  [{ code: 5, message: "Reservation not found" }, "capacity zone same"],
  [
    { code: 7, message: "User does not have permission to submit requests into this queue" },
    "permission zone same",
  ],
])("the TPU API's %j", (error, verdict) => {
  expect(verdictOf(classify(errorSchema.parse(error), { isChange: true }).failure)).toBe(verdict);
});

test.each([
  ["Required 'compute.firewalls.create' permission for 'projects/lab'", "compute.firewalls.create"],
  ["a@example.com does not have storage.buckets.create access to the project.", "storage.buckets.create"],
  ["Permission denied on resource project lba.", "project does not exist"],
])("the denial %j says what is missing", (message, words) => {
  const { failure } = classify(errorSchema.parse({ message }), { status: 403, isChange: true });
  expect(failure.message).toContain(words);
});

describe("an unknown outcome", () => {
  test("is resolved by asking again, with one machine as the result", async () => {
    const { cloud, plan } = await gcpDriver();
    cloud.inject("Instances.Insert", { refusal: computeError(503, "backendError", "Try again.") });
    cloud.inject("Instances.Insert", { loseReply: true });
    const cluster = await plan();
    for (let tries = 0; tries < 2; tries++)
      expect((await failureOf(cluster.create())).class).toBe("unknown_outcome");
    expect(await cluster.create()).toMatchObject([{ state: "running" }]);
    const [first, second, ...more] = cloud.callsOf("Instances.Insert").map(({ requestId }) => requestId);
    expect([second, more]).toEqual([first, []]);
  });

  test("of RESOURCE_NOT_FOUND ends in the machine being used, if it lives", async () => {
    const { cloud, launch } = await gcpDriver();
    cloud.inject("Instances.Insert", {
      ...ending("RESOURCE_NOT_FOUND", "Not found.", 404),
      worksAnyway: true,
    });
    expect((await launch()).machines).toMatchObject([{ state: "running" }]);
  });

  test("of RESOURCE_NOT_FOUND blocks the zone if the machine stays hidden, and it is still removed", async () => {
    const { cloud, plan } = await gcpDriver();
    cloud.inject("Instances.Insert", {
      ...ending("RESOURCE_NOT_FOUND", "Not found.", 404),
      worksAnyway: true,
    });
    cloud.inject("Instances.Get", refused(404, "notFound"));
    const cluster = await plan();
    const failure = await failureOf(cluster.create());
    expect([failure.class, scopeOf(failure).place]).toEqual(["unknown_outcome", "zone"]);
    expect(cloud.compute.instances.size).toBe(1);
    await cluster.delete();
    expect(cloud.leftovers()).toEqual([]);
  });

  test("does not let a create that is still pending outlast the delete", async () => {
    const { cloud, plan } = await gcpDriver();
    let release = () => {};
    const heldUntil = new Promise<void>((resolve) => {
      release = resolve;
    });
    cloud.inject("Instances.Insert", { loseReply: true, heldUntil });
    const cluster = await plan();
    await failureOf(cluster.create());
    const deleted = cluster.delete();
    await until(() => cloud.callsOf("ZoneOperations.Get").length > 0);
    release();
    await deleted;
    expect(cloud.callsOf("Instances.Delete")).toHaveLength(1);
    expect(cloud.leftovers()).toEqual([]);
  });
});

test("what is safe to repeat is sent again when its connection is dropped", async () => {
  const { cloud, launch } = await gcpDriver();
  cloud.inject("Instances.List", { loseReply: true }, 2);
  for (const method of ["Firewalls.Insert", "Iam.CreateAccount", "Buckets.SetPolicy", "Instances.Delete"])
    cloud.inject(method, { loseReply: true });
  await (await launch()).delete();
  expect(cloud.leftovers()).toEqual([]);
});

test("a create is tried afresh after its operation failed for a passing reason", async () => {
  const { cloud, plan } = await gcpDriver();
  cloud.inject("Instances.Insert", ending("RESOURCE_OPERATION_RATE_EXCEEDED"));
  const cluster = await plan({ nodes: 2 });
  expect((await failureOf(cluster.create())).class).toBe("transient");
  expect(await cluster.create()).toHaveLength(2);
  expect(cloud.callsOf("Instances.Insert")).toHaveLength(3);
});

test("someone else's machine of the same name is left alone, and ends the launch", async () => {
  const { cloud, launch } = await gcpDriver();
  const cluster = await launch();
  const [instance] = cloud.compute.instances.values();
  cloud.compute.setLabels(instance, {});
  cluster.allocation.notes = { round: 1 };
  expect(verdictOf(await failureOf(cluster.create()))).toBe("conflict everywhere any");
  await cluster.delete();
  expect(cloud.leftovers()).toEqual([instance.resource.name]);
});

test("a machine that goes just before its delete is no error", async () => {
  const { cloud, launch } = await gcpDriver();
  const cluster = await launch();
  cloud.inject("Instances.Delete", { before: () => cloud.compute.instances.clear() });
  await cluster.delete();
  expect(cloud.leftovers()).toEqual([]);
});

test("a listing that fails is no empty listing, and a wait outlasts such a fault", async () => {
  const { cloud, launch } = await gcpDriver();
  cloud.inject("ZoneOperations.Get", { refusal: new Refusal(502, { message: "Bad gateway" }) }, 2);
  const cluster = await launch();
  cloud.inject("Instances.List", {});
  cloud.inject("Instances.List", refused(500, "backendError"));
  expect((await failureOf(cluster.list())).class).toBe("transient");
});

test("a disk that is too small names the minimum", async () => {
  const { plan } = await gcpDriver();
  const failure = await failureOf((await plan({ ...gpus(1, "L4"), diskSizeGb: 20 })).create());
  expect(verdictOf(failure)).toBe("invalid_request cloud any");
  expect(failure.detail).toContain("50 GB");
});

test("an image that does not exist is named as the fault", async () => {
  const { launch } = await gcpDriver();
  const image = { id: "projects/lab/global/images/gone", byRegion: null, docker: null };
  expect((await failureOf(launch({ image }))).next).toContain("`image_id`");
});

describe("nothing is made", () => {
  async function expectRefusal({ cloud, plan }, request, verdict, words) {
    const failure = await failureOf((await plan(request)).create());
    expect([verdictOf(failure), failure.code]).toEqual([verdict, "nothing_created"]);
    expect(`${failure.message} ${failure.next}`).toContain(words);
    expect(cloud.callsOf("Firewalls.Insert")).toEqual([]);
  }

  test("where the quota is zero", async () => {
    const gcp = await gcpDriver();
    const { quotas } = gcp.cloud.compute;
    quotas.global = { GPUS_ALL_REGIONS: 0 };
    await expectRefusal(gcp, gpus(1, "L4"), "quota cloud same", "GPUS_ALL_REGIONS");
    quotas.global = {};
    quotas["us-central1"] = { N2_CPUS: 0, NVIDIA_L4_GPUS: 0, PREEMPTIBLE_NVIDIA_L4_GPUS: 1 };
    await expectRefusal(gcp, gpus(1, "L4"), "quota region same", "NVIDIA_L4_GPUS");
    await expectRefusal(gcp, {}, "quota region same", "N2_CPUS");
    expect((await gcp.launch({ ...gpus(1, "L4"), useSpot: true })).machines).toHaveLength(1);
  });

  test("without the named VPC, or a subnet of it in the region", async () => {
    const gcp = await gcpDriver({ gcp: { vpc_name: "mine" } });
    await expectRefusal(gcp, {}, "invalid_request cloud any", "no VPC named mine");
    gcp.cloud.compute.addNetwork("mine", ["europe-west4"]);
    await expectRefusal(gcp, {}, "invalid_request region any", "no subnet in us-central1");
  });

  test("with a label that GCP would not take", async () => {
    await expectRefusal(
      await gcpDriver(),
      { labels: { Team: "A" } },
      "invalid_request cloud any",
      "lower-case",
    );
  });

  test("if the nodes' account cannot be set up", async () => {
    const gcp = await gcpDriver();
    gcp.cloud.inject("Iam.CreateRole", { refusal: rpcError(403, "PERMISSION_DENIED", "Denied.") });
    await expectRefusal(gcp, {}, "permission cloud any", "gcp.remote_identity");
  });

  test.each([
    [429, "Maximum number of service accounts on project reached.", "quota cloud any", "Quotas"],
    [
      400,
      "Service account creation is not allowed on this project.",
      "permission cloud any",
      "remote_identity",
    ],
  ])("if the project takes no service account at all: %i", async (status, message, verdict, words) => {
    const gcp = await gcpDriver();
    gcp.cloud.inject("Iam.CreateAccount", { refusal: new Refusal(status, { message }) });
    await expectRefusal(gcp, {}, verdict, words);
  });

  test("without the TPU API, which rules out only TPUs", async () => {
    await expectRefusal(
      await gcpDriver(),
      gpus(1, "tpu-v2-8"),
      "permission cloud same",
      "enable tpu.googleapis.com",
    );
  });
});
