// Where everything of a cluster's is. All names follow from the allocation, so nothing depends on a listing.
import * as z from "zod";
import { mapToEnd } from "../../base/async.ts";
import type { Allocation, Operation } from "../provider.ts";
import { resourceName } from "../vm/labels.ts";
import type { Arm } from "./arm.ts";

const NODES_AT_ONCE = 16;

const containerRoleSchema = z.object({ scope: z.string(), role: z.string() });
export type ContainerRole = z.infer<typeof containerRoleSchema>;

/** The settings that a cluster was made with, which outlast a change of the config. */
const notesSchema = z.object({
  group: z.string(),
  /** The user's own identity for the nodes. Null: each has one of its own. */
  identity: z.string().nullable(),
  /** The user's own, which guards the nodes in place of the cluster's. */
  securityGroup: z.string().nullable().default(null),
  reservation: z.object({ group: z.string(), zone: z.string().nullable() }).nullable().default(null),
  /** What the nodes may have been given on the user's blob containers. */
  containerRoles: z.array(containerRoleSchema).default([]),
});
export type Notes = z.infer<typeof notesSchema>;

export interface NodeLayout {
  index: number;
  name: string;
  machine: string;
  disk: string;
  networkInterface: string;
  address: string;
}

export type Layout = ReturnType<typeof layoutOf>;

/** One cluster, during one call. */
export interface Site {
  arm: Arm;
  allocation: Allocation;
  operation: Operation;
  layout: Layout;
}

export function layoutOf(root: string, allocation: Allocation, usersGroup: string | undefined) {
  const name = resourceName(allocation);
  const notes = allocation.notes === null ? undefined : notesSchema.parse(allocation.notes);
  const groupName = notes?.group ?? usersGroup ?? name;
  const group = `${root}/resourceGroups/${groupName}`;
  const compute = `${group}/providers/Microsoft.Compute`;
  const network = `${group}/providers/Microsoft.Network`;
  const node = (index: number): NodeLayout => {
    const nodeName = resourceName(allocation, index);
    return {
      index,
      name: nodeName,
      machine: `${compute}/virtualMachines/${nodeName}`,
      disk: `${compute}/disks/${nodeName}`,
      networkInterface: `${network}/networkInterfaces/${nodeName}`,
      address: `${network}/publicIPAddresses/${nodeName}`,
    };
  };
  return {
    notes,
    groupName,
    group,
    hasOwnGroup: groupName === name,
    /** Never the user's. Made first and deleted last, so its tags mark the cluster and keep its last words. */
    firewall: `${network}/networkSecurityGroups/${name}`,
    network: `${network}/virtualNetworks/${name}`,
    proximityGroup: `${compute}/proximityPlacementGroups/${name}`,
    availabilitySet: `${compute}/availabilitySets/${name}`,
    head: node(0),
    nodes: Array.from({ length: allocation.nodes }, (_, index) => node(index)),
  };
}

export function forEachNode<T>(
  { nodes }: Pick<Layout, "nodes">,
  work: (node: NodeLayout) => Promise<T>,
): Promise<T[]> {
  return mapToEnd(nodes, NODES_AT_ONCE, work);
}

export function nameIn(id: string): string {
  return id.slice(id.lastIndexOf("/") + 1);
}
