// What the config says about one Slurm cluster or partition. The narrower section wins. Pure.
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";

const QUEUE_WAIT_SECONDS = 120;
const FIXED_PARTITION_WAIT_SECONDS = 24 * 3600;
const UNHONOURED = ["container_mounts", "submit_as_user", "username_map", "prometheus", "quota"] as const;

export function clusterSettings({ slurm }: Config, cluster: string) {
  const own = slurm?.cluster_configs?.[cluster];
  const mapped = Object.entries({ ...slurm?.gpu_partition_map, ...own?.gpu_partition_map });
  return {
    workdir: own?.workdir ?? "~",
    tmpdir: own?.tmpdir ?? "/tmp",
    cpuPartition: own?.cpu_partition ?? slurm?.cpu_partition,
    gpuPartitions: new Map(mapped.map(([model, partitions]) => [model.toUpperCase(), [partitions].flat()])),
  };
}
export type ClusterSettings = ReturnType<typeof clusterSettings>;

/** From the most general to the narrowest. */
function sections({ slurm }: Config, cluster: string, partition: string) {
  const own = slurm?.cluster_configs?.[cluster];
  return [slurm, own, own?.partition_configs?.[partition]].filter((section) => section !== undefined);
}

export function sbatchOptions(config: Config, cluster: string, partition: string): Record<string, unknown> {
  const options = sections(config, cluster, partition).flatMap((section) =>
    Object.entries(section.sbatch_options ?? {}),
  );
  return Object.fromEntries(options.map(([name, value]) => [name.replaceAll("_", "-"), value]));
}

/** A node with GPUs pays for them alone. */
export function hourlyCost(
  config: Config,
  cluster: string,
  partition: string,
  { cpus, memoryGb, accelerator }: Pick<Offer, "cpus" | "memoryGb" | "accelerator">,
): number {
  const prices = sections(config, cluster, partition).flatMap((section) => section.pricing ?? []);
  if (accelerator) {
    const rates = prices.flatMap((price) => Object.entries(price.accelerators ?? {}));
    const [, rate = 0] =
      rates.findLast(([model]) => model.toUpperCase() === accelerator.name.toUpperCase()) ?? [];
    return rate * accelerator.count;
  }
  const rateOf = (key: "cpu" | "memory") => prices.findLast((price) => price[key] !== undefined)?.[key] ?? 0;
  return rateOf("cpu") * (cpus ?? 0) + rateOf("memory") * (memoryGb ?? 0);
}

/** How long an allocation may wait in the queue. */
export function queueWaitSeconds({ slurm }: Config, isPartitionFixed: boolean): number {
  const usual = isPartitionFixed ? FIXED_PARTITION_WAIT_SECONDS : QUEUE_WAIT_SECONDS;
  const seconds = slurm?.provision_timeout ?? usual;
  return seconds < 0 ? Number.POSITIVE_INFINITY : seconds;
}

/** Those of `names` that launches may use, in the config's order. */
export function allowedClusters(config: Config, names: string[]): string[] {
  const inWorkspace = config.workspaces?.[config.active_workspace ?? "default"]?.slurm;
  if (inWorkspace?.disabled) return [];
  const allowed = inWorkspace?.allowed_clusters ?? config.slurm?.allowed_clusters;
  return Array.isArray(allowed) ? [...new Set(allowed)].filter((name) => names.includes(name)) : names;
}

export function assertHonoured(config: Config, cluster: string): void {
  const { slurm, active_workspace: workspace = "default" } = config;
  const inWorkspace = config.workspaces?.[workspace]?.slurm;
  const own = slurm?.cluster_configs?.[cluster];
  const keys = UNHONOURED.flatMap((key) => [
    ...(slurm?.[key] ? [`\`slurm.${key}\``] : []),
    ...(own?.[key] ? [`\`slurm.cluster_configs.${cluster}.${key}\``] : []),
  ]);
  for (const [partition, { quota }] of Object.entries(own?.partition_configs ?? {}))
    if (quota) keys.push(`\`slurm.cluster_configs.${cluster}.partition_configs.${partition}.quota\``);
  for (const key of ["sbatch_options", "quota", "cluster_configs"] as const)
    if (inWorkspace?.[key]) keys.push(`\`workspaces.${workspace}.slurm.${key}\``);
  if (keys.length === 0) return;
  throw failure("unsupported", `Aloft cannot honour ${keys.join(", ")} on Slurm yet.`, {
    next: "Leave that out to launch without it. `slurm.sbatch_options` can set an account and a QOS.",
  });
}
