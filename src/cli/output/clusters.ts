import { duration } from "../../base/times.ts";
import type { Cluster } from "../../protocol/api.ts";
import { ago, nowSeconds, showsUsers, statusSpan } from "./format.ts";
import { table } from "./table.ts";
import { bold, dim, type Line } from "./text.ts";

/** The table of `status`, and under it what is going on with each cluster that is not at rest. */
export function clusterLines(
  clusters: Cluster[],
  { verbose = false, allUsers = false }: { verbose?: boolean; allUsers?: boolean },
  now = nowSeconds(),
): Line[] {
  const hasWorkspaces = clusters.some(({ workspace }) => workspace !== clusters[0]?.workspace);
  const rows = table(clusters, [
    ["NAME", (cluster) => cluster.name],
    ["USER", (cluster) => cluster.user_name, showsUsers(clusters, allUsers)],
    ["USER_ID", (cluster) => cluster.user_hash, allUsers && verbose],
    ["WORKSPACE", (cluster) => cluster.workspace, verbose || hasWorkspaces],
    ["INFRA", (cluster) => cluster.infra],
    ["RESOURCES", (cluster) => (verbose ? cluster.resources_str_full : cluster.resources_str)],
    ["STATUS", (cluster) => statusSpan(cluster.status)],
    ["AUTOSTOP", autostopCell],
    ["LAUNCHED", (cluster) => ago(cluster.launched_at, now)],
    ["HEAD_IP", (cluster) => cluster.head_ip, verbose],
    ["COMMAND", (cluster) => cluster.last_use, verbose],
    ["LAST_EVENT", (cluster) => cluster.last_event, verbose],
  ]);
  const remarks = clusters.flatMap((cluster) => remarksOn(cluster, now));
  return remarks.length > 0 ? [...rows, "", ...remarks] : rows;
}

function autostopCell({ autostop: minutes, to_down }: Cluster): string | null {
  if (minutes < 0) return null;
  const time = minutes > 0 && minutes % 60 === 0 ? `${minutes / 60}h` : `${minutes}m`;
  return to_down ? `${time} (down)` : time;
}

function remarksOn(cluster: Cluster, now: number): Line[] {
  const { name, launch_status_reason: step, step_started_at, status_updated_at } = cluster;
  const reason = cluster.failure_reason ?? cluster.init_status_reason;
  const lines: Line[] = [];
  if (step) {
    const age = duration(now - (step_started_at ?? status_updated_at));
    lines.push([bold(`${name}: `), step, dim(` (for ${age})`)]);
  }
  if (reason && reason !== step) {
    lines.push([bold(`${name}: `), reason, dim(` (${ago(status_updated_at, now)})`)]);
    lines.push(dim(`  ${cluster.failure?.next ?? `Run \`aloft why ${name}\`.`}`));
  }
  return lines;
}
