// Finding the clusters and jobs that a command names.
import type { Client } from "../client/client.ts";
import type { Cluster, StatusReport } from "../protocol/api.ts";
import { AloftError, type Failure } from "../protocol/failure.ts";
import { usageError } from "./exit-codes.ts";
import type { Ui } from "./output/ui.ts";

export const isPattern = (name: string) => /[*?[]/.test(name);

export function clusterNotFound(name: string): Failure {
  const message = `There is no cluster named ${name}.`;
  return { class: "not_found", code: "cluster_not_found", message, next: "Run `aloft status`." };
}

export function noMatch(name: string): string {
  return isPattern(name) ? `No cluster matches ${name}.` : clusterNotFound(name).message;
}

/** No names means all of the user's clusters. */
export async function findClusters(
  ui: Ui,
  aloft: Client,
  names: string[],
  { allUsers }: { allUsers?: boolean } = {},
): Promise<StatusReport> {
  // An empty word, as from an unset shell variable, must never come to mean "all".
  if (names.includes("")) throw usageError("The name of a cluster cannot be empty.");
  const report = await aloft.status({ names, all_users: allUsers });
  ui.warn(report.warnings);
  return report;
}

export async function findUpCluster(ui: Ui, aloft: Client, name: string): Promise<Cluster> {
  const [cluster, another] = (await findClusters(ui, aloft, [name])).clusters;
  if (!cluster) throw new AloftError(clusterNotFound(name));
  if (another) throw usageError(`${name} matches several clusters.`, "Name one of them.");
  if (cluster.status === "UP") return cluster;
  throw new AloftError({
    class: "conflict",
    message: `Cluster ${cluster.name} is ${cluster.status}, not UP.`,
    detail: cluster.failure_reason ?? undefined,
    next: `Run \`aloft ${cluster.status === "STOPPED" ? "start" : "why"} ${cluster.name}\`.`,
  });
}

export function parseJobIds(words: string[], listing = "queue"): number[] {
  const bad = words.find((word) => !/^\d{1,15}$/.test(word));
  if (bad === undefined) return [...new Set(words.map(Number))];
  throw usageError(`${JSON.stringify(bad)} is not the id of a job.`, `\`aloft ${listing}\` lists the ids.`);
}
