// Where in the account's network a cluster may go. A network that exists is never changed.
import {
  CreateDefaultVpcCommand,
  DescribeRouteTablesCommand,
  DescribeSubnetsCommand,
  DescribeVpcsCommand,
  type RouteTable,
} from "@aws-sdk/client-ec2";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_REGION, WHOLE_ZONE } from "../../protocol/scopes.ts";
import { type Api, allPages, filters, given } from "./api.ts";
import { tolerate } from "./errors.ts";
import type { Settings } from "./settings.ts";
import { converge, LAG_MS, notYet } from "./waiting.ts";

export interface Network {
  vpcId: string;
  /** Never empty, and always in the same order. */
  subnetIds: string[];
}

/** In the first VPC that has a subnet to use. */
export async function findNetwork(api: Api, settings: Settings, zone: string | null): Promise<Network> {
  for (const vpcId of await findVpcs(api, settings)) {
    const subnetIds = await usableSubnets(api, settings, vpcId, zone);
    if (subnetIds.length > 0) return { vpcId, subnetIds };
  }
  const kind = settings.usesInternalIps ? "subnet" : "subnet with a route to an internet gateway";
  const among = settings.subnetNames.length > 0 ? " among `aws.subnet_names`" : "";
  throw failure("invalid_request", `There is no ${kind} in ${zone ?? api.region}${among}.`, {
    next: "Check `aws.vpc_names` and `aws.subnet_names`. A private subnet needs `aws.use_internal_ips: true`.",
    scope: WHOLE_ZONE,
  });
}

async function findVpcs(api: Api, settings: Settings): Promise<string[]> {
  const { vpcNames, subnetNames } = settings;
  if (vpcNames.length === 0 && subnetNames.length > 0) {
    const subnets = await describeSubnets(api, { "tag:Name": subnetNames });
    return [...new Set(subnets.flatMap(({ VpcId }) => VpcId ?? []))].sort();
  }
  const found: string[] = [];
  for (const name of vpcNames) {
    const ids = await describeVpcs(api, { "tag:Name": name });
    if (ids.length > 1)
      throw noVpc(`Several VPCs in ${api.region} are named ${name}.`, "Rename all but one.");
    found.push(...ids);
  }
  if (found.length > 0) return found;
  if (vpcNames.length > 0)
    throw noVpc(`No VPC in ${api.region} is named ${vpcNames.join(" or ")}.`, "Check `aws.vpc_names`.");

  const defaults = await describeVpcs(api, { "is-default": "true" });
  if (defaults.length > 0) return defaults;
  // Whoever keeps other VPCs, or wants no public address, would not want a public network to appear.
  const isEmpty = (await describeVpcs(api, {})).length === 0;
  if (isEmpty && !settings.usesInternalIps) return createDefaultVpc(api, settings);
  throw noVpc(`The account has no default VPC in ${api.region}.`, howToGetVpc(api));
}

/** It is free and shared, so it stays. Resolves once its subnets and their route show. */
async function createDefaultVpc(api: Api, settings: Settings): Promise<string[]> {
  try {
    await api.ec2(new CreateDefaultVpcCommand()).catch(tolerate("DefaultVpcAlreadyExists"));
  } catch (error) {
    if (!isFailure(error, "permission")) throw error;
    const message = `The account has no VPC in ${api.region}. ${error.failure.message}`;
    throw new AloftError({ ...error.failure, message, next: howToGetVpc(api) });
  }
  return converge(api.signal, LAG_MS, async () => {
    const [id] = await describeVpcs(api, { "is-default": "true" });
    if (id && (await usableSubnets(api, settings, id, null)).length > 0) return [id];
    throw notYet("AWS is still making the default VPC.");
  });
}

function howToGetVpc({ region }: Api): string {
  return `Name a VPC in \`aws.vpc_names\`, or have an administrator run \`aws ec2 create-default-vpc --region ${region}\`.`;
}

function noVpc(message: string, next: string): Error {
  return failure("invalid_request", message, { next, scope: WHOLE_REGION });
}

async function usableSubnets(api: Api, settings: Settings, vpcId: string, zone: string | null) {
  const [all, tablePages] = await Promise.all([
    describeSubnets(api, {
      "vpc-id": vpcId,
      ...(zone && { "availability-zone": zone }),
      ...(settings.subnetNames.length > 0 && { "tag:Name": settings.subnetNames }),
    }),
    allPages((NextToken) =>
      api.ec2(new DescribeRouteTablesCommand({ Filters: filters({ "vpc-id": vpcId }), NextToken })),
    ),
  ]);
  const tables = tablePages.flatMap((page) => page.RouteTables ?? []);
  const ids = all
    // Local zones and outposts have other machines and prices than their region.
    .filter(({ AvailabilityZone = "" }) => AvailabilityZone.slice(0, -1) === api.region)
    .filter(({ Ipv6Native, OutpostArn }) => !Ipv6Native && !OutpostArn)
    .sort((a, b) => `${a.AvailabilityZone}${a.SubnetId}`.localeCompare(`${b.AvailabilityZone}${b.SubnetId}`))
    .map(({ SubnetId }) => given(SubnetId, "subnet's ID"));
  const open = ids.filter((id) => isPublic(id, tables));
  if (!settings.usesInternalIps) return open;
  // Without a public address, a machine in a public subnet has no way out.
  const closed = ids.filter((id) => !open.includes(id));
  return closed.length > 0 ? closed : open;
}

function isPublic(subnetId: string, tables: RouteTable[]): boolean {
  const table =
    tables.find(({ Associations }) => Associations?.some(({ SubnetId }) => SubnetId === subnetId)) ??
    tables.find(({ Associations }) => Associations?.some(({ Main }) => Main));
  return table?.Routes?.some(({ GatewayId }) => GatewayId?.startsWith("igw-")) ?? false;
}

async function describeVpcs(api: Api, wanted: Record<string, string>): Promise<string[]> {
  const Filters = Object.keys(wanted).length > 0 ? filters(wanted) : undefined;
  const pages = await allPages((NextToken) => api.ec2(new DescribeVpcsCommand({ Filters, NextToken })));
  return pages.flatMap((page) => page.Vpcs ?? []).flatMap(({ VpcId }) => VpcId ?? []);
}

async function describeSubnets(api: Api, wanted: Record<string, string | string[]>) {
  const pages = await allPages((NextToken) =>
    api.ec2(new DescribeSubnetsCommand({ Filters: filters(wanted), NextToken })),
  );
  return pages.flatMap((page) => page.Subnets ?? []);
}
