// What a machine size can do, and whether the subscription may have it. Both are asked before anything is made.
import * as z from "zod";
import { failure } from "../../protocol/failure.ts";
import { MARKET_IN_REGION, SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import type { Arm } from "./arm.ts";
import { RAISE_QUOTA } from "./error-rules.ts";
import { ifPermitted } from "./errors.ts";
import type { Site } from "./layout.ts";

/** A region's list is megabytes long, and failover asks for several sizes in a row. */
const FRESH_FOR_MS = 10 * 60_000;

export interface Size {
  family: string;
  cpus: number;
  isArm: boolean;
  bootsGen2: boolean;
  hasPremiumDisks: boolean;
  hasAcceleratedNetworking: boolean;
  isConfidential: boolean;
  /** Azure's reason for withholding it in the whole region. */
  restriction: string | undefined;
}

const skuSchema = z.object({
  resourceType: z.string().optional(),
  name: z.string().default(""),
  family: z.string().default(""),
  capabilities: z.array(z.object({ name: z.string(), value: z.string() })).nullish(),
  restrictions: z.array(z.object({ type: z.string(), reasonCode: z.string() })).nullish(),
});

const usageSchema = z.object({
  name: z.object({ value: z.string(), localizedValue: z.string().optional() }),
  limit: z.coerce.number(),
});

function sizeOf({ family, capabilities, restrictions }: z.infer<typeof skuSchema>): Size {
  const capability = (wanted: string) => capabilities?.find(({ name }) => name === wanted)?.value;
  return {
    family,
    cpus: Number(capability("vCPUs") ?? 1),
    isArm: capability("CpuArchitectureType") === "Arm64",
    bootsGen2: capability("HyperVGenerations")?.includes("V2") ?? false,
    hasPremiumDisks: capability("PremiumIO") === "True",
    hasAcceleratedNetworking: capability("AcceleratedNetworkingEnabled") === "True",
    isConfidential: /^(SNP|TDX)$/.test(capability("ConfidentialComputingType") ?? ""),
    // One of type `Zone` does not bind a machine that names no zone.
    restriction: restrictions?.find(({ type }) => type === "Location")?.reasonCode,
  };
}

export class Sizes {
  #latest: { place: string; readAt: number; sizes: Map<string, Size> } | undefined;

  async of({ arm, allocation }: Site): Promise<Size> {
    const { region, instanceType } = allocation.offer;
    const size = (await this.#inRegion(arm, region ?? "")).get(instanceType.toLowerCase());
    if (size) return size;
    throw failure(
      "invalid_request",
      `Azure does not offer ${instanceType} in ${region} to this subscription.`,
      {
        scope: SHAPE_IN_REGION,
      },
    );
  }

  async #inRegion(arm: Arm, region: string): Promise<Map<string, Size>> {
    const place = `${arm.root} ${region}`;
    if (this.#latest?.place === place && Date.now() - this.#latest.readAt < FRESH_FOR_MS)
      return this.#latest.sizes;
    const query = { $filter: `location eq '${region}'` };
    const skus = await arm.list(`${arm.root}/providers/Microsoft.Compute/skus`, skuSchema, query);
    const machines = skus.filter(({ resourceType }) => resourceType === "virtualMachines");
    const sizes = new Map(machines.map((sku) => [sku.name.toLowerCase(), sizeOf(sku)]));
    this.#latest = { place, readAt: Date.now(), sizes };
    return sizes;
  }
}

/** Only limits are compared. What is in use lags behind a deletion, so Azure is left to judge that. */
export async function assertAllowed({ arm, allocation }: Site, size: Size): Promise<void> {
  const { region, instanceType, spot } = allocation.offer;
  if (size.restriction) {
    throw failure("permission", `The Azure subscription may not use ${instanceType} in ${region}.`, {
      detail: size.restriction,
      next: "Ask Azure's support for access to it.",
      scope: SHAPE_IN_REGION,
    });
  }
  const path = `${arm.root}/providers/Microsoft.Compute/locations/${region}/usages`;
  const usages = (await ifPermitted(arm.list(path, usageSchema))) ?? [];
  const need = size.cpus * allocation.nodes;
  const simplified = (name: string) => name.replaceAll(" ", "").toLowerCase();
  for (const quota of spot ? ["lowPriorityCores"] : ["cores", size.family]) {
    const usage = usages.find(({ name }) => simplified(name.value) === simplified(quota));
    if (!usage || usage.limit >= need) continue;
    const label = usage.name.localizedValue ?? quota;
    throw failure(
      "quota",
      `The Azure quota "${label}" in ${region} is ${usage.limit}, and this needs ${need}.`,
      {
        next: RAISE_QUOTA,
        scope: usage.limit === 0 && quota !== size.family ? MARKET_IN_REGION : SHAPE_IN_REGION,
      },
    );
  }
}
