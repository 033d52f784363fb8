// Who may set each key from another machine. A key is named without its workspace, context, cluster or
// partition. One that is not listed is the server's own, and fails a test.
import { CLOUDS, STORAGE_CLOUDS } from "../../task/clouds.ts";
import { isFields } from "../merge.ts";
import { admins, anyone, type Objection, type Rule, SET_BY_SERVER, serverOnly, under } from "./objection.ts";
import { metadata, podConfig, tags } from "./pods.ts";
import { isAllowedWebhook } from "./webhooks.ts";

const within = (sections: readonly string[], ...keys: string[]) =>
  sections.flatMap((section) => keys.map((key) => `${section}.${key}`));
const VM_CLOUDS = ["aws", "gcp", "azure"];
const POD_CLOUDS = ["kubernetes", "ssh"];

/** They reach only the caller's own nodes and jobs. */
const FOR_ANYONE = [
  ...within(["runtime"], "upload_patience_seconds", "worker_silence_seconds"),
  ...within(["provision"], "ssh_timeout", "install_conda"),
  ...within([...POD_CLOUDS, "slurm"], "provision_timeout"),
  ...within(["slurm"], "cpu_partition", "gpu_partition_map"),
  ...within(["gcp"], "enable_gvnic", "enable_gpu_direct"),
  "data.mount_cached.sequential_upload",
  "kubernetes.kueue.admission_timeout",
];

/** Harmless in themselves, but a rule of the house once the server's config has them. */
const UNLESS_SET = [
  ...within(["jobs"], "silence_seconds", "autodown_seconds", "keep_unsent_seconds", "retention_days"),
  ...within(["kubernetes"], "set_pod_resource_limits", "dws.enabled", "dws.max_run_duration"),
  ...within(["gcp.managed_instance_group"], "provision_timeout", "run_duration"),
  "aws.disk_encrypted",
  "vast.datacenter_only",
];

/** Identities, networks, prices, and what is done to a machine as root. */
const FOR_ADMINS = [
  ...within([...CLOUDS, ...STORAGE_CLOUDS], "disabled"),
  ...within([...VM_CLOUDS, "kubernetes"], "remote_identity"),
  ...within(VM_CLOUDS, "use_internal_ips", "vpc_name", "subnet_names"),
  ...within(VM_CLOUDS, "prioritize_reservations", "specific_reservations"),
  ...within(["aws", "azure", "nebius"], "security_group_name"),
  ...within(["aws"], "profile", "vpc_names", "enforce_tags", "post_provision_runcmd"),
  ...within(["gcp"], "project_id", "placement_policy", "force_enable_external_ips"),
  ...within(["azure"], "resource_group_vm", "storage_account"),
  ...within(["nebius"], "tenant_id", "use_internal_ips", "use_static_ip_address", "use_personal_pricing"),
  ...within(["nebius", "oci"], "region_configs"),
  ...within(["kubernetes"], "namespace", "allowed_nodes", "autoscaler", "ports", "auto_mounts", "pricing"),
  ...within(["kubernetes"], "post_provision_runcmd", "rdma", "enable_docker"),
  ...within(["slurm"], "pricing", "container_mounts", "submit_as_user", "username_map", "quota"),
  "nvidia_gpus.disable_ecc",
  "vast.create_instance_kwargs",
  // Only nodes fetch from it, but the jobs on one host share what they install.
  "runtime.miniforge_mirror",
];

/** The server would run, read or fetch them itself, or they are about the server. */
const FOR_SERVER = [
  ...["admin_policy", "logs"],
  ...within(["local"], "accelerators", "cpus", "memory"),
  ...within(["catalog"], "dir", "mirror"),
  ...within(["runtime"], "node_mirror", "rclone_mirror"),
  ...within([...VM_CLOUDS, "nebius"], "ssh_proxy_command"),
  // The name goes into ssh's arguments, and from there into a proxy command.
  ...within(["aws"], "ssh_user", "use_ssm"),
  ...within(["nebius"], "domain", "credentials_file_path"),
  // A login host's shell expands the folders, and that host may be the server's machine.
  ...within(["slurm"], "workdir", "tmpdir", "prometheus"),
  "ssh.include_in_user_config",
];

const unlessSet =
  (...sameSetting: string[]): Rule =>
  (_, { key, serversValues }) =>
    [key, ...sameSetting].some((one) => serversValues(one).length > 0) ? [SET_BY_SERVER] : [];

/** A list of what may be used, which a user may shorten. `unset` is what holds when the server has none. */
const narrowing =
  (unset: "all" | "none"): Rule =>
  (value, { key, server }) => {
    const set = key
      .split(".")
      .reduce<unknown>((found, step) => (isFields(found) ? found[step] : found), server);
    const limit = set ?? (unset === "all" ? "all" : []);
    if (!Array.isArray(limit) || (Array.isArray(value) && value.every((name) => limit.includes(name))))
      return [];
    const allowed = set === undefined ? "only its default" : limit.join(", ") || "none";
    return [
      {
        path: [],
        needs: "admin",
        reason: `The server allows ${allowed}, and only an admin may add to that.`,
      },
    ];
  };

const sameWorkspace: Rule = (value, context) =>
  value === (context.server.active_workspace ?? "default") ? [] : admins(value, context);

const webhook: Rule = (url, { server, allowedWebhooks }) =>
  url === server.jobs?.webhook || isAllowedWebhook(String(url), allowedWebhooks)
    ? []
    : [{ path: [], needs: "server", reason: "This is not among the server's `allowed_webhooks`." }];

/** An `--env` with no value would copy the machine's. No quote or backslash can hide another flag. */
const HARMLESS_FLAGS =
  /^(\s*(--init|--(shm-size|ulimit|memory|memory-swap|cpus|pids-limit)[= ]\w[\w=:.-]*|(-e |--env[= ])\w+=[^\s'"\\]*)(?=\s|$))*\s*$/;

const runOptions: Rule = (value, context) => {
  if (HARMLESS_FLAGS.test([value].flat().join(" "))) return unlessSet()(value, context);
  const reason =
    "Only an admin may give flags other than --env NAME=VALUE, --shm-size, --ulimit, --memory, --memory-swap, --cpus, --pids-limit and --init.";
  return [{ path: [], needs: "admin", reason }];
};

/** By their whole names, since sbatch takes any beginning for the whole. The rest may name the login host's files. */
const SBATCH_FOR_ANYONE =
  "account qos time time-min begin deadline comment constraint prefer nodelist exclude contiguous switches hint threads-per-core tmp".split(
    " ",
  );
const SBATCH_FOR_ADMINS =
  "reservation priority nice exclusive oversubscribe licenses dependency network wckey mcs-label mail-type mail-user gres-flags gpu-bind gpu-freq cpu-freq distribution core-spec".split(
    " ",
  );

const sbatchOptions: Rule = (value, { key, serversValues }) => {
  const flagOf = (name: string) => name.replaceAll("_", "-");
  const taken = serversValues(key).flatMap((options) => Object.keys(options ?? {}).map(flagOf));
  const judge = (flag: string, setting: unknown): Objection[] => {
    // With a slash, a list of nodes is read from a file.
    const namesFile = ["nodelist", "exclude"].includes(flag) && String(setting).includes("/");
    // With no value of its own it would take the next option for one, and that may be a rule of the house.
    if (setting === true && SBATCH_FOR_ANYONE.includes(flag) && flag !== "contiguous")
      return [{ path: [], needs: "server", reason: "This option needs a value." }];
    if (SBATCH_FOR_ANYONE.includes(flag) && !namesFile) return taken.includes(flag) ? [SET_BY_SERVER] : [];
    return [{ path: [], needs: SBATCH_FOR_ADMINS.includes(flag) ? "admin" : "server" }];
  };
  return Object.entries(value ?? {}).flatMap(([name, setting]) => under(name, judge(flagOf(name), setting)));
};

const QUEUES = ["kubernetes.kueue.local_queue_name", "kubernetes.quota.queue"];

const RULES: [keys: string[], rule: Rule][] = [
  [FOR_ANYONE, anyone],
  [UNLESS_SET, unlessSet()],
  [FOR_ADMINS, admins],
  [FOR_SERVER, serverOnly],
  [QUEUES, unlessSet(...QUEUES)],
  [["allowed_clouds", "ssh.allowed_node_pools", "slurm.allowed_clusters"], narrowing("all")],
  [within(VM_CLOUDS, "capabilities"), narrowing("all")],
  [["kubernetes.allowed_contexts"], narrowing("none")],
  [["active_workspace"], sameWorkspace],
  [["jobs.webhook"], webhook],
  [["docker.run_options"], runOptions],
  [["slurm.sbatch_options"], sbatchOptions],
  [within(VM_CLOUDS, "labels"), tags],
  [within(POD_CLOUDS, "custom_metadata"), metadata],
  [within(POD_CLOUDS, "pod_config"), podConfig],
];

export const SETTING_RULES = new Map(
  RULES.flatMap(([keys, rule]) => keys.map((key) => [key, rule] as const)),
);

/** Each is a map from names to sections that repeat the keys around it. */
export const SCOPES = ["workspaces", "context_configs", "cluster_configs", "partition_configs"];
