// Asks every provider that may serve a task what it offers, and ranks the answers.

import { NOT_ON_SERVER } from "../config/confinement.ts";
import { type Config, unhonouredKeys } from "../config/load.ts";
import { type EgressRates, inputCost } from "../planner/egress.ts";
import { type Option, rankOptions } from "../planner/rank.ts";
import { AloftError, type Failure } from "../protocol/failure.ts";
import { closeness } from "../providers/pricing/misfit.ts";
import { catalogOffers } from "../providers/pricing/search.ts";
import type { OfferSearch } from "../providers/provider.ts";
import type { Providers } from "../providers/registry.ts";
import { admitContainer } from "../providers/runtime/containers.ts";
import type { Demand } from "../state/records.ts";
import type { Resources, Task } from "../task/types.ts";
import { pinToVolumes, whyOutOfReach } from "./task-volumes.ts";

export interface Needs extends Demand {
  /** The task sets an autostop that is not an autodown. */
  mustStop: boolean;
}

export interface Survey {
  /** Best first. */
  options: Option[];
  /** Why the rest was left out. */
  rejections: Failure[];
  notes: string[];
}

export function mustStop({ autostop }: Pick<Task, "autostop">): boolean {
  return autostop !== null && autostop !== "off" && !autostop.down;
}

/** Why no setting can turn it on. */
export function whyClosed(config: Config, cloud: string): Failure | undefined {
  return config.remote && cloud === "local" ? NOT_ON_SERVER : undefined;
}

export function isAllowed(config: Config, cloud: string): boolean {
  if (whyClosed(config, cloud)) return false;
  return config.allowed_clouds?.some((allowed) => allowed.toLowerCase() === cloud) ?? true;
}

/** The places that are set up, by provider. One whose settings are broken counts, so that its error is seen. */
export async function enabledPlaces(providers: Providers, config: Config): Promise<Map<string, string[]>> {
  const enabled = new Map<string, string[]>();
  for (const { name } of providers.registrations.filter((known) => isAllowed(config, known.name))) {
    const places = await (await providers.get(name)).places(config).catch(() => [name]);
    if (places.length > 0) enabled.set(name, places);
  }
  return enabled;
}

/** `priceOn` asks what the task would cost on those clouds, whether or not they are set up or can be launched on. */
export async function survey(
  providers: Providers,
  needs: Needs,
  config: Config,
  priceOn?: string[],
): Promise<Survey> {
  const pinned = needs.resources.map((wanted) => pinToVolumes(wanted, needs.volumes));
  const isOpen = pinned.some((wanted) => wanted.cloud === null);
  const { clouds: unnamed, notes } =
    priceOn || !isOpen ? { clouds: priceOn ?? [], notes: [] } : await defaultClouds(providers, config);
  const nothing = config.remote ? NOTHING_ON_SERVER : NOTHING_ENABLED;

  const alternatives = await Promise.all(
    pinned.map(async (resources) => {
      const clouds = resources.cloud ? [resources.cloud] : unnamed;
      const searches = await Promise.all(
        clouds.map((cloud) => search({ providers, cloud, wanted: resources, needs, config, priceOn })),
      );
      return { resources, searches: clouds.length > 0 ? searches : [refuse(nothing)] };
    }),
  );
  const searches = alternatives.flatMap((alternative) => alternative.searches);
  const rejections = new Map(
    searches.flatMap((found) => found.rejections).map((reason) => [reason.message, reason]),
  );
  const options = rankOptions(
    alternatives.map(({ resources, searches }) => ({
      resources,
      offers: searches.flatMap((found) => found.offers),
    })),
    needs.ordered,
    (offer) => inputCost(needs.inputs, offer.cloud, egressRates(providers)) / needs.numNodes,
  );
  return {
    options,
    rejections: [...rejections.values()].sort((a, b) => closeness(b) - closeness(a)),
    notes: [...new Set([...notes, ...searches.flatMap((found) => found.notes ?? [])])],
  };
}

export function egressRates(providers: Providers): EgressRates {
  return (cloud, gb) => providers.pricing(cloud)?.egressCost?.(gb) ?? 0;
}

async function defaultClouds(providers: Providers, config: Config) {
  const enabled = [...(await enabledPlaces(providers, config)).keys()];
  const preferred = enabled.filter((cloud) => !providers.find(cloud)?.isLastResort);
  if (preferred.length > 0 || enabled.length === 0) return { clouds: preferred, notes: [] };
  const note = `Using \`${enabled.join(", ")}\`, since nothing else is enabled (see \`aloft check\`).`;
  return { clouds: enabled, notes: [note] };
}

const NOTHING_ENABLED: Failure = {
  class: "infeasible",
  message: "No infrastructure is enabled.",
  next: "Run `aloft check`, and look at `allowed_clouds` in your config.",
};

const NOTHING_ON_SERVER: Failure = {
  class: "infeasible",
  message: `No infrastructure is enabled. ${NOT_ON_SERVER.message}`,
  next: "Run `aloft check`, look at `allowed_clouds` in your config, or ask an admin to set some up on the server.",
};

const RARE_FIELDS = {
  image: "resources.image_id",
  disks: "resources.volumes",
  acceleratorArgs: "resources.accelerator_args",
} as const;

const refuse = (rejection: Failure): OfferSearch => ({ offers: [], rejections: [rejection] });

interface Question {
  providers: Providers;
  cloud: string;
  wanted: Resources;
  needs: Needs;
  config: Config;
  priceOn: string[] | undefined;
}

async function search(question: Question): Promise<OfferSearch> {
  const { providers, cloud, wanted, needs, config, priceOn } = question;
  const label = providers.displayName(cloud);
  const closed = whyClosed(config, cloud);
  if (closed) return refuse(closed);
  if (priceOn ? !priceOn.includes(cloud) : !isAllowed(config, cloud)) {
    const among = priceOn ? "`--clouds`" : "the `allowed_clouds` of your config";
    return refuse({ class: "infeasible", message: `${label} is not among ${among}.` });
  }
  const outOfReach = whyOutOfReach(providers, wanted, needs.volumes);
  if (outOfReach) return refuse(outOfReach);
  try {
    const rules = priceOn && providers.pricing(cloud);
    const found = rules
      ? await catalogOffers(providers.catalog, rules)(wanted, needs.numNodes, config)
      : await askProvider(question);
    const offers = found.offers.filter((offer) => !needs.mustStop || offer.canStop !== false);
    const [first] = found.offers;
    if (!first || offers.length > 0) return { ...found, offers };
    return refuse(cannotStop(`A ${first.spot ? "spot " : ""}${first.instanceType} on ${label}`));
  } catch (error) {
    // One provider's trouble, such as an expired login, must not keep a task from the others.
    if (!(error instanceof AloftError)) throw error;
    const { message } = error.failure;
    const namesPlace = message.toLowerCase().includes(label.toLowerCase());
    return refuse({ ...error.failure, message: namesPlace ? message : `${label}: ${message}` });
  }
}

async function askProvider({ providers, cloud, wanted, needs, config }: Question): Promise<OfferSearch> {
  const provider = await providers.get(cloud);
  const { stop, containers, honours: listed = [] } = provider.capabilities;
  const isContainerAlone = wanted.image?.docker && !wanted.image.byRegion;
  const honours = containers && isContainerAlone ? [...listed, "image"] : listed;
  if (containers) admitContainer(wanted, config, containers === "docker");
  const label = providers.displayName(cloud);
  const rare = (Object.keys(RARE_FIELDS) as (keyof typeof RARE_FIELDS)[]).filter((field) => wanted[field]);
  const unbuilt = [
    ...rare.filter((field) => !honours.includes(field)).map((field) => RARE_FIELDS[field]),
    ...(needs.volumes?.length && !provider.volumes ? ["volumes"] : []),
    ...unhonouredKeys(config, cloud),
  ];
  if (unbuilt.length > 0) {
    const fields = unbuilt.map((field) => `\`${field}\``).join(", ");
    const mayMeanContainer = containers && unbuilt.includes(RARE_FIELDS.image) && !wanted.image?.docker;
    const hint = mayMeanContainer ? " For a container image, write `docker:` before its name." : "";
    return refuse({
      class: "unsupported",
      message: `Aloft cannot honour ${fields} on ${label} yet.`,
      next: `Leave that out to launch without it.${hint}`,
    });
  }
  if (needs.mustStop && !stop) return refuse(cannotStop(`A cluster on ${label}`));
  const found = await provider.offers(wanted, needs.numNodes, config, needs.volumes);
  // The cap guards a bill, so it does not depend on each provider remembering it.
  const cap = wanted.maxHourlyCost ?? Number.POSITIVE_INFINITY;
  const offers = found.offers.filter((offer) => offer.hourlyCost <= cap);
  if (offers.length > 0 || found.offers.length === 0) return { ...found, offers };
  const message = `Whatever fits on ${label} costs more than \`max_hourly_cost: ${cap}\`.`;
  return { ...found, offers, rejections: [{ class: "infeasible", message }, ...found.rejections] };
}

function cannotStop(what: string): Failure {
  const message = `${what} cannot be stopped, so it cannot have an autostop.`;
  return { class: "unsupported", message, next: "Add `--down` to have it removed when idle." };
}
