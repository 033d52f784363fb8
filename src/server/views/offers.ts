// Offers and their prices, as the API shows them.
import { placeLabel } from "../../clusters/labels.ts";
import type { PlanRow } from "../../protocol/api.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { Providers } from "../../providers/registry.ts";

export const acceleratorsOf = ({ accelerator }: Offer) =>
  accelerator && { [accelerator.name]: accelerator.count };
export const dollars = (amount: number) => Math.round(amount * 1e6) / 1e6;

export function planRow(providers: Providers, offer: Offer, nodes: number): PlanRow {
  return {
    cloud: offer.cloud,
    instance_type: offer.instanceType,
    region: offer.region,
    zone: offer.zone,
    accelerators: acceleratorsOf(offer),
    use_spot: offer.spot,
    hourly_cost_per_node: dollars(offer.hourlyCost),
    hourly_cost: dollars(offer.hourlyCost * nodes),
    infra: placeLabel(providers, offer),
    cpus: offer.cpus,
    memory: offer.memoryGb,
    launchable: providers.find(offer.cloud) !== undefined,
  };
}
