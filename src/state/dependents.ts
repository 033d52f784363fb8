// Which of this installation's clusters, managed jobs and services use each volume or bucket, or are yet to.
import { failure } from "../protocol/failure.ts";
import { isFinal } from "../protocol/managed-jobs.ts";
import type { JobSpec } from "./job-records.ts";
import { type JobStore, statusOf } from "./job-store.ts";
import type { ClusterRecord, Work } from "./records.ts";
import type { Store } from "./store.ts";

export interface Dependents {
  clusters: string[];
  jobs: number[];
  services?: string[];
}

/** The names of what each uses. */
export interface Uses {
  ofWork(work: Work): string[];
  ofCluster(cluster: ClusterRecord): string[];
}

/** A job becomes a request, and a request a cluster. They are read in that order, so none slips between reads. */
export async function findDependents(
  store: Store,
  jobStore: JobStore,
  uses: Uses,
): Promise<(name: string) => Dependents> {
  const found = new Map<string, Set<string | number>>();
  function note(user: string | number, names: string[]): void {
    for (const name of names) found.set(name, (found.get(name) ?? new Set()).add(user));
  }

  const services = await store.services();
  const specs = new Map<string, JobSpec | undefined>();
  for (const { job } of await jobStore.notDone()) {
    if (isFinal(statusOf(job))) continue;
    if (!specs.has(job.specId)) specs.set(job.specId, await jobStore.spec(job.specId));
    for (const [index, { status }] of job.tasks.entries()) {
      const work = specs.get(job.specId)?.tasks[index];
      if (work && !isFinal(status)) note(job.id, uses.ofWork(work));
    }
  }
  for (const { clusterName, order } of await store.unfinishedRequests()) {
    if (order?.kind === "launch" && !order.managed?.service)
      note(order.managed?.job ?? clusterName, uses.ofWork(order));
  }
  for (const cluster of await store.clusters())
    if (!cluster.service) note(cluster.managedJob ?? cluster.name, uses.ofCluster(cluster));

  return (name) => {
    const users = [...(found.get(name) ?? [])];
    return {
      clusters: users.filter((user) => typeof user === "string"),
      jobs: users.filter((user) => typeof user === "number"),
      // A version stays on record for as long as it has replicas.
      services: services
        .filter(({ versions }) => versions.some((version) => uses.ofWork(version).includes(name)))
        .map((service) => service.name),
    };
  };
}

/** Throws if there are any. `what` begins a sentence. */
export function assertUnused(
  what: string,
  code: string,
  { clusters, jobs, services = [] }: Dependents,
): void {
  const users = [
    ...clusters.map((cluster) => `cluster ${cluster}`),
    ...jobs.map((id) => `managed job ${id}`),
    ...services.map((service) => `service ${service}`),
  ];
  if (users.length === 0) return;
  const commands = [
    ...(clusters.length > 0 ? [`\`aloft down ${clusters.join(" ")}\``] : []),
    ...(jobs.length > 0 ? [`\`aloft jobs cancel ${jobs.join(" ")}\``] : []),
    ...(services.length > 0 ? [`\`aloft serve down ${services.join(" ")}\``] : []),
  ];
  throw failure("conflict", `${what} is in use by ${users.join(", ")}.`, {
    code,
    next: `Wait until it is free, or run ${commands.join(" and ")}.`,
  });
}
