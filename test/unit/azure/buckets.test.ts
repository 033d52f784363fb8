import { expect, test } from "vitest";
import { onAzure } from "../../support/azure/account.ts";
import { nameOf } from "../../support/azure/resources.ts";
import { addContainers, addIdentity, addLab } from "../../support/azure/supplied.ts";
import { failureOf } from "../../support/conformance.ts";
import { sharingWith } from "../../support/sharing.ts";

const READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1";
const CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe";
const LISTING = /^\/subscriptions\/[^/]+\/providers\/Microsoft.Authorization\/roleAssignments$/;
const refusal = (status, code) => ({ status, error: { code, message: code }, times: Infinity });

async function withContainers(settings = {}) {
  const driven = await onAzure(settings);
  const { azure, all, leftovers } = driven;
  addLab(azure);
  addIdentity(azure, { scope: addContainers(azure, "data", "results").id });
  const machinesOf = ({ allocation }) =>
    all("virtualMachines").filter(({ id }) => id.includes(allocation.nameOnCloud));
  const rolesOf = ({ identity }) =>
    all("roleAssignments")
      .filter(({ id, properties }) => properties.principalId === identity.principalId && /Storage/.test(id))
      .map(({ id, properties }) => `${id.split("/").at(-5)} ${nameOf(properties.roleDefinitionId)}`)
      .sort();
  return {
    ...driven,
    ...sharingWith(driven, { api: "azure", account: "labdata" }),
    machinesOf,
    roles: (cluster) => machinesOf(cluster).map(rolesOf),
    users: leftovers(),
  };
}

test("each node gets its cluster's containers and no others, until the cluster's removal", async () => {
  const { launch, share, reads, writes, roles, leftovers, users } = await withContainers();
  const [ours, theirs] = await Promise.all([launch({ nodes: 2 }), launch()]);
  const uses = [reads("data"), { ...writes("data"), api: "gcs" }, writes("results")];
  expect(await share(ours, ...uses)).toEqual([true, false, true]);
  expect(await share(ours, ...uses)).toEqual([true, false, true]);
  await share(theirs, writes("data"));
  const held = [`data ${READER}`, `results ${CONTRIBUTOR}`];
  expect(roles(ours)).toEqual([held, held]);

  await ours.delete();
  expect(roles(theirs)).toEqual([[`data ${CONTRIBUTOR}`]]);
  await theirs.delete();
  expect(leftovers()).toEqual(users);
});

test.each([{}, { resource_group_vm: "lab" }])(
  "a sweep takes the roles back after the machines have gone, with %o",
  async (settings) => {
    const { azure, launch, share, sweep, writes, machinesOf, leftovers, users } =
      await withContainers(settings);
    const cluster = await launch({ nodes: 2 });
    azure.spoil("PUT", /containers/, { isLost: true, times: 3 });
    expect(await share(cluster, writes("data"))).toEqual([true]);
    for (const machine of machinesOf(cluster)) await azure.machines.remove(machine);
    await sweep(cluster);
    expect(leftovers()).toEqual(users);
  },
);

test("the notes are enough where roles cannot be listed, though sharing broke off and the group has gone", async () => {
  const { azure, launch, share, reads, roles, leftovers, users } = await withContainers();
  const cluster = await launch();
  azure.spoil("PUT", /containers\/results/, refusal(401, "InvalidAuthenticationToken"));
  expect(await failureOf(share(cluster, reads("data"), reads("results")))).toMatchObject({ class: "auth" });
  expect(roles(cluster)).toEqual([[`data ${READER}`]]);
  azure.heal();
  azure.spoil("GET", LISTING, refusal(403, "AuthorizationFailed"));
  const group = azure.resources.all("resourceGroups").find(({ name }) => name !== "lab");
  azure.resources.drop(group.id, { withGrants: true });
  await cluster.delete();
  expect(leftovers()).toEqual(users);
});

test("a container that cannot be shared is an answer, and a lock does not hold up a removal", async () => {
  const { azure, launch, share, remove, reads, reasons, leftovers, users } = await withContainers();
  const cluster = await launch();
  for (const fault of [refusal(403, "AuthorizationFailed"), refusal(400, "RoleAssignmentLimitExceeded")]) {
    azure.spoil("PUT", /containers\/data/, { ...fault, times: 1 });
    expect(await share(cluster, reads("data"), reads("results"))).toEqual([false, true]);
  }
  expect(reasons[1]).toMatch(/to data\. .*limit of role assignments/);
  const others = [{ ...reads("data"), account: "strangers" }, reads("missing"), reads("../..")];
  expect(await share(cluster, ...others)).toEqual([false, false, false]);

  azure.spoil("DELETE", /containers/, refusal(409, "ScopeLocked"));
  reasons.length = 0;
  await remove(cluster);
  expect(reasons).toEqual([expect.stringMatching(/containers\/results\/.* could not be removed/)]);
  expect(leftovers()).toEqual([...users, expect.stringContaining("/containers/results/")]);
});

test("the user's own identity is given nothing", async () => {
  const { azure, launch, share, reads } = await withContainers({
    resource_group_vm: "lab",
    remote_identity: "runner",
  });
  addIdentity(azure);
  const cluster = await launch();
  expect(await share(cluster, reads("data"))).toEqual([false]);
  await cluster.delete();
  expect(azure.changes().filter(({ path }) => path.includes("roleAssignments"))).toEqual([]);
});
