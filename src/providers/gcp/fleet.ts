// What Compute Engine's machines and TPUs have in common.
import { failure } from "../../protocol/failure.ts";
import { EVERYWHERE, SHAPE_IN_ZONE } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import { LABELS, type LabelRules, resourceName } from "../vm/labels.ts";
import { lastPart } from "./api/operations.ts";
import type { RequestKey } from "./api/request-ids.ts";
import type { NodeIdentity } from "./identity.ts";
import type { Network } from "./network.ts";
import type { Reservation } from "./reservations.ts";

export const LABEL_RULES: LabelRules = {
  maxCount: 64,
  key: /^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]{0,62}$/u,
  value: /^[\p{Ll}\p{Lo}\p{N}_-]{0,63}$/u,
  description:
    "On GCP both parts take up to 63 lower-case letters, digits, `_` and `-`, and a key starts with a letter.",
};

/** All that is settled before a machine is asked for. */
export interface Blueprint {
  network: Network;
  identity: NodeIdentity;
  labels: Record<string, string>;
  bootScript: string;
  reservations: Reservation[];
}

/** One allocation's machines. Each method is safe to repeat. */
export interface Fleet {
  list(): Promise<Machine[]>;
  create(blueprint: Blueprint, keyFor: (name: string) => RequestKey): Promise<Machine[]>;
  start(): Promise<Machine[]>;
  stop(): Promise<void>;
  delete(): Promise<void>;
  /** The calls with which a machine ends its own bill. Null if another machine does that for it. */
  selfService(machine: Machine): { stopUrl: string; deleteUrl: string } | null;
}

export function placeOf({ offer: { region, zone } }: Allocation): { region: string; zone: string } {
  if (!region || !zone) throw failure("internal", "An offer on GCP names no zone.");
  return { region, zone };
}

export const regionOf = (zone: string) => zone.replace(/-[^-]+$/, "");

/** Machines and slices are named with a number at the end. */
export const numberOf = (name: string) => Number(name.slice(name.lastIndexOf("-") + 1));

export interface Labelled {
  /** Alone, or at the end of a path. */
  name: string;
  labels: Record<string, string>;
}

/** A copy that the user made of a machine or a TPU has its labels, but not its name. */
export function isMemberOf(allocation: Allocation, { name, labels }: Labelled): boolean {
  const hasOurName = lastPart(name) === resourceName(allocation, numberOf(name));
  return hasOurName && labels[LABELS.allocation] === allocation.id;
}

export const clusterTag = (allocation: Allocation) => resourceName(allocation);
export const headTag = (allocation: Allocation) => resourceName(allocation, "head");

/** `aloft-node` is for the rules of a network's own administrators. */
export function networkTags(allocation: Allocation, isHead: boolean): string[] {
  return ["aloft-node", clusterTag(allocation), ...(isHead ? [headTag(allocation)] : [])];
}

export function hasExternalIps({ config: { gcp } }: Operation): boolean {
  return !gcp?.use_internal_ips || gcp.force_enable_external_ips === true;
}

export function addressesOf({ config }: Operation, internalIp = "", externalIp = "") {
  return { internalIp, externalIp: config.gcp?.use_internal_ips ? internalIp : externalIp };
}

export function nameIsTaken(name: string) {
  return failure("conflict", `GCP has a ${name} that is not this cluster's, so Aloft left it alone.`, {
    next: "Launch again, which picks new names.",
    scope: EVERYWHERE,
  });
}

/** For machines that have just been created or started, and are no longer changing. */
export function assertAllRun(machines: Machine[], { nodes }: Allocation): Machine[] {
  if (machines.filter(({ state }) => state === "running").length === nodes) return machines;
  throw failure("capacity", "GCP took a machine back as it started.", {
    detail: machines.find(({ cause }) => cause)?.cause?.message,
    scope: SHAPE_IN_ZONE,
  });
}
