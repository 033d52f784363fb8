import { expect, test } from "vitest";
import { failureOf, gpus } from "../../support/conformance.ts";
import { gcpDriver } from "../../support/gcp/account.ts";
import { computeError, rpcError } from "../../support/gcp/replies.ts";

const SHARED = "aloft-node@lab.iam.gserviceaccount.com";
const DENIED = { refusal: rpcError(403, "PERMISSION_DENIED", "Denied (or it may not exist).") };
const TOO_FAST = "A quota has been reached: Service accounts created per minute per project.";

const accountOf = (cloud, { id }) => cloud.compute.instances.get(id).spec.serviceAccounts[0].email;
const mayEnd = (cloud, node, target) =>
  ["Instances.Stop", "Instances.Delete"].map((method) =>
    cloud.mayCall(accountOf(cloud, node), method, { instance: target.id }),
  );

test("a node may end the machines of its own cluster, and do nothing else", async () => {
  const { cloud, launch } = await gcpDriver();
  const edited = "The metadata for the bucket was edited during the operation. Please try again.";
  cloud.inject("Buckets.SetPolicy", { refusal: computeError(409, "conflict", edited) });
  const [ours, theirs] = await Promise.all([launch({ nodes: 2 }), launch()]);
  const [head, worker] = ours.machines;
  expect([...mayEnd(cloud, head, head), ...mayEnd(cloud, worker, worker)]).not.toContain(false);
  expect(mayEnd(cloud, head, theirs.machines[0])).toEqual([false, false]);
  expect(cloud.mayCall(accountOf(cloud, head), "Instances.Start", { instance: head.id })).toBe(false);
  expect(cloud.callsOf("Project.SetPolicy")).toEqual([]);

  await ours.delete();
  expect(cloud.access.leftovers()).toEqual([accountOf(cloud, theirs.machines[0])]);
});

test("launches race to set up an empty project, and keep what its policy had", async () => {
  const { cloud, launch } = await gcpDriver();
  cloud.tpu.isEnabled = true;
  cloud.access.policy.auditConfigs = [{ service: "allServices" }];
  await Promise.all([1, 2, 3].map(() => launch(gpus(1, "tpu-v2-8"))));
  expect(cloud.access.policy).toMatchObject({
    auditConfigs: [{ service: "allServices" }],
    bindings: [{ role: "roles/owner" }, { role: "projects/lab/roles/aloftTpuNode" }],
  });

  cloud.calls.length = 0;
  await launch(gpus(1, "tpu-v2-8"));
  const changes = cloud.calls.map(({ name }) => name).filter((name) => !/Get|List/.test(name));
  expect(new Set(changes)).toEqual(new Set(["Firewalls.Insert", "Tpu.CreateNode"]));
});

test("a new account is waited for, and made once", async () => {
  const { cloud, launch, plan } = await gcpDriver();
  await (await launch()).delete();
  cloud.inject("Iam.CreateAccount", { loseReply: true });
  cloud.inject("Iam.CreateAccount", { refusal: computeError(503, "backendError", "Try again.") });
  const cluster = await plan();
  expect((await failureOf(cluster.create())).class).toBe("unknown_outcome");

  cloud.inject("Iam.GetAccount", {});
  cloud.inject("Iam.GetAccount", DENIED, 2);
  const message = "The resource 'a@lab' of type 'serviceAccount' was not found.";
  cloud.inject("Instances.Insert", {
    endsWith: [{ code: "EXTERNAL_RESOURCE_NOT_FOUND", message }],
    status: 400,
  });
  expect((await failureOf(cluster.create())).class).toBe("eventual_consistency");
  const [head] = await cluster.create();
  expect(cloud.access.leftovers()).toEqual([accountOf(cloud, head)]);
});

test.each([
  ["GCP makes no more accounts", TOO_FAST],
  ["the login may not delete one", "iam.serviceAccounts.delete"],
])("a cluster takes the shared account, and says so, when %s", async (_name, reason) => {
  const { cloud, launch, plan } = await gcpDriver();
  const [other] = (await launch()).machines;
  if (reason === TOO_FAST)
    cloud.inject("Iam.CreateAccount", { refusal: rpcError(429, "RESOURCE_EXHAUSTED", reason) });
  else cloud.access.lacking = [reason];
  const cluster = await plan();
  const steps = [];
  cluster.operation.waiting = async (step) => steps.push(step);
  cloud.inject("Instances.Insert", { loseReply: true });
  await failureOf(cluster.create());
  expect(steps).toEqual([expect.stringContaining(reason)]);

  // The machine keeps the account that it was made with, so the rights must go there too.
  cloud.access.lacking = [];
  const [head] = await cluster.create();
  expect(accountOf(cloud, head)).toBe(SHARED);
  expect([mayEnd(cloud, head, head), mayEnd(cloud, head, other)]).toEqual([
    [true, true],
    [false, false],
  ]);
  cloud.inject("Iam.DeleteAccount", DENIED);
  await cluster.delete();
  expect(cloud.access.accounts).toContain(SHARED);
});

test("an account that cannot be deleted keeps its cluster on record, without the machines", async () => {
  const { cloud, launch } = await gcpDriver();
  const cluster = await launch();
  cloud.inject("Iam.DeleteAccount", DENIED);
  expect((await failureOf(cluster.delete())).class).toBe("permission");
  expect(cloud.compute.instances.size).toBe(0);
  await cluster.delete();
  expect(cloud.leftovers()).toEqual([]);
});

test("a role that has been deleted stops a launch whose nodes could not end themselves", async () => {
  const { cloud, launch } = await gcpDriver();
  await launch();
  cloud.access.areRolesDeleted = true;
  expect(await failureOf(launch())).toMatchObject({
    code: "nothing_created",
    next: expect.stringContaining("gcloud iam roles undelete aloftNode"),
  });
});
