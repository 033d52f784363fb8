// What the server counts as it goes, and what it looks up when it is scraped. No label holds a user's text.
import { BUILD } from "../../base/build.ts";
import { FAILURE_CLASSES } from "../../protocol/failure.ts";
import { MANAGED_JOB_STATUSES } from "../../protocol/managed-jobs.ts";
import type { ClusterStatus } from "../../protocol/statuses.ts";
import type { Change } from "../../state/store.ts";
import type { Parts } from "../parts.ts";
import { serviceStatus } from "../views/services.ts";
import { Counter, gauge, Histogram, type Labels } from "./prometheus.ts";

const CLUSTER_STATUSES: ClusterStatus[] = ["INIT", "UP", "AUTOSTOPPING", "STOPPED", "TERMINATING"];

export const requests = new Counter("aloft_http_requests_total", "API requests, by route and HTTP status.");
export const latency = new Histogram(
  "aloft_http_request_duration_seconds",
  "How long API requests took, streams apart.",
  [0.005, 0.025, 0.1, 0.5, 2.5, 10],
);
export const recoveries = new Counter("aloft_job_recoveries_total", "Managed jobs that were begun again.", [
  {},
]);
const launches = new Counter(
  "aloft_launches_total",
  "Launches that have ended, those of managed jobs and replicas included.",
  ["SUCCEEDED", "FAILED", "CANCELLED"].map((status) => ({ status })),
);
const failures = new Counter(
  "aloft_failures_total",
  "Failures on clusters' timelines, each place that failed to launch included.",
  FAILURE_CLASSES.map((name) => ({ class: name })),
);

export function countChange({ request, event }: Change): void {
  if (request?.kind === "launch" && request.finishedAt !== null) launches.add({ status: request.status });
  if (event?.failure) failures.add({ class: event.failure.class });
}

export async function renderMetrics({ world, jobs, serving, replica }: Parts): Promise<string> {
  const clusters = await world.store.clusters();
  const jobCounts = await jobs.count({});
  const dollars = clusters.reduce((sum, { usage }) => sum + (usage.running?.hourlyCost ?? 0), 0);
  const clusterStatuses = clusters.map(({ status }) => status);
  const startedAt = Math.round(performance.timeOrigin / 1000);
  return [
    ...[requests, latency, launches, failures, recoveries].map((metric) => metric.render()),
    gauge("aloft_clusters", "Clusters, by status.", byStatus(clusterStatuses, CLUSTER_STATUSES)),
    gauge(
      "aloft_managed_jobs",
      "Managed jobs, by status.",
      MANAGED_JOB_STATUSES.map((status) => [{ status }, jobCounts[status] ?? 0]),
    ),
    gauge("aloft_services", "Services, by status.", byStatus(serving.list().map(serviceStatus), ["READY"])),
    gauge("aloft_hourly_cost_dollars", "What the running machines cost an hour, at list prices.", dollars),
    gauge("aloft_server_info", "The build and the role of the server that answered.", [
      [{ version: BUILD.version, commit: BUILD.id, role: replica?.role ?? "single" }, 1],
    ]),
    replica?.epoch ? gauge("aloft_lease_epoch", "How often the lease has been taken.", replica.epoch) : "",
    gauge("process_resident_memory_bytes", "The server's memory.", process.memoryUsage.rss()),
    gauge("process_start_time_seconds", "When the server started, in Unix time.", startedAt),
  ].join("");
}

function byStatus(statuses: string[], alwaysShown: string[]): [Labels, number][] {
  const counts = new Map(alwaysShown.map((status) => [status, 0]));
  for (const status of statuses) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].map(([status, count]) => [{ status }, count]);
}
