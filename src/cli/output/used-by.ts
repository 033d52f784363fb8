import { someOf } from "./format.ts";

const MAX_SHOWN = 3;

interface Used {
  usedby_clusters: string[];
  usedby_jobs: number[];
  usedby_services: string[];
  usedby_pods?: string[];
}

/** The USED_BY cell of a volume or a bucket. Pods are named only when nothing of Aloft's explains them. */
export function usedBy(used: Used, verbose: boolean): string {
  const own = [
    ...used.usedby_clusters,
    ...used.usedby_jobs.map((id) => `job ${id}`),
    ...used.usedby_services.map((name) => `service ${name}`),
  ];
  return someOf(own.length > 0 ? own : (used.usedby_pods ?? []), verbose ? Infinity : MAX_SHOWN);
}
