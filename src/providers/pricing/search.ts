// From a price list and a request to a bounded list of offers, or to the reason that there are none.
import type { Catalog, ZoneNames } from "../../catalog/catalog.ts";
import type { MachineType, Place, PriceList } from "../../catalog/price-list.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { Resources } from "../../task/types.ts";
import type { OfferSearch, Provider } from "../provider.ts";
import { fittingMachines } from "./fitting-machines.ts";
import { Misfit } from "./misfit.ts";
import { similarNames } from "./models.ts";
import type { PricingRules } from "./rules.ts";

/** Failover tries the cheapest type everywhere, and a few others where they are cheapest. */
const OTHER_TYPES = 3;
const PLACES_PER_OTHER_TYPE = 10;
const OTHER_TYPE_MARKUP = 2;

/** Each place that may be used, with its zone as the user writes it. */
type Places = Map<Place, string | null>;

/** A cloud's `Provider.offers`. */
export function catalogOffers(catalog: Catalog, rules: PricingRules): Provider["offers"] {
  return async (request, nodes, config) => {
    const { content: list, notes } = await catalog.prices(rules.cloud, config);
    const names = catalog.zoneNames(rules.cloud, config);
    return { ...searchOffers(list, rules, request, nodes, names), notes };
  };
}

/** Pure. `zoneNames` is for AWS, where each account has its own. A zone that it leaves out is not offered. */
export function searchOffers(
  list: PriceList,
  rules: PricingRules,
  request: Resources,
  nodes: number,
  zoneNames?: ZoneNames,
): OfferSearch {
  const refuse = ({ failure }: Misfit) => ({ offers: [], rejections: [failure] });
  const places = allowedPlaces(list, rules, request, zoneNames);
  if (places instanceof Misfit) return refuse(places);
  const machines = fittingMachines(list, rules, request);
  if (machines instanceof Misfit) return refuse(machines);
  if (nodes > 1 && !rules.hasMultiNode) {
    return refuse(
      new Misfit("num_nodes", `${rules.displayName} has no clusters of several nodes (\`num_nodes\`).`),
    );
  }
  if (request.useSpot && !rules.hasSpot) {
    return refuse(new Misfit("market", `${rules.displayName} has no spot machines (\`use_spot\`).`));
  }

  const market = request.useSpot ? "spot" : "onDemand";
  const cap = request.maxHourlyCost ?? Number.POSITIVE_INFINITY;
  const priced = machines
    .map((machine) => ({ machine, lowest: lowestPrice(machine, market, places) }))
    .filter(({ lowest }) => Number.isFinite(lowest))
    .sort((a, b) => a.lowest - b.lowest);
  if (priced.length === 0)
    return refuse(whyUnpriced(machines, rules, request, places, usablePlaces(list, zoneNames)));
  const affordable = priced.filter(({ lowest }) => lowest <= cap).map(({ machine }) => machine);
  if (affordable.length === 0) {
    const message = `Whatever fits on ${rules.displayName} costs more than \`max_hourly_cost: ${cap}\`.`;
    const nearest = priced.slice(0, 3).map(({ machine, lowest }) => `${machine.name} at $${lowest}`);
    return refuse(new Misfit("max_hourly_cost", message, nearest));
  }

  const plain = request.accelerator ? [] : affordable.filter((machine) => !machine.accelerator);
  const [first, ...others] = (plain.length > 0 ? plain : affordable).slice(0, 1 + OTHER_TYPES);
  const best = first ? offersOf(first, rules, request, places, cap) : [];
  const ceiling = Math.max(OTHER_TYPE_MARKUP * (best[0]?.hourlyCost ?? 0), best.at(-1)?.hourlyCost ?? 0);
  const fallbacks = others.flatMap((machine) =>
    offersOf(machine, rules, request, places, Math.min(cap, ceiling)).slice(0, PLACES_PER_OTHER_TYPE),
  );
  return { offers: [...best, ...fallbacks], rejections: [] };
}

function usablePlaces({ places }: PriceList, zoneNames?: ZoneNames): Places {
  const usable: Places = new Map();
  for (const place of places) {
    const name = zoneNames ? zoneNames.get(place.zone ?? "") : place.zone;
    if (name !== undefined) usable.set(place, name);
  }
  return usable;
}

export function allowedPlaces(
  list: PriceList,
  { displayName }: PricingRules,
  { region, zone, image }: Pick<Resources, "region" | "zone" | "image">,
  zoneNames?: ZoneNames,
): Places | Misfit {
  const isSame = (a: string | null, b: string) => a?.toLowerCase() === b.toLowerCase();
  const usable = usablePlaces(list, zoneNames);
  if (!region && !zone && !image?.byRegion) return usable;
  let left = [...usable];
  if (region) {
    const regions = left.map(([place]) => place.region);
    left = left.filter(([place]) => isSame(place.region, region));
    if (left.length === 0) {
      const message = list.places.some((place) => isSame(place.region, region))
        ? `The region ${region} is not among those of this ${displayName} account.`
        : `The catalog lists no region ${region} on ${displayName}.`;
      return new Misfit("unknown_region", message, similarNames(region, regions));
    }
  }
  if (zone) {
    const zones = left.flatMap(([, name]) => name ?? []);
    left = left.filter(([place, name]) => isSame(name, zone) || isSame(place.zone, zone));
    if (left.length === 0) {
      const message = `The catalog lists no zone ${zone} on ${displayName}${region ? ` in ${region}` : ""}.`;
      return new Misfit("unknown_zone", message, region ? zones : similarNames(zone, zones));
    }
  }
  const imageRegions = image?.byRegion && Object.keys(image.byRegion);
  if (!imageRegions) return new Map(left);
  const withImage = left.filter(([place]) => imageRegions.includes(place.region));
  if (withImage.length > 0) return new Map(withImage);
  return new Misfit("unknown_region", `\`image_id\` has no image for a region that fits on ${displayName}.`);
}

/** Sums of prices must not miss a cap, or a tie, by a rounding error. */
const rounded = (price: number) => Math.round(price * 1e8) / 1e8;

/** Infinite if it is not offered. A price of 0 means that too. */
function lowestPrice({ prices }: MachineType, market: "spot" | "onDemand", places: Places): number {
  let lowest = Number.POSITIVE_INFINITY;
  prices.places.forEach((place, row) => {
    const price = prices[market][row] ?? 0;
    if (price > 0 && price < lowest && places.has(place)) lowest = price;
  });
  return rounded(lowest);
}

/** Cheapest first, and one for each place. */
function offersOf(
  machine: MachineType,
  rules: PricingRules,
  request: Resources,
  places: Places,
  cap: number,
): Offer[] {
  const { name: instanceType, cpus, memoryGb, accelerator, prices } = machine;
  const { cloud } = rules;
  const spot = request.useSpot === true;
  const canStop = rules.canStop(machine, spot);
  const namesZone = spot || request.zone !== null || rules.zones === "always";
  const offers = new Map<Place | string, Offer>();
  prices.places.forEach((place, row) => {
    const hourlyCost = rounded((spot ? prices.spot : prices.onDemand)[row] ?? 0);
    if (!(hourlyCost > 0 && hourlyCost <= cap) || !places.has(place)) return;
    const { region } = place;
    const key = namesZone ? place : region;
    if (hourlyCost >= (offers.get(key)?.hourlyCost ?? Number.POSITIVE_INFINITY)) return;
    const zone = namesZone ? (places.get(place) ?? null) : null;
    offers.set(key, {
      cloud,
      region,
      zone,
      instanceType,
      cpus,
      memoryGb,
      accelerator,
      spot,
      canStop,
      hourlyCost,
    });
  });
  return [...offers.values()].sort((a, b) => a.hourlyCost - b.hourlyCost || byPlace(a, b));
}

/** Among equal prices the US comes first, as new accounts are likeliest to have quota there. */
function byPlace(a: Offer, b: Offer): number {
  const first = a.zone ?? a.region ?? "";
  const second = b.zone ?? b.region ?? "";
  return Number(second.startsWith("us-")) - Number(first.startsWith("us-")) || (first < second ? -1 : 1);
}

function whyUnpriced(
  machines: MachineType[],
  { displayName }: PricingRules,
  { useSpot, region, zone, accelerator, instanceType }: Resources,
  places: Places,
  everywhere: Places,
): Misfit {
  const [market, otherMarket] = useSpot ? (["spot", "onDemand"] as const) : (["onDemand", "spot"] as const);
  const what = instanceType ?? (accelerator ? `${accelerator.name}:${accelerator.count}` : "what fits");
  const where = (zone ?? region) ? ` in ${zone ?? region}` : "";
  if (machines.some((machine) => Number.isFinite(lowestPrice(machine, otherMarket, places)))) {
    const only = useSpot ? "only on demand" : "only as spot";
    return new Misfit("market", `${displayName} offers ${what}${where} ${only} (\`use_spot\`).`);
  }
  const elsewhere = machines.flatMap(({ prices }) =>
    prices.places.filter((place, row) => (prices[market][row] ?? 0) > 0 && everywhere.has(place)),
  );
  const names = elsewhere.map((place) => (zone ? everywhere.get(place) : null) ?? place.region);
  const nearest = [...similarNames(zone ?? region ?? "", names), ...names];
  return new Misfit("place", `${displayName} does not offer ${what}${where || " in any region"}.`, nearest);
}
