import { expect, test } from "vitest";
import { azureAccount, azureDriver } from "../support/azure/account.ts";
import { addIdentity, addLab, addSecurityGroup } from "../support/azure/supplied.ts";
import { cloudSuite, cloudUser } from "../support/cloud-suite.ts";
import { builtAgent, conformance } from "../support/conformance.ts";
import { until } from "../support/until.ts";
import { instanceHosts, serve } from "./instances.ts";

const account = () => azureAccount({ hosts: instanceHosts(), serve });
const LAUNCH = ["launch", "-y", "-c", "c", "--infra", "azure"];
const MACHINE = /virtualMachines\/[^/]+$/;

conformance("azure", async () => azureDriver(await account(), { agent: builtAgent() }), { isCloud: true });
cloudSuite("azure", account);

test("a launch leaves nothing in a region that is full, and goes on to the next", async () => {
  const cloud = await account();
  cloud.azure.spoil("PUT", MACHINE, { error: { code: "AllocationFailed", message: "Allocation failed." } });
  const user = cloudUser(cloud);
  expect((await user.ok([...LAUNCH, "--ports", "8080", "echo $((6 * 7))"])).stdout).toContain("42");
  expect(cloud.azure.resources.all("resourceGroups")).toMatchObject([{ location: "westus2" }]);
  expect(cloud.azure.resources.all("securityRules").at(-1).properties.destinationPortRanges).toEqual([
    "8080",
  ]);
  expect((await user.ok(["why", "c"])).stdout).toContain("AllocationFailed");
});

test("a server that is killed during a create takes up the same machine", async () => {
  const cloud = await account();
  let release;
  cloud.azure.spoil("PUT", MACHINE, { until: new Promise((resolve) => (release = resolve)) });
  const user = cloudUser(cloud);
  user.start(LAUNCH);
  await until(() => cloud.azure.resources.all("virtualMachines").length > 0);
  await user.killServer();
  release();
  await until(async () => (await user.cluster("c"))?.status === "UP");
  expect(cloud.azure.changes().filter(({ path }) => MACHINE.test(path))).toHaveLength(1);
});

test("a machine that was powered off is not shown as stopped, and can be stopped and started", async () => {
  const cloud = await account();
  const user = cloudUser(cloud);
  await user.ok(LAUNCH);
  await cloud.azure.machines.act(cloud.instances()[0], "powerOff");
  await until(async () => (await user.cluster("c", "--refresh")).status !== "UP");
  expect((await user.cluster("c")).status).toBe("INIT");
  expect((await user.ok(["why", "c"])).stdout).toContain("still bills");
  await user.ok(["stop", "-y", "c"]);
  expect(cloud.instances()).toMatchObject([{ state: "stopped" }]);
  await user.ok(["start", "-y", "c"]);
  await user.ok(["exec", "c", "true"]);
});

test("a node whose role has not taken effect yet keeps asking until it has stopped", async () => {
  const cloud = await account();
  const user = cloudUser(cloud);
  await user.ok(LAUNCH);
  cloud.azure.spoil("POST", /deallocate$/, { status: 403, error: { code: "AuthorizationFailed" }, times: 2 });
  await user.ok(["autostop", "-y", "-i", "0", "c"]);
  await user.killServer();
  await until(() => cloud.instances()[0].state === "stopped");
  expect(cloud.azure.changes().filter(({ method }) => method === "POST")).toHaveLength(3);
});

test("a Contributor's managed job leaves its verdict outside the user's security group, and a locked node is deallocated", async () => {
  const cloud = await account();
  const { azure } = cloud;
  azure.notActions.push("Microsoft.Authorization/*/Write");
  addLab(azure);
  addIdentity(azure);
  const guard = addSecurityGroup(azure);
  const settings = { resource_group_vm: "lab", remote_identity: "runner", security_group_name: "guard" };
  const user = cloudUser(cloud, { config: { azure: settings, jobs: { autodown_seconds: 1 } } });
  azure.spoil("DELETE", MACHINE, { status: 409, error: { code: "ScopeLocked", message: "Locked." } });
  await user.ok(["jobs", "launch", "-y", "-d", "--infra", "azure", "until [ -e ~/go ]; do sleep 0.1; done"]);
  await until(async () => (await user.managedTasks())[0].status === "RUNNING");
  await user.killServer();
  await cloud.instances()[0].host.asRoot("touch /home/azureuser/go");
  await until(() => cloud.instances()[0].state === "stopped");

  const tagged = azure.resources.all("networkSecurityGroups").filter(({ tags }) => "aloft-words" in tags);
  expect(tagged).toMatchObject([{ name: expect.stringMatching(/^aloft-/) }]);
  expect(guard.tags).toEqual({ owner: "security" });
  const job = async () => (await user.managedTasks())[0];
  await until(async () => (await job()).schedule_state === "DONE");
  expect(await job()).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
  expect(cloud.instances()).toEqual([]);
});
