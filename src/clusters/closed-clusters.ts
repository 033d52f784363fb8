// Which clusters a remote caller may not get into, whoever owns them. Pure.
import type { Confinement } from "../config/confinement.ts";
import type { Config } from "../config/load.ts";
import { type AloftError, failure } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import type { ClusterRecord } from "../state/records.ts";

const OWNERS_SETTINGS = "the settings of the server's owner";

const closed = (message: string, next: string): AloftError =>
  failure("permission", message, { code: "forbidden", next });

/** `remote` is undefined for the private socket's caller, to whom all is open. */
export function assertOpenTo(
  providers: Providers,
  { name, fleet, buckets }: ClusterRecord,
  remote: Pick<Confinement, "isAdmin"> | undefined,
): void {
  if (!remote || !fleet) return;
  const { allocation, config } = fleet;
  if (providers.find(allocation.offer.cloud)?.isOnThisMachine?.(allocation)) {
    throw closed(
      `Cluster ${name} runs under the server's own account, which is closed to everyone who connects over the network.`,
      "Use it from the server's machine, or launch a cluster on other infrastructure.",
    );
  }
  const powers = remote.isAdmin ? undefined : powersIn(config, !!buckets?.mounts.length);
  if (powers) {
    throw closed(
      `Cluster ${name} was launched with ${powers}, so only an admin may get into it.`,
      "Launch a cluster of your own under another name, or ask an admin.",
    );
  }
}

/** In words, what these settings have that a plain user's cannot. */
export function powersIn({ remote }: Config, hasBuckets: boolean): string | undefined {
  if (!remote) return OWNERS_SETTINGS;
  const powers = [
    ...remote.powers,
    ...(remote.isAdmin && hasBuckets ? ["an admin's logins to buckets"] : []),
  ];
  return powers.length > 0 ? powers.join(", ") : undefined;
}

/** A plain user's cluster stays one, and is handed no more, when an admin starts it or launches onto it. */
export function underOwnersLimits(config: Config, cluster: ClusterRecord | undefined): Config {
  const remote = cluster?.everUp ? cluster.fleet?.config.remote : undefined;
  const isPrivileged = config.remote?.isAdmin ?? true;
  if (!remote || remote.isAdmin || !isPrivileged) return config;
  // Should the cluster turn out to be gone, a new one is made with these settings.
  const powers = config.remote?.powers ?? [OWNERS_SETTINGS];
  return { ...config, remote: { ...remote, powers } };
}
