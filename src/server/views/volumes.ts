// Volumes as the API shows them: the record, with what the provider says now.
import { Limiter } from "../../base/async.ts";
import { volumePlace } from "../../clusters/task-volumes.ts";
import { AloftError, type Failure, summarize } from "../../protocol/failure.ts";
import type { VolumeInfo } from "../../protocol/volumes.ts";
import type { Dependents } from "../../state/dependents.ts";
import type { VolumeRecord } from "../../state/records.ts";
import type { Parts } from "../parts.ts";

const LOOKS_AT_ONCE = 16;

export interface Listed extends Omit<VolumeRecord, "config"> {
  /** Whose it is, if it is ephemeral. */
  owners?: Dependents;
}

export async function listVolumes({ world: { store, providers } }: Parts): Promise<Listed[]> {
  const listed: Listed[] = await store.volumes();
  for (const { name, managedJob, fleet, user, createdAt, creation } of await store.clusters()) {
    if (!fleet?.allocation.volumes) continue;
    const driver = (await providers.get(fleet.allocation.offer.cloud)).volumes;
    const owners =
      managedJob === undefined ? { clusters: [name], jobs: [] } : { clusters: [], jobs: [managedJob] };
    const history = { createdAt, attachedAt: createdAt, lastCommand: creation.command };
    for (const volume of (await driver?.ephemeralOf(fleet.allocation)) ?? []) {
      listed.push({ volume, user, owners, state: "created", problem: null, ...history });
    }
  }
  return listed;
}

export async function volumeViews(parts: Parts, listed: Listed[]): Promise<VolumeInfo[]> {
  const usersOf = await parts.volumes.users();
  const looks = new Limiter(LOOKS_AT_ONCE);
  return Promise.all(
    listed.map((entry) => looks.run(() => viewOf(parts, entry, entry.owners ?? usersOf(entry.volume.name)))),
  );
}

async function viewOf({ volumes, world }: Parts, entry: Listed, users: Dependents): Promise<VolumeInfo> {
  const { volume, user, state, attachedAt } = entry;
  const seen = await volumes.inspect(volume).catch((error) => {
    if (!(error instanceof AloftError)) throw error;
    return { problem: error.failure, users: null };
  });
  const problem = state === "created" ? seen.problem : unsettled(entry);
  // A deletion that was turned down leaves the volume usable, and whoever did not wait for it must hear why.
  const failure = problem ?? entry.problem;
  const isUsed =
    users.clusters.length + users.jobs.length + (users.services?.length ?? 0) + (seen.users?.length ?? 0) > 0;
  return {
    id: volume.id,
    name: volume.name,
    type: volume.type,
    cloud: world.providers.displayName(volume.cloud),
    region: volume.region,
    zone: null,
    infra: volumePlace(world.providers, volume),
    size: volume.sizeGb === null ? null : `${volume.sizeGb}`,
    config: volume.config,
    labels: volume.labels,
    name_on_cloud: volume.nameOnCloud,
    user_hash: user.id,
    user_name: user.name,
    workspace: "default",
    launched_at: entry.createdAt / 1000,
    last_attached_at: attachedAt && attachedAt / 1000,
    last_use: entry.lastCommand,
    status: problem ? "NOT_READY" : isUsed ? "IN_USE" : "READY",
    usedby_clusters: users.clusters,
    usedby_jobs: users.jobs,
    usedby_services: users.services ?? [],
    usedby_pods: seen.users ?? [],
    usedby_fetch_failed: seen.users === null,
    is_ephemeral: entry.owners !== undefined,
    use_existing: volume.useExisting,
    deletes_data: volume.deletesData,
    error_message: failure && summarize(failure),
    failure,
  };
}

function unsettled({ volume, state, problem }: Listed): Failure {
  const message = `Volume ${volume.name} is being ${state === "creating" ? "made" : "deleted"}.`;
  if (!problem) return { class: "conflict", message };
  return { ...problem, message: `${message} The last try failed: ${problem.message}` };
}
