// The identity with which a node stops or deletes itself. It has no right to any other machine.
import { createHash } from "node:crypto";
import * as z from "zod";
import type { Arm } from "./arm.ts";
import { ABSENT } from "./error-rules.ts";
import { hasCode } from "./errors.ts";
import type { NodeLayout, Site } from "./layout.ts";

const VIRTUAL_MACHINE_CONTRIBUTOR = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c";
const TAG_CONTRIBUTOR = "4a9ae827-6dc8-4573-8ac7-8239d42aa03f";

const principalSchema = z.object({ identity: z.object({ principalId: z.string() }) });

interface Assignment {
  path: string;
  role: string;
  description?: string;
}

/** Its name must be a GUID, and the same at every try. */
export function assignmentPath(scope: string, seed: string): string {
  const hash = createHash("sha256").update(seed.toLowerCase()).digest("hex");
  const name = hash.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
  return `${scope}/providers/Microsoft.Authorization/roleAssignments/${name}`;
}

export async function assign(arm: Arm, assignment: Assignment, principalId: string): Promise<void> {
  const { path, role, description } = assignment;
  const roleDefinitionId = `${arm.root}/providers/Microsoft.Authorization/roleDefinitions/${role}`;
  // Given the type, Azure does not look for a principal that is too new to be found.
  const body = {
    properties: { roleDefinitionId, principalId, principalType: "ServicePrincipal", description },
  };
  try {
    await arm.change("PUT", path, body);
  } catch (error) {
    if (hasCode(error, "RoleAssignmentExists")) return;
    if (!hasCode(error, "RoleAssignmentUpdateNotPermitted")) throw error;
    // It is that of an earlier try's machine, which has been evicted.
    await arm.change("DELETE", path);
    await arm.change("PUT", path, body);
  }
}

export async function unassign(arm: Arm, path: string): Promise<void> {
  try {
    await arm.change("DELETE", path);
  } catch (error) {
    if (!hasCode(error, ...ABSENT, "RoleAssignmentNotFound")) throw error;
  }
}

function grantsOf({ layout }: Site, node: NodeLayout): Assignment[] {
  const grant = (scope: string, role: string) => ({
    path: assignmentPath(scope, `${node.machine} ${role}`),
    role,
  });
  const own = grant(node.machine, VIRTUAL_MACHINE_CONTRIBUTOR);
  return node.index === 0 ? [own, grant(layout.firewall, TAG_CONTRIBUTOR)] : [own];
}

export async function grantRights(site: Site, node: NodeLayout): Promise<void> {
  const { principalId } = (await site.arm.read(node.machine, principalSchema)).identity;
  for (const grant of grantsOf(site, node)) await assign(site.arm, grant, principalId);
}

/** They give nothing once the machine has gone, but count against the subscription's limit. */
export async function revokeRights(site: Site, node: NodeLayout): Promise<void> {
  for (const { path } of grantsOf(site, node)) {
    await unassign(site.arm, path).catch((error) => {
      // Whoever may not remove a grant could not have made it.
      if (!hasCode(error, "AuthorizationFailed")) throw error;
    });
  }
}
