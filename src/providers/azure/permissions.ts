// What the login must be allowed to do. docs/azure.md lists the same.
import * as z from "zod";
import { allToEnd } from "../../base/async.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Arm } from "./arm.ts";
import { nameIn } from "./layout.ts";

export const GRANT_ROLES = "Microsoft.Authorization/roleAssignments/write";
export const NODE_ROLES = "Virtual Machine Contributor and Tag Contributor";

const permissionSchema = z.object({
  actions: z.array(z.string()).default([]),
  notActions: z.array(z.string()).default([]),
});
type Permission = z.infer<typeof permissionSchema>;
const grantSchema = z.object({ properties: z.object({ roleDefinitionId: z.string() }) });
const roleSchema = z.object({ properties: z.object({ permissions: z.array(permissionSchema) }) });

const lifecycle = (type: string) => ["read", "write", "delete"].map((verb) => `${type}/${verb}`);

/** Those that every launch under this config needs, and that a teardown does. */
export function neededActions({ azure }: Config, grantsRoles: boolean): string[] {
  return [
    ...(azure?.resource_group_vm ? [] : lifecycle("Microsoft.Resources/subscriptions/resourceGroups")),
    ...lifecycle("Microsoft.Compute/virtualMachines"),
    "Microsoft.Compute/virtualMachines/start/action",
    "Microsoft.Compute/virtualMachines/deallocate/action",
    ...lifecycle("Microsoft.Compute/disks"),
    ...lifecycle("Microsoft.Network/networkInterfaces"),
    ...lifecycle("Microsoft.Network/networkSecurityGroups"),
    ...(azure?.use_internal_ips ? [] : lifecycle("Microsoft.Network/publicIPAddresses")),
    ...(azure?.vpc_name ? [] : lifecycle("Microsoft.Network/virtualNetworks")),
    ...(grantsRoles ? [GRANT_ROLES] : []),
  ];
}

function matches(pattern: string, action: string): boolean {
  const parts = pattern.split("*").map((part) => part.replace(/[^\w/]/g, "\\$&"));
  return new RegExp(`^${parts.join(".*")}$`, "i").test(action);
}

function notAllowed(roles: Permission[], needed: string[]): string[] {
  return needed.filter((action) => {
    const covers = (pattern: string) => matches(pattern, action);
    return !roles.some(({ actions, notActions }) => actions.some(covers) && !notActions.some(covers));
  });
}

export function scopeInWords(scope: string): string {
  return /\/resourceGroups\//i.test(scope) ? `the resource group ${nameIn(scope)}` : "the subscription";
}

export async function lacking(arm: Arm, scope: string, needed: string[]): Promise<string[]> {
  const roles = await arm.list(`${scope}/providers/Microsoft.Authorization/permissions`, permissionSchema);
  return notAllowed(roles, needed);
}

export async function assertPermitted(arm: Arm, scope: string, needed: string[]): Promise<void> {
  const missing = await lacking(arm, scope, needed);
  if (missing.length === 0) return;
  const where = scopeInWords(scope);
  if (missing.length === 1 && missing[0] === GRANT_ROLES) {
    const message = `The Azure login may not assign roles in ${where}, and each node needs one to stop itself when idle.`;
    throw failure("permission", message, {
      detail: `It lacks ${GRANT_ROLES}, as the Contributor role does.`,
      next: `Ask an administrator for Role Based Access Control Administrator there, or for a managed identity that has ${NODE_ROLES} there, and name it in \`azure.remote_identity\`.`,
      scope: WHOLE_CLOUD,
    });
  }
  throw failure("permission", `The Azure login lacks permissions in ${where}.`, {
    detail: missing.join(", "),
    next: "Ask an administrator for them. If you have rights in one resource group only, name it in `azure.resource_group_vm`.",
    scope: WHOLE_CLOUD,
  });
}

/** What another principal lacks, counting the roles of its groups and those of wider scopes. */
export async function lackedBy(
  arm: Arm,
  principalId: string,
  scope: string,
  needed: string[],
): Promise<string[]> {
  const grants = await arm.list(`${scope}/providers/Microsoft.Authorization/roleAssignments`, grantSchema, {
    $filter: `atScope() and assignedTo('${principalId}')`,
  });
  const ids = new Set(grants.map(({ properties }) => nameIn(properties.roleDefinitionId)));
  const read = (id: string) =>
    arm.read(`${scope}/providers/Microsoft.Authorization/roleDefinitions/${id}`, roleSchema);
  const roles = await allToEnd([...ids].map(read));
  return notAllowed(
    roles.flatMap(({ properties }) => properties.permissions),
    needed,
  );
}
