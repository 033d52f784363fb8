import type { Client } from "../../client/client.ts";
import type { Cluster, StatusReport } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import { connect, foreignServerWarnings } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { clusterLines } from "../output/clusters.ts";
import { someOf } from "../output/format.ts";
import { unfinishedJobs } from "../output/managed-jobs.ts";
import { dim, type Line } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";
import { refreshAliases } from "../refresh-aliases.ts";
import { findUpCluster, noMatch } from "../selection.ts";

interface StatusFlags {
  verbose?: boolean;
  refresh?: boolean;
  allUsers?: boolean;
  showManagedJobs?: boolean;
  showServices?: boolean;
  ip?: boolean;
  endpoints?: boolean;
  endpoint?: number;
}

export async function status(ui: Ui, names: string[], flags: StatusFlags): Promise<number> {
  ui.warn(foreignServerWarnings());
  const aloft = connect();
  if (flags.ip || flags.endpoints || flags.endpoint) return showAddress(ui, aloft, names, flags);

  const asking = aloft.status({
    names,
    all_users: flags.allUsers,
    refresh: flags.refresh,
    verbose: flags.verbose,
  });
  const report = await (flags.refresh ? ui.progress.during("Refreshing", asking) : asking);
  await refreshAliases(ui, aloft, names);
  ui.warn([...report.warnings, ...report.unmatched.map(noMatch)]);
  ui.report(report.clusters, () => {
    const infra =
      names.length === 0 ? [[dim("Enabled infra: "), report.enabled_infra.join(", ") || "-"], ""] : [];
    const running =
      names.length === 0 && flags.showManagedJobs !== false && unfinishedJobs(report.managed_jobs);
    const jobs = running ? ["", [dim("Managed jobs: "), running, dim(" (see `aloft jobs queue`)")]] : [];
    const others = [
      ...jobs,
      ...(names.length === 0 && flags.showServices !== false ? serviceLines(report) : []),
    ];
    if (report.clusters.length > 0) return [...infra, ...clusterLines(report.clusters, flags), ...others];
    return names.length === 0 ? [...infra, "No existing clusters.", ...others] : [];
  });
  return EXIT.success;
}

function serviceLines({ services }: StatusReport): Line[] {
  const listed = someOf(Object.entries(services).map(([name, state]) => `${name} is ${state}`));
  return listed ? ["", [dim("Services: "), listed, dim(" (see `aloft serve status`)")]] : [];
}

async function showAddress(ui: Ui, aloft: Client, [name, another]: string[], flags: StatusFlags) {
  if (name === undefined || another !== undefined) {
    throw usageError("--ip, --endpoint and --endpoints need the name of exactly one cluster.");
  }
  let cluster = await findUpCluster(ui, aloft, name);
  if (!flags.ip && Object.values(cluster.endpoints).includes(null)) {
    await aloft.status({ names: [cluster.name], refresh: true });
    cluster = await findUpCluster(ui, aloft, name);
  }
  if (flags.endpoints) {
    const entries = Object.entries(cluster.endpoints);
    if (entries.length === 0) ui.say(`Cluster ${cluster.name} has no open ports.`);
    ui.report(cluster.endpoints, () => entries.map(([port, address]) => `${port}: ${address ?? "-"}`));
  } else {
    const address = flags.endpoint ? endpointOf(cluster, flags.endpoint) : headIpOf(cluster);
    ui.report(address, () => [address]);
  }
  return EXIT.success;
}

function headIpOf({ name, head_ip }: Cluster): string {
  if (head_ip) return head_ip;
  throw failure("not_found", `Cluster ${name} has no address.`, { next: `Run \`aloft why ${name}\`.` });
}

function endpointOf({ name, endpoints }: Cluster, port: number): string {
  const address = endpoints[port];
  if (address) return address;
  if (address === null) {
    throw failure("not_found", `Port ${port} of cluster ${name} is open, but has no address yet.`, {
      next: "A load balancer can take a few minutes. If none comes, check that the cluster provides them.",
    });
  }
  throw failure("not_found", `Port ${port} is not open on cluster ${name}.`, {
    next: `Open it with \`aloft launch -c ${name} --ports ${port}\`.`,
  });
}
