// A task once it has been read, overridden and checked. This is plain data, and the server stores it.
// Null means "not set", which matters when a cluster is reused: only what is set gets compared.
import type { Json } from "../protocol/offer.ts";
import type { WaitFor } from "../protocol/submission.ts";

export interface Quantity {
  amount: number;
  /** Written with `+`. */
  atLeast: boolean;
}

/** In GB. `perCpu` is the `4x` form, which is always a minimum. */
export interface MemoryQuantity extends Quantity {
  perCpu: boolean;
}

export interface AcceleratorRequest {
  /** As typed, such as `A10g` or `nvidia:80GB+`. */
  name: string;
  count: number;
  /** Set when `name` asks for any model with that much memory. */
  byMemory: { gb: Quantity; manufacturer: string | null } | null;
}

export interface AcceleratorArgs {
  runtimeVersion: string | null;
  tpuName: string | null;
  tpuVm: boolean;
  queuedResource: boolean;
}

export interface Image {
  /** A machine image for every region. */
  id: string | null;
  /** A machine image, or `docker:` image, for each region, which limits the task to those regions. */
  byRegion: Record<string, string> | null;
  /** A container image, without its `docker:` prefix. */
  docker: string | null;
}

export type DiskTier = "low" | "medium" | "high" | "ultra" | "best";

/** One candidate, after `any_of`, `ordered` and accelerator sets and lists have been expanded. */
export interface Resources {
  /** Lower case; `k8s` reads `kubernetes`. */
  cloud: string | null;
  /** Also a Kubernetes context, SSH pool or Slurm cluster. */
  region: string | null;
  /** Also a Slurm partition. */
  zone: string | null;
  instanceType: string | null;
  accelerator: AcceleratorRequest | null;
  acceleratorArgs: AcceleratorArgs | null;
  cpus: Quantity | null;
  memory: MemoryQuantity | null;
  useSpot: boolean | null;
  diskSizeGb: number | null;
  ephemeralStorageGb: number | null;
  diskTier: DiskTier | null;
  networkTier: "standard" | "best" | null;
  localDisk: { mode: "nvme" | "ssd"; gb: Quantity } | null;
  maxHourlyCost: number | null;
  /** Merged into ranges, such as `["80", "8000-8010"]`. */
  ports: string[];
  image: Image | null;
  labels: Record<string, string>;
  /** The older `resources.volumes`, for GCP. Absent when there are none. */
  disks?: Disk[];
}

export interface Autostop {
  idleMinutes: number;
  down: boolean;
  waitFor: WaitFor;
}

export type HookEvent = "stop" | "preemption" | "down";

export interface Hook {
  run: string;
  events: HookEvent[];
  timeoutSeconds: number;
}

export type Workdir =
  /** `path` is absolute. */
  { kind: "folder"; path: string } | { kind: "git"; url: string; ref: string | null };

export interface FileMount {
  /** Absolute, or starting with `~/`. A relative one has been placed under `~/sky_workdir`. */
  destination: string;
  /** An absolute local path, or a bucket's URL. */
  source: string;
  kind: "local" | "url";
  /** The destination as the task has it, if that differs. */
  writtenAs?: string;
}

export interface DiskSettings {
  sizeGb: number | null;
  tier: DiskTier | null;
  storageType: "network" | "instance" | null;
  attachMode: "read_write" | "read_only" | null;
}

export interface Disk extends DiskSettings {
  path: string;
  name: string | null;
  autoDelete: boolean;
}

export const STORES = [
  "s3",
  "gcs",
  "azure",
  "r2",
  "ibm",
  "oci",
  "nebius",
  "coreweave",
  "vastdata",
  "hf",
  "volume",
] as const;
export type Store = (typeof STORES)[number];

export const STORAGE_PRESETS = [
  "MODEL_CHECKPOINT_RO",
  "MODEL_CHECKPOINT_RW",
  "DATASET_RO",
  "DATASET_RW",
] as const;

/** Local paths are absolute. A folder's contents go to the bucket's root; `paths` keep their base names. */
export type StorageSource =
  | { kind: "url"; url: string }
  | (({ kind: "folder"; path: string } | { kind: "paths"; paths: string[] }) & {
      /** Set if the paths are a remote user's uploads, which have been checked and been through the ignore rules. */
      uploadedFrom?: string[];
    });

export interface StorageMount extends Pick<FileMount, "destination" | "writtenAs"> {
  /** The bucket to create or reuse. Null when `source` is a URL, or in a template, which a launch must refuse. */
  name: string | null;
  source: StorageSource | null;
  /** Null leaves the choice to the cloud that runs the task. */
  store: Store | null;
  mode: "MOUNT" | "COPY" | "MOUNT_CACHED";
  persistent: boolean;
  preset: (typeof STORAGE_PRESETS)[number] | null;
  readOnly: boolean | null;
  hfMountArgs: string[];
  /** `config.mount_cached`, under the names that rclone uses, without `read_only`. */
  cacheOptions: Record<string, string | number>;
  /** The folder of the bucket that stands for its root. */
  subPath?: string;
  /** Set for `store: volume`. */
  disk: DiskSettings | null;
}

/** What `volumes apply` asks for. */
export interface VolumeSpec {
  name: string;
  type: string;
  place: Pick<Resources, "cloud" | "region" | "zone">;
  sizeGb: number | null;
  useExisting: boolean;
  labels: Record<string, string>;
  /** Under the file's own keys. */
  config: {
    namespace?: string;
    storage_class_name?: string;
    access_mode?: string;
    host_path?: string;
    cleanup_on_deletion?: boolean;
  };
}

/** A volume with its place and name settled. It is recorded before its storage is made, and never changes. */
export interface Volume extends Omit<VolumeSpec, "place"> {
  id: string;
  installation: string;
  cloud: string;
  region: string | null;
  nameOnCloud: string;
  /** False if deleting the volume only drops its record. */
  deletesData: boolean;
  /** The provider's own. */
  notes: Json;
}

export type VolumeMount =
  /** The server adds `volume`, from its records. */
  | { kind: "existing"; destination: string; name: string; subPath: string | null; volume?: Volume }
  /** Created and deleted with the cluster. `config` has the file's own keys. */
  | {
      kind: "ephemeral";
      destination: string;
      sizeGb: number;
      type: string;
      labels: Record<string, string>;
      config: Record<string, unknown>;
    };

export interface ReadinessProbe {
  path: string;
  initialDelaySeconds: number;
  timeoutSeconds: number;
  intervalSeconds: number;
  failureToleranceSeconds: number;
  /** When set, the probe is a POST of this JSON text. */
  postData: string | null;
  headers: Record<string, string>;
}

export interface Service {
  probe: ReadinessProbe;
  minReplicas: number;
  maxReplicas: number;
  /** One rate, or a rate for each `GPU[:count]`. */
  targetQps: number | Record<string, number> | null;
  /** The requests in flight to aim for at each replica. */
  targetConcurrency: number | null;
  /** How long a new version's replica must stay ready before an old one goes. */
  minReadySeconds: number;
  upscaleDelaySeconds: number;
  downscaleDelaySeconds: number;
  overprovision: number;
  onDemandBaseReplicas: number;
  onDemandFallback: boolean;
  /** How long a spot replica must have served before its on-demand stand-in goes. */
  fallbackHoldSeconds: number;
  spotPlacer: "dynamic_fallback" | null;
  /** Null only if the task cannot be served as it stands. */
  port: number | null;
  loadBalancing: "least_load" | "round_robin" | "instance_aware_least_load";
  streamTimeoutSeconds: number;
  /** Where the load balancer listens. With no port, it takes a free one. */
  listen: { host: string; port: number | null };
  /** The name of the secret that clients must send as a bearer token. */
  tokenSecret: string | null;
  holdSeconds: number;
  drainSeconds: number;
  /** Absolute paths. */
  tls: { keyFile: string; certFile: string } | null;
}

export interface Pool {
  minWorkers: number;
  maxWorkers: number;
  queueLengthThreshold: number;
  upscaleDelaySeconds: number;
  downscaleDelaySeconds: number;
}

export interface JobRecovery {
  strategy: "EAGER_NEXT_REGION" | "FAILOVER";
  maxRestartsOnErrors: number;
  recoverOnExitCodes: number[];
  maxWaitSeconds?: number;
  maxDurationSeconds?: number;
  /** US dollars. */
  maxCost?: number;
  keepOnFailureSeconds?: number;
  deadline?: Deadline;
}

export interface Deadline {
  /** Counted from the submission, or in Unix milliseconds. */
  due: { inSeconds: number } | { at: number };
  workSeconds: number;
  checkpointSeconds: number;
  changeoverSeconds: number | null;
}

/** A reference to a secret that is kept in a store, not in the task. */
export interface ManagedSecret {
  name: string;
  scope: "personal" | "workspace" | "global" | null;
  mountPath: string | null;
}

/** Feeds only the estimate of egress cost. */
export interface DataEstimate {
  uri: string;
  gb: number;
}

export interface Task {
  name: string | null;
  numNodes: number;
  /** Never empty. */
  resources: Resources[];
  /** Whether `resources` is in order of preference. */
  ordered: boolean;
  workdir: Workdir | null;
  envs: Record<string, string>;
  /** A secret beats an entry of the same name in `envs`. */
  secrets: Record<string, string>;
  setup: string | null;
  run: string | null;
  fileMounts: FileMount[];
  /** Null leaves the cluster's setting as it is; `off` cancels it. */
  autostop: Autostop | "off" | null;
  hooks: Hook[];
  /** The task's own `config` section, without `hooks`. */
  config: Record<string, unknown>;
  storageMounts: StorageMount[];
  volumes: VolumeMount[];
  managedSecrets: ManagedSecret[];
  service: Service | null;
  pool: Pool | null;
  jobRecovery: JobRecovery | null;
  /** Higher is scheduled first. */
  priority: number | null;
  priorityClass: string | null;
  inputs: DataEstimate | null;
  outputs: DataEstimate | null;
  eventCallback: string | null;
  apiServerAccess: boolean;
}

export interface JobGroup {
  /** The tasks whose end is the end of the group. */
  primaryTasks: string[];
  /** How long each of the other tasks, by name, runs on after that. */
  terminationDelaySeconds: Record<string, number>;
}

export interface TaskFile {
  /** A `task` has exactly one task. */
  kind: "task" | "pipeline" | "job_group";
  name: string | null;
  /** Never empty. */
  tasks: Task[];
  /** Set for a `job_group`. */
  group: JobGroup | null;
  warnings: string[];
}
