import type { Catalog } from "../../catalog/catalog.ts";
import type { Config } from "../../config/load.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { Resources } from "../../task/types.ts";
import { catalogOffers } from "../pricing/search.ts";
import type { OfferSearch } from "../provider.ts";
import { inReachableRegions } from "../vm/settings.ts";
import type { Api } from "./api/client.ts";
import { GCP_PRICING } from "./pricing.ts";
import { refusalOfOffer, refusalOfRequest } from "./refusals.ts";
import { assignReservations, usableReservations } from "./reservations.ts";
import { hostsPerSlice, isTpuOffer, tpuTypeOf } from "./tpu-shapes.ts";

export async function findOffers(
  api: Api,
  catalog: Catalog,
  request: Resources,
  nodes: number,
  config: Config,
): Promise<OfferSearch> {
  const refusal = refusalOfRequest(request, config, api.project);
  if (refusal) return { offers: [], rejections: [refusal] };
  const priced = await catalogOffers(catalog, GCP_PRICING)(request, nodes, config);
  const search = withTpuNote(inReachableRegions(priced, config, "gcp"), request);
  const refusals = search.offers.map((offer) => refusalOfOffer(offer, request));
  const offers = search.offers
    .filter((_, row) => !refusals[row])
    .map((offer) => withSliceShape(offer, request));
  if (offers.length === 0)
    return { ...search, offers, rejections: [...search.rejections, ...refusals.flatMap((one) => one ?? [])] };

  // A reservation is paid for whether or not it is used, so no cheaper zone can beat it.
  const reservations = request.useSpot ? [] : await usableReservations(api, config);
  const reserved = offers.filter((offer) => assignReservations(reservations, offer, nodes).length === nodes);
  const withNote = (note: string) => ({ ...search, notes: [...(search.notes ?? []), note] });
  if (reserved.length > 0)
    return {
      ...withNote("On GCP, only the zones where a reservation has room are offered."),
      offers: reserved,
    };
  if (request.useSpot || !config.gcp?.specific_reservations?.length) return { ...search, offers };
  // A misspelt name looks the same, and would have the user pay for the reservation and for these as well.
  const note =
    "None of `gcp.specific_reservations` is ready and has room for all of this, so the rest is billed on demand.";
  return { ...withNote(note), offers };
}

function withTpuNote(search: OfferSearch, { networkTier }: Resources): OfferSearch {
  if (networkTier !== "best" || !search.offers.some(isTpuOffer)) return search;
  return { ...search, notes: [...(search.notes ?? []), "`network_tier` has no effect on a TPU."] };
}

function withSliceShape(offer: Offer, { acceleratorArgs }: Resources): Offer {
  if (!isTpuOffer(offer)) return offer;
  const hosts = hostsPerSlice(tpuTypeOf(offer));
  const canStop = hosts === 1 && !offer.spot && !acceleratorArgs?.queuedResource;
  return { ...offer, hosts, canStop };
}
