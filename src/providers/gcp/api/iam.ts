// The project's service accounts, custom roles and policy.
import * as z from "zod";
import { failure, isFailure } from "../../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../../protocol/scopes.ts";
import type { Api } from "./client.ts";
import { tolerate } from "./errors.ts";
import { type PolicyHolder, policySchema } from "./policy.ts";

export interface Role {
  id: string;
  permissions: string[];
}

const roleSchema = z.object({ deleted: z.boolean().default(false) });
const grantedSchema = z.object({ permissions: z.array(z.string()).default([]) });

const iamUrl = (api: Api, path: string) => api.url("iam", `v1/projects/${api.project}/${path}`);
const projectUrl = (api: Api, verb: string) =>
  api.url("cloudresourcemanager", `v1/projects/${api.project}:${verb}`);

/** The project `example.com:name` has its accounts under `name.example.com`. */
export const emailOf = (api: Api, accountId: string) =>
  `${accountId}@${api.project.split(":").reverse().join(".")}.iam.gserviceaccount.com`;
export const memberOf = (email: string) => `serviceAccount:${email}`;
export const roleName = (api: Api, { id }: Role) => `projects/${api.project}/roles/${id}`;

/** Of `permissions`, those that the login does not hold on the whole project. */
export async function lackingOf(api: Api, permissions: string[]): Promise<string[]> {
  const request = { method: "POST", body: { permissions }, isRead: true } as const;
  const granted = await api.send(projectUrl(api, "testIamPermissions"), request, grantedSchema);
  return permissions.filter((permission) => !granted.permissions.includes(permission));
}

export function projectPolicy(api: Api): PolicyHolder {
  const reading = { method: "POST", body: { options: { requestedPolicyVersion: 3 } }, isRead: true } as const;
  return {
    read: () => api.send(projectUrl(api, "getIamPolicy"), reading, policySchema),
    write: (policy) =>
      api.send(projectUrl(api, "setIamPolicy"), { method: "POST", body: { policy } }, policySchema),
  };
}

/** IAM may answer a question about an account that does not exist with a denial. */
export async function isAccountVisible(api: Api, email: string): Promise<boolean> {
  try {
    return (await api.find(iamUrl(api, `serviceAccounts/${email}`), z.object({}))) !== undefined;
  } catch (error) {
    if (isFailure(error, "permission")) return false;
    throw error;
  }
}

export async function ensureAccount(api: Api, accountId: string, displayName: string): Promise<void> {
  if (await isAccountVisible(api, emailOf(api, accountId))) return;
  const request = { method: "POST", body: { accountId, serviceAccount: { displayName } } } as const;
  await api.send(iamUrl(api, "serviceAccounts"), request, z.unknown()).catch(tolerate("exists"));
}

export async function deleteAccount(api: Api, email: string): Promise<void> {
  try {
    await api.send(iamUrl(api, `serviceAccounts/${email}`), { method: "DELETE" }, z.unknown());
  } catch (error) {
    if (isFailure(error, "permission") && !(await isAccountVisible(api, email))) return;
    tolerate("missing")(error);
  }
}

export const findRole = (api: Api, { id }: Role) => api.find(iamUrl(api, `roles/${id}`), roleSchema);

export async function ensureRole(api: Api, role: Role): Promise<void> {
  const existing = await findRole(api, role);
  if (existing?.deleted) {
    throw failure(
      "invalid_request",
      `The role ${role.id}, with which nodes stop themselves, has been deleted.`,
      {
        next: `Run \`gcloud iam roles undelete ${role.id} --project ${api.project}\`.`,
        scope: WHOLE_CLOUD,
      },
    );
  }
  if (existing) return;
  const body = {
    roleId: role.id,
    role: { title: role.id, includedPermissions: role.permissions, stage: "GA" },
  };
  await api.send(iamUrl(api, "roles"), { method: "POST", body }, z.unknown()).catch(tolerate("exists"));
}
