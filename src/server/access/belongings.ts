import { isFinal } from "../../protocol/managed-jobs.ts";
import { statusOf } from "../../state/job-store.ts";
import type { Parts } from "../parts.ts";

/** What a user owns that runs, is about to, or holds data, such as `cluster dev`. */
export async function belongingsOf({ world: { store }, jobStore }: Parts, id: string): Promise<string[]> {
  const found = new Set<string>();
  for (const { job } of await jobStore.notDone()) {
    if (job.user.id === id && !isFinal(statusOf(job))) found.add(`managed job ${job.id}`);
  }
  for (const { user, clusterName, order } of await store.unfinishedRequests()) {
    if (user.id === id && order?.kind === "launch" && !order.managed) found.add(`cluster ${clusterName}`);
  }
  for (const { user, name, managedJob, service } of await store.clusters()) {
    if (user.id !== id || service) continue;
    found.add(managedJob === undefined ? `cluster ${name}` : `managed job ${managedJob}`);
  }
  for (const { user, name } of await store.services()) if (user.id === id) found.add(`service ${name}`);
  for (const { user, volume } of await store.volumes()) {
    if (user.id === id) found.add(`volume ${volume.name}`);
  }
  return [...found];
}
