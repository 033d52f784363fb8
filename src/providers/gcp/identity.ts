// The service accounts with which nodes stop and delete themselves. A cluster of machines gets its own, which holds
// rights on those machines alone. A TPU takes no policy of its own, so TPUs share one that is granted on the project.
import { createHash } from "node:crypto";
import type { Config } from "../../config/load.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Allocation, Operation } from "../provider.ts";
import { namesIdentity } from "../remote-identity.ts";
import { resourceName } from "../vm/labels.ts";
import { settingForCluster } from "../vm/settings.ts";
import type { Api } from "./api/client.ts";
import { hasCode } from "./api/errors.ts";
import {
  deleteAccount,
  emailOf,
  ensureAccount,
  ensureRole,
  isAccountVisible,
  lackingOf,
  memberOf,
  projectPolicy,
  type Role,
  roleName,
} from "./api/iam.ts";
import { ensureGrant, type Grant } from "./api/policy.ts";
import { revokeBucketAccess } from "./last-words.ts";
import type { Notes } from "./notes.ts";
import { workspaceSettings } from "./settings.ts";

export const MACHINE_ROLE: Role = {
  id: "aloftNode",
  permissions: ["compute.instances.stop", "compute.instances.delete"],
};
const TPU_ROLE: Role = { id: "aloftTpuNode", permissions: ["tpu.nodes.stop", "tpu.nodes.delete"] };

/** For clusters that cannot have their own: a project makes only a few accounts a minute, and holds 100. */
export const SHARED_ACCOUNT = "aloft-node";
const TPU_ACCOUNT = "aloft-tpu-node";

export const OWN_ACCOUNT_PERMISSIONS = ["create", "get", "delete", "actAs"].map(
  (verb) => `iam.serviceAccounts.${verb}`,
);
const NEW_ACCOUNT_PATIENCE_MS = 120_000;

export interface NodeIdentity {
  email: string;
  /** To be given on each machine, where the account has no rights without it. */
  machineGrant?: Grant;
}

/** The address of the user's own service account, if the config names one. */
export function namedAccount(config: Config, clusterName: string): string | undefined {
  const named = settingForCluster(
    "gcp.remote_identity",
    workspaceSettings(config).remoteIdentity,
    clusterName,
  );
  if (!namesIdentity(named)) return undefined;
  if (/^[^@\s]+@[^@\s]+$/.test(named)) return named;
  throw failure("unsupported", `Aloft cannot honour \`gcp.remote_identity: ${named}\` on GCP.`, {
    next: "Leave it out, or give the email address of a service account.",
    scope: WHOLE_CLOUD,
  });
}

/** What all the project's clusters have in common. Once it is set up, this only reads. */
export async function ensureCommonIdentity(api: Api, isTpu: boolean): Promise<void> {
  try {
    await ensureRole(api, isTpu ? TPU_ROLE : MACHINE_ROLE);
    await ensureAccount(api, isTpu ? TPU_ACCOUNT : SHARED_ACCOUNT, "Aloft's nodes");
    if (!isTpu) return;
    const grant = { role: roleName(api, TPU_ROLE), member: memberOf(tpuIdentity(api).email) };
    await ensureGrant(api, projectPolicy(api), grant);
  } catch (error) {
    if (!isFailure(error, "permission") || hasCode(error, "api_disabled")) throw error;
    throw new AloftError({
      ...error.failure,
      message: "The service account and role with which nodes stop themselves could not be set up.",
      next: "Have an owner of the project launch once, or name an account in `gcp.remote_identity`.",
    });
  }
}

export const tpuIdentity = (api: Api): NodeIdentity => ({ email: emailOf(api, TPU_ACCOUNT) });

/** The choice is recorded, since every machine must have the account that the rights go to. */
export async function machineIdentity(
  api: Api,
  allocation: Allocation,
  operation: Operation,
  notes: Notes,
): Promise<NodeIdentity> {
  const email = notes.current.account ?? (await chooseAccount(api, allocation, operation));
  if (!notes.current.account) await notes.update({ account: email });
  return { email, machineGrant: { role: roleName(api, MACHINE_ROLE), member: memberOf(email) } };
}

/** At most 30 characters. */
const ownAccountId = ({ id }: Allocation) =>
  `aloft-c-${createHash("sha256").update(id).digest("hex").slice(0, 22)}`;

export const ownAccount = (api: Api, allocation: Allocation) => emailOf(api, ownAccountId(allocation));

async function chooseAccount(api: Api, allocation: Allocation, operation: Operation): Promise<string> {
  const obstacle = await makeOwnAccount(api, allocation);
  if (obstacle) {
    await operation.waiting?.(`Launching with the shared service account ${SHARED_ACCOUNT}. ${obstacle}`);
    return emailOf(api, SHARED_ACCOUNT);
  }
  const email = ownAccount(api, allocation);
  // Until it shows, a machine could not be given it, and a delete would miss it.
  const look = async () => (await isAccountVisible(api, email)) || undefined;
  await api.poll("a new service account to appear", look, NEW_ACCOUNT_PATIENCE_MS);
  return email;
}

/** Gives the reason, if the cluster cannot have one. */
async function makeOwnAccount(api: Api, allocation: Allocation): Promise<string | undefined> {
  const lacking = await lackingOf(api, OWN_ACCOUNT_PERMISSIONS);
  if (lacking.length > 0) return `One of the cluster's own needs ${lacking.join(", ")}.`;
  try {
    await ensureAccount(api, ownAccountId(allocation), `The nodes of ${resourceName(allocation)}`);
    return undefined;
  } catch (error) {
    if (!isFailure(error, "transient", "quota", "permission", "invalid_request")) throw error;
    return `GCP made none for the cluster: ${error.failure.detail ?? error.failure.message}`;
  }
}

/** It goes by name and not by the notes, which an allocation that was discovered lacks. */
export async function removeOwnAccount(api: Api, allocation: Allocation): Promise<void> {
  const email = ownAccount(api, allocation);
  await revokeBucketAccess(api, allocation, email);
  await deleteAccount(api, email);
}
