// What a launch asks of Azure, and what of that cannot be honoured.
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Resources } from "../../task/types.ts";
import { namesIdentity } from "../remote-identity.ts";
import { settingForCluster } from "../vm/settings.ts";

const MAX_DISK_GB = 4095;
const GROUP_NAME = /^[-\p{L}\p{N}_().]{1,90}(?<!\.)$/u;

const unsupported = (what: string, next: string) =>
  failure("unsupported", `Aloft cannot honour ${what} on Azure.`, { next, scope: WHOLE_CLOUD });

export const invalid = (message: string, next: string) =>
  failure("invalid_request", message, { next, scope: WHOLE_CLOUD });

export function usersGroup(config: Config): string | undefined {
  const name = config.azure?.resource_group_vm;
  if (name === undefined || GROUP_NAME.test(name)) return name;
  throw invalid(
    `\`azure.resource_group_vm: ${name}\` is not the name of a resource group.`,
    "Give its name alone.",
  );
}

function refuseLocalCredentials(identity: unknown): void {
  if (identity !== "LOCAL_CREDENTIALS") return;
  const next = "Leave it out, or name a managed identity that has the access your task needs.";
  throw unsupported("`azure.remote_identity: LOCAL_CREDENTIALS`", next);
}

/** The name or ID of the user's own managed identity for this cluster. */
export function usersIdentity(config: Config, clusterName: string): string | undefined {
  const identity = settingForCluster("azure.remote_identity", config.azure?.remote_identity, clusterName);
  refuseLocalCredentials(identity);
  return namesIdentity(identity) ? identity : undefined;
}

/** Every name that a setting gives to some cluster, where it may be a list of `cluster pattern: name`. */
export function namesIn(config: Config, key: "remote_identity" | "security_group_name"): string[] {
  const value = config.azure?.[key];
  const name = settingForCluster(`azure.${key}`, value, "");
  if (!Array.isArray(value)) return name ? [name] : [];
  return [...new Set(value.flatMap((entry: Record<string, string>) => Object.values(entry)))];
}

export function usersIdentities(config: Config): string[] {
  const names = namesIn(config, "remote_identity");
  for (const name of names) refuseLocalCredentials(name);
  return names.filter(namesIdentity);
}

export function admitSettings(config: Config): void {
  const { remote_identity, use_internal_ips, vpc_name, subnet_names, capabilities } = config.azure ?? {};
  if (capabilities && !capabilities.includes("compute"))
    throw invalid("`azure.capabilities` leaves out `compute`.", "Add it to launch on Azure.");
  refuseLocalCredentials(remote_identity);
  usersGroup(config);
  if (subnet_names && !vpc_name)
    throw invalid("`azure.subnet_names` needs `azure.vpc_name`.", "Name the subnets' virtual network.");
  if (use_internal_ips && !vpc_name) {
    const message = "`azure.use_internal_ips` needs `azure.vpc_name`, as nothing could reach a new network.";
    throw invalid(message, "Name a virtual network that you can reach.");
  }
}

export function admitRequest(request: Resources, nodes: number): void {
  const { diskTier, diskSizeGb, networkTier, useSpot } = request;
  if (diskTier === "ultra")
    throw unsupported("`disk_tier: ultra`", "A machine cannot boot from an Ultra Disk. Use `best`.");
  if ((diskSizeGb ?? 0) > MAX_DISK_GB)
    throw unsupported(`\`disk_size: ${diskSizeGb}\``, `A boot disk holds at most ${MAX_DISK_GB} GB.`);
  if (networkTier === "best" && useSpot && nodes > 1) {
    const next =
      "InfiniBand needs an availability set, which takes no spot machines. Leave one of the two out.";
    throw unsupported("`network_tier: best` together with `use_spot`", next);
  }
}
