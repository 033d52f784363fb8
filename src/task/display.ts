// A task written back out in the file format, for people to read.
import { stringify } from "yaml";
import { REDACTED, redactorFor } from "./redact.ts";
import { SUBSTITUTED_SECTIONS } from "./schema/task.ts";
import { formatQuantity } from "./summary.ts";
import type {
  Deadline,
  DiskSettings,
  Image,
  Pool,
  Resources,
  Service,
  StorageMount,
  Task,
  VolumeMount,
} from "./types.ts";

/** Outside the sections that take variables, a shorter match is a coincidence. */
const MIN_RECOGNISABLE_LENGTH = 6;

type Fields = Record<string, unknown>;

/** The task as YAML, after flags and substitution, with no secret's value in it. */
export function redactedYaml(task: Task): string {
  const hideAll = redactorFor(task);
  const hideLong = redactorFor(task, MIN_RECOGNISABLE_LENGTH);
  const sections = Object.entries(toDocument(task, hideAll)).map(([key, value]) => [
    key,
    key === "secrets" ? value : mapText(value, SUBSTITUTED_SECTIONS.includes(key) ? hideAll : hideLong),
  ]);
  return stringify(Object.fromEntries(sections), {
    version: "1.1",
    lineWidth: 0,
    aliasDuplicateObjects: false,
  });
}

function mapText(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((item) => mapText(item, change));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapText(item, change)]));
}

/** Leaves out what is not set. */
function compact(fields: Fields): Fields {
  const isEmpty = (value: unknown) =>
    value === null || value === undefined || (typeof value === "object" && Object.keys(value).length === 0);
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => !isEmpty(value)));
}

/** `hide` is for the keys that the user chose. Values are hidden afterwards. */
function toDocument(task: Task, hide: (text: string) => string): Fields {
  const { workdir, inputs, outputs } = task;
  const byKey = (entries: [string, unknown][]) =>
    Object.fromEntries(entries.map(([key, value]) => [hide(key), value]));
  const hooks = task.hooks.map(({ run, events, timeoutSeconds }) => ({
    run,
    events,
    timeout: timeoutSeconds,
  }));
  const envs = Object.entries(task.envs).filter(([name]) => !Object.hasOwn(task.secrets, name));
  return compact({
    name: task.name,
    num_nodes: task.numNodes,
    resources: resourcesSection(task),
    workdir:
      workdir?.kind === "git" ? compact({ url: withoutLogin(workdir.url), ref: workdir.ref }) : workdir?.path,
    envs: Object.fromEntries(
      envs.map(([name, value]) => [name, name === "SKYPILOT_DOCKER_PASSWORD" ? REDACTED : value]),
    ),
    secrets: Object.fromEntries(Object.keys(task.secrets).map((name) => [name, REDACTED])),
    managed_secrets: task.managedSecrets.map(({ name, scope, mountPath }) => {
      const fullName = scope ? `${scope}.${name}` : name;
      return mountPath ? { [fullName]: { mount_path: mountPath } } : fullName;
    }),
    file_mounts: byKey([
      ...task.fileMounts.map((mount): [string, unknown] => [
        mount.writtenAs ?? mount.destination,
        mount.source,
      ]),
      ...task.storageMounts.map((mount): [string, unknown] => [
        mount.writtenAs ?? mount.destination,
        storageFields(mount),
      ]),
    ]),
    volumes: byKey(task.volumes.map((volume) => [volume.destination, volumeFields(volume, hide)])),
    service: task.service && serviceFields(task.service, hide),
    pool: task.pool && poolFields(task.pool),
    config: compact({ ...task.config, hooks }),
    api_server_access: task.apiServerAccess ? null : false,
    inputs: inputs && { [inputs.uri]: inputs.gb },
    outputs: outputs && { [outputs.uri]: outputs.gb },
    event_callback: task.eventCallback,
    setup: task.setup,
    run: task.run,
  });
}

function withoutLogin(url: string): string {
  return url.replace(/^(https?:\/\/)[^/]*@/i, `$1${REDACTED}@`);
}

function hideKeys(map: Fields, hide: (text: string) => string): Fields {
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [hide(key), value]));
}

function resourcesSection({
  resources,
  ordered,
  autostop,
  jobRecovery,
  priority,
  priorityClass,
}: Task): Fields {
  const candidates = resources.map(candidateFields);
  return compact({
    ...(candidates.length > 1 ? { [ordered ? "ordered" : "any_of"]: candidates } : candidates[0]),
    autostop:
      autostop === "off"
        ? false
        : autostop && { idle_minutes: autostop.idleMinutes, down: autostop.down, wait_for: autostop.waitFor },
    job_recovery:
      jobRecovery &&
      compact({
        strategy: jobRecovery.strategy,
        max_restarts_on_errors: jobRecovery.maxRestartsOnErrors,
        recover_on_exit_codes: jobRecovery.recoverOnExitCodes,
        max_wait: jobRecovery.maxWaitSeconds,
        max_duration: jobRecovery.maxDurationSeconds,
        max_cost: jobRecovery.maxCost,
        keep_on_failure: jobRecovery.keepOnFailureSeconds,
        ...(jobRecovery.deadline && deadlineFields(jobRecovery.deadline)),
      }),
    priority,
    priority_class: priorityClass,
  });
}

function deadlineFields({ due, workSeconds, checkpointSeconds, changeoverSeconds }: Deadline): Fields {
  return {
    deadline: "at" in due ? new Date(due.at).toISOString() : due.inSeconds,
    duration: workSeconds,
    checkpoint_interval: checkpointSeconds,
    changeover: changeoverSeconds,
  };
}

function candidateFields(resources: Resources): Fields {
  const {
    cloud,
    region,
    zone,
    accelerator,
    acceleratorArgs: args,
    cpus,
    memory,
    localDisk,
    image,
  } = resources;
  const place = [cloud, region, zone];
  const namedParts = place.slice(0, place.findLastIndex(Boolean) + 1);
  return compact({
    infra: namedParts.map((part) => part ?? "*").join("/") || null,
    instance_type: resources.instanceType,
    accelerators: accelerator && `${accelerator.name}:${accelerator.count}`,
    accelerator_args:
      args &&
      compact({
        runtime_version: args.runtimeVersion,
        tpu_name: args.tpuName,
        tpu_vm: args.tpuVm,
        gcp_queued_resource: args.queuedResource,
      }),
    cpus: cpus && formatQuantity(cpus),
    memory: memory && formatQuantity(memory),
    use_spot: resources.useSpot,
    disk_size: resources.diskSizeGb,
    ephemeral_storage: resources.ephemeralStorageGb,
    disk_tier: resources.diskTier,
    network_tier: resources.networkTier,
    local_disk: localDisk && `${localDisk.mode}:${formatQuantity(localDisk.gb)}`,
    max_hourly_cost: resources.maxHourlyCost,
    ports: resources.ports,
    image_id: image && imageField(image),
    labels: resources.labels,
    volumes: resources.disks?.map((disk) =>
      compact({ path: disk.path, name: disk.name, ...diskFields(disk), auto_delete: disk.autoDelete }),
    ),
  });
}

function imageField({ id, byRegion, docker }: Image): unknown {
  return byRegion ? compact({ ...byRegion, docker }) : (id ?? `docker:${docker}`);
}

function diskFields({ sizeGb, tier, storageType, attachMode }: DiskSettings): Fields {
  return { disk_size: sizeGb, disk_tier: tier, storage_type: storageType, attach_mode: attachMode };
}

function storageFields(mount: StorageMount): Fields {
  const { source, mode, readOnly, disk } = mount;
  const options = compact({ ...mount.cacheOptions, read_only: readOnly, hf_mount_args: mount.hfMountArgs });
  return compact({
    name: mount.name,
    source: source?.kind === "url" ? source.url : source?.kind === "folder" ? source.path : source?.paths,
    store: mount.store,
    mode,
    persistent: mount.persistent,
    type: mount.preset,
    _bucket_sub_path: mount.subPath,
    config: compact({ [mode.toLowerCase()]: options, ...(disk && diskFields(disk)) }),
  });
}

function volumeFields(volume: VolumeMount, hide: (text: string) => string): Fields {
  if (volume.kind === "existing") return compact({ name: volume.name, sub_path: volume.subPath });
  const { sizeGb, type, labels, config } = volume;
  return compact({ size: `${sizeGb}Gi`, type, labels: hideKeys(labels, hide), config });
}

function serviceFields(service: Service, hide: (text: string) => string): Fields {
  const { probe, targetQps, tls } = service;
  return compact({
    readiness_probe: compact({
      path: probe.path,
      initial_delay_seconds: probe.initialDelaySeconds,
      timeout_seconds: probe.timeoutSeconds,
      endpoint_probe_interval_seconds: probe.intervalSeconds,
      consecutive_failure_threshold_timeout: probe.failureToleranceSeconds,
      post_data: probe.postData,
      headers: hideKeys(probe.headers, hide),
    }),
    replica_policy: compact({
      min_replicas: service.minReplicas,
      max_replicas: service.maxReplicas,
      target_qps_per_replica:
        targetQps && typeof targetQps === "object" ? hideKeys(targetQps, hide) : targetQps,
      target_concurrency_per_replica: service.targetConcurrency,
      upscale_delay_seconds: service.upscaleDelaySeconds,
      downscale_delay_seconds: service.downscaleDelaySeconds,
      num_overprovision: service.overprovision || null,
      base_ondemand_fallback_replicas: service.onDemandBaseReplicas || null,
      dynamic_ondemand_fallback: service.onDemandFallback || null,
      fallback_hold_seconds: service.fallbackHoldSeconds || null,
      spot_placer: service.spotPlacer,
    }),
    ports: service.port,
    load_balancing_policy: service.loadBalancing,
    load_balancer: compact({
      stream_timeout_seconds: service.streamTimeoutSeconds,
      ...service.listen,
      token_secret: service.tokenSecret,
      hold_seconds: service.holdSeconds,
      drain_seconds: service.drainSeconds,
    }),
    min_ready_seconds: service.minReadySeconds,
    tls: tls && { keyfile: tls.keyFile, certfile: tls.certFile },
  });
}

function poolFields(pool: Pool): Fields {
  if (pool.minWorkers === pool.maxWorkers) return { workers: pool.minWorkers };
  return {
    min_workers: pool.minWorkers,
    max_workers: pool.maxWorkers,
    queue_length_threshold: pool.queueLengthThreshold,
    upscale_delay_seconds: pool.upscaleDelaySeconds,
    downscale_delay_seconds: pool.downscaleDelaySeconds,
  };
}
