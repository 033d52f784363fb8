// Which of a command's settings a cluster that exists takes up. It keeps those that its machines were made with, so
// that a node which is added later is like the others. Pure.
import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/load.ts";
import { isFields } from "../config/merge.ts";
import { containerImageOf } from "../providers/runtime/containers.ts";
import type { Fleet } from "../state/records.ts";

/** What the nodes' agents are told, which is how a failed download or install is mended. */
const NODE_SECTIONS = ["runtime", "provision", "data"];
/** A command that leaves one of these out goes back to the default. */
const ALWAYS = ["install_conda", "miniforge_mirror", "provision_timeout"];
/** How the machines are reached. */
const AT_A_START = ["ssh_proxy_command", "use_internal_ips", "force_enable_external_ips", "ssh_user"];
/** They choose among places, or concern the user's own machine, so a cluster that has its place has no use for them. */
const NOT_ABOUT_IT = [
  ...["allowed_contexts", "allowed_clusters", "allowed_node_pools", "capabilities"],
  ...["storage_account", "include_in_user_config", "accelerators", "cpus", "memory"],
];

function sectionOf(config: object, name: string): Record<string, unknown> {
  const section: unknown = Reflect.get(config, name);
  return isFields(section) ? section : {};
}

function blend(name: string, kept: Config, wanted: Config, followed: string[]) {
  const entries = [
    ...Object.entries(sectionOf(kept, name)).filter(([key]) => !followed.includes(key)),
    ...Object.entries(sectionOf(wanted, name)).filter(([key]) => followed.includes(key)),
  ];
  return [name, entries.length > 0 ? Object.fromEntries(entries) : undefined] as const;
}

function withSections(config: Config, sections: (readonly [string, unknown])[]): Config {
  const entries = Object.entries({ ...config, ...Object.fromEntries(sections) });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function settingsWhileUp({ config, allocation }: Fleet, wanted: Config): Config {
  const ofNodes = NODE_SECTIONS.map((name) =>
    blend(name, config, wanted, [...ALWAYS, ...Object.keys(sectionOf(wanted, name))]),
  );
  return withSections(config, [blend(allocation.offer.cloud, config, wanted, ALWAYS), ...ofNodes]);
}

export function settingsAtStart({ config, allocation }: Fleet, wanted: Config): Config {
  return withSections(wanted, [
    blend(allocation.offer.cloud, config, wanted, [...ALWAYS, ...AT_A_START, ...NOT_ABOUT_IT]),
    ["docker", config.docker],
    ["remote", config.remote],
  ]);
}

/** The keys that `wanted` sets and that would matter to this cluster, where the cluster has something else. */
export function settingsNotTaken({ config, allocation }: Fleet, wanted: object, isSame = isDeepStrictEqual) {
  const names = [allocation.offer.cloud, ...(containerImageOf(allocation) ? ["docker"] : [])];
  return names.flatMap((name) =>
    Object.entries(sectionOf(wanted, name))
      .filter(([key, value]) => !NOT_ABOUT_IT.includes(key) && !isSame(value, sectionOf(config, name)[key]))
      .map(([key]) => `${name}.${key}`),
  );
}
