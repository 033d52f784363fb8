// A cluster's security group: one of its own, or the one that `aws.security_group_name` names.
import {
  AuthorizeSecurityGroupEgressCommand,
  AuthorizeSecurityGroupIngressCommand,
  CreateSecurityGroupCommand,
  DeleteSecurityGroupCommand,
  DescribeSecurityGroupsCommand,
  type Filter,
  type IpPermission,
  type SecurityGroup,
} from "@aws-sdk/client-ec2";
import { boundsOf } from "../../base/ports.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import { LABELS, resourceName } from "../vm/labels.ts";
import { type Api, allPages, filters, fromTags, given, toTags } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { tolerate } from "./errors.ts";
import { findInstances, isAlive } from "./instances.ts";
import { despiteLag } from "./waiting.ts";

/** Marks a named group that Aloft had to make. Clusters share it, so none of them removes it. */
const SHARED_TAG = "aloft-shared";

export async function describeGroups(api: Api, Filters: Filter[]): Promise<SecurityGroup[]> {
  const pages = await allPages((NextToken) =>
    api.ec2(new DescribeSecurityGroupsCommand({ Filters, NextToken })),
  );
  return pages.flatMap((page) => page.SecurityGroups ?? []);
}

/** The group's ID. One that the user made is left as it is. */
export async function ensureGroup(
  cluster: Cluster,
  vpcId: string,
  named: string | undefined,
): Promise<string> {
  const { api, allocation } = cluster;
  const name = named ?? resourceName(allocation);
  const Tags = named
    ? toTags({ ...cluster.operation.config.aws?.labels, [SHARED_TAG]: "true" })
    : cluster.tags;
  const find = async () => (await describeGroups(api, filters({ "vpc-id": vpcId, "group-name": name })))[0];
  const create = new CreateSecurityGroupCommand({
    GroupName: name,
    VpcId: vpcId,
    Description: "Machines launched by Aloft",
    TagSpecifications: [{ ResourceType: "security-group", Tags }],
  });
  // `InvalidGroup.Duplicate` counts as lag: another launch has won, and its group will show.
  const group: SecurityGroup = await despiteLag(
    api.signal,
    async () => (await find()) ?? { GroupId: (await api.ec2(create)).GroupId, Tags },
  );
  const GroupId = given(group.GroupId, "security group's ID");
  if (!named) await cluster.note({ groupId: GroupId });
  else if (!fromTags(group.Tags)[SHARED_TAG]) return GroupId;

  const members = { IpProtocol: "-1", UserIdGroupPairs: [{ GroupId }] };
  await allowIn(api, GroupId, [fromAnywhere("22"), members]);
  // EFA's traffic is not IP, so the usual rule that lets everything out does not cover it.
  if (named || allocation.resources?.networkTier === "best") {
    const allowOut = new AuthorizeSecurityGroupEgressCommand({ GroupId, IpPermissions: [members] });
    await despiteLag(api.signal, () => api.ec2(allowOut)).catch(tolerate("InvalidPermission.Duplicate"));
  }
  return GroupId;
}

export async function openPorts(cluster: Cluster, ports: string[]): Promise<void> {
  const { api } = cluster;
  const head = await despiteLag(api.signal, async () => (await findInstances(cluster)).find(isAlive));
  if (!head) throw failure("not_found", "The cluster's machines are gone.", { code: "node_gone" });
  const ids = (head.SecurityGroups ?? []).flatMap(({ GroupId }) => GroupId ?? []);
  const groups = await describeGroups(api, filters({ "group-id": ids }));
  const own = groups.find(({ Tags }) => fromTags(Tags)[LABELS.allocation] === cluster.allocation.id);
  const ownId = own?.GroupId ?? cluster.notes.groupId;
  if (ownId) await allowIn(api, ownId, ports.map(fromAnywhere));
  else assertOpen(groups, ports);
}

/** A named group serves other machines too, so a task's ports are never opened in it. */
export function assertOpen(groups: SecurityGroup[], ports: string[]): void {
  const rules = groups.flatMap(({ IpPermissions }) => IpPermissions ?? []).filter(admitsAddresses);
  const closed = ports.filter((range) => !rules.some((rule) => covers(rule, range)));
  if (closed.length === 0) return;
  throw failure("invalid_request", `\`aws.security_group_name\` does not let in ${closed.join(", ")}.`, {
    next: "Open the task's `ports` in that group yourself, or leave the setting out to give the cluster a group of its own.",
    scope: WHOLE_REGION,
  });
}

function admitsAddresses({ IpRanges = [], PrefixListIds = [] }: IpPermission): boolean {
  return IpRanges.length + PrefixListIds.length > 0;
}

function covers({ IpProtocol, FromPort = 0, ToPort = 0 }: IpPermission, range: string): boolean {
  const { first, last } = boundsOf(range);
  return IpProtocol === "-1" || (IpProtocol === "tcp" && FromPort <= first && last <= ToPort);
}

function fromAnywhere(range: string): IpPermission {
  const { first: FromPort, last: ToPort } = boundsOf(range);
  return { IpProtocol: "tcp", FromPort, ToPort, IpRanges: [{ CidrIp: "0.0.0.0/0" }] };
}

/** One by one, since a rule that exists fails its whole batch. */
async function allowIn(api: Api, GroupId: string, rules: IpPermission[]): Promise<void> {
  for (const rule of rules) {
    const allow = new AuthorizeSecurityGroupIngressCommand({ GroupId, IpPermissions: [rule] });
    await despiteLag(api.signal, () => api.ec2(allow)).catch(tolerate("InvalidPermission.Duplicate"));
  }
}

export async function deleteGroup({ api, owned, notes }: Cluster): Promise<void> {
  const listed = (await describeGroups(api, owned)).map(({ GroupId }) => GroupId);
  for (const GroupId of new Set([...listed, notes.groupId])) {
    if (!GroupId) continue;
    await api.ec2(new DeleteSecurityGroupCommand({ GroupId })).catch(tolerate("InvalidGroup.NotFound"));
  }
}
