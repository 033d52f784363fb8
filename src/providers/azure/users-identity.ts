// The managed identity that `azure.remote_identity` names. Aloft gives it no role, so it must already have them.
import * as z from "zod";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Arm } from "./arm.ts";
import { ifPermitted } from "./errors.ts";
import { nameIn } from "./layout.ts";
import { lackedBy, NODE_ROLES, scopeInWords } from "./permissions.ts";
import { invalid } from "./settings.ts";
import { findSupplied, suppliedSchema } from "./supplied.ts";

/** Without the last, a managed job that ends while the server is off would be run again. */
const NODE_ACTIONS = [
  "Microsoft.Compute/virtualMachines/deallocate/action",
  "Microsoft.Compute/virtualMachines/delete",
  "Microsoft.Resources/tags/write",
];

const IDENTITY = {
  key: "remote_identity",
  noun: "managed identity",
  type: "Microsoft.ManagedIdentity/userAssignedIdentities",
  schema: suppliedSchema.extend({ properties: z.object({ principalId: z.guid() }) }),
};

async function findIdentity(arm: Arm, named: string) {
  // One of another subscription is in no listing of this one.
  const isId = /^\/subscriptions\/.*\/userAssignedIdentities\/[^/]+$/i.test(named);
  const byId = isId ? await arm.find(named, IDENTITY.schema) : undefined;
  const [found, ...others] = byId ? [byId] : await findSupplied(arm, IDENTITY, named);
  if (found && others.length === 0) return found;
  throw invalid(
    `The Azure subscription has several managed identities named ${named}.`,
    "Set `azure.remote_identity` to an ID from `az identity list`.",
  );
}

/** `isVerified` is false if the login may not read the identity's roles. */
export async function usableIdentity(
  arm: Arm,
  named: string,
  scope: string,
): Promise<{ id: string; isVerified: boolean }> {
  const { id, properties } = await findIdentity(arm, named);
  const missing = await ifPermitted(lackedBy(arm, properties.principalId, scope, NODE_ACTIONS));
  if (!missing?.length) return { id, isVerified: missing !== undefined };
  const message = `The managed identity ${nameIn(id)} lacks permissions in ${scopeInWords(scope)}, which nodes need to finish and stop by themselves.`;
  throw failure("permission", message, {
    detail: missing.join(", "),
    next: `Have an administrator give it ${NODE_ROLES}: \`az role assignment create --assignee ${properties.principalId} --scope ${scope} --role ROLE\`.`,
    scope: WHOLE_CLOUD,
  });
}
