// Deletes what was made for a cluster: by name, in the order that Azure needs, and nothing of the user's.
import * as z from "zod";
import { allToEnd } from "../../base/async.ts";
import { AloftError, isFailure } from "../../protocol/failure.ts";
import { LABELS } from "../vm/labels.ts";
import { revokeNotedRoles, unshareBuckets } from "./buckets.ts";
import { ABSENT } from "./error-rules.ts";
import { hasCode } from "./errors.ts";
import { letNodesTalk } from "./firewall.ts";
import { revokeRights } from "./identity.ts";
import { forEachNode, type NodeLayout, type Site } from "./layout.ts";
import { deallocate } from "./power.ts";
import { belongsTo, isTaggedFor, type Resource, resourceSchema } from "./resources.ts";

const RESERVED = "NicReservedForAnotherVm";
const RESERVATION_MS = 240_000;

export async function removeCluster(site: Site): Promise<void> {
  const { arm, layout } = site;
  const group = await arm.find(layout.group, resourceSchema);
  // Machines first, whatever else fails: they are what costs money.
  if (group) await allToEnd(layout.nodes.map((node) => removeMachine(site, node)));
  // These lie outside the group, and must go while `discover` still finds the cluster.
  await arm.patiently(() => unshareBuckets(site));
  if (!group) return;
  const isOwnGroup = layout.hasOwnGroup && isTaggedFor(site, group);
  // Azure finishes this by itself, and refuses other changes in the group meanwhile.
  if (isOwnGroup && group.properties?.provisioningState === "Deleting") return;
  await arm.patiently(() => removeRest(site, isOwnGroup ? group : undefined));
}

async function removeRest(site: Site, ownGroup: Resource | undefined): Promise<void> {
  const { arm, layout } = site;
  if (!layout.notes?.identity) await forEachNode(layout, (node) => revokeRights(site, node));
  await forEachNode(layout, (node) => removeDisk(site, node.disk));
  try {
    await removeInterfaces(site);
  } catch (error) {
    if (!hasCode(error, RESERVED)) throw error;
    if (ownGroup && !(await holdsAnythingElse(site))) {
      // Azure waits the reservation out, so failover need not. Should it give up, the sweep finds the group.
      await arm.begin("DELETE", layout.group);
      return;
    }
    await waitOutReservation(site);
  }
  await forEachNode(layout, (node) => removeIfOwn(site, node.address));
  for (const id of sharedParts(site)) await removeIfOwn(site, id);
  if (ownGroup) await removeOrReleaseGroup(site, ownGroup);
}

/** The nodes from index `to` on. What they shared with the others stays until the cluster goes. */
export async function removeNodes(site: Site, to: number): Promise<void> {
  const { arm, layout } = site;
  const only = (nodes: NodeLayout[]): Site => ({ ...site, layout: { ...layout, nodes } });
  const leaving = only(layout.nodes.slice(to));
  await allToEnd(leaving.layout.nodes.map((node) => removeMachine(site, node)));
  await arm.patiently(async () => {
    // Before their addresses can pass to somebody else's machines.
    const hasOwnRules =
      !layout.notes?.securityGroup && (await arm.find(layout.head.networkInterface, resourceSchema));
    if (hasOwnRules) await letNodesTalk(only(layout.nodes.slice(0, to)));
    await revokeNotedRoles(leaving);
    if (!layout.notes?.identity) await forEachNode(leaving.layout, (node) => revokeRights(site, node));
    await forEachNode(leaving.layout, (node) => removeDisk(site, node.disk));
    await removeInterfaces(leaving).catch((error) => {
      if (!hasCode(error, RESERVED)) throw error;
      return waitOutReservation(leaving);
    });
    await forEachNode(leaving.layout, (node) => removeIfOwn(site, node.address));
  });
}

/** A cluster of one node may have had more. */
function sharedParts({ layout }: Site): string[] {
  return [layout.availabilitySet, layout.proximityGroup, layout.network, layout.firewall];
}

async function removeIfOwn(site: Site, id: string): Promise<void> {
  const found = await site.arm.find(id, resourceSchema);
  if (found && belongsTo(site, found)) await site.arm.remove(id);
}

/** One that a lock or a policy protects would go on billing for as long as that stood. */
async function removeMachine(site: Site, node: NodeLayout): Promise<void> {
  try {
    await removeIfOwn(site, node.machine);
  } catch (error) {
    if (!isFailure(error, "permission")) throw error;
    const fate = await deallocate(site, node).then(
      () => `${node.name} was deallocated instead, so its disk and address are all that it costs.`,
      () => `${node.name} could not be deallocated either, so Azure may still bill for it.`,
    );
    throw new AloftError({ ...error.failure, message: `${error.failure.message} ${fate}` });
  }
}

/** Azure makes it, so it may have no tags. */
async function removeDisk(site: Site, id: string): Promise<void> {
  const found = await site.arm.find(id, resourceSchema.extend({ managedBy: z.string().nullish() }));
  if (!found) return;
  const isUnclaimed = !(LABELS.allocation in found.tags) && !found.managedBy;
  if (isTaggedFor(site, found) || isUnclaimed) await site.arm.remove(id);
}

async function removeInterfaces(site: Site): Promise<void> {
  await forEachNode(site.layout, (node) => removeIfOwn(site, node.networkInterface));
}

async function waitOutReservation(site: Site): Promise<void> {
  await site.operation.waiting?.("Waiting up to three minutes for Azure to release a network interface");
  const deadline = Date.now() + RESERVATION_MS;
  await site.arm.until(site.layout.group, async () => {
    try {
      await removeInterfaces(site);
      return true;
    } catch (error) {
      if (!hasCode(error, RESERVED) || Date.now() > deadline) throw error;
      return false;
    }
  });
}

async function holdsAnythingElse(site: Site): Promise<boolean> {
  const { arm, layout } = site;
  const ofNodes = layout.nodes.flatMap((node) => [
    node.machine,
    node.disk,
    node.networkInterface,
    node.address,
  ]);
  const ours = new Set([...ofNodes, ...sharedParts(site)].map((id) => id.toLowerCase()));
  const listed = await arm.list(`${layout.group}/resources`, resourceSchema);
  return listed.some((resource) => {
    const owner = resource.id.toLowerCase().replace(/\/extensions\/[^/]+$/, "");
    return !ours.has(owner) || !belongsTo(site, resource);
  });
}

/** Deleting a group deletes all that is in it, so one that holds something of the user's becomes theirs. */
async function removeOrReleaseGroup(site: Site, group: Resource): Promise<void> {
  const { arm, layout } = site;
  try {
    if (!(await holdsAnythingElse(site))) return await arm.remove(layout.group);
    const tags = Object.fromEntries(Object.entries(group.tags).filter(([key]) => !key.startsWith("aloft-")));
    await arm.change("PATCH", layout.group, { tags });
  } catch (error) {
    if (!hasCode(error, ...ABSENT)) throw error;
  }
}
