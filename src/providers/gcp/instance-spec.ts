// The body of the request that makes one Compute Engine machine. Pure.

import type { Offer } from "../../protocol/offer.ts";
import { DEFAULT_DISK_GB } from "../../task/defaults.ts";
import type { DiskTier, Resources } from "../../task/types.ts";
import type { Allocation, Operation } from "../provider.ts";
import { machineImageOf } from "../runtime/containers.ts";
import { resourceName } from "../vm/labels.ts";
import { CLOUD_SCOPE } from "./api/credentials.ts";
import { type Blueprint, hasExternalIps, networkTags, placeOf } from "./fleet.ts";
import { isN1 } from "./machines.ts";
import type { Reservation } from "./reservations.ts";

/** Each family leads to its publisher's latest image. */
const IMAGES = {
  cpu: "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts",
  armCpu: "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts-arm64",
  gpu: "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580",
  armGpu:
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-arm64-with-nvidia-580",
};

const ARM = /^(t2a|c4a|n4a|a4x)-/;
const HYPERDISK_ONLY = /^([acgmnx]4[a-z]?-|a3-ultragpu)/;
/** These take standard disks and the older network card, and later families neither. */
const OLDER_FAMILIES = ["n1", "n2", "n2d", "e2", "f1", "g1", "c2", "c2d", "t2d", "m1", "m2", "a2"];
/** The fewest vCPUs with which a family has Tier 1 bandwidth. */
const TIER_1_CPUS: Record<string, number> = { n2: 32, n2d: 48, c2: 30, c2d: 32, c3: 44, c3d: 60, c4: 48 };
const HYPERDISK_IOPS: Partial<Record<DiskTier, number>> = {
  low: 3000,
  high: 7000,
  ultra: 20_000,
  best: 20_000,
};
const MAX_IOPS_PER_GB = 500;

export const familyOf = (instanceType: string) => instanceType.split("-")[0] ?? "";

/** Other families come with their GPUs. */
export function attachedGpus({ instanceType, accelerator }: Offer): { type: string; count: number } | null {
  if (!accelerator || !isN1(instanceType)) return null;
  return { type: `nvidia-tesla-${accelerator.name.toLowerCase()}`, count: accelerator.count };
}

export function instanceSpec(
  allocation: Allocation,
  operation: Operation,
  blueprint: Blueprint,
  index: number,
  reservation: Reservation | undefined,
) {
  const { offer, resources } = allocation;
  const { zone } = placeOf(allocation);
  const family = familyOf(offer.instanceType);
  const gpus = attachedGpus(offer);
  const wantsBest = resources?.networkTier === "best";
  const hasGvnic = wantsBest || operation.config.gcp?.enable_gvnic || !OLDER_FAMILIES.includes(family);
  const hasTier1 = wantsBest && (offer.cpus ?? 0) >= (TIER_1_CPUS[family] ?? Number.POSITIVE_INFINITY);
  const initializeParams = {
    sourceImage: imageFor(offer, resources),
    labels: blueprint.labels,
    ...diskFor(offer, resources),
  };
  return {
    name: resourceName(allocation, index),
    machineType: `zones/${zone}/machineTypes/${offer.instanceType}`,
    labels: blueprint.labels,
    tags: { items: networkTags(allocation, index === 0) },
    disks: [{ boot: true, autoDelete: true, initializeParams }],
    networkInterfaces: [
      {
        network: blueprint.network.path,
        subnetwork: blueprint.network.subnetPath,
        accessConfigs: hasExternalIps(operation) ? [{ name: "External NAT", type: "ONE_TO_ONE_NAT" }] : [],
        ...(hasGvnic && { nicType: "GVNIC" }),
      },
    ],
    serviceAccounts: [{ email: blueprint.identity.email, scopes: [CLOUD_SCOPE] }],
    metadata: {
      items: [
        { key: "startup-script", value: blueprint.bootScript },
        { key: "block-project-ssh-keys", value: "TRUE" },
      ],
    },
    scheduling: schedulingFor(offer, reservation),
    ...(hasTier1 && { networkPerformanceConfig: { totalEgressBandwidthTier: "TIER_1" } }),
    ...(gpus && {
      guestAccelerators: [
        { acceleratorType: `zones/${zone}/acceleratorTypes/${gpus.type}`, acceleratorCount: gpus.count },
      ],
    }),
    ...(reservation?.specificReservationRequired && {
      reservationAffinity: {
        consumeReservationType: "SPECIFIC_RESERVATION",
        key: "compute.googleapis.com/reservation-name",
        values: [reservation.reference],
      },
    }),
  };
}

function imageFor({ region, instanceType, accelerator }: Offer, resources: Resources | undefined): string {
  const named = machineImageOf({ resources, offer: { region } });
  if (named) return named;
  if (ARM.test(instanceType)) return accelerator ? IMAGES.armGpu : IMAGES.armCpu;
  return accelerator ? IMAGES.gpu : IMAGES.cpu;
}

function diskFor({ zone, instanceType }: Offer, resources: Resources | undefined) {
  const sizeGb = Math.ceil(resources?.diskSizeGb ?? DEFAULT_DISK_GB);
  const tier = resources?.diskTier ?? "medium";
  const disk = (type: string) => ({ diskSizeGb: `${sizeGb}`, diskType: `zones/${zone}/diskTypes/${type}` });
  if (HYPERDISK_ONLY.test(instanceType)) {
    const iops = HYPERDISK_IOPS[tier];
    const speed = iops ? { provisionedIops: `${Math.min(iops, sizeGb * MAX_IOPS_PER_GB)}` } : {};
    return { ...disk("hyperdisk-balanced"), ...speed };
  }
  if (tier === "low" && OLDER_FAMILIES.includes(familyOf(instanceType))) return disk("pd-standard");
  return disk(tier === "low" || tier === "medium" ? "pd-balanced" : "pd-ssd");
}

/** A machine that is taken away is stopped and not deleted, so that its disk stays. */
function schedulingFor({ spot, accelerator }: Offer, reservation: Reservation | undefined) {
  const ending = { onHostMaintenance: "TERMINATE", instanceTerminationAction: "STOP" };
  if (spot) return { ...ending, provisioningModel: "SPOT", automaticRestart: false };
  if (reservation?.deploymentType === "DENSE") return { ...ending, provisioningModel: "RESERVATION_BOUND" };
  return { onHostMaintenance: accelerator ? "TERMINATE" : "MIGRATE" };
}
