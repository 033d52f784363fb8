// From an empty subscription to running machines. Each step finds what an earlier try made.
import { allToEnd } from "../../base/async.ts";
import type { Catalog } from "../../catalog/catalog.ts";
import { failure, isFailure } from "../../protocol/failure.ts";
import { SHAPE_IN_CLOUD } from "../../protocol/scopes.ts";
import { beforeAnythingIsMade, withNothingCreated } from "../nothing-created.ts";
import type { Machine } from "../provider.ts";
import type { CloudMachines } from "../vm/machines.ts";
import { ensureFirewall, letNodesTalk } from "./firewall.ts";
import { grantRights } from "./identity.ts";
import { imageFor } from "./images.ts";
import { forEachNode, type NodeLayout, type Notes, type Site } from "./layout.ts";
import { type Blueprint, diskGbOf, LOGIN_USER, machineRequest } from "./machine-request.ts";
import { ensureInterface, ensureOwnSubnet, usersSubnets } from "./network.ts";
import { assertPermitted, GRANT_ROLES } from "./permissions.ts";
import { runningMachines } from "./power.ts";
import { chooseReservation } from "./reservations.ts";
import { assertTagsAllowed, ensure, findOwn } from "./resources.ts";
import { admitSettings, usersIdentity } from "./settings.ts";
import { assertAllowed, type Sizes } from "./sizes.ts";
import { launchScope } from "./supplied.ts";
import { resolveUsersFirewall } from "./users-firewall.ts";
import { usableIdentity } from "./users-identity.ts";

/** A Premium disk can be given the speed of a larger one. This is that of 2 TB: 7,500 IOPS and 250 MB/s. */
const FAST_DISK = { tier: "P40", fromGb: 1025 };
const DRIVER_EXTENSION = {
  publisher: "Microsoft.HpcCompute",
  type: "NvidiaGpuDriverLinux",
  typeHandlerVersion: "1.6",
  autoUpgradeMinorVersion: true,
};

export interface Tools {
  catalog: Catalog;
  sizes: Sizes;
  machines: CloudMachines;
}

/** The nodes before index `from` are there already, and are never made again. */
export async function create(site: Site, tools: Tools, from = 0): Promise<Machine[]> {
  const { arm, allocation, layout, operation } = site;
  const nodes = layout.nodes.slice(from);
  const planning = () => plan(site, tools);
  const { blueprint, givenSubnets } = await (layout.notes ? planning() : beforeAnythingIsMade(planning));
  const { notes } = blueprint;
  await operation.record(notes);

  if (layout.hasOwnGroup) await ensureGroup(site);
  // Before all else in the group, since `discover` goes by it.
  await ensureFirewall(site, notes.securityGroup);
  const subnets = givenSubnets ?? [await ensureOwnSubnet(site)];
  const firewall = notes.securityGroup ?? layout.firewall;
  await forEachNode({ nodes }, (node) => ensureInterface(site, node, { subnets, firewall }, blueprint.size));
  if (allocation.nodes > 1 && !notes.securityGroup) await letNodesTalk(site);
  // A reservation has its own place, and takes no machine of a proximity group.
  const placement = notes.reservation ? {} : await ensurePlacement(site);

  await operation.waiting?.("Waiting for Azure to start the machines");
  const requestFor = (node: NodeLayout) => machineRequest(allocation, node, blueprint, placement);
  await allToEnd(nodes.map((node) => ensure(site, node.machine, requestFor(node))));
  // Only once all are there: the others would be billed through a driver's installation for nothing.
  await allToEnd(nodes.map((node) => arm.patiently(() => equip(site, node, blueprint))));
  return arm.patiently(() => runningMachines(site));
}

/** It only reads. */
async function plan(site: Site, { catalog, sizes, machines }: Tools) {
  const { allocation, layout, operation } = site;
  admitSettings(operation.config);
  assertTagsAllowed(site);
  if (layout.hasOwnGroup) await findOwn(site, layout.group);
  const notes = layout.notes ?? (await chooseNotes(site));
  const givenSubnets = await usersSubnets(site);
  const size = await sizes.of(site);
  // A reservation took its quota when it was made.
  if (!layout.notes && !notes.reservation) await assertAllowed(site, size);
  if (size.isConfidential) {
    const message = `${allocation.offer.instanceType} runs only confidential machines, which Aloft cannot make.`;
    throw failure("unsupported", message, { next: "Choose another size.", scope: SHAPE_IN_CLOUD });
  }
  if (allocation.resources?.diskTier === "high" && !size.hasPremiumDisks) {
    const message = `${allocation.offer.instanceType} takes no Premium disk, which \`disk_tier: high\` needs.`;
    throw failure("invalid_request", message, { scope: SHAPE_IN_CLOUD });
  }
  const blueprint: Blueprint = {
    size,
    image: await imageFor(site, size, catalog),
    notes,
    publicKey: machines.publicKey,
    bootScript: machines.bootScript(allocation, { user: LOGIN_USER }),
  };
  return { blueprint, givenSubnets };
}

/** What a later try must not choose anew. It only reads. */
async function chooseNotes(site: Site): Promise<Notes> {
  const { arm, allocation, layout, operation } = site;
  const scope = await launchScope(arm, operation.config);
  const named = usersIdentity(operation.config, allocation.clusterName);
  // Found out now, and not when machines that cannot stop themselves are running.
  if (!named) await assertPermitted(arm, scope, [GRANT_ROLES]);
  return {
    group: layout.groupName,
    identity: named ? (await usableIdentity(arm, named, scope)).id : null,
    securityGroup: await resolveUsersFirewall(site),
    reservation: await chooseReservation(site),
    containerRoles: [],
  };
}

async function ensureGroup(site: Site): Promise<void> {
  try {
    await ensure(site, site.layout.group, {});
  } catch (error) {
    const wasTurnedAway =
      !site.layout.notes && isFailure(error, "auth", "permission", "invalid_request", "quota");
    throw wasTurnedAway ? withNothingCreated(error) : error;
  }
}

/** A proximity group keeps the nodes in one data centre, and an availability set on one InfiniBand fabric. */
async function ensurePlacement(site: Site): Promise<object> {
  const { allocation, layout } = site;
  if (allocation.nodes === 1) return {};
  await ensure(site, layout.proximityGroup, { properties: { proximityPlacementGroupType: "Standard" } });
  const nearby = { proximityPlacementGroup: { id: layout.proximityGroup } };
  if (allocation.resources?.networkTier !== "best") return nearby;
  const properties = { platformFaultDomainCount: 1, platformUpdateDomainCount: 1, ...nearby };
  await ensure(site, layout.availabilitySet, { sku: { name: "Aligned" }, properties });
  return { ...nearby, availabilitySet: { id: layout.availabilitySet } };
}

async function equip(site: Site, node: NodeLayout, blueprint: Blueprint): Promise<void> {
  const { arm, allocation, operation } = site;
  if (!blueprint.notes.identity) await grantRights(site, node);

  const tier = allocation.resources?.diskTier;
  const wantsSpeed = (tier === "high" || tier === "best") && blueprint.size.hasPremiumDisks;
  if (wantsSpeed && diskGbOf(allocation) < FAST_DISK.fromGb)
    await arm.change("PATCH", node.disk, { properties: { tier: FAST_DISK.tier } });

  const settings = blueprint.image.driver;
  if (!settings) return;
  await operation.waiting?.("Waiting for Azure to install the GPU driver");
  await ensure(site, `${node.machine}/extensions/gpu-driver`, {
    properties: { ...DRIVER_EXTENSION, settings },
  });
}
