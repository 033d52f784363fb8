// The cluster's network security group: SSH, the nodes' own traffic, and the head's open ports.

import { boundsOf } from "../../base/ports.ts";
import { failure } from "../../protocol/failure.ts";
import { forEachNode, type NodeLayout, type Site } from "./layout.ts";
import { addressesOf } from "./network.ts";
import { ensure } from "./resources.ts";
import { assertPortsOpen } from "./users-firewall.ts";

const PRIORITIES = { ssh: 1000, nodes: 1010, ports: 1020, rest: 4096 };

function rule(name: keyof typeof PRIORITIES, match: object, access = "Allow") {
  const properties = {
    priority: PRIORITIES[name],
    direction: "Inbound",
    access,
    sourcePortRange: "*",
    ...match,
  };
  return { name, properties };
}

function setRule({ arm, layout }: Site, { name, properties }: ReturnType<typeof rule>): Promise<void> {
  return arm.change("PUT", `${layout.firewall}/securityRules/${name}`, { properties });
}

async function privateAddress(site: Site, node: NodeLayout): Promise<string> {
  const { internalIp } = await addressesOf(site, node);
  if (internalIp) return internalIp;
  throw failure("eventual_consistency", `Azure shows no address for ${node.name}.`);
}

/** Beside the user's own group it has no rules and guards nothing, and is made only for its tags. */
export function ensureFirewall(site: Site, usersFirewall: string | null): Promise<void> {
  if (usersFirewall) return ensure(site, site.layout.firewall, { properties: { securityRules: [] } });
  const anywhere = { sourceAddressPrefix: "*", destinationAddressPrefix: "*" };
  const securityRules = [
    rule("ssh", { ...anywhere, protocol: "Tcp", destinationPortRange: "22" }),
    // Azure's own rules would let in the whole virtual network, and all that is peered with it.
    rule("rest", { ...anywhere, protocol: "*", destinationPortRange: "*" }, "Deny"),
  ];
  return ensure(site, site.layout.firewall, { properties: { securityRules } });
}

/** An interface keeps its private address through a stop. */
export async function letNodesTalk(site: Site): Promise<void> {
  const sourceAddressPrefixes = await forEachNode(site.layout, (node) => privateAddress(site, node));
  const match = {
    sourceAddressPrefixes,
    destinationAddressPrefix: "*",
    protocol: "*",
    destinationPortRange: "*",
  };
  await setRule(site, rule("nodes", match));
}

export async function openPorts(site: Site, ports: string[]): Promise<void> {
  const usersFirewall = site.layout.notes?.securityGroup;
  if (usersFirewall) return assertPortsOpen(site, usersFirewall, ports);
  // Rules see a packet after its public address has been translated.
  const destinationAddressPrefix = await privateAddress(site, site.layout.head);
  const match = { sourceAddressPrefix: "*", destinationAddressPrefix, protocol: "Tcp" };
  await setRule(site, rule("ports", { ...match, destinationPortRanges: withoutOverlaps(ports) }));
}

/** Azure refuses a rule whose ranges overlap, as those of two launches may. */
function withoutOverlaps(ports: string[]): string[] {
  const ranges = ports.map(boundsOf);
  const merged: typeof ranges = [];
  for (const range of ranges.sort((a, b) => a.first - b.first)) {
    const previous = merged.at(-1);
    if (previous && range.first <= previous.last) previous.last = Math.max(previous.last, range.last);
    else merged.push(range);
  }
  return merged.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`));
}
