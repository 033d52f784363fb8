// What a failure rules out, and whether waiting could help. Pure.
import type { Failure, FailureClass, FailureScope } from "../protocol/failure.ts";
import type { Offer } from "../protocol/offer.ts";
import { EVERYWHERE, SHAPE_IN_REGION, SHAPE_IN_ZONE, WHOLE_CLOUD, WHOLE_REGION } from "../protocol/scopes.ts";
import { shapeKey } from "./rank.ts";

export interface Block {
  offer: Offer;
  failure: Failure;
}

/** For a provider that names no scope. */
const USUAL_SCOPES: Partial<Record<FailureClass, FailureScope>> = {
  quota: SHAPE_IN_REGION,
  auth: WHOLE_CLOUD,
  permission: WHOLE_REGION,
  unsupported: WHOLE_CLOUD,
  internal: EVERYWHERE,
};

export function scopeOf(failure: Failure): FailureScope {
  return failure.scope ?? USUAL_SCOPES[failure.class] ?? SHAPE_IN_ZONE;
}

export function isBlockedBy({ offer: failed, failure }: Block, offer: Offer): boolean {
  const { place, shape } = scopeOf(failure);
  if (place === "everywhere") return true;
  if (offer.cloud !== failed.cloud) return false;
  if (place !== "cloud" && offer.region !== failed.region) return false;
  if (place === "zone" && offer.zone !== failed.zone) return false;
  if (shape === "market") return offer.spot === failed.spot;
  return shape === "any" || shapeKey(offer) === shapeKey(failed);
}

const PASSING: FailureClass[] = [
  "capacity",
  "transient",
  "eventual_consistency",
  "unknown_outcome",
  "unreachable",
  "unrecognized",
];

export function canClearByWaiting(failure: Failure): boolean {
  return PASSING.includes(failure.class);
}
