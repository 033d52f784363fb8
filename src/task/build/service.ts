import type { Field } from "../document/field.ts";
import { toPortRange } from "../schema/quantities.ts";
import type { PoolFields, ServiceFields } from "../schema/service.ts";
import type { Pool, ReadinessProbe, Resources, Service, Task } from "../types.ts";
import { localPath, type PathBase } from "./mounts.ts";

const DEFAULT_UPSCALE_SECONDS = 300;
const DEFAULT_DOWNSCALE_SECONDS = 1200;

export function buildService(
  fields: ServiceFields,
  at: Field,
  resources: Resources[],
  base: PathBase,
): Service {
  checkScaling(fields, at);
  const { replica_policy: policy, load_balancer: balancer, tls } = fields;
  const minReplicas = policy?.min_replicas ?? fields.replicas ?? 1;
  return {
    probe: toProbe(fields.readiness_probe ?? "/"),
    minReplicas,
    maxReplicas: policy?.max_replicas ?? minReplicas,
    targetQps: policy?.target_qps_per_replica ?? null,
    targetConcurrency: policy?.target_concurrency_per_replica ?? null,
    minReadySeconds: fields.min_ready_seconds ?? 60,
    upscaleDelaySeconds: policy?.upscale_delay_seconds ?? DEFAULT_UPSCALE_SECONDS,
    downscaleDelaySeconds: policy?.downscale_delay_seconds ?? DEFAULT_DOWNSCALE_SECONDS,
    overprovision: policy?.num_overprovision ?? 0,
    onDemandBaseReplicas: policy?.base_ondemand_fallback_replicas ?? 0,
    onDemandFallback: policy?.dynamic_ondemand_fallback ?? false,
    fallbackHoldSeconds: policy?.fallback_hold_seconds ?? 0,
    spotPlacer: policy?.spot_placer ?? null,
    port: fields.ports ?? solePort(resources),
    loadBalancing: fields.load_balancing_policy ?? "least_load",
    streamTimeoutSeconds: balancer?.stream_timeout_seconds ?? 120,
    listen: { host: balancer?.host ?? "127.0.0.1", port: balancer?.port ?? null },
    tokenSecret: balancer?.token_secret ?? null,
    holdSeconds: balancer?.hold_seconds ?? 120,
    drainSeconds: balancer?.drain_seconds ?? 120,
    tls: tls ? { keyFile: localPath(tls.keyfile, base), certFile: localPath(tls.certfile, base) } : null,
  };
}

function toProbe(typed: NonNullable<ServiceFields["readiness_probe"]>): ReadinessProbe {
  const fields = typeof typed === "string" ? { path: typed } : typed;
  const { post_data: postData = null } = fields;
  return {
    path: fields.path,
    initialDelaySeconds: fields.initial_delay_seconds ?? 1200,
    timeoutSeconds: fields.timeout_seconds ?? 15,
    intervalSeconds: fields.endpoint_probe_interval_seconds ?? 10,
    failureToleranceSeconds: fields.consecutive_failure_threshold_timeout ?? 180,
    postData: postData === null || typeof postData === "string" ? postData : JSON.stringify(postData),
    headers: fields.headers ?? {},
  };
}

function solePort(resources: Resources[]): number | null {
  const [port, ...others] = new Set(resources.flatMap(({ ports }) => ports));
  return port === undefined || others.length > 0 || port.includes("-") ? null : Number(port);
}

function checkScaling(fields: ServiceFields, at: Field): void {
  const policyAt = at.get("replica_policy");
  const qpsAt = policyAt.get("target_qps_per_replica");
  const { min_replicas: min = 0, max_replicas: max = min } = fields.replica_policy ?? {};
  at.forbidTogether("replicas", "replica_policy");
  policyAt.requireWith("target_qps_per_replica", "max_replicas");
  policyAt.requireWith("target_concurrency_per_replica", "max_replicas");
  if (fields.replica_policy?.fallback_hold_seconds && !fields.replica_policy.dynamic_ondemand_fallback)
    policyAt.get("fallback_hold_seconds").error("This needs dynamic_ondemand_fallback: true.");
  if (max < min) policyAt.get("max_replicas").reject(`at least min_replicas, which is ${min}`);
  if (max > min && !qpsAt.isSet && !policyAt.get("target_concurrency_per_replica").isSet) {
    qpsAt.error(
      "This is required when min_replicas and max_replicas differ. Give the requests a second to aim for, or target_concurrency_per_replica.",
    );
  }
  const balancingAt = at.get("load_balancing_policy");
  const isByGpu = qpsAt.node?.kind === "map";
  const isAware = fields.load_balancing_policy === "instance_aware_least_load";
  if (isByGpu && !isAware)
    qpsAt.error("A rate for each GPU needs load_balancing_policy: instance_aware_least_load.");
  if (isAware && !isByGpu)
    balancingAt.error("This policy needs target_qps_per_replica as a map from GPU to rate.");
}

export function buildPool(fields: PoolFields, at: Field): Pool {
  if (!at.get("workers").isSet && !at.get("max_workers").isSet)
    at.error("Give workers, or max_workers to autoscale.");
  for (const key of [
    "min_workers",
    "queue_length_threshold",
    "upscale_delay_seconds",
    "downscale_delay_seconds",
  ]) {
    at.requireWith(key, "max_workers");
  }
  const minWorkers = fields.min_workers ?? fields.workers ?? 1;
  const maxWorkers = fields.max_workers ?? minWorkers;
  if (maxWorkers < minWorkers) at.get("max_workers").reject(`at least the minimum, which is ${minWorkers}`);
  return {
    minWorkers,
    maxWorkers,
    queueLengthThreshold: fields.queue_length_threshold ?? 1,
    upscaleDelaySeconds: fields.upscale_delay_seconds ?? DEFAULT_UPSCALE_SECONDS,
    downscaleDelaySeconds: fields.downscale_delay_seconds ?? DEFAULT_DOWNSCALE_SECONDS,
  };
}

/** Why a valid task could not run as its service or pool. A plain launch ignores both sections. */
export function obstaclesToServing(task: Task): string[] {
  const { service, pool, resources } = task;
  if (!service && !pool) return [];
  const spotCount = resources.filter(({ useSpot }) => useSpot).length;
  const usesFallback =
    service && (service.onDemandBaseReplicas > 0 || service.onDemandFallback || service.spotPlacer);
  const rules: [isBroken: unknown, message: string][] = [
    [task.jobRecovery, "It cannot be used with resources.job_recovery."],
    [spotCount > 0 && spotCount < resources.length, "Its alternatives must be all spot or all on-demand."],
    [usesFallback && spotCount === 0, "An on-demand fallback or a spot placer needs use_spot: true."],
    [service?.port === null, "It needs exactly one port in resources.ports, or service.ports to choose one."],
    [
      service?.port && !resources.every((candidate) => opensPort(candidate, service.port ?? 0)),
      "Its port must be among resources.ports, in every alternative.",
    ],
    [
      service?.tokenSecret && !Object.hasOwn(task.secrets, service.tokenSecret),
      "Its load_balancer.token_secret must be the name of one of its secrets, not the token itself.",
    ],
    [pool && resources.some(({ ports }) => ports.length > 0), "A pool cannot open ports."],
    [pool && task.ordered, "A pool cannot have ordered resources. Use any_of."],
  ];
  return rules.filter(([isBroken]) => isBroken).map(([, message]) => message);
}

function opensPort({ ports }: Resources, port: number): boolean {
  return ports.map(toPortRange).some(({ first, last }) => first <= port && port <= last);
}
