// The catalog's offers, narrowed to what the settings allow, with the subscription's reservations first.

import type { Catalog } from "../../catalog/catalog.ts";
import type { PriceList } from "../../catalog/price-list.ts";
import type { Config } from "../../config/load.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import type { Resources } from "../../task/types.ts";
import { fittingMachines } from "../pricing/fitting-machines.ts";
import { Misfit } from "../pricing/misfit.ts";
import { allowedPlaces, searchOffers } from "../pricing/search.ts";
import type { OfferSearch } from "../provider.ts";
import { machineImagesOf } from "../runtime/containers.ts";
import { RESERVED_COST, wantsReservations } from "../vm/reservations.ts";
import { inReachableRegions } from "../vm/settings.ts";
import { Arm, type Session } from "./arm.ts";
import { hasDefaultImage } from "./images.ts";
import { nameIn } from "./layout.ts";
import { NETWORK } from "./network.ts";
import { AZURE_PRICING } from "./pricing.ts";
import { allowedReservations, isFor } from "./reservations.ts";
import { admitRequest, admitSettings } from "./settings.ts";
import { findSupplied } from "./supplied.ts";
import { SECURITY_GROUP } from "./users-firewall.ts";

/** The letters after the number of vCPUs name a size's features, and `r` is RDMA. */
const HAS_INFINIBAND = /^Standard_[A-Z]+\d+(-\d+)?[a-z]*r/;

interface Question {
  request: Resources;
  nodes: number;
  config: Config;
}

export async function offersOn(session: Session, catalog: Catalog, question: Question): Promise<OfferSearch> {
  try {
    return await findOffers(new Arm(session), catalog, question);
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    return { offers: [], rejections: [error.failure] };
  }
}

async function findOffers(arm: Arm, catalog: Catalog, question: Question): Promise<OfferSearch> {
  const { request, nodes, config } = question;
  admitSettings(config);
  admitRequest(request, nodes);
  const { content: list, notes } = await catalog.prices("azure", config);
  const requests = await inSuppliedRegions(arm, question);
  const priced = requests.map((regional) => searchOffers(list, AZURE_PRICING, regional, nodes));
  const reserved = await reservedOffers(arm, list, requests, question);
  let search: OfferSearch = {
    offers: [reserved, ...priced].flatMap(({ offers }) => offers),
    rejections: priced.flatMap(({ rejections }) => rejections),
    notes: [...notes, ...reserved.notes],
  };
  if (request.networkTier === "best") {
    search = keeping(search, ({ instanceType }) => HAS_INFINIBAND.test(instanceType), {
      class: "infeasible",
      message: "What fits on Azure has no InfiniBand, which `network_tier: best` asks for.",
      next: "Ask for a size that has it, such as `H100:8` or `instance_type: Standard_HB120rs_v3`.",
    });
  }
  if (machineImagesOf(request).length === 0) {
    search = keeping(search, hasDefaultImage, {
      class: "unsupported",
      message: "Aloft knows no Azure image with a driver for that GPU.",
      next: "Name one with `image_id`.",
    });
  }
  return inReachableRegions(search, config, "azure");
}

/** The request, once for each region that has the user's network and security group. */
async function inSuppliedRegions(arm: Arm, { request, config }: Question): Promise<Resources[]> {
  const { vpc_name, security_group_name } = config.azure ?? {};
  const supplied: { id: string; location: string }[][] = [];
  if (vpc_name) supplied.push(await findSupplied(arm, NETWORK, vpc_name));
  // A list goes by the cluster's name, which is not known yet.
  if (typeof security_group_name === "string")
    supplied.push(await findSupplied(arm, SECURITY_GROUP, security_group_name));
  if (supplied.length === 0) return [request];

  const all = supplied.flat();
  const candidates = request.region ? [request.region.toLowerCase()] : all.map(({ location }) => location);
  const hasAll = (region: string) =>
    supplied.every((named) => named.some(({ location }) => location === region));
  const regions = [...new Set(candidates)].filter(hasAll);
  if (regions.length > 0) return regions.map((region) => ({ ...request, region }));
  const places = all.map(({ id, location }) => `${nameIn(id)} is in ${location}`).join(", ");
  throw failure(
    "infeasible",
    `On Azure a machine must be in the region of its network and security group: ${places}.`,
    {
      next: "Launch there, or change `azure.vpc_name` or `azure.security_group_name`.",
    },
  );
}

/** Not drawn from the priced offers, which hold only the few cheapest sizes. */
async function reservedOffers(
  arm: Arm,
  list: PriceList,
  requests: Resources[],
  { request, nodes, config }: Question,
): Promise<{ offers: Offer[]; notes: string[] }> {
  const none = { offers: [], notes: [] };
  if (request.useSpot || !wantsReservations(config, "azure")) return none;
  const machines = fittingMachines(list, AZURE_PRICING, request);
  if (machines instanceof Misfit) return none;
  const regions = requests.flatMap((regional) => {
    const places = allowedPlaces(list, AZURE_PRICING, regional);
    return places instanceof Misfit ? [] : [...places.keys()].map(({ region }) => region);
  });

  const offers = (await allowedReservations(arm, config)).flatMap((reservation): Offer[] => {
    const { region, room } = reservation;
    const machine = machines.find(({ name }) => isFor(reservation, name));
    if (!machine || room < nodes || !regions.includes(region)) return [];
    const { name: instanceType, cpus, memoryGb, accelerator } = machine;
    const shape = { instanceType, cpus, memoryGb, accelerator, spot: false };
    return [{ cloud: "azure", region, zone: null, ...shape, hourlyCost: RESERVED_COST }];
  });
  // Passing the reservation over would have the task paid for twice.
  if (offers.length > 0 && request.networkTier === "best" && nodes > 1) {
    throw failure("unsupported", "Aloft cannot honour `network_tier: best` in a reservation on Azure.", {
      next: "It needs an availability set, which a reservation does not take. Leave one of the two out.",
    });
  }
  const note =
    offers.length > 0
      ? "A machine in an Azure reservation shows as free, since the reservation is paid for either way."
      : "No Azure reservation that the config allows fits this task and has room for it.";
  return { offers, notes: [note] };
}

function keeping(search: OfferSearch, suits: (offer: Offer) => boolean, otherwise: Failure): OfferSearch {
  const offers = search.offers.filter(suits);
  if (offers.length > 0 || search.offers.length === 0) return { ...search, offers };
  return { ...search, offers, rejections: [otherwise, ...search.rejections] };
}
