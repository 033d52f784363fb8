// The security group that `azure.security_group_name` names. It serves other machines too, so it is never changed.
import * as z from "zod";
import { boundsOf, expandPorts } from "../../base/ports.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import { settingForCluster } from "../vm/settings.ts";
import { nameIn, type Site } from "./layout.ts";
import { findSuppliedIn, suppliedSchema } from "./supplied.ts";

const SSH_PORT = "22";

const ruleSchema = z.object({
  priority: z.number(),
  direction: z.string(),
  access: z.string(),
  protocol: z.string(),
  sourceAddressPrefix: z.string().nullish(),
  destinationAddressPrefix: z.string().nullish(),
  destinationPortRange: z.string().nullish(),
  destinationPortRanges: z.array(z.string()).nullish(),
});
type Rule = z.infer<typeof ruleSchema>;

const groupSchema = suppliedSchema.extend({
  properties: z.object({ securityRules: z.array(z.object({ properties: ruleSchema })).default([]) }),
});
type Group = z.infer<typeof groupSchema>;

export const SECURITY_GROUP = {
  key: "security_group_name",
  noun: "network security group",
  type: "Microsoft.Network/networkSecurityGroups",
  schema: groupSchema,
};

/** Its ID, or null if the cluster has a group of its own. */
export async function resolveUsersFirewall(site: Site): Promise<string | null> {
  const { arm, allocation, operation } = site;
  const setting = operation.config.azure?.security_group_name;
  const named = settingForCluster("azure.security_group_name", setting, allocation.clusterName);
  if (!named) return null;
  const group = await findSuppliedIn(arm, SECURITY_GROUP, named, allocation.offer.region);
  assertLetsIn(site, group, [SSH_PORT, ...(allocation.resources?.ports ?? [])]);
  return group.id;
}

export async function assertPortsOpen(site: Site, id: string, ports: string[]): Promise<void> {
  assertLetsIn(site, await site.arm.read(id, groupSchema), ports);
}

/** Who will connect is not known, so a port counts as open if it is open to anyone at all. */
function assertLetsIn({ operation }: Site, group: Group, ports: string[]): void {
  const { use_internal_ips, ssh_proxy_command } = operation.config.azure ?? {};
  // Azure's default rules let in the virtual network, where a jump host may be too.
  const isOpenByDefault = (port: number) =>
    Boolean(use_internal_ips || (ssh_proxy_command && `${port}` === SSH_PORT));
  const rules = group.properties.securityRules
    .map(({ properties }) => properties)
    .filter(({ direction, protocol }) => /^inbound$/i.test(direction) && /^(tcp|\*)$/i.test(protocol))
    .filter((rule) => allows(rule) || appliesToAll(rule))
    .sort((a, b) => a.priority - b.priority);
  const isOpen = (port: number) => {
    const deciding = rules.find((rule) => covers(rule, port));
    return deciding ? allows(deciding) : isOpenByDefault(port);
  };
  const closed = ports.filter((range) => !expandPorts([range]).every(isOpen));
  if (closed.length === 0) return;
  const message = `The security group ${nameIn(group.id)} does not let in TCP port ${closed.join(", ")}.`;
  throw failure("invalid_request", message, {
    next: "Aloft never changes the group in `azure.security_group_name`. Add a rule to it, or leave the setting out.",
    scope: WHOLE_REGION,
  });
}

function allows({ access }: Rule): boolean {
  return /^allow$/i.test(access);
}

function appliesToAll({ sourceAddressPrefix, destinationAddressPrefix }: Rule): boolean {
  return sourceAddressPrefix === "*" && destinationAddressPrefix === "*";
}

function covers({ destinationPortRange, destinationPortRanges }: Rule, port: number): boolean {
  const ranges = destinationPortRange ? [destinationPortRange] : (destinationPortRanges ?? []);
  return (
    ranges.includes("*") || ranges.map(boundsOf).some(({ first, last }) => first <= port && port <= last)
  );
}
