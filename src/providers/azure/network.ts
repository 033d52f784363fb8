// The cluster's subnet, and each node's interface and address.
import * as z from "zod";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import { hasCode } from "./errors.ts";
import { type NodeLayout, nameIn, type Site } from "./layout.ts";
import { ensure } from "./resources.ts";
import type { Size } from "./sizes.ts";
import { findSuppliedIn, suppliedSchema } from "./supplied.ts";

const SUBNET = "nodes";
/** Clear of Docker's 172.17.0.0/16, and of the ranges that Kubernetes usually takes. */
const ADDRESS_RANGE = "10.60.0.0/16";
/** Azure keeps subnets of these names for its own services. */
const RESERVED_SUBNET = /^(Gateway|AzureBastion|AzureFirewall(Management)?|RouteServer)Subnet$/i;

const subnetSchema = z.object({
  id: z.string(),
  properties: z.object({ delegations: z.array(z.unknown()).optional() }).optional(),
});
export const NETWORK = {
  key: "vpc_name",
  noun: "virtual network",
  type: "Microsoft.Network/virtualNetworks",
  schema: suppliedSchema.extend({ properties: z.object({ subnets: z.array(subnetSchema).default([]) }) }),
};
const interfaceSchema = z.object({
  properties: z.object({
    ipConfigurations: z.array(
      z.object({
        properties: z.object({
          privateIPAddress: z.string().default(""),
          publicIPAddress: z.object({ id: z.string() }).optional(),
        }),
      }),
    ),
  }),
});
const addressSchema = z.object({ properties: z.object({ ipAddress: z.string().default("") }) });

/** Those of `azure.vpc_name` that can take machines, in the order to try them. Undefined if it is not set. */
export async function usersSubnets({ arm, allocation, operation }: Site): Promise<string[] | undefined> {
  const { vpc_name, subnet_names = [] } = operation.config.azure ?? {};
  if (!vpc_name) return undefined;
  const network = await findSuppliedIn(arm, NETWORK, vpc_name, allocation.offer.region);
  const usable = network.properties.subnets
    .filter(({ id, properties }) => !RESERVED_SUBNET.test(nameIn(id)) && !properties?.delegations?.length)
    .map(({ id }) => id);
  const wanted = [subnet_names].flat().map((name) => name.toLowerCase());
  const named = wanted.flatMap((name) => usable.filter((id) => nameIn(id).toLowerCase() === name));
  const chosen = wanted.length > 0 ? named : usable;
  if (chosen.length > 0) return chosen;
  const among = wanted.length > 0 ? " among `azure.subnet_names`" : "";
  throw failure("invalid_request", `The virtual network ${vpc_name} has no subnet for machines${among}.`, {
    next: "A subnet that is delegated, or kept for one of Azure's services, takes none.",
    scope: WHOLE_REGION,
  });
}

export async function ensureOwnSubnet(site: Site): Promise<string> {
  await ensure(site, site.layout.network, {
    properties: {
      addressSpace: { addressPrefixes: [ADDRESS_RANGE] },
      subnets: [{ name: SUBNET, properties: { addressPrefix: ADDRESS_RANGE } }],
    },
  });
  return `${site.layout.network}/subnets/${SUBNET}`;
}

/** In the first of `subnets` that has room. */
export async function ensureInterface(
  site: Site,
  node: NodeLayout,
  { subnets, firewall }: { subnets: string[]; firewall: string },
  size: Size,
): Promise<void> {
  const isPublic = !site.operation.config.azure?.use_internal_ips;
  if (isPublic) {
    const properties = { publicIPAllocationMethod: "Static", publicIPAddressVersion: "IPv4" };
    await ensure(site, node.address, { sku: { name: "Standard" }, properties });
  }
  for (const [position, id] of subnets.entries()) {
    const addresses = {
      subnet: { id },
      privateIPAllocationMethod: "Dynamic",
      // It must go with a machine that deletes itself.
      ...(isPublic && { publicIPAddress: { id: node.address, properties: { deleteOption: "Delete" } } }),
    };
    const properties = {
      networkSecurityGroup: { id: firewall },
      enableAcceleratedNetworking: size.hasAcceleratedNetworking,
      ipConfigurations: [{ name: "primary", properties: addresses }],
    };
    try {
      return await ensure(site, node.networkInterface, { properties });
    } catch (error) {
      if (!hasCode(error, "SubnetIsFull") || position === subnets.length - 1) throw error;
    }
  }
}

/** Empty where the interface has already gone with its machine. */
export async function addressesOf(
  { arm }: Site,
  node: NodeLayout,
): Promise<{ internalIp: string; externalIp: string }> {
  const found = await arm.find(node.networkInterface, interfaceSchema);
  const { privateIPAddress: internalIp = "", publicIPAddress } =
    found?.properties.ipConfigurations[0]?.properties ?? {};
  if (!publicIPAddress) return { internalIp, externalIp: internalIp };
  const address = await arm.find(publicIPAddress.id, addressSchema);
  return { internalIp, externalIp: address?.properties.ipAddress ?? "" };
}
