import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { evictionIn } from "../../../src/agent/platforms/azure.ts";
import {
  LAST_WORDS_TAGS,
  lastWordsAsTags,
  lastWordsIn,
} from "../../../src/agent/platforms/azure-last-words.ts";
import { onAzure } from "../../support/azure/account.ts";
import { nameOf } from "../../support/azure/resources.ts";
import { ROLES } from "../../support/azure/stand-in.ts";
import { addLab, LAB, LAB_NETWORK } from "../../support/azure/supplied.ts";
import { failureOf, gpus } from "../../support/conformance.ts";
import { until } from "../../support/until.ts";

const image = (id) => ({ image: { id, byRegion: null, docker: null } });

describe("a new cluster", () => {
  test("lets in SSH, its own nodes and the head's ports, and nothing more", async () => {
    const { provider, launch, all } = await onAzure();
    const { allocation, operation, machines, create } = await launch({ nodes: 2 });
    await provider.openPorts(allocation, ["8005-8020", "80", "8000-8010"], operation);
    await create();
    expect(
      all("securityRules")
        .map(({ properties }) => properties)
        .sort((a, b) => a.priority - b.priority),
    ).toMatchObject([
      { access: "Allow", destinationPortRange: "22" },
      { access: "Allow", sourceAddressPrefixes: machines.map(({ internalIp }) => internalIp) },
      {
        access: "Allow",
        destinationPortRanges: ["80", "8000-8020"],
        destinationAddressPrefix: machines[0].internalIp,
      },
      { access: "Deny", sourceAddressPrefix: "*", destinationPortRange: "*" },
    ]);
  });

  test("gives each node a right to itself alone, and the head one to leave its last words", async () => {
    const { launch, all } = await onAzure();
    await launch({ nodes: 2 });
    const [head, worker] = all("virtualMachines");
    const grantsOf = ({ identity }) =>
      all("roleAssignments")
        .filter(({ properties }) => properties.principalId === identity.principalId)
        .map(({ id, properties }) => [
          id.split("/providers/Microsoft.Authorization")[0],
          nameOf(properties.roleDefinitionId),
        ])
        .sort();
    expect(grantsOf(worker)).toEqual([[worker.id, ROLES.machineContributor]]);
    expect(grantsOf(head)).toEqual([
      [head.id, ROLES.machineContributor],
      [all("networkSecurityGroups")[0].id, ROLES.tagContributor],
    ]);
  });

  test("has the task's disk, labels and spot price", async () => {
    const { launch, all } = await onAzure({ labels: { team: "vision", cost: "lab" } });
    const cluster = await launch({
      diskSizeGb: 100,
      diskTier: "high",
      labels: { cost: "mine" },
      useSpot: true,
      maxHourlyCost: 0.15,
    });
    expect(all("virtualMachines")[0].properties).toMatchObject({
      priority: "Spot",
      evictionPolicy: "Delete",
      billingProfile: { maxPrice: 0.15 },
      storageProfile: { osDisk: { diskSizeGB: 100, managedDisk: { storageAccountType: "Premium_LRS" } } },
    });
    expect(all("disks")[0].properties.tier).toBe("P40");
    for (const type of [
      "resourceGroups",
      "virtualMachines",
      "networkInterfaces",
      "publicIPAddresses",
      "virtualNetworks",
    ])
      expect(all(type)[0].tags).toMatchObject({
        team: "vision",
        cost: "mine",
        "aloft-allocation": cluster.allocation.id,
      });
    expect((await failureOf(cluster.stop())).class).toBe("unsupported");
  });

  test.each([
    [{ diskTier: "low" }, { sku: "server" }, "StandardSSD_LRS", 0],
    [{ instanceType: "Standard_D8_v3" }, { sku: "server-gen1" }, "StandardSSD_LRS", 0],
    [{ instanceType: "Standard_D8ps_v5" }, { sku: "server-arm64" }, "Premium_LRS", 0],
    [{ image: { id: null, byRegion: null, docker: "a:1" } }, { sku: "server" }, "Premium_LRS", 0],
    [gpus(8), { offer: "ubuntu-hpc" }, "Premium_LRS", 0],
    [gpus(1, "V100"), { sku: "2204-v100" }, "Premium_LRS", 0],
    [gpus(1, "A10"), { sku: "22_04-lts-gen2" }, "Premium_LRS", 1],
    [{ ...gpus(1, "A10"), ...image("a:b:c:1.0") }, { publisher: "a", version: "1.0" }, "Premium_LRS", 0],
    [
      image("skypilot:example"),
      { communityGalleryImageId: "/CommunityGalleries/example/Images/gpu" },
      "Premium_LRS",
      0,
    ],
  ])("for %j boots %j", async (request, imageReference, storageAccountType, drivers) => {
    const { launch, all } = await onAzure();
    await launch(request);
    const { storageProfile } = all("virtualMachines")[0].properties;
    expect(storageProfile).toMatchObject({ imageReference, osDisk: { managedDisk: { storageAccountType } } });
    expect(all("extensions")).toHaveLength(drivers);
  });

  test("with a GPU boots without Secure Boot, and an M60 gets a driver that still knows it", async () => {
    const { launch, all } = await onAzure();
    await launch(gpus(1, "M60"));
    expect(all("virtualMachines")[0].properties.securityProfile).toEqual({ securityType: "Standard" });
    expect(all("extensions")[0].properties.settings).toEqual({ driverVersion: "535.161" });
  });

  test("with `network_tier: best` is in one availability set, which goes with it", async () => {
    const { launch, all, leftovers } = await onAzure();
    const cluster = await launch({ nodes: 2, ...gpus(8), networkTier: "best" });
    const [{ id }] = all("availabilitySets");
    expect(all("virtualMachines").map(({ properties }) => properties.availabilitySet.id)).toEqual([id, id]);
    await cluster.delete();
    expect(leftovers()).toEqual([]);
  });

  test.each([
    [{ remote_identity: "LOCAL_CREDENTIALS" }, {}, "LOCAL_CREDENTIALS"],
    [{ use_internal_ips: true }, {}, "azure.vpc_name"],
    [{ subnet_names: "a" }, {}, "azure.vpc_name"],
    [{ vpc_name: "typo" }, {}, "typo"],
    [{ specific_reservations: ["typo"] }, {}, "typo"],
    [{ resource_group_vm: "a/b" }, {}, "azure.resource_group_vm"],
    [{ ssh_proxy_command: { japaneast: "true" } }, {}, "azure.ssh_proxy_command"],
    [{}, { diskTier: "ultra" }, "disk_tier"],
    [{}, { diskSizeGb: 5000 }, "disk_size"],
    [{}, { networkTier: "best" }, "network_tier"],
    [{}, { ...gpus(8), nodes: 2, networkTier: "best", useSpot: true }, "use_spot"],
    [{}, gpus(1, "MI25"), "driver"],
  ])("with %j and %j is refused by name", async (settings, request, name) => {
    const { offers } = await onAzure(settings);
    expect(await offers(request)).toMatchObject({
      offers: [],
      rejections: [{ message: expect.stringContaining(name) }],
    });
  });

  test.each([
    [{}, { labels: { "a/b": "c" } }, "a/b"],
    [{}, image("ubuntu"), "image_id"],
    [{}, image("skypilot:unknown"), "skypilot:unknown"],
    [{}, { instanceType: "Standard_D8_v3", diskTier: "high" }, "disk_tier"],
    [{ vpc_name: "lab-net", subnet_names: "apps" }, {}, "no subnet"],
    [{ security_group_name: [{ "te*": "typo" }] }, {}, "typo"],
    [{ resource_group_vm: "typo" }, {}, "typo"],
    [{ remote_identity: [{ "te*": "typo" }] }, {}, "typo"],
  ])("with %j and %j fails before anything is made", async (settings, request, name) => {
    const { azure, plan } = await onAzure(settings);
    addLab(azure);
    expect(await failureOf((await plan(request)).create())).toMatchObject({
      class: "invalid_request",
      code: "nothing_created",
      message: expect.stringContaining(name),
    });
    expect(azure.changes()).toEqual([]);
  });
});

describe("what is the user's", () => {
  test("is used, passing over a full subnet, and is left as it was", async () => {
    const settings = { resource_group_vm: "lab", vpc_name: "lab-net", use_internal_ips: true };
    const { azure, provider, config, installation, launch, all, leftovers } = await onAzure(settings);
    addLab(azure);
    azure.resources.fullSubnets.add(`${LAB_NETWORK}/subnets/a`);
    const before = leftovers();
    const cluster = await launch();
    expect(cluster.machines[0].externalIp).toBe(cluster.machines[0].internalIp);
    expect(all("publicIPAddresses")).toEqual([]);
    expect(all("networkInterfaces")[0].properties.ipConfigurations[0].properties.subnet.id).toBe(
      `${LAB_NETWORK}/subnets/b`,
    );

    // The cluster is still found when the config no longer says where it is.
    config.azure = {};
    expect(await cluster.list()).toEqual(cluster.machines);
    const { allocations } = await provider.discover(installation, config);
    expect(allocations).toMatchObject([{ offer: { region: "eastus", instanceType: "Standard_D8s_v5" } }]);
    await provider.delete(allocations[0], cluster.operation);
    expect(leftovers()).toEqual(before);
  });

  test("keeps the cluster's group from being deleted, even a copy with the cluster's tags", async () => {
    const { azure, provider, config, installation, launch, all, leftovers } = await onAzure();
    const cluster = await launch();
    const [group] = all("resourceGroups");
    const copy = azure.resources.add(`${group.id}/providers/Microsoft.Compute/disks/${group.name}-0-copy`, {
      tags: group.tags,
    });
    await cluster.delete();
    expect(leftovers()).toEqual([group.id, copy.id]);
    expect((await provider.discover(installation, config)).allocations).toEqual([]);
  });

  test("is not taken for an orphan for being a copy of a node", async () => {
    const { azure, provider, config, installation, launch, all } = await onAzure();
    addLab(azure);
    const cluster = await launch();
    const [{ name, tags }] = all("virtualMachines");
    azure.resources.add(`${LAB}/providers/Microsoft.Compute/virtualMachines/${name}-copy`, { tags });
    await cluster.delete();
    expect((await provider.discover(installation, config)).allocations).toEqual([]);
  });

  test("is neither changed nor deleted for having a node's name", async () => {
    const { azure, plan, leftovers } = await onAzure({ resource_group_vm: "lab" });
    addLab(azure);
    const cluster = await plan();
    const { id } = azure.resources.add(
      `${LAB}/providers/Microsoft.Compute/virtualMachines/aloft-${cluster.allocation.nameOnCloud}-0`,
    );
    const before = leftovers();
    expect((await failureOf(cluster.create())).class).toBe("conflict");
    await cluster.delete();
    expect(leftovers()).toEqual(before);
    expect(azure.changes().filter(({ path }) => path === id)).toEqual([]);
  });
});

describe("power", () => {
  test("a machine that is only powered off is not stopped until it is deallocated", async () => {
    const { azure, launch, instances } = await onAzure();
    const cluster = await launch();
    await azure.machines.act(instances()[0], "powerOff");
    expect(await cluster.list()).toMatchObject([{ state: "changing", cause: { code: "still_billed" } }]);
    await cluster.stop();
    expect(instances()).toMatchObject([{ state: "stopped" }]);
    expect(await cluster.start()).toEqual(cluster.machines);
  });

  test("a missing power state means neither running nor stopped", async () => {
    const { azure, launch } = await onAzure();
    const cluster = await launch();
    azure.machines.all()[0].power = undefined;
    expect(await cluster.list()).toMatchObject([{ state: "changing" }]);
  });

  test("a start that finds no capacity keeps the disk, and can be tried again", async () => {
    const { azure, launch } = await onAzure();
    const cluster = await launch();
    await cluster.stop();
    azure.spoil("POST", /start$/, { error: { code: "AllocationFailed", message: "None." } });
    expect((await failureOf(cluster.start())).class).toBe("capacity");
    expect(await cluster.list()).toMatchObject([{ state: "stopped" }]);
    expect(await cluster.start()).toEqual(cluster.machines);
  });

  test("a machine that a lock keeps from being deleted stops billing, and the delete still fails", async () => {
    const { azure, launch, instances } = await onAzure();
    const cluster = await launch();
    azure.spoil("DELETE", /virtualMachines\/[^/]+$/, { status: 409, error: { code: "ScopeLocked" } });
    expect((await failureOf(cluster.delete())).message).toMatch(/A lock .* deallocated instead/);
    expect(instances()).toMatchObject([{ state: "stopped" }]);
  });

  test("an eviction leaves nothing that costs money", async () => {
    const { launch, preempt, instances, all } = await onAzure();
    await launch({ useSpot: true });
    await preempt(instances()[0]);
    expect(["disks", "networkInterfaces", "publicIPAddresses"].flatMap((type) => all(type))).toEqual([]);
  });
});

describe("an interface that Azure holds after a failed create", () => {
  async function failedLaunch(settings) {
    const cloud = await onAzure(settings);
    if (settings) addLab(cloud.azure);
    const before = cloud.leftovers();
    const cluster = await cloud.plan();
    cloud.azure.spoil("PUT", /virtualMachines\/[^/]+$/, { status: 409, error: { code: "SkuNotAvailable" } });
    await failureOf(cluster.create());
    cloud.azure.resources.reservedInterfaces.add(cloud.all("networkInterfaces")[0].id);
    return { ...cloud, before, cluster };
  }

  test("does not hold up failover, and goes with its group", async () => {
    const { azure, provider, config, installation, cluster, leftovers, all } = await failedLaunch();
    let release;
    azure.spoil("DELETE", /resourceGroups\/[^/]+$/, { until: new Promise((resolve) => (release = resolve)) });
    await cluster.delete();
    await cluster.delete();
    expect(all("networkInterfaces")).toHaveLength(1);
    expect((await provider.discover(installation, config)).allocations).toEqual([]);
    release();
    await until(() => leftovers().length === 0);
  });

  test("is found by the sweep if its group cannot be deleted after all", async () => {
    const { azure, provider, config, installation, cluster } = await failedLaunch();
    azure.spoil("DELETE", /resourceGroups\/[^/]+$/, { error: { code: "ResourceGroupDeletionBlocked" } });
    await cluster.delete();
    expect((await provider.discover(installation, config)).allocations).toMatchObject([
      { id: cluster.allocation.id },
    ]);
  });

  test("is waited for in the user's group", async () => {
    const { azure, cluster, leftovers, before } = await failedLaunch({ resource_group_vm: "lab" });
    const deleting = cluster.delete();
    await until(
      () =>
        azure.changes().filter(({ method, path }) => method === "DELETE" && /networkInterfaces/.test(path))
          .length > 1,
    );
    azure.resources.reservedInterfaces.clear();
    await deleting;
    expect(leftovers()).toEqual(before);
  });
});

describe("a node", () => {
  test("heeds only an eviction that names it", () => {
    const now = Date.UTC(2030, 0, 1);
    const events = (EventType, name) =>
      JSON.stringify({
        Events: [{ EventType, Resources: [name], NotBefore: new Date(now + 20_000).toUTCString() }],
      });
    expect(evictionIn(events("Preempt", "a-1"), "a-1", now)).toMatchObject({ graceSeconds: 20 });
    expect(evictionIn(events("Preempt", "a-10"), "a-1", now)).toBeUndefined();
    expect(evictionIn(events("Freeze", "a-1"), "a-1", now)).toBeUndefined();
  });

  test("fits the end of a long log into its tags, and later words replace it", () => {
    const log = randomBytes(16_000);
    const job = {
      submissionId: "a",
      isOver: true,
      job: null,
      log: { start: 0, size: log.length, data: log.toString("base64") },
    };
    const tags = lastWordsAsTags(JSON.stringify({ leftAt: null, jobs: [job] }));
    expect(Object.keys(tags).length).toBeLessThanOrEqual(LAST_WORDS_TAGS);
    expect(Object.values(tags).filter((value) => value.length > 256)).toEqual([]);
    const kept = JSON.parse(lastWordsIn(tags)).jobs[0].log;
    expect(kept.data).not.toBe("");
    expect(Buffer.from(kept.data, "base64")).toEqual(log.subarray(kept.start));

    const later = JSON.stringify({ leftAt: 1, jobs: [] });
    expect(lastWordsIn({ ...tags, ...lastWordsAsTags(later) })).toBe(later);
    expect(lastWordsIn({})).toBeNull();
  });

  test("keeps the verdict of a job whose reason is too long for its tags", () => {
    const detail = randomBytes(8000).toString("hex");
    const failure = { class: "task", message: "It failed.", detail };
    const job = {
      ...{ job_id: 1, job_name: null, username: "u", user_hash: "h", resources: "", log_path: "" },
      ...{ submitted_at: 0, start_at: 0, end_at: 1, metadata: {}, links: {}, waiting_for: null },
      ...{ status: "FAILED", exit_codes: [1], failure, failure_reason: `It failed. (${detail})` },
    };
    const jobs = [{ submissionId: "a", isOver: true, job, log: { start: 0, size: 0, data: "" } }];
    const [kept] = JSON.parse(lastWordsIn(lastWordsAsTags(JSON.stringify({ leftAt: null, jobs })))).jobs;
    expect(kept.job).toMatchObject({ status: "FAILED", failure_reason: expect.stringMatching(/^It failed/) });
  });
});
