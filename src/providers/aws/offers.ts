// The catalog's offers, narrowed to what this account can have, with its reservations first.

import { ignore } from "../../base/async.ts";
import type { Catalog, ZoneNames } from "../../catalog/catalog.ts";
import type { PriceList } from "../../catalog/price-list.ts";
import type { Config } from "../../config/load.ts";
import type { Failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { Resources } from "../../task/types.ts";
import { fittingMachines } from "../pricing/fitting-machines.ts";
import { Misfit } from "../pricing/misfit.ts";
import { allowedPlaces, searchOffers } from "../pricing/search.ts";
import type { OfferSearch } from "../provider.ts";
import { machineImagesOf } from "../runtime/containers.ts";
import { RESERVED_COST, wantsReservations } from "../vm/reservations.ts";
import { inReachableRegions } from "../vm/settings.ts";
import type { Api } from "./api.ts";
import { adapterCount, describeType } from "./efa.ts";
import { ASK_FOR_QUOTA } from "./error-rules.ts";
import { hasDefaultImage } from "./images.ts";
import { AWS_PRICING } from "./pricing.ts";
import { zeroQuota } from "./quotas.ts";
import { enabledRegions, inEachRegion, zoneNames } from "./regions.ts";
import { reservationNote, usableReservations } from "./reservations.ts";
import { refuseUnhonoured } from "./settings.ts";

interface Question {
  api: Api;
  request: Resources;
  nodes: number;
  config: Config;
}

export async function findOffers(catalog: Catalog, question: Question): Promise<OfferSearch> {
  const { api, request, nodes, config } = question;
  refuseUnhonoured(config);
  const enabled = await enabledRegions(api);
  const { content: list, notes } = await catalog.prices("aws", config);
  const priced = enabled.filter((region) => list.places.some((place) => place.region === region));
  const named = priced.filter((region) => region === request.region?.toLowerCase());
  const zones = await inEachRegion(api, named.length > 0 ? named : priced, zoneNames);
  const troubles = [...zones.failures.values()];
  if (zones.found.length === 0 && troubles.length > 0) return { offers: [], rejections: troubles };
  const names = new Map(zones.found);

  const reserved = await reservedOffers(question, list, names);
  const listed = await withQuota(api, searchOffers(list, AWS_PRICING, request, nodes, names));
  const all = {
    offers: [...reserved.offers, ...listed.offers],
    rejections: [...listed.rejections, ...reserved.rejections, ...troubles],
  };
  const search = inReachableRegions(
    machineImagesOf(request).length > 0 ? all : withImage(all),
    config,
    "aws",
  );
  const efaNotes = await withoutEfaNotes(question, search.offers);
  return { ...search, notes: [...notes, ...(reserved.notes ?? []), ...efaNotes] };
}

async function withQuota(api: Api, { offers, rejections }: OfferSearch): Promise<OfferSearch> {
  const codes = await Promise.all(offers.map((offer) => zeroQuota(api.in(offer.region ?? ""), offer)));
  const skipped = [...new Set(codes.filter(Boolean))].map((code): Failure => {
    const barred = offers.filter((_, index) => codes[index] === code);
    const regions = [...new Set(barred.map(({ region }) => region))].join(", ");
    const what = `${barred[0]?.spot ? "spot" : "on-demand"} ${barred[0]?.instanceType}`;
    const message = `The AWS account's quota for ${what} (${code}) is 0 in ${regions}.`;
    return { class: "quota", message, next: ASK_FOR_QUOTA };
  });
  return { offers: offers.filter((_, index) => !codes[index]), rejections: [...rejections, ...skipped] };
}

function withImage(search: OfferSearch): OfferSearch {
  const bare = search.offers.find((offer) => !hasDefaultImage(offer));
  if (!bare) return search;
  const rejection: Failure = {
    class: "unsupported",
    message: `AWS's current images have no driver for the accelerators of ${bare.instanceType}.`,
    next: "Name an image that has one in `image_id`.",
  };
  return { offers: search.offers.filter(hasDefaultImage), rejections: [rejection, ...search.rejections] };
}

/** Not drawn from the priced offers, since some machines are had only through a reservation. */
async function reservedOffers(question: Question, list: PriceList, names: ZoneNames): Promise<OfferSearch> {
  const { api, request, nodes, config } = question;
  const none = { offers: [], rejections: [] };
  if (request.useSpot || !wantsReservations(config, "aws")) return none;
  const places = allowedPlaces(list, AWS_PRICING, request, names);
  const machines = fittingMachines(list, AWS_PRICING, request);
  if (places instanceof Misfit || machines instanceof Misfit) return none;

  const regions = [...new Set([...places.keys()].map(({ region }) => region))];
  const { found, failures } = await inEachRegion(api, regions, (regional) =>
    usableReservations(regional, config, nodes),
  );
  const offers: Offer[] = [];
  const notes: string[] = [];
  for (const reservation of found) {
    const machine = machines.find(({ name }) => name === reservation.InstanceType);
    const [place, zone] = [...places].find(([, name]) => name === reservation.AvailabilityZone) ?? [];
    // A reserved GPU machine is not spent on a task that needs none.
    const isWasted = machine?.accelerator && !request.accelerator && !request.instanceType;
    if (!machine || !place || !zone || isWasted) continue;
    const { name: instanceType, cpus, memoryGb, accelerator, prices } = machine;
    const shape = { instanceType, cpus, memoryGb, accelerator, spot: false };
    offers.push({ cloud: "aws", region: place.region, zone, ...shape, hourlyCost: RESERVED_COST });
    notes.push(reservationNote(reservation, prices.onDemand[prices.places.indexOf(place)]));
  }
  if (offers.length === 0)
    notes.push("No active AWS reservation that the config allows fits this task and has room for it.");
  return { offers, rejections: [...failures.values()], notes };
}

async function withoutEfaNotes({ api, request }: Question, [best]: Offer[]): Promise<string[]> {
  if (request.networkTier !== "best" || !best?.region) return [];
  // A launch there meets the same error, and moves on from it.
  const type = await describeType(api.in(best.region), best.instanceType).catch(ignore);
  if (!type || adapterCount(type) > 0) return [];
  return [`${best.instanceType} has no EFA, so \`network_tier: best\` gives it the standard network.`];
}
