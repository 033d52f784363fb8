// The warnings about what a task or its settings ask for, and its machines will not give.
import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/load.ts";
import { isFields } from "../config/merge.ts";
import type { Option } from "../planner/rank.ts";
import type { Providers } from "../providers/registry.ts";
import { containerImageOf, registryLoginOf } from "../providers/runtime/containers.ts";
import type { ClusterRecord, Fleet } from "../state/records.ts";
import { DEFAULT_DISK_GB } from "../task/defaults.ts";
import type { Resources, Task } from "../task/types.ts";
import { namesOf } from "./admit.ts";
import { settingsNotTaken } from "./kept-settings.ts";

const FIELD_NAMES: Partial<Record<keyof Resources, string>> = {
  diskSizeGb: "disk_size",
  ephemeralStorageGb: "ephemeral_storage",
  diskTier: "disk_tier",
  networkTier: "network_tier",
  localDisk: "local_disk",
};

function haveNoEffect(names: string[], where: string): string[] {
  const listed = names.map((name) => `\`${name}\``).join(", ");
  return names.length > 0 ? [`${listed} ${names.length === 1 ? "has" : "have"} no effect ${where}.`] : [];
}

/** For new machines. */
export async function noEffectOnPlace(
  providers: Providers,
  option: Option,
  { task, config }: { task: Task; config: Config },
): Promise<string[]> {
  const { offer, resources } = option;
  const { inertFields, containers } = (await providers.get(offer.cloud)).capabilities;
  const fields = inertFields.filter((field) => resources[field] !== null);
  const hasImage = containerImageOf(option) !== undefined;
  const ofDocker = namesOf({
    "docker.run_options": hasImage && containers !== "docker" && config.docker?.run_options?.length,
    "SKYPILOT_DOCKER_*": hasImage && !containers && registryLoginOf(task),
  });
  const names = [...fields.map((field) => FIELD_NAMES[field] ?? field), ...ofDocker];
  return haveNoEffect(names, `on ${providers.displayName(offer.cloud)}`);
}

const asItIs = (name: string) => `on cluster ${name}, which keeps what it was launched with`;

/** For a `launch` or a `start`, once the cluster has taken up what it can of `wanted`. */
export function noEffectOfSettings(name: string, fleet: Fleet, wanted: Config): string[] {
  return haveNoEffect(settingsNotTaken(fleet, wanted), asItIs(name));
}

/** These only choose a machine, so a task that asks for more is let onto a cluster that exists. */
export function noEffectOfResources({ name, fleet }: ClusterRecord, task: Task): string[] {
  const unmet = task.resources.map((wanted) => (fleet ? unmetFields(wanted, fleet) : []));
  const [fewest = []] = unmet.toSorted((a, b) => a.length - b.length);
  return haveNoEffect(fewest, asItIs(name));
}

function unmetFields(wanted: Resources, { allocation: { offer }, resources: asked }: Fleet): string[] {
  const exceeds = (amount: number | null | undefined, limit: number | null) =>
    (amount ?? 0) > (limit ?? Infinity);
  const { memory } = wanted;
  return namesOf({
    cpus: exceeds(wanted.cpus?.amount, offer.cpus),
    memory: exceeds(memory && memory.amount * (memory.perCpu ? (offer.cpus ?? 1) : 1), offer.memoryGb),
    disk_size: exceeds(wanted.diskSizeGb, asked.diskSizeGb ?? DEFAULT_DISK_GB),
    ephemeral_storage: exceeds(wanted.ephemeralStorageGb, asked.ephemeralStorageGb ?? 0),
    max_hourly_cost: exceeds(offer.hourlyCost, wanted.maxHourlyCost),
    labels: Object.entries(wanted.labels).some(([key, value]) => asked.labels[key] !== value),
  });
}

/** The task that a cluster was launched with gets none. */
export function noEffectInExec(cluster: ClusterRecord, task: Task): string[] {
  const { name, fleet, autostop, hooks, ports } = cluster;
  const wantedAutostop = task.autostop === "off" ? null : task.autostop;
  const wantedPorts = task.resources.flatMap((wanted) => wanted.ports);
  const fields = namesOf({
    autostop: task.autostop && !isDeepStrictEqual(wantedAutostop, autostop),
    "config.hooks": task.hooks.length > 0 && !isDeepStrictEqual(task.hooks, hooks),
    ports: wantedPorts.some((range) => !ports.includes(range)),
  });
  // The cluster's maps have been merged with those of the settings files.
  const isSame = (own: unknown, merged: unknown) =>
    isFields(own) ? isFields(merged) : isDeepStrictEqual(own, merged);
  const settings = fleet ? settingsNotTaken(fleet, task.config, isSame) : [];
  const names = [...fields, ...settings.map((key) => `config.${key}`)];
  return haveNoEffect(names, `in \`exec\`, which leaves cluster ${name} as it is`);
}
