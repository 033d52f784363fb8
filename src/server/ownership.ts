// Only a thing's owner or an admin changes it.
import type { ClusterRecord, User } from "../state/records.ts";
import { type Caller, forbidden } from "./visit.ts";

/** `what` begins a sentence, such as `Cluster dev`. */
export function assertOwns(caller: Caller, what: string, owner: User): void {
  if (caller.role === "admin" || (caller.role === "user" && owner.id === caller.user.id)) return;
  throw forbidden(`${what} belongs to ${owner.name}.`, `Ask ${owner.name} or an admin.`);
}

export function assertOwnsCluster(caller: Caller, cluster: ClusterRecord): void {
  assertOwns(caller, `Cluster ${cluster.name}`, cluster.user);
}

export function assertAdmin({ role }: Caller, deed: string): void {
  if (role !== "admin") throw forbidden(`Only an admin may ${deed}.`, "Ask an admin.");
}
