// Roles on the user's blob containers, for each machine's own identity. Azure keeps an assignment when its holder
// has gone, so each is in the notes before it is made, and names its allocation for a sweep, which has no notes.
import * as z from "zod";
import type { BucketUse } from "../../protocol/storage.ts";
import { LABELS } from "../vm/labels.ts";
import { cannotShare, NOT_OUR_IDENTITY, reportKeptGrant, shareEach, tolerateFinal } from "../vm/sharing.ts";
import { ABSENT } from "./error-rules.ts";
import { hasCode } from "./errors.ts";
import { assign, assignmentPath, unassign } from "./identity.ts";
import { type ContainerRole, forEachNode, type NodeLayout, nameIn, type Site } from "./layout.ts";
import { suppliedSchema } from "./supplied.ts";

const BLOB_DATA_READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1";
const BLOB_DATA_CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe";
const CONTAINER_NAME = /^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$/;

const machineSchema = z.object({ identity: z.object({ principalId: z.string().nullish() }).nullish() });
const assignmentSchema = z.object({
  id: z.string(),
  properties: z.object({ description: z.string().nullish() }),
});

const descriptionOf = ({ allocation }: Site) => `${LABELS.allocation}=${allocation.id}`;

const pathOf = (node: NodeLayout, { scope, role }: ContainerRole) =>
  assignmentPath(scope, `${node.machine} ${scope} ${role}`);

export function shareBuckets(site: Site, uses: BucketUse[]): Promise<boolean[]> {
  const { arm, layout, operation } = site;
  return shareEach("azure", uses, operation, async () => {
    const { notes } = layout;
    if (!notes || notes.identity) throw cannotShare(NOT_OUR_IDENTITY);
    const holders = await forEachNode(layout, (node) => arm.patiently(() => principalOf(site, node)));
    const accounts = await arm.patiently(() =>
      arm.list(`${arm.root}/providers/Microsoft.Storage/storageAccounts`, suppliedSchema),
    );
    const containerRoles = [...notes.containerRoles];
    return async ({ account, bucket, canWrite }) => {
      if (!CONTAINER_NAME.test(bucket)) throw cannotShare("That is not the name of a container.");
      const found = accounts.find(({ id }) => nameIn(id) === account);
      if (!found) throw cannotShare("This login sees no such storage account in the subscription.");
      const scope = `${found.id}/blobServices/default/containers/${bucket}`;
      const role = canWrite ? BLOB_DATA_CONTRIBUTOR : BLOB_DATA_READER;
      if (!containerRoles.some((known) => known.scope === scope && known.role === role)) {
        containerRoles.push({ scope, role });
        await operation.record({ ...notes, containerRoles: [...containerRoles] });
      }
      await assignToAll(site, { scope, role }, holders);
    };
  });
}

async function principalOf({ arm }: Site, node: NodeLayout): Promise<string> {
  const principalId = (await arm.find(node.machine, machineSchema))?.identity?.principalId;
  if (!principalId) throw cannotShare(`${node.name} has gone, or has no identity of its own.`);
  return principalId;
}

async function assignToAll(site: Site, wanted: ContainerRole, holders: string[]): Promise<void> {
  const { arm, layout } = site;
  const description = descriptionOf(site);
  try {
    await forEachNode(layout, (node) => {
      const assignment = { path: pathOf(node, wanted), role: wanted.role, description };
      return arm.patiently(() => assign(arm, assignment, holders[node.index] ?? ""));
    });
  } catch (error) {
    throw hasCode(error, ...ABSENT, "ContainerNotFound") ? cannotShare("There is no such container.") : error;
  }
}

/** The listing may lag behind a new assignment, or be forbidden. The notes may be lost, or an old backup's. */
export async function unshareBuckets(site: Site): Promise<void> {
  const { arm, layout, operation } = site;
  if (!layout.notes || layout.notes.identity) return;
  const listed = await arm
    .list(`${arm.root}/providers/Microsoft.Authorization/roleAssignments`, assignmentSchema)
    .catch(tolerateFinal);
  const seen = (listed ?? []).filter(({ properties }) => properties.description === descriptionOf(site));
  // A lock on the storage account refuses this too.
  for (const { id } of seen)
    await unassign(arm, id).catch(reportKeptGrant(operation, `The role assignment ${id}`));

  await revokeNotedRoles(site, new Set(seen.map(({ id }) => id.toLowerCase())));
}

/** These may never have been made, so a refusal is no news. */
export async function revokeNotedRoles({ arm, layout }: Site, done = new Set<string>()): Promise<void> {
  for (const noted of layout.notes?.containerRoles ?? []) {
    await forEachNode(layout, async (node) => {
      const path = pathOf(node, noted);
      if (!done.has(path.toLowerCase())) await unassign(arm, path).catch(tolerateFinal);
    });
  }
}
