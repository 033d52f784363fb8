// Services as the API shows them. Nothing of a version's task gets through here but its shape.
import { existsSync } from "node:fs";
import { hostAndPort } from "../../base/ports.ts";
import { duration } from "../../base/times.ts";
import { plural } from "../../base/words.ts";
import { placeLabel, resourcesLabel } from "../../clusters/labels.ts";
import { type Failure, summarize } from "../../protocol/failure.ts";
import type {
  ReplicaInfo,
  ReplicaStatus,
  ServiceExplanation,
  ServiceInfo,
  ServiceStatus,
} from "../../protocol/services.ts";
import { hasFailed } from "../../serve/changes.ts";
import { timelineOf } from "../../serve/names.ts";
import { noSuchService } from "../../serve/serving.ts";
import { isMember, isServing, latestOf, provenOf, scaledVersions } from "../../serve/standing.ts";
import type { Replica, ServiceRecord, ServiceVersion } from "../../state/service-records.ts";
import { formatQuantity } from "../../task/summary.ts";
import type { Parts } from "../parts.ts";
import type { Visit } from "../visit.ts";

const LOOPBACK_FOR: Record<string, string> = { "0.0.0.0": "127.0.0.1", "::": "::1" };
const reasonOf = (failure: Failure | null) => ({ failure, failure_reason: failure && summarize(failure) });
const isStuck = ({ stage, problem }: Replica) => stage === "removing" && problem !== null;

/** A balancer that listens on every address is named as the caller named the server, whose machine it shares. */
export function endpointOf(service: ServiceRecord, reachedAs?: string): string | null {
  const { port } = service.balancer;
  if (port === null || service.shutdown) return null;
  const { rules, tls } = latestOf(service);
  const { host } = rules.listen;
  const loopback = LOOPBACK_FOR[host];
  return `${tls ? "https" : "http"}://${hostAndPort(loopback ? (reachedAs ?? loopback) : host, port)}`;
}

function replicaStatus(replica: Replica): ReplicaStatus {
  if (isStuck(replica)) return "FAILED_CLEANUP";
  if (!isMember(replica)) return replica.ending?.status ?? "SHUTTING_DOWN";
  if (replica.stage !== "running") return replica.stage === "pending" ? "PENDING" : "PROVISIONING";
  if (isServing(replica)) return "READY";
  return replica.firstReadyAt === null ? "STARTING" : "NOT_READY";
}

export function serviceStatus(service: ServiceRecord): ServiceStatus {
  const { shutdown, balancer, replicas } = service;
  if (shutdown) return balancer.problem || replicas.some(isStuck) ? "FAILED_CLEANUP" : "SHUTTING_DOWN";
  if (balancer.problem) return "CONTROLLER_FAILED";
  if (balancer.port === null) return "CONTROLLER_INIT";
  if (replicas.some(isServing)) return "READY";
  const { halt, scale } = provenOf(service) ?? latestOf(service);
  if (halt) return "FAILED";
  if (replicas.some(isMember)) return "REPLICA_INIT";
  if (scale.target === 0) return "NO_REPLICA";
  return replicas.some(hasFailed) ? "FAILED" : "REPLICA_INIT";
}

/** What most needs its owner. */
function troubleOf(service: ServiceRecord): Failure | null {
  const { balancer, replicas, shutdown } = service;
  const urgent = replicas.find(isStuck)?.problem ?? balancer.problem;
  if (urgent || shutdown) return urgent;
  const lastFailure =
    serviceStatus(service) === "FAILED" ? replicas.findLast(hasFailed)?.ending?.cause : null;
  return latestOf(service).halt ?? replicas.find(({ problem }) => problem)?.problem ?? lastFailure ?? null;
}

function replicaView(
  { world, serviceFolders }: Parts,
  service: ServiceRecord,
  replica: Replica,
): ReplicaInfo {
  const { id, stage, machines, health, problem, ending } = replica;
  const status = replicaStatus(replica);
  const probing: Failure | null =
    status === "NOT_READY" ? { class: "task", message: health?.reason ?? "Its probe fails." } : null;
  const isLive = stage === "running" || stage === "draining";
  const isKept = ending !== null && existsSync(serviceFolders.logPath(service.id, id));
  return {
    replica_id: id,
    name: replica.cluster,
    version: replica.version,
    status,
    endpoint: isLive && machines ? `http://${hostAndPort(machines.address, machines.port)}` : null,
    launched_at: replica.createdAt / 1000,
    infra: machines && placeLabel(world.providers, machines.offer),
    resources_str: machines && resourcesLabel(machines.offer, machines.nodes, "short"),
    resources_str_full: machines && resourcesLabel(machines.offer, machines.nodes, "full"),
    is_spot: replica.market === "spot",
    log: isKept ? "kept" : isLive ? "cluster" : null,
    ...reasonOf(problem ?? ending?.cause ?? probing),
  };
}

function policyOf({ rules }: ServiceVersion): string {
  const { minReplicas, maxReplicas, targetQps, targetConcurrency, overprovision } = rules;
  const extra = overprovision > 0 ? `, and ${overprovision} more` : "";
  if (minReplicas === maxReplicas) return `Fixed ${plural(minReplicas, "replica")}${extra}`;
  const aims = [
    targetQps && (typeof targetQps === "number" ? `${targetQps} QPS` : "QPS by GPU"),
    targetConcurrency && `${targetConcurrency} in flight`,
  ];
  return `Autoscaling from ${minReplicas} to ${maxReplicas} (${aims.filter(Boolean).join(", ")} each)${extra}`;
}

function requestedResources({ task }: ServiceVersion): string {
  const shapes = task.resources.map(({ accelerator, cpus, useSpot }) => {
    const shape = accelerator
      ? `${accelerator.name}:${accelerator.count}`
      : `CPU:${cpus ? formatQuantity(cpus) : "1+"}`;
    return `${task.numNodes}x[${shape}]${useSpot ? "[Spot]" : ""}`;
  });
  return [...new Set(shapes)].join(", ");
}

export function serviceView(visit: Visit, service: ServiceRecord): ServiceInfo {
  const latest = latestOf(service);
  const inForce = (latest.halt && provenOf(service)) || latest;
  return {
    name: service.name,
    status: serviceStatus(service),
    user_hash: service.user.id,
    user_name: service.user.name,
    version: latest.number,
    active_versions: [...new Set(service.replicas.filter(isServing).map(({ version }) => version))].sort(
      (a, b) => a - b,
    ),
    uptime: service.firstReadyAt === null ? null : service.firstReadyAt / 1000,
    endpoint: endpointOf(service, visit.reachedAs),
    load_balancer_port: service.balancer.port,
    tls_encrypted: latest.tls !== null,
    policy: policyOf(inForce),
    load_balancing_policy: latest.rules.loadBalancing,
    requested_resources_str: requestedResources(inForce),
    target_num_replicas: service.shutdown ? 0 : inForce.scale.target + inForce.rules.overprovision,
    replica_info: service.replicas.map((replica) => replicaView(visit, service, replica)),
    ...reasonOf(troubleOf(service)),
  };
}

async function waitOf({ world }: Parts, replica: Replica): Promise<string | null> {
  const { stage, health, retryAt, cluster } = replica;
  if (stage === "gone" || isServing(replica)) return null;
  if (stage === "draining") return "its last requests to end";
  if (stage === "running") return `its probe to pass${health?.reason ? ` (${health.reason})` : ""}`;
  if (stage === "pending")
    return `another try, in ${duration(Math.max(0, retryAt - world.clock.now()) / 1000)}`;
  const step = (await world.store.cluster(cluster))?.step?.message;
  return `its machines${stage === "removing" ? " to go" : ""}${step ? ` (${step})` : ""}`;
}

async function waitsOf(parts: Parts, service: ServiceRecord): Promise<string[]> {
  const waits: string[] = [];
  for (const replica of service.replicas) {
    const wait = await waitOf(parts, replica);
    if (wait) waits.push(`replica ${replica.id}: ${wait}`);
  }
  if (service.shutdown) return waits;
  const now = parts.world.clock.now();
  for (const { number, halt, backoff, rules } of scaledVersions(service)) {
    if (halt) continue;
    if (backoff.until > now)
      waits.push(`${duration((backoff.until - now) / 1000)} to pass before version ${number} launches again`);
    if (service.provenVersion !== null && number !== service.provenVersion)
      waits.push(`the replicas of version ${number} to stay ready for ${duration(rules.minReadySeconds)}`);
  }
  return waits;
}

/** Works for a service that is gone, too. */
export async function explainService(parts: Parts, name: string): Promise<ServiceExplanation> {
  const events = await parts.world.store.timeline(timelineOf(name));
  const service = parts.serving.find(name);
  if (!service && events.length === 0) throw noSuchService(name);
  const failure = service ? troubleOf(service) : null;
  return {
    name,
    status: service ? serviceStatus(service) : "TERMINATED",
    waiting_for: (service && (await waitsOf(parts, service)).join("; ")) || null,
    ...reasonOf(failure),
    next: failure?.next ?? null,
    events,
  };
}
