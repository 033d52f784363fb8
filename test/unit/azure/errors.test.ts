import { describe, expect, test } from "vitest";
import { azureError } from "../../../src/providers/azure/errors.ts";
import { onAzure } from "../../support/azure/account.ts";
import { failureOf, gpus } from "../../support/conformance.ts";
import { until } from "../../support/until.ts";

const MACHINE = /virtualMachines\/[^/]+$/;
const error = (code, message = "Words of Azure's.") => ({ code, message });

test.each([
  ["AllocationFailed", "", "capacity", "region same"],
  ["ZonalAllocationFailed", "", "capacity", "zone same"],
  ["OverconstrainedZonalAllocationRequest", "", "capacity", "zone same"],
  [
    "OverconstrainedAllocationRequest",
    "Constraints: VM Size, Proximity Placement Group",
    "capacity",
    "region same",
  ],
  ["SkuNotAvailable", "Capacity Restrictions", "capacity", "region same"],
  ["SkuNotAvailable", "NotAvailableForSubscription", "permission", "region same"],
  ["SpotPriceGreaterThanProvidedMaxPrice", "", "capacity", "region same"],
  ["SubnetIsFull", "", "capacity", "region any"],
  [
    "OperationNotAllowed",
    "exceeding approved standardDSv5Family Cores quota. Current Limit: 4",
    "quota",
    "region same",
  ],
  ["OperationNotAllowed", "approved LowPriorityCores quota. Current Limit: 0,", "quota", "region market"],
  ["OperationNotAllowed", "approved LowPriorityCores quota. Current Limit: 50,", "quota", "region same"],
  ["RoleAssignmentLimitExceeded", "", "quota", "cloud any"],
  ["OSProvisioningTimedOut", "", "invalid_request", "cloud same"],
  ["VMExtensionProvisioningError", "", "invalid_request", "cloud same"],
  ["GalleryImageNotFound", "", "invalid_request", "region any"],
  ["MarketplacePurchaseEligibilityFailed", "", "invalid_request", "cloud any"],
  [
    "OperationNotAllowed",
    "The specified disk size 10 GB is smaller than the size of the corresponding disk",
    "invalid_request",
    "cloud any",
  ],
  ["OperationNotAllowed", "for another reason", "unrecognized", "zone same"],
  ["ResourceQuotaExceeded", "", "quota", "region same"],
  ["PublicIPCountLimitReached", "", "quota", "region any"],
  ["ResourceCountExceedsLimitDueToTemplate", "", "quota", "region any"],
  ["InvalidAuthenticationTokenTenant", "", "auth", "cloud any"],
  ["SubscriptionNotFound", "", "auth", "cloud any"],
  ["ExpiredAuthenticationToken", "", "auth", "cloud any"],
  ["Unauthorized", "AADSTS700082", "auth", "cloud any"],
  ["AuthorizationFailed", "", "permission", "cloud any"],
  ["LinkedAuthorizationFailed", "", "permission", "cloud any"],
  ["ReadOnlyDisabledSubscription", "", "permission", "cloud any"],
  ["MissingSubscriptionRegistration", "", "permission", "cloud any"],
  ["SubscriptionNotRegistered", "", "permission", "cloud any"],
  ["RequestDisallowedByPolicy", "Policy: Allowed locations", "permission", "region any"],
  ["RequestDisallowedByPolicy", "Policy: Allowed virtual machine size SKUs", "permission", "cloud same"],
  ["RegionDoesNotAllowProvisioning", "", "permission", "region any"],
  ["AzureSpotIsNotSupportedForThisVMSize", "", "invalid_request", "cloud same"],
  ["AzureSpotFeatureNotEnabledForSubscription", "", "permission", "cloud market"],
  ["InvalidParameter", "The value provided for the VM size is not valid", "invalid_request", "cloud same"],
  ["InvalidParameter", "", "invalid_request", "cloud any"],
  ["BadRequest", "", "invalid_request", "cloud any"],
  ["ImageNotFound", "", "invalid_request", "cloud any"],
  ["PropertyChangeNotAllowed", "", "invalid_request", "cloud any"],
  ["RetryableErrorDueToAnotherOperation", "", "transient", ""],
  ["AnotherOperationInProgress", "", "transient", ""],
  ["ResourceGroupBeingDeleted", "", "transient", ""],
  ["NicReservedForAnotherVm", "", "transient", ""],
  ["PublicIPAddressCannotBeDeleted", "", "transient", ""],
  ["InUseSubnetCannotBeDeleted", "", "transient", ""],
  ["ResourceNotFound", "", "eventual_consistency", ""],
  ["ResourceGroupNotFound", "", "eventual_consistency", ""],
  ["InvalidResourceReference", "", "eventual_consistency", ""],
  ["InternalServerError", "", "unknown_outcome", ""],
  ["NeverHeardOf", "", "unrecognized", "zone same"],
])("%s (%s) is %s, for: %s", (code, message, expected, scope) => {
  const { failure } = azureError(400, { error: error(code, message) }, true);
  expect(failure.class).toBe(expected);
  expect(Object.values(failure.scope ?? {}).join(" ")).toBe(scope);
  expect(failure.detail).toBe(`${code}: ${message}`);
});

test("a wrapper is classed by what it holds, even as JSON in its message", () => {
  const inner = error("Conflict", JSON.stringify({ error: error("AllocationFailed") }));
  const classOf = (code, cause) =>
    azureError(400, { error: { ...error(code), details: [cause] } }, true).failure.class;
  expect(classOf("DeploymentFailed", inner)).toBe("capacity");
  expect(classOf("InvalidTemplateDeployment", error("ResourceQuotaExceeded"))).toBe("quota");
});

test("a server's fault is passing on a read, and a 429 is no quota whatever it says", () => {
  expect(azureError(502, undefined, false).failure).toMatchObject({ class: "transient", detail: "HTTP 502" });
  expect(azureError(429, { error: error("OperationNotAllowed", "quota") }, true).failure.class).toBe(
    "transient",
  );
});

test("the resource provider to register is named", () => {
  const body = {
    error: error("MissingSubscriptionRegistration", "not registered to use namespace 'Microsoft.Network'."),
  };
  expect(azureError(409, body, true).failure.next).toContain("--namespace Microsoft.Network");
});

describe("a create", () => {
  test("that fails after it was accepted leaves a broken machine, which a delete clears with all else", async () => {
    const { azure, plan, leftovers } = await onAzure();
    const cluster = await plan({ nodes: 2 });
    azure.spoil("PUT", /virtualMachines\/.*-1$/, { error: error("AllocationFailed") });
    const failure = await failureOf(cluster.create());
    expect(failure.class).toBe("capacity");
    expect(failure.code).toBeUndefined();
    expect(await cluster.list()).toMatchObject([
      { state: "running" },
      { state: "broken", cause: { class: "capacity" } },
    ]);
    await cluster.delete();
    expect(leftovers()).toEqual([]);
  });

  test.each([
    ["gets no answer", { isLost: true }, 1],
    ["gets a 500", { status: 500, error: error("InternalServerError") }, 2],
    ["ends in a fault of Azure's", { error: error("InternalExecutionError") }, 2],
  ])("that %s is resolved by looking, and then asking again if need be", async (_name, fault, puts) => {
    const { azure, plan, instances } = await onAzure();
    const cluster = await plan();
    azure.spoil("PUT", MACHINE, fault);
    expect((await failureOf(cluster.create())).class).toBe("unknown_outcome");
    expect(await cluster.create()).toMatchObject([{ state: "running" }]);
    expect(instances()).toHaveLength(1);
    const changes = azure.changes().filter(({ path }) => MACHINE.test(path));
    expect(changes.map(({ method }) => method)).toEqual(Array(puts).fill("PUT"));
  });

  test("of more nodes leaves a sweep enough to find their addresses by", async () => {
    const { azure, provider, installation, config, launch, leftovers } = await onAzure();
    const cluster = await launch();
    azure.spoil("PUT", MACHINE, { status: 409, error: error("SkuNotAvailable") });
    await failureOf(cluster.resize(2));
    const [orphan] = (await provider.discover(installation, config)).allocations;
    await provider.delete(orphan, cluster.operation);
    expect(leftovers()).toEqual([]);
  });

  test("that lacks a machine installs no driver on the others", async () => {
    const { azure, plan, all } = await onAzure();
    azure.spoil("PUT", /virtualMachines\/.*-1$/, { error: error("AllocationFailed") });
    await failureOf((await plan({ nodes: 2, ...gpus(1, "A10") })).create());
    expect(all("extensions")).toEqual([]);
  });

  test("does not lose its machines to a passing fault, nor does a delete give up at one", async () => {
    const { azure, launch, leftovers } = await onAzure();
    azure.spoil("PUT", /roleAssignments/, { status: 500, error: error("InternalServerError") });
    const cluster = await launch();
    azure.spoil("DELETE", /virtualNetworks/, { status: 400, error: error("InUseSubnetCannotBeDeleted") });
    await cluster.delete();
    expect(leftovers()).toEqual([]);
  });

  test("sends again what is safe to repeat when its connection is dropped", async () => {
    const { azure, launch, leftovers } = await onAzure();
    azure.spoil("GET", /skus$/, { isLost: true, times: 2 });
    azure.spoil("PUT", /networkInterfaces/, { isLost: true });
    azure.spoil("DELETE", MACHINE, { isLost: true });
    await (await launch()).delete();
    expect(leftovers()).toEqual([]);
  });

  test("goes ahead where the quotas may not be read", async () => {
    const { azure, launch } = await onAzure();
    azure.spoil("GET", /usages$/, { status: 403, error: error("AuthorizationFailed") });
    expect((await launch()).machines).toHaveLength(1);
  });

  test("of a confidential size is refused by name", async () => {
    const { plan } = await onAzure();
    expect(await failureOf((await plan(gpus(1))).create())).toMatchObject({
      class: "unsupported",
      code: "nothing_created",
      scope: { place: "cloud", shape: "same" },
    });
  });

  test("is not failed by polls that fail", async () => {
    const { azure, launch } = await onAzure();
    azure.spoil("GET", /operations/, { status: 503, times: 2 });
    azure.spoil("GET", /operations/, { status: 404, error: error("NotFound") });
    expect((await launch()).machines).toMatchObject([{ state: "running" }]);
  });

  test("goes on from a reference that Azure could not see yet", async () => {
    const { azure, plan } = await onAzure();
    const cluster = await plan();
    azure.spoil("PUT", /networkInterfaces/, { status: 400, error: error("InvalidResourceReference") });
    expect((await failureOf(cluster.create())).class).toBe("eventual_consistency");
    expect(await cluster.create()).toHaveLength(1);
  });

  test("gives its rights to a head that replaces an evicted one", async () => {
    const { launch, preempt, instances, all } = await onAzure();
    const cluster = await launch({ useSpot: true });
    await preempt(instances()[0]);
    expect(await cluster.list()).toEqual([]);
    await cluster.create();
    const { principalId } = all("virtualMachines")[0].identity;
    expect(all("roleAssignments").map(({ properties }) => properties.principalId)).toEqual([
      principalId,
      principalId,
    ]);
  });

  test("can be cancelled while Azure works on it", async () => {
    const { azure, plan, all } = await onAzure();
    const cluster = await plan();
    const cancel = new AbortController();
    const { signal } = cluster.operation;
    cluster.operation.signal = cancel.signal;
    azure.spoil("PUT", MACHINE, { until: new Promise(() => {}) });
    const creating = cluster.create();
    await until(() => all("virtualMachines").length > 0);
    cancel.abort("cancelled");
    await expect(creating).rejects.toBe("cancelled");
    cluster.operation.signal = signal;
    expect(await cluster.list()).toMatchObject([{ state: "changing" }]);
  });

  test.each([
    ["zero quota", (azure) => Object.assign(azure.limits, { standardDSv5Family: 0 }), {}, "quota", "same"],
    [
      "too little quota for all nodes",
      (azure) => Object.assign(azure.limits, { cores: 10 }),
      { nodes: 2 },
      "quota",
      "same",
    ],
    [
      "zero spot quota",
      (azure) => Object.assign(azure.limits, { lowPriorityCores: 0 }),
      { useSpot: true },
      "quota",
      "market",
    ],
    ["a restricted size", (azure) => azure.restricted.add("Standard_D8s_v5"), {}, "permission", "same"],
  ])("with %s is not tried", async (_name, arrange, request, expected, shape) => {
    const { azure, plan } = await onAzure();
    arrange(azure);
    const failure = await failureOf((await plan(request)).create());
    expect(failure).toMatchObject({
      class: expected,
      code: "nothing_created",
      scope: { place: "region", shape },
    });
    expect(azure.changes()).toEqual([]);
  });

  test("of spot needs no quota for its family", async () => {
    const { azure, launch } = await onAzure();
    azure.limits.standardDSv5Family = 0;
    expect((await launch({ useSpot: true })).machines).toHaveLength(1);
  });

  test("that may not make its group needs no cleanup", async () => {
    const { azure, plan } = await onAzure();
    azure.notActions.push("Microsoft.Resources/subscriptions/resourceGroups/write");
    expect(await failureOf((await plan()).create())).toMatchObject({
      class: "permission",
      code: "nothing_created",
    });
  });

  test("makes nothing if its machines could not be given the right to stop themselves", async () => {
    const { azure, plan } = await onAzure();
    azure.notActions.push("Microsoft.Authorization/*/Write");
    expect(await failureOf((await plan()).create())).toMatchObject({
      code: "nothing_created",
      next: expect.stringContaining("azure.remote_identity"),
    });
    expect(azure.changes()).toEqual([]);
  });
});

describe("Retry-After", () => {
  /** Timers may fire a moment early. */
  const ALMOST_A_SECOND_MS = 950;

  test.each([
    [429, "TooManyRequests"],
    [409, "AnotherOperationInProgress"],
  ])("is waited for after a %i", async (status, code) => {
    const { azure, launch } = await onAzure();
    azure.spoil("PUT", MACHINE, { status, error: error(code), headers: { "retry-after": "1" } });
    await launch();
    const [first, second] = azure.changes().filter(({ path }) => MACHINE.test(path));
    expect(second.at - first.at).toBeGreaterThan(ALMOST_A_SECOND_MS);
  });

  test("paces the polls of an operation", async () => {
    const { azure, launch } = await onAzure();
    const cluster = await launch();
    azure.retryAfter = 1;
    await cluster.stop();
    azure.retryAfter = undefined;
    expect(azure.requests.at(-1).at - azure.changes().at(-1).at).toBeGreaterThan(ALMOST_A_SECOND_MS);
  });

  test("that is long is reported, and Azure is left alone meanwhile", async () => {
    const { azure, plan } = await onAzure();
    const cluster = await plan();
    azure.spoil("GET", MACHINE, { status: 429, headers: { "retry-after": "600" } });
    expect((await failureOf(cluster.list())).class).toBe("transient");
    expect((await failureOf(cluster.list())).message).toMatch(/another \d+ seconds/);
    expect(azure.requests).toHaveLength(1);
  });
});

test.each([
  ["a 404 for the subscription", { status: 404, error: error("SubscriptionNotFound"), times: 2 }, "auth"],
  ["a 404 that is not Azure's", { status: 404 }, "unrecognized"],
  ["an answer of the wrong shape", { status: 200, body: {} }, "unrecognized"],
  ["a connection that keeps being dropped", { isLost: true, times: 3 }, "transient"],
])("%s is not taken for a machine's absence", async (_name, fault, expected) => {
  const { azure, plan } = await onAzure();
  const cluster = await plan();
  azure.spoil("GET", MACHINE, fault);
  expect((await failureOf(cluster.list())).class).toBe(expected);
});
