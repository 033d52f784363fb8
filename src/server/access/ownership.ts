// Whose things a caller lists, and which they may change.
import { jobOfCluster } from "../../jobs/names.ts";
import { failure } from "../../protocol/failure.ts";
import { clusterNameOf, replicaOfCluster } from "../../serve/names.ts";
import { assertOwns, ownerOf } from "../../state/owners.ts";
import type { ClusterRecord, User } from "../../state/records.ts";
import { type Caller, forbidden, type Visit } from "../visit.ts";

export function assertOwnsCluster(caller: Caller, cluster: ClusterRecord): void {
  assertOwns(caller, `Cluster ${cluster.name}`, cluster.user);
}

export function assertAdmin({ role }: Caller, deed: string): void {
  if (role !== "admin") throw forbidden(`Only an admin may ${deed}.`, "Ask an admin.");
}

/** The owner that a list keeps to, or undefined for everyone. A viewer owns nothing, and so is shown all. */
export function listedOwner({ user, role }: Caller, allUsers: boolean | undefined): string | undefined {
  return allUsers || role === "viewer" ? undefined : ownerOf(user);
}

export function isListed(owner: string | undefined, user: User | undefined): boolean {
  return owner === undefined || owner === ownerOf(user);
}

/** A job or a service would take a cluster of that name for its own, and remove it. */
export async function assertNameIsNotReserved({ jobs, serving }: Visit, name: string): Promise<void> {
  const reserved = (forWhom: string) =>
    failure("conflict", `The name ${name} is kept for a cluster of ${forWhom}.`, {
      code: "name_reserved",
      next: "Use another name with `-c`.",
    });
  const replica = replicaOfCluster(name);
  const service = replica && serving.find(replica.service);
  if (service && clusterNameOf(service, replica.replica) === name) throw reserved(`service ${service.name}`);

  const id = jobOfCluster(name);
  const [stored] = id !== undefined && Number.isSafeInteger(id) ? await jobs.list({ ids: [id] }) : [];
  if (!stored || stored.isDone) return;
  const { tasks, leftovers } = stored.job;
  const berths = [...tasks.flatMap(({ attempt, standby }) => [attempt, standby]), ...leftovers];
  if (berths.some((berth) => berth?.cluster === name)) throw reserved(`managed job ${id}`);
}
