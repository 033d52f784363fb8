// Records, as the API shows them. Nothing here may carry a secret.
import { expandPorts, hostAndPort } from "../../base/ports.ts";
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import type { Cluster, RequestInfo } from "../../protocol/api.ts";
import { summarize } from "../../protocol/failure.ts";
import { hourlyCostOfMachines } from "../../protocol/offer.ts";
import type { Providers } from "../../providers/registry.ts";
import type { ClusterRecord, RequestRecord } from "../../state/records.ts";
import { acceleratorsOf, dollars } from "./offers.ts";

/** A range such as 1-65535 would otherwise make every `status` enormous. */
const MAX_LISTED_PORTS = 1024;

/** The first cause, then whatever has gone wrong since. */
export function reasonOf({ failure, problem }: ClusterRecord): string | null {
  const reasons = new Set([failure, problem].flatMap((cause) => (cause ? [summarize(cause)] : [])));
  return reasons.size > 0 ? [...reasons].join(" Since then: ") : null;
}

export async function clusterView(providers: Providers, cluster: ClusterRecord): Promise<Cluster> {
  const { fleet, autostop, step, status } = cluster;
  const offer = fleet?.allocation.offer;
  const nodes = fleet?.allocation.nodes ?? cluster.demand.numNodes;
  const machines = fleet?.machines ?? [];
  const provider = offer && providers.find(offer.cloud) ? await providers.get(offer.cloud) : undefined;
  const headIp =
    status === "STOPPED" ? null : (machines.find((machine) => machine.index === 0)?.externalIp ?? null);
  const reason = reasonOf(cluster);
  return {
    name: cluster.name,
    status,
    launched_at: Math.floor(cluster.launchedAt / 1000),
    status_updated_at: Math.floor(cluster.statusChangedAt / 1000),
    last_use: cluster.lastCommand,
    autostop: autostop?.idleMinutes ?? -1,
    to_down: autostop?.down ?? false,
    can_stop: offer?.canStop !== false && (provider?.capabilities.stop ?? false),
    owner: fleet?.account ?? null,
    metadata: {},
    cluster_hash: cluster.id,
    cluster_ever_up: cluster.everUp,
    user_hash: cluster.user.id,
    user_name: cluster.user.name,
    config_hash: cluster.setup?.hash ?? null,
    workspace: "default",
    last_creation_yaml: null,
    last_creation_command: cluster.creation.command,
    is_managed: cluster.managedJob !== undefined || cluster.service !== undefined,
    last_event: cluster.lastEvent,
    launch_status_reason: step?.message ?? null,
    step_started_at: step && step.startedAt / 1000,
    init_kind: status !== "INIT" ? null : step ? "launching" : "unhealthy",
    init_status_reason: status === "INIT" ? (step?.message ?? reason) : null,
    resources_str: offer ? resourcesLabel(offer, nodes, "short") : "-",
    resources_str_full: offer ? resourcesLabel(offer, nodes, "full") : "-",
    nodes,
    cloud: offer ? providers.displayName(offer.cloud) : null,
    region: offer?.region ?? null,
    zone: offer?.zone ?? null,
    infra: offer ? placeLabel(providers, offer) : null,
    cpus: offer?.cpus?.toString() ?? null,
    memory: offer?.memoryGb?.toString() ?? null,
    accelerators: offer ? acceleratorsOf(offer) : null,
    labels: fleet?.allocation.labels ?? {},
    cluster_name_on_cloud: fleet?.allocation.nameOnCloud ?? null,
    node_names: machines.map((machine) => machine.id).join(",") || null,
    priority: 0,
    priority_class: null,
    links: {},
    hourly_cost: offer ? dollars(hourlyCostOfMachines(offer, nodes)) : null,
    head_ip: headIp,
    endpoints: headIp ? (cluster.endpoints ?? endpointsOf(headIp, cluster.ports)) : {},
    node_info: machines.map((machine) => ({
      id: machine.id,
      ip: machine.internalIp,
      pid: provider?.agentPid?.(machine),
    })),
    failure_reason: reason,
    failure: cluster.failure ?? cluster.problem,
  };
}

function endpointsOf(ip: string, ranges: string[]): Record<string, string> {
  return Object.fromEntries(
    expandPorts(ranges, MAX_LISTED_PORTS).map((port) => [port, hostAndPort(ip, port)]),
  );
}

export function requestView(request: RequestRecord): RequestInfo {
  return {
    request_id: request.id,
    name: `sky.${request.kind}`,
    user_id: request.user.id,
    user_name: request.user.name,
    status: request.status,
    created_at: request.createdAt / 1000,
    finished_at: request.finishedAt && request.finishedAt / 1000,
    cluster_name: request.clusterName,
    job_id: request.jobId,
    failure_reason: request.failure && summarize(request.failure),
    failure: request.failure,
  };
}
