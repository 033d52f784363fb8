// What a task's `volumes` mean for where it may run.
import { isDeepStrictEqual } from "node:util";
import { type Failure, failure } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import type { ClusterRecord, VolumeRecord } from "../state/records.ts";
import type { Store } from "../state/store.ts";
import type { Resources, Task, Volume, VolumeMount } from "../task/types.ts";
import { placeLabel } from "./labels.ts";

export function volumeNamesIn(mounts: VolumeMount[] = []): string[] {
  return [...new Set(mounts.flatMap((mount) => (mount.kind === "existing" ? [mount.name] : [])))];
}

export function volumePlace(providers: Providers, { cloud, region }: Volume): string {
  return placeLabel(providers, { cloud, region, zone: null });
}

export async function usableVolume(store: Store, name: string): Promise<VolumeRecord> {
  const record = await store.volume(name);
  if (record?.state === "created") return record;
  if (!record) {
    throw failure("invalid_request", `The task's \`volumes\` name ${name}, and there is no such volume.`, {
      code: "volume_not_found",
      next: "Make it with `aloft volumes apply`. `aloft volumes ls` lists those that exist.",
    });
  }
  const state = record.state === "creating" ? "has not been made yet" : "is being deleted";
  throw failure("conflict", `Volume ${name} ${state}.`, { next: "See `aloft volumes ls --refresh`." });
}

/** The task, with each volume that it names as that is on record now. */
export async function bindVolumes(store: Store, task: Task): Promise<Task> {
  const volumes: VolumeMount[] = [];
  for (const mount of task.volumes) {
    if (mount.kind === "ephemeral") volumes.push(mount);
    else volumes.push({ ...mount, volume: (await usableVolume(store, mount.name)).volume });
  }
  return { ...task, volumes };
}

const boundIn = (mounts: VolumeMount[]) =>
  mounts.flatMap((mount) => (mount.kind === "existing" && mount.volume) || []);

/** What the task leaves open, its volumes decide. */
export function pinToVolumes(wanted: Resources, mounts: VolumeMount[] = []): Resources {
  const [volume] = boundIn(mounts);
  if (!volume || (wanted.cloud ?? volume.cloud) !== volume.cloud) return wanted;
  return { ...wanted, cloud: volume.cloud, region: wanted.region ?? volume.region };
}

/** `wanted` has been through `pinToVolumes`. */
export function whyOutOfReach(
  providers: Providers,
  wanted: Resources,
  mounts: VolumeMount[] = [],
): Failure | undefined {
  const far = boundIn(mounts).find(({ cloud, region }) => cloud !== wanted.cloud || region !== wanted.region);
  if (!far || !wanted.cloud) return undefined;
  const here = placeLabel(providers, { ...wanted, cloud: wanted.cloud });
  return {
    class: "infeasible",
    message: `Volume ${far.name} is on ${volumePlace(providers, far)}, so a task on ${here} cannot mount it.`,
    next: "A task runs where its volumes are. Leave `infra` out, and name volumes of one place only.",
  };
}

function isSameMount(first: VolumeMount, second: VolumeMount): boolean {
  const asWritten = (mount: VolumeMount) => ({ ...mount, volume: null });
  return isDeepStrictEqual(asWritten(first), asWritten(second));
}

/** A job must not write to a plain folder that it takes for a volume. */
export function assertMounted({ name, fleet }: ClusterRecord, task: Task): void {
  const mounted = fleet?.allocation.volumes ?? [];
  const lacking = task.volumes.filter((mount) => !mounted.some((other) => isSameMount(mount, other)));
  if (lacking.length === 0) return;
  const paths = lacking.map(({ destination }) => destination).join(", ");
  throw failure("infeasible", `Cluster ${name} does not have what the task's \`volumes\` put at ${paths}.`, {
    code: "resources_mismatch",
    next: "Volumes are mounted only when a cluster is made. Launch a new one with `aloft launch -c NEW_NAME`.",
  });
}
