// Whose a resource is, and making one. A PUT also updates, so none is sent before a look at what is there.
import * as z from "zod";
import { LAST_WORDS_TAGS } from "../../agent/platforms/azure-last-words.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { allLabels, LABELS, type LabelRules } from "../vm/labels.ts";
import type { Site } from "./layout.ts";

const MAX_TAGS = 50;
/** What `discover` needs of a cluster whose machines are gone. */
export const SHAPE_TAGS = { size: "aloft-size", market: "aloft-market" } as const;

const TAG_RULES: LabelRules = {
  maxCount: MAX_TAGS - LAST_WORDS_TAGS - Object.keys(SHAPE_TAGS).length,
  key: /^[^<>%&\\?/]{1,512}$/,
  value: /^.{0,256}$/s,
  description:
    "On Azure a key has up to 512 characters and none of < > % & \\ ? /, and a value has up to 256.",
};

export const tagsSchema = z
  .record(z.string(), z.string())
  .nullish()
  .transform((tags) => tags ?? {});

export const resourceSchema = z.object({
  id: z.string(),
  location: z.string().default(""),
  tags: tagsSchema,
  properties: z.object({ provisioningState: z.string().optional() }).optional(),
});
export type Resource = z.infer<typeof resourceSchema>;

export function assertTagsAllowed(site: Site): void {
  tagsFor(site);
}

function tagsFor({ allocation, operation }: Site): Record<string, string> {
  const { instanceType, spot } = allocation.offer;
  return {
    ...allLabels(allocation, operation.config, "azure", TAG_RULES),
    [SHAPE_TAGS.size]: instanceType,
    [SHAPE_TAGS.market]: spot ? "spot" : "on-demand",
  };
}

export function isTaggedFor({ allocation }: Site, { tags }: Pick<Resource, "tags">): boolean {
  return tags[LABELS.allocation] === allocation.id;
}

/** In the cluster's own group the name is proof enough, so that a machine is not forgotten with its tags. */
export function belongsTo(site: Site, resource: Pick<Resource, "tags">): boolean {
  return isTaggedFor(site, resource) || (site.layout.hasOwnGroup && !(LABELS.allocation in resource.tags));
}

export async function findOwn(site: Site, id: string): Promise<Resource | undefined> {
  const found = await site.arm.find(id, resourceSchema);
  if (!found || isTaggedFor(site, found)) return found;
  throw failure("conflict", `Azure already has ${id}, which is not this cluster's, so it was left alone.`, {
    next: "Launch again, which chooses another name.",
    scope: WHOLE_CLOUD,
  });
}

const isSettled = (found: Resource | undefined) =>
  /^(Succeeded|Failed|Canceled)$/.test(found?.properties?.provisioningState ?? "Succeeded");

/** Takes up whatever an earlier try left. One that failed is asked for again, and never deleted to make way. */
export async function ensure(site: Site, id: string, body: object): Promise<void> {
  const { arm, allocation } = site;
  let found = await findOwn(site, id);
  if (!isSettled(found)) {
    await arm.until(id, async () => {
      found = await findOwn(site, id);
      return isSettled(found);
    });
  }
  if (found && (found.properties?.provisioningState ?? "Succeeded") === "Succeeded") return;
  await arm.change("PUT", id, { location: allocation.offer.region, tags: tagsFor(site), ...body });
}
