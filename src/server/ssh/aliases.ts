// Keeps the generated SSH config in step with the clusters that can be logged in to.
import { errorMessage } from "../../base/errors.ts";
import { expandHome } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { isManaged } from "../../clusters/managed.ts";
import type { SshCluster } from "../../config/ssh-alias-file.ts";
import type { Providers } from "../../providers/registry.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { SshAccess } from "./access.ts";

type Entry = SshCluster & { wantsInclude: boolean };

export class SshAliases {
  readonly #access: SshAccess;
  readonly #providers: Providers;
  readonly #entries = new Map<string, Entry>();
  readonly #reservedNames = new Set<string>();
  #warnings: string[] = [];
  #publicHostKey: string | undefined;
  #keys: ReturnType<SshAccess["credentials"]> | undefined;

  constructor(home: string, providers: Providers, cliFile: string) {
    this.#providers = providers;
    this.#access = new SshAccess({
      folder: homeLayout(home).ssh,
      userConfig: expandHome("~/.ssh/config"),
      proxyCommand: (cluster, node) => [process.execPath, cliFile, "ssh-proxy", home, cluster, String(node)],
    });
  }

  async nodeKeys() {
    this.#keys ??= this.#access.credentials();
    return this.#keys;
  }

  publicHostKey(): string {
    this.#publicHostKey ??= this.#access.publicHostKey();
    return this.#publicHostKey;
  }

  /** The file names this installation's own paths, which may have changed since it was last written. */
  async reset(clusters: ClusterRecord[]): Promise<void> {
    const reachable = clusters.filter(isReachable);
    for (const cluster of reachable) this.#entries.set(cluster.name, this.#entryOf(cluster));
    const onePerCloud = new Map(reachable.map((cluster) => [cluster.fleet?.allocation.offer.cloud, cluster]));
    if (reachable.length > 0) await this.#write([...onePerCloud.values()]);
  }

  /** Returns warnings that have not been given before. */
  async update(name: string, cluster: ClusterRecord | undefined): Promise<string[]> {
    if (!cluster || !isReachable(cluster)) return this.#entries.delete(name) ? this.#write([]) : [];
    return isManaged(cluster) ? [] : this.add(cluster);
  }

  /** The cluster of a managed job gets an alias only when someone asks for it, as there may be thousands. */
  async add(cluster: ClusterRecord): Promise<string[]> {
    const { name } = cluster;
    if (!isReachable(cluster)) return [];
    const entry = this.#entryOf(cluster);
    if (JSON.stringify(entry) === JSON.stringify(this.#entries.get(name))) return [];
    this.#entries.set(name, entry);
    return this.#write([cluster]);
  }

  #entryOf({ name, fleet }: ClusterRecord): Entry {
    const { nodes = 0, nameOnCloud = "", offer } = fleet?.allocation ?? {};
    // A remote user's choice of name must not decide where the server's own `ssh NAME` leads.
    if (fleet?.config.remote) return { name, nodes, nameOnCloud, wantsInclude: false, lacksShortName: true };
    // Trying Aloft out on this machine should leave the user's own SSH config alone.
    const isTrial = this.#providers.find(offer?.cloud ?? "")?.isLastResort;
    return { name, nodes, nameOnCloud, wantsInclude: fleet?.config.ssh?.include_in_user_config ?? !isTrial };
  }

  async #write(added: ClusterRecord[]): Promise<string[]> {
    try {
      for (const { fleet } of added) {
        const provider = fleet && (await this.#providers.get(fleet.allocation.offer.cloud));
        const names = (fleet && (await provider?.hostNames?.(fleet.config))) ?? [];
        for (const name of names) this.#reservedNames.add(name);
      }
      const entries = [...this.#entries.values()];
      const include = entries.some((entry) => entry.wantsInclude);
      const { warnings } = this.#access.writeAliases(entries, {
        include,
        reservedNames: [...this.#reservedNames],
      });
      const news = warnings.filter((warning) => !this.#warnings.includes(warning));
      this.#warnings = warnings;
      return news;
    } catch (error) {
      return [`The SSH aliases could not be updated: ${errorMessage(error)}`];
    }
  }
}

export function isReachable({ status, fleet }: ClusterRecord): boolean {
  return fleet?.state === "created" && status !== "STOPPED" && status !== "TERMINATING";
}
