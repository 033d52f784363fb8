import * as z from "zod";
import { AloftError, type Failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import { type Allocation, widestOfEach } from "../provider.ts";
import { allocationFromLabels, LABELS } from "../vm/labels.ts";
import type { Api } from "./api/client.ts";
import { tolerate } from "./api/errors.ts";
import { ownersOfRules } from "./firewall.ts";
import { isMemberOf, type Labelled, regionOf } from "./fleet.ts";
import { instanceSchema } from "./instances.ts";
import { TPU_VM } from "./machines.ts";
import { EVERY_ZONE, listTpus } from "./tpu-listing.ts";
import { hostsPerSlice } from "./tpu-shapes.ts";

interface Findings {
  allocations: Allocation[];
  failures: Failure[];
}

const pageSchema = z.object({
  items: z.record(z.string(), z.object({ instances: z.array(instanceSchema).default([]) })).default({}),
  unreachables: z.array(z.string()).default([]),
});

export async function discover(api: Api, installation: string): Promise<Findings> {
  const searches = [
    amongInstances(api, installation),
    amongTpus(api, "nodes"),
    amongTpus(api, "queuedResources"),
    ownersOfRules(api).then((allocations) => ({ allocations, failures: [] })),
  ];
  const all = await Promise.all(searches.map((search) => search.catch(asFindings)));
  const ours = all.flatMap((found) => found.allocations).filter((one) => one.installation === installation);
  const failures = all.flatMap((found) => found.failures);
  return {
    allocations: widestOfEach(ours),
    failures: [...new Map(failures.map((cause) => [cause.message, cause])).values()],
  };
}

/** One search that fails must not hide what the others found. */
function asFindings(error: unknown): Findings {
  if (!(error instanceof AloftError)) throw error;
  return { allocations: [], failures: [error.failure] };
}

function ownerOf(found: Labelled, zone: string, shape: Pick<Offer, "instanceType" | "spot" | "hosts">) {
  const owner = allocationFromLabels(found.labels, { cloud: "gcp", region: regionOf(zone), zone, ...shape });
  return owner && isMemberOf(owner, found) ? [owner] : [];
}

function unsearched(places: string[]): Failure[] {
  if (places.length === 0) return [];
  return [{ class: "transient", message: `GCP could not be searched in ${places.join(", ")}.` }];
}

async function amongInstances(api: Api, installation: string): Promise<Findings> {
  const query = { filter: `labels.${LABELS.installation} = "${installation}"`, returnPartialSuccess: "true" };
  const pages = await api.pages(api.compute("aggregated/instances"), pageSchema, query);
  const instances = pages.flatMap(({ items }) => Object.values(items).flatMap((zone) => zone.instances));
  return {
    allocations: instances.flatMap((instance) => {
      const spot = instance.scheduling?.provisioningModel === "SPOT";
      return ownerOf(instance, instance.zone, { instanceType: instance.machineType, spot });
    }),
    failures: unsearched(pages.flatMap((page) => page.unreachables)),
  };
}

async function amongTpus(api: Api, collection: "nodes" | "queuedResources"): Promise<Findings> {
  const listing = await listTpus(api, EVERY_ZONE, collection).catch(tolerate("api_disabled"));
  if (!listing) return { allocations: [], failures: [] };
  const slices = listing.slices.map((slice) => ({ ...slice, isSpot: slice.schedulingConfig?.spot ?? false }));
  return {
    allocations: [...slices, ...listing.queued].flatMap((tpu) => {
      const shape = { instanceType: TPU_VM, spot: tpu.isSpot, hosts: hostsPerSlice(tpu.acceleratorType) };
      return ownerOf(tpu, tpu.name.split("/")[3] ?? "", shape);
    }),
    failures: unsearched(listing.unreachable),
  };
}
