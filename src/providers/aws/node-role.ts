// The nodes' identity. One role serves the account, and lets an instance act only on what is tagged with its own
// ARN. So a launch waits for IAM only once, and an administrator can make the role for users who may not.
import { CreateTagsCommand, type Instance } from "@aws-sdk/client-ec2";
import {
  AddRoleToInstanceProfileCommand,
  CreateInstanceProfileCommand,
  CreateRoleCommand,
  GetInstanceProfileCommand,
  PutRolePolicyCommand,
} from "@aws-sdk/client-iam";
import { AddTagsToResourceCommand } from "@aws-sdk/client-ssm";
import { AloftError, isFailure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { type Api, given, toTags } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { awsCode, tolerate } from "./errors.ts";
import { idOf } from "./instances.ts";
import { parameterName } from "./last-words.ts";
import { despiteLag, LAG_MS } from "./waiting.ts";

export const NODE_ROLE = "aloft-node";
const CONTROLLER_TAG = "aloft-controlled-by";

const TRUST_POLICY = {
  Version: "2012-10-17",
  Statement: [{ Effect: "Allow", Principal: { Service: "ec2.amazonaws.com" }, Action: "sts:AssumeRole" }],
};

const NODE_POLICY = {
  Version: "2012-10-17",
  Statement: [
    {
      Effect: "Allow",
      Action: ["ec2:StopInstances", "ec2:TerminateInstances", "ec2:ReleaseAddress", "ssm:PutParameter"],
      Resource: [
        "arn:aws:ec2:*:*:instance/*",
        "arn:aws:ec2:*:*:elastic-ip/*",
        "arn:aws:ssm:*:*:parameter/aloft/*",
      ],
      Condition: { StringEquals: { [`aws:ResourceTag/${CONTROLLER_TAG}`]: "${ec2:SourceInstanceARN}" } },
    },
  ],
};

export interface Profile {
  name: string;
  /** EC2 may not know it yet. */
  isNew: boolean;
}

export async function ensureProfile(api: Api, named: string | undefined): Promise<Profile> {
  const name = named ?? NODE_ROLE;
  try {
    const found = await api
      .iam(new GetInstanceProfileCommand({ InstanceProfileName: name }))
      .catch(tolerate("NoSuchEntity"));
    const { Roles = [], CreateDate } = found?.InstanceProfile ?? {};
    if (named || Roles.length > 0) return { name, isNew: Date.now() - Number(CreateDate ?? 0) < LAG_MS };
  } catch (error) {
    // Using a profile takes no right to read it.
    if (awsCode(error) === "AccessDenied") return { name, isNew: false };
    throw error;
  }
  try {
    await despiteLag(api.signal, () => createProfile(api));
  } catch (error) {
    if (!isFailure(error, "permission")) throw error;
    const next = `Have an administrator make the role ${NODE_ROLE} (Aloft's docs/aws.md), or name an instance profile in \`aws.remote_identity\`.`;
    throw new AloftError({ ...error.failure, next, scope: WHOLE_CLOUD });
  }
  return { name, isNew: true };
}

/** The role joins the profile last, so a profile that has one is complete. */
async function createProfile(api: Api): Promise<void> {
  const [RoleName, InstanceProfileName] = [NODE_ROLE, NODE_ROLE];
  const made = tolerate("EntityAlreadyExists");
  await api
    .iam(new CreateRoleCommand({ RoleName, AssumeRolePolicyDocument: JSON.stringify(TRUST_POLICY) }))
    .catch(made);
  const PolicyDocument = JSON.stringify(NODE_POLICY);
  await api.iam(new PutRolePolicyCommand({ RoleName, PolicyName: NODE_ROLE, PolicyDocument }));
  await api.iam(new CreateInstanceProfileCommand({ InstanceProfileName })).catch(made);
  await api
    .iam(new AddRoleToInstanceProfileCommand({ RoleName, InstanceProfileName }))
    .catch(tolerate("EntityAlreadyExists", "LimitExceeded"));
}

/** Lets each node stop or remove itself, and the head leave its last words. */
export async function grantRights({ api, allocation }: Cluster, instances: Instance[]): Promise<void> {
  const ids = instances.map(idOf);
  for (const id of ids) await handOver(api, id, id);
  const Tags = await controlledBy(api, given(ids[0], "head's ID"));
  const ResourceId = parameterName(allocation);
  await api.ssm(new AddTagsToResourceCommand({ ResourceType: "Parameter", ResourceId, Tags }));
}

/** Lets that instance, and no other, act on something of EC2's. */
export async function handOver(api: Api, resourceId: string, instanceId: string): Promise<void> {
  const Tags = await controlledBy(api, instanceId);
  await despiteLag(api.signal, () => api.ec2(new CreateTagsCommand({ Resources: [resourceId], Tags })));
}

async function controlledBy(api: Api, instanceId: string) {
  const { account } = await api.identity();
  return toTags({ [CONTROLLER_TAG]: `arn:aws:ec2:${api.region}:${account}:instance/${instanceId}` });
}
