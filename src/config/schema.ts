// Every key of a settings file. Providers' values are typed loosely until a provider reads them.
import * as z from "zod";
import { CLOUDS, findCloud, STORAGE_CLOUDS } from "../task/clouds.ts";
import {
  anything,
  boolean,
  choice,
  either,
  form,
  integer,
  listOf,
  mapOf,
  number,
  oneOrMany,
  pattern,
  positiveNumber,
  section,
  tagged,
  text,
  url,
  word,
} from "../task/document/forms.ts";
import { labels } from "../task/schema/resources.ts";
import {
  azureSettings,
  dockerSettings,
  gcpSettings,
  gpuSettings,
  kubernetesSettings,
  podSettings,
  remoteIdentity,
  slurmSettings,
  vastSettings,
} from "../task/schema/settings.ts";
import type { Confinement } from "./confinement.ts";

const ALL_CLOUDS = [...CLOUDS, ...STORAGE_CLOUDS];

/** An endpoint, a command, or somewhere that the user's data or credentials would go. */
const guarded = <S extends z.ZodType>(schema: S) => tagged("needs_trust", schema);
/** It tunes a part of SkyPilot that Aloft does not have. */
const machinery = <S extends z.ZodType>(schema: S) => tagged("machinery", schema);

function loose<const Key extends string>(...keys: Key[]) {
  return Object.fromEntries(keys.map((key) => [key, anything])) as Record<Key, typeof anything>;
}

const names = listOf(word);
const namesOrAll = either(choice(["all"]), names);
const tuning = machinery(anything);
const guardedValue = guarded(anything);
const cloud = form(`one of ${ALL_CLOUDS.join(", ")}`, z.string(), (typed) => findCloud(typed, ALL_CLOUDS), {
  choices: ALL_CLOUDS,
});
const capabilities = listOf(choice(["compute", "storage"]));
const pricing = section({ cpu: number, memory: number, accelerators: mapOf(number) });

const controller = {
  controller: machinery(
    section(
      loose(
        "resources",
        "autostop",
        "consolidation_mode",
        "high_availability",
        "controller_logs_gc_retention_hours",
        "task_logs_gc_retention_hours",
      ),
    ),
  ),
  bucket: tuning,
  force_disable_cloud_bucket: tuning,
};

const virtualMachines = {
  labels,
  remote_identity: remoteIdentity,
  use_internal_ips: boolean,
  ssh_proxy_command: guardedValue,
  capabilities,
};

const reservations = { prioritize_reservations: boolean, specific_reservations: names };

const kubernetesContext = {
  ...kubernetesSettings,
  autoscaler: choice(["gke", "karpenter", "coreweave", "nebius", "generic"]),
  ports: choice(["loadbalancer", "ingress", "podip"]),
  namespace: word,
  allowed_nodes: section(loose("label_selector", "names", "ips")),
  auto_mounts: listOf(z.strictObject({ volume_name: word, mount_paths: names })),
  pricing,
  post_provision_runcmd: guardedValue,
  apt_mirrors: tuning,
  rdma: anything,
  high_availability: machinery(section(loose("storage_class_name"))),
  networking: tuning,
  max_inline_command_length: tuning,
};

const kubernetes = {
  ...kubernetesContext,
  allowed_contexts: namesOrAll,
  context_configs: mapOf(section(kubernetesContext)),
};

const sshPool = { ...podSettings, max_inline_command_length: tuning };

const slurmCluster = {
  ...slurmSettings,
  pricing,
  gpu_partition_map: mapOf(oneOrMany(word)),
  container_mounts: guardedValue,
  submit_as_user: guardedValue,
  username_map: guardedValue,
  prometheus: guardedValue,
};

const slurmAccounting = { sbatch_options: slurmSettings.sbatch_options, quota: slurmSettings.quota };
const nebiusAccount = { tenant_id: word, domain: guarded(word) };
const switchable = { disabled: boolean };

const workspace = section({
  ...Object.fromEntries(ALL_CLOUDS.map((name) => [name, section(switchable)])),
  private: tuning,
  allowed_users: tuning,
  read_access: tuning,
  aws: section({ ...switchable, profile: word, capabilities, remote_identity: remoteIdentity }),
  gcp: section({ ...switchable, project_id: word, capabilities, remote_identity: remoteIdentity }),
  kubernetes: section({ ...switchable, ...kubernetes }),
  ssh: section({ ...switchable, allowed_node_pools: names }),
  slurm: section({
    ...switchable,
    ...slurmAccounting,
    allowed_clusters: namesOrAll,
    cluster_configs: mapOf(
      section({ ...slurmAccounting, partition_configs: mapOf(section(slurmAccounting)) }),
    ),
  }),
  nebius: section({ ...switchable, ...nebiusAccount, credentials_file_path: guarded(word) }),
});

const workspaceName = pattern(
  "a name of up to 63 lower-case letters, digits, - and _ that starts with a letter",
  /^[a-z]([-_a-z0-9]{0,61}[a-z0-9])?$/,
);

export const configSchema = section({
  allowed_clouds: listOf(cloud),
  active_workspace: word,
  workspaces: mapOf(workspace, workspaceName),
  admin_policy: guarded(word),
  db: tuning,
  api_server: tuning,
  local: section({ accelerators: mapOf(integer(0)), cpus: positiveNumber, memory: positiveNumber }),
  catalog: section({
    mirror: guarded(url),
    dir: guarded(pattern("a path that starts with / or ~/", /^~?\//)),
  }),
  runtime: section({
    node_mirror: guarded(url),
    miniforge_mirror: guarded(url),
    rclone_mirror: guarded(url),
    upload_patience_seconds: positiveNumber,
    worker_silence_seconds: positiveNumber,
  }),
  provision: section({ ssh_timeout: positiveNumber, install_conda: boolean }),
  jobs: section({
    ...controller,
    status_check: tuning,
    webhook: guarded(url),
    silence_seconds: positiveNumber,
    autodown_seconds: positiveNumber,
    keep_unsent_seconds: positiveNumber,
    retention_days: positiveNumber,
  }),
  serve: section(controller),
  docker: section(dockerSettings),
  nvidia_gpus: section(gpuSettings),
  data: section({ mount_cached: section({ sequential_upload: boolean }) }),
  logs: guarded(
    section({
      gcp: section({ project_id: word, credentials_file: word, additional_labels: labels }),
      aws: section({
        region: word,
        credentials_file: word,
        log_group_name: word,
        log_stream_prefix: text,
        auto_create_group: boolean,
        additional_tags: labels,
      }),
    }).extend({ store: choice(["gcp", "aws"]) }),
  ),
  rbac: tuning,
  dashboard: tuning,
  daemons: machinery(mapOf(section(loose("log_level", "interval_seconds")))),
  plugins: tuning,
  metrics: tuning,
  workspace: tuning,
  workspace_config: tuning,

  ssh: section({
    ...sshPool,
    allowed_node_pools: names,
    include_in_user_config: guarded(boolean),
    context_configs: mapOf(section(sshPool)),
  }),
  kubernetes: section(kubernetes),
  slurm: section({
    ...slurmCluster,
    allowed_clusters: namesOrAll,
    provision_timeout: number,
    cluster_configs: mapOf(
      section({
        ...slurmCluster,
        workdir: word,
        tmpdir: word,
        partition_configs: mapOf(section({ pricing, ...slurmAccounting })),
      }),
    ),
  }),
  aws: section({
    ...virtualMachines,
    ...reservations,
    ...loose("security_group_name", "enforce_tags"),
    vpc_name: word,
    vpc_names: oneOrMany(word),
    subnet_names: oneOrMany(word),
    use_ssm: boolean,
    disk_encrypted: boolean,
    ssh_user: word,
    post_provision_runcmd: guardedValue,
  }),
  gcp: section({ ...virtualMachines, ...reservations, ...gcpSettings, force_enable_external_ips: boolean }),
  azure: section({
    ...virtualMachines,
    ...reservations,
    ...azureSettings,
    ...loose("security_group_name"),
    subnet_names: oneOrMany(word),
    resource_group_vm: word,
    storage_account: word,
  }),
  nebius: section({
    ...nebiusAccount,
    use_internal_ips: boolean,
    use_static_ip_address: boolean,
    use_personal_pricing: boolean,
    ssh_proxy_command: guardedValue,
    security_group_name: anything,
    region_configs: mapOf(
      section({
        ...loose("project_id", "subnet_id", "fabric"),
        filesystems: listOf(section(loose("filesystem_id", "attach_mode", "mount_path"))),
      }),
    ),
  }),
  oci: section({
    region_configs: mapOf(
      section(loose("compartment_ocid", "image_tag_general", "image_tag_gpu", "vcn_ocid", "vcn_subnet")),
    ),
  }),
  vast: section(vastSettings),
});

export type Config = z.output<typeof configSchema> & {
  /** Set if the settings were made for a remote caller. */
  remote?: Confinement;
};
