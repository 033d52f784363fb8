// How a cluster's objects are named and labelled, so that they can be found again with no record. Pure.
import * as z from "zod";
import { nodeLabel } from "../../protocol/agent.ts";
import type { Allocation } from "../provider.ts";
import { LABELS } from "../vm/labels.ts";
import type { Manifest, Selection } from "./api/namespace.ts";
import type { AnyObject } from "./api/objects.ts";
import { applyPatch } from "./patch.ts";
import type { Settings } from "./settings.ts";

export const INDEX_LABEL = "aloft-node";
const OWNER_ANNOTATION = "aloft-owner";

export const podName = ({ nameOnCloud }: Allocation, index: number) => `${nameOnCloud}-${nodeLabel(index)}`;
/** For all that a cluster has one of. A service's name must begin with a letter. */
export const sharedName = ({ nameOnCloud }: Allocation) => `aloft-${nameOnCloud}`;
export const indexOf = ({ metadata }: AnyObject) => Number(metadata.labels[INDEX_LABEL]);

export const ofAllocation = ({ id }: Allocation): Selection => ({
  labelSelector: `${LABELS.allocation}=${id}`,
});
export const ofNodes = ({ id }: Allocation, indexes: number[]): Selection => ({
  labelSelector: `${LABELS.allocation}=${id},${INDEX_LABEL} in (${indexes.join(",")})`,
});
export const ofInstallation = (installation: string): Selection => ({
  labelSelector: `${LABELS.installation}=${installation}`,
});

const ownerSchema = z.object({
  id: z.string(),
  installation: z.string(),
  clusterName: z.string(),
  nameOnCloud: z.string(),
  nodes: z.int(),
  offer: z.object({
    instanceType: z.string(),
    cpus: z.number().nullable(),
    memoryGb: z.number().nullable(),
    accelerator: z.object({ name: z.string(), count: z.number() }).nullable(),
    hourlyCost: z.number(),
  }),
});

/** What no setting may change. */
export function ownMetadata(allocation: Allocation, name: string) {
  return {
    name,
    labels: {
      "app.kubernetes.io/managed-by": "aloft",
      [LABELS.installation]: allocation.installation,
      [LABELS.allocation]: allocation.id,
      [LABELS.name]: allocation.nameOnCloud,
    },
    annotations: { [OWNER_ANNOTATION]: JSON.stringify(ownerSchema.parse(allocation)) },
  };
}

/** For an object other than a pod. Kubernetes deletes it when `owner` goes. */
export function sharedMetadata(
  allocation: Allocation,
  settings: Settings,
  owner?: { kind: string; object: AnyObject },
): Manifest["metadata"] {
  const { name, uid } = owner?.object.metadata ?? {};
  const ownerReferences = owner ? [{ apiVersion: "v1", kind: owner.kind, name, uid }] : [];
  const own = ownMetadata(allocation, sharedName(allocation));
  const custom = applyPatch({}, settings.custom_metadata);
  return { ...applyPatch(custom, { ...own, ownerReferences }), name: own.name };
}

/** The allocation that an object found in `context` says it belongs to. */
export function ownerOf({ metadata }: AnyObject, context: string): Allocation | undefined {
  try {
    const owner = ownerSchema.parse(JSON.parse(metadata.annotations[OWNER_ANNOTATION] ?? ""));
    const offer = { ...owner.offer, cloud: "kubernetes", region: context, zone: null, spot: false };
    return { ...owner, offer, labels: {}, notes: null };
  } catch {
    return undefined;
  }
}
