// Who may use each field of a task from another machine. A field that is in no list here fails a test.
import picomatch from "picomatch";
import { volumeNamesIn } from "../../clusters/task-volumes.ts";
import { NOT_ON_SERVER } from "../../config/confinement.ts";
import { reasonOf } from "../../config/remote/load.ts";
import type { Context, Objection } from "../../config/remote/objection.ts";
import { tags } from "../../config/remote/pods.ts";
import { AloftError } from "../../protocol/failure.ts";
import { parseBucketUrl } from "../../storage/bucket.ts";
import { joinPath } from "../../task/document/tree.ts";
import { Report } from "../../task/problems.ts";
import type { Task } from "../../task/types.ts";
import type { Visit } from "../visit.ts";

/** They reach only the caller's own nodes. A field is named as it is written, without lists' places or maps' keys. */
export const FIELDS_FOR_ANYONE = {
  "": "name num_nodes envs secrets setup run api_server_access inputs outputs",
  "config.hooks": "run events timeout",
  resources:
    "region zone accelerators gpus cpus memory instance_type use_spot disk_size ephemeral_storage disk_tier network_tier local_disk max_hourly_cost ports image_id priority priority_class",
  "resources.accelerator_args": "runtime_version tpu_vm gcp_queued_resource",
  "resources.autostop": "idle_minutes down wait_for",
  "resources.job_recovery":
    "strategy max_restarts_on_errors recover_on_exit_codes max_wait max_duration max_cost keep_on_failure deadline duration checkpoint_interval changeover",
  "resources.volumes": "path storage_type disk_size disk_tier attach_mode auto_delete",
  file_mounts: "store mode persistent type _bucket_sub_path",
  "file_mounts.config": "disk_size disk_tier storage_type attach_mode",
  "file_mounts.config.mount": "read_only hf_mount_args",
  "file_mounts.config.mount_cached":
    "transfers buffer_size vfs_cache_max_size vfs_cache_max_age vfs_read_ahead vfs_read_chunk_size vfs_read_chunk_streams vfs_write_back read_only",
  volumes: "sub_path size type",
  "volumes.config": "storage_class_name access_mode",
  service: "replicas ports load_balancing_policy min_ready_seconds",
  "service.readiness_probe":
    "path initial_delay_seconds timeout_seconds endpoint_probe_interval_seconds consecutive_failure_threshold_timeout post_data headers",
  "service.replica_policy":
    "min_replicas max_replicas target_qps_per_replica target_concurrency_per_replica upscale_delay_seconds downscale_delay_seconds num_overprovision base_ondemand_fallback_replicas dynamic_ondemand_fallback fallback_hold_seconds spot_placer",
  "service.load_balancer": "stream_timeout_seconds token_secret hold_seconds drain_seconds",
  pool: "workers min_workers max_workers queue_length_threshold upscale_delay_seconds downscale_delay_seconds",
};

/** They name the caller's own files, and are resolved among what the caller has uploaded. */
export const FIELDS_OF_PATHS = ["workdir", "service.tls"];

type Check = (task: Task, visit: Visit, context: Context) => Objection[] | Promise<Objection[]>;

const objectIf = (isSet: unknown, needs: Objection["needs"], reason?: string): Objection[] =>
  isSet ? [{ path: [], needs, reason }] : [];

const ephemeralVolumes = (task: Task) => task.volumes.filter((mount) => mount.kind === "ephemeral");

export const FIELD_CHECKS: Record<string, Check> = {
  event_callback: (task) =>
    objectIf(
      task.eventCallback,
      "server",
      "It would run on the server's machine. Use `--webhook` to hear of a job.",
    ),
  // `resources.cloud` is read into the same place.
  "resources.infra": ({ resources }) =>
    objectIf(
      resources.some(({ cloud }) => cloud === "local"),
      "server",
      `${NOT_ON_SERVER.message} ${NOT_ON_SERVER.next}`,
    ),
  "resources.labels": ({ resources }, _, context) => resources.flatMap(({ labels }) => tags(labels, context)),
  // These three name something that exists, and may be anyone's.
  "resources.volumes.name": ({ resources }) =>
    objectIf(
      resources.some(({ disks }) => disks?.some(({ name }) => name)),
      "admin",
    ),
  "resources.accelerator_args.tpu_name": ({ resources }) =>
    objectIf(
      resources.some(({ acceleratorArgs }) => acceleratorArgs?.tpuName),
      "admin",
    ),
  managed_secrets: (task) => objectIf(task.managedSecrets.length > 0, "admin"),
  "volumes.name": adminsVolumes,
  "volumes.labels": (task, _, context) =>
    ephemeralVolumes(task).flatMap(({ labels }) => tags(labels, context)),
  "volumes.config.namespace": (task) =>
    objectIf(
      ephemeralVolumes(task).some(({ config }) => config.namespace !== undefined),
      "admin",
    ),
  "file_mounts.name": ({ storageMounts }, visit) =>
    unlistedBuckets(
      storageMounts.flatMap(({ name }) => name ?? []),
      visit,
    ),
  "file_mounts.source": ({ fileMounts, storageMounts }, visit) => {
    if (!visit.settings.allowed_buckets) return [];
    const urls = [
      ...fileMounts.flatMap(({ kind, source }) => (kind === "url" ? source : [])),
      ...storageMounts.flatMap(({ source }) => (source?.kind === "url" ? source.url : [])),
    ];
    return unlistedBuckets(
      urls.map((url) => parseBucketUrl(url).bucket.name),
      visit,
    );
  },
  "service.load_balancer.host": ({ service }, { settings }) =>
    objectIf(
      service && !["127.0.0.1", ...(settings.allowed_service_hosts ?? [])].includes(service.listen.host),
      "admin",
      "The load balancer listens on the server's machine, and this address is not among its `allowed_service_hosts`.",
    ),
  "service.load_balancer.port": ({ service }) =>
    objectIf(service?.listen.port, "admin", "Only an admin may choose a port on the server's machine."),
};

/** Whose a volume is, is checked as a launch is admitted. */
async function adminsVolumes({ volumes }: Task, { world, settings }: Visit): Promise<Objection[]> {
  const objections: Objection[] = [];
  for (const name of volumeNamesIn(volumes).filter((one) => !settings.shared_volumes?.includes(one))) {
    const volume = (await world.store.volume(name))?.volume;
    const reason = `Volume ${name} is a host path or a claim that Aloft did not make, and is not among the server's \`shared_volumes\`.`;
    objections.push(...objectIf(volume?.config.host_path ?? volume?.useExisting, "admin", reason));
  }
  return objections;
}

function unlistedBuckets(names: string[], { settings: { allowed_buckets: allowed } }: Visit): Objection[] {
  return names.flatMap((name) =>
    objectIf(
      allowed && !picomatch.isMatch(name, allowed),
      "admin",
      `The bucket ${name} is not among the server's \`allowed_buckets\`.`,
    ),
  );
}

/** Throws `forbidden`, or gives the fields that the caller could use only as an admin. */
export async function confineTask(visit: Visit, task: Task, context: Context): Promise<string[]> {
  const report = new Report("forbidden");
  const origin = {
    flag: task.name && task.name !== "sky-cmd" ? `task ${task.name}:` : "the task's",
    withPath: true,
  };
  const powers = new Set<string>();
  for (const [field, check] of Object.entries(FIELD_CHECKS)) {
    for (const objection of await check(task, visit, context)) {
      if (objection.needs === "admin" && visit.caller.role === "admin") powers.add(`\`${field}\``);
      else report.error(origin, objection.path.reduce<string>(joinPath, field), reasonOf(objection));
    }
  }
  if (!report.hasErrors) return [...powers];
  const next = "Leave that out of the task and its flags, or ask an admin.";
  throw new AloftError({ ...report.toError().failure, class: "permission", next });
}
