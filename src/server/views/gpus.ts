// The accelerators that can be had: priced from the catalog, or counted on the user's own machines.
import { KNOWN_MODELS } from "../../catalog/accelerators.ts";
import { enabledPlaces, isAllowed, whyClosed } from "../../clusters/survey.ts";
import type { Config } from "../../config/load.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import type { GpuQuery, GpuReport, GpuRow } from "../../protocol/planning.ts";
import { acceleratorsOf, gpuPrices } from "../../providers/pricing/gpu-prices.ts";
import { Misfit } from "../../providers/pricing/misfit.ts";
import { matchingModels, similarNames } from "../../providers/pricing/models.ts";
import type { PricingRules } from "../../providers/pricing/rules.ts";
import { allowedPlaces } from "../../providers/pricing/search.ts";
import type { Providers } from "../../providers/registry.ts";
import { parseAccelerator } from "../../task/schema/resources.ts";
import type { AcceleratorRequest } from "../../task/types.ts";
import { settingsFor } from "../settings.ts";
import { readInfra } from "../typed-infra.ts";
import type { Visit } from "../visit.ts";
import { dollars } from "./offers.ts";

interface Scope {
  providers: Providers;
  config: Config;
  region: string | null;
  zone: string | null;
  allRegions: boolean;
}

interface Findings {
  rows?: GpuRow[];
  notes?: string[];
  failures?: Failure[];
}

export async function listGpus(visit: Visit, query: GpuQuery): Promise<GpuReport> {
  const { providers } = visit.world;
  const { config, warnings } = await settingsFor(visit, query.config);
  const wanted = query.accelerator === undefined ? undefined : readAccelerator(query.accelerator);
  const { cloud, region, zone } = readInfra(providers, query.infra ?? "*");
  const scope = { providers, config, region, zone, allRegions: query.all_regions === true };

  const priced = providers.priced.filter((rules) =>
    cloud ? rules.cloud === cloud : isAllowed(config, rules.cloud),
  );
  const own = (cloud ? [cloud] : [...(await enabledPlaces(providers, config)).keys()]).filter(
    (name) => !providers.pricing(name),
  );
  const searches = [
    ...own.map((name) => countedRows(name, scope)),
    ...priced.map((rules) => pricedRows(rules, scope)),
  ];
  const findings = await Promise.all(searches.map((search) => search.catch(asFindings)));
  const all = findings.flatMap((found) => found.rows ?? []);
  const failures = findings.flatMap((found) => found.failures ?? []);
  const rows = wanted ? matchingRows(all, wanted) : all;
  const notes = findings.flatMap((found) => found.notes ?? []);
  if (wanted && rows.length === 0 && all.length > 0) notes.push(noneFound(all, wanted));
  return {
    gpus: rows,
    notes,
    // With a region but no cloud, most clouds will not have that region.
    failures: all.length > 0 ? failures.filter((reason) => reason.class !== "infeasible") : failures,
    warnings,
  };
}

function asFindings(error: unknown): Findings {
  if (error instanceof AloftError) return { failures: [error.failure] };
  throw error;
}

async function countedRows(cloud: string, { providers, config, region }: Scope): Promise<Findings> {
  const closed = whyClosed(config, cloud);
  if (closed) return { failures: [closed] };
  const { stock = [], failures } = (await (await providers.get(cloud)).gpus?.(region, config)) ?? {};
  const rows = stock.map((gpus) => ({
    cloud: providers.displayName(cloud),
    instance_type: null,
    accelerator_name: gpus.model,
    accelerator_count: gpus.total,
    cpu_count: gpus.cpus,
    device_memory: gpus.deviceMemoryGb,
    memory: gpus.memoryGb,
    price: null,
    spot_price: null,
    region: gpus.region,
    launchable: true,
    node: gpus.node,
    free: gpus.free,
  }));
  return { rows, failures };
}

async function pricedRows(rules: PricingRules, scope: Scope): Promise<Findings> {
  const { providers, config, region, zone, allRegions } = scope;
  const { content: list, notes } = await providers.catalog.prices(rules.cloud, config);
  const places = allowedPlaces(
    list,
    rules,
    { region, zone, image: null },
    providers.catalog.zoneNames(rules.cloud, config),
  );
  if (places instanceof Misfit) return { failures: [places.failure], notes };
  const price = (amount: number) => (Number.isFinite(amount) ? dollars(amount) : null);
  const rows = acceleratorsOf(list, rules).flatMap((accelerator) =>
    gpuPrices(list, rules, accelerator, places)
      .flatMap((regions) => (allRegions ? regions : regions.slice(0, 1)))
      .map(({ machine, ...found }) => ({
        cloud: rules.displayName,
        instance_type: machine.name,
        accelerator_name: accelerator.name,
        accelerator_count: accelerator.count,
        cpu_count: machine.cpus,
        device_memory: found.deviceMemoryGb,
        memory: machine.memoryGb,
        price: price(found.onDemand),
        spot_price: price(found.spot),
        region: found.region,
        launchable: providers.find(rules.cloud) !== undefined,
        node: null,
        free: null,
      })),
  );
  return { rows, notes };
}

interface Wanted {
  model: AcceleratorRequest;
  count: number | null;
}

function readAccelerator(typed: string): Wanted {
  const model = parseAccelerator(typed);
  if (model) return { model, count: /:\s*[\d.]+$/.test(typed) ? model.count : null };
  throw failure("invalid_request", `"${typed}" is not an accelerator.`, {
    next: "Give NAME or NAME:COUNT with a count above 0, such as L4, H100:8 or 80GB+.",
  });
}

/** A name brings its variants, as A100 brings A100-80GB. One that is no model's is looked for within names. */
function matchingRows(rows: GpuRow[], { model, count }: Wanted): GpuRow[] {
  const models = [...new Set(rows.map((row) => row.accelerator_name))];
  const typed = model.name.toLowerCase();
  const isModel = [...models, ...KNOWN_MODELS].some((name) => name.toLowerCase() === typed);
  const isMeant = ({ accelerator_name: name, device_memory: memoryGb }: GpuRow) => {
    if (model.byMemory) return matchingModels(model, [name], () => memoryGb).length > 0;
    return isModel ? `${name.toLowerCase()}-`.startsWith(`${typed}-`) : name.toLowerCase().includes(typed);
  };
  // One's own machine can give any part of what it has.
  const hasCount = ({ node, accelerator_count: has }: GpuRow) =>
    count === null || (node ? has >= count : has === count);
  return rows.filter((row) => isMeant(row) && hasCount(row));
}

function noneFound(rows: GpuRow[], { model, count }: Wanted): string {
  const otherCounts = matchingRows(rows, { model, count: null })
    .sort(
      (a, b) => Math.abs(a.accelerator_count - (count ?? 0)) - Math.abs(b.accelerator_count - (count ?? 0)),
    )
    .map((row) => `${row.accelerator_name}:${row.accelerator_count}`);
  const names = rows.map((row) => row.accelerator_name);
  const nearest = otherCounts.length > 0 ? otherCounts : similarNames(model.name, names);
  const message = `No ${model.name}${count === null ? "" : `:${count}`} was found.`;
  return new Misfit("unknown_accelerator", message, nearest).failure.message;
}
