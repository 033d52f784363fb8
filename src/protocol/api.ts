// The bodies of the server's HTTP API. Their keys are public, and so are those printed by `-o json`.
// Times are Unix seconds. A refused call answers `{ "error": Failure }`.
import type { Failure } from "./failure.ts";
import type { LogExtent } from "./logs.ts";
import type { Role } from "./roles.ts";
import type { ClusterStatus, JobStatus, RequestStatus } from "./statuses.ts";
import type { ConfigSubmission, TaskSubmission, WaitFor } from "./submission.ts";

export const API_VERSION = 1;
/** Over TCP, client and server each state their version in this. */
export const API_VERSION_HEADER = "aloft-api-version";
/** An upgrade to bare bytes, which the private socket uses in place of a WebSocket. */
export const TUNNEL_PROTOCOL = "aloft-tunnel";

/** The client's build, as JSON. A local server that is older answers `server_outdated` and exits. */
export const BUILD_HEADER = "aloft-build";
/** The caller's SSH agent, URI-encoded. The server outlives the login that started it. */
export const SSH_AGENT_HEADER = "aloft-ssh-auth-sock";

export interface ServerInfo {
  status: "healthy";
  version: string;
  commit: string;
  api_version: number;
  pid: number;
  user: { id: string; name: string };
  role: Role;
}

// --- Plans ---

export interface Candidate {
  cloud: string;
  instance_type: string;
  region: string | null;
  zone: string | null;
  accelerators: Record<string, number> | null;
  use_spot: boolean;
  hourly_cost_per_node: number;
  hourly_cost: number;
}

export interface PlanRow extends Candidate {
  /** Such as `AWS (us-east-1a)`. */
  infra: string;
  cpus: number | null;
  memory: number | null;
  /** False on a cloud that Aloft can only price. */
  launchable: boolean;
}

export interface PreviewBody {
  /** With this, having no room now gives an empty plan and not a failure. */
  retry_until_up?: boolean;
  resize?: boolean;
  task: TaskSubmission;
  config?: ConfigSubmission;
}

/** What a launch would do. Nothing has been created or changed. */
export interface LaunchPreview {
  /** Set when the launch would reuse this cluster, in which case `candidates` is empty. */
  cluster: Cluster | null;
  num_nodes: number;
  /** Set when `resize` would change the cluster: the workers that would come or go, and its new price an hour. */
  resize?: { added: string[]; removed: string[]; hourly_cost: number };
  /** Best first. */
  candidates: PlanRow[];
  /** Why the plan is what it is, such as that `local` was taken because nothing else is enabled. */
  notes: string[];
  /** The URLs of the buckets that would be created. */
  new_buckets: string[];
  warnings: string[];
}

// --- Clusters ---

export interface NodeInfo {
  id: string;
  ip: string;
  /** The agent's process, on `local`. */
  pid?: number | null;
}

export interface Cluster {
  name: string;
  status: ClusterStatus;
  launched_at: number;
  status_updated_at: number;
  last_use: string | null;
  /** Idle minutes, or -1. */
  autostop: number;
  to_down: boolean;
  /** False where machines can only be removed, as in an SSH pool. */
  can_stop: boolean;
  owner: string | null;
  metadata: Record<string, string>;
  cluster_hash: string;
  cluster_ever_up: boolean;
  user_hash: string;
  user_name: string;
  config_hash: string | null;
  workspace: string;
  /** Only with `verbose`, and for its owner or an admin. Secrets are redacted. */
  last_creation_yaml: string | null;
  last_creation_command: string | null;
  is_managed: boolean;
  last_event: string | null;
  /** The step under way, while the cluster is changing. */
  launch_status_reason: string | null;
  step_started_at: number | null;
  init_kind: "launching" | "unhealthy" | null;
  init_status_reason: string | null;
  resources_str: string;
  resources_str_full: string;
  nodes: number;
  /** The display name, such as `SSH`. */
  cloud: string | null;
  region: string | null;
  zone: string | null;
  /** Such as `SSH (lab)`. */
  infra: string | null;
  cpus: string | null;
  memory: string | null;
  accelerators: Record<string, number> | null;
  labels: Record<string, string>;
  cluster_name_on_cloud: string | null;
  node_names: string | null;
  priority: number | null;
  priority_class: string | null;
  links: Record<string, string>;
  hourly_cost: number | null;
  head_ip: string | null;
  /** Each opened port's `host:port`. Null while it has no address, as when its load balancer is starting. */
  endpoints: Record<string, string | null>;
  node_info: NodeInfo[];
  failure_reason: string | null;
  failure: Failure | null;
}

export interface StatusReport {
  clusters: Cluster[];
  /** The names and patterns that matched nothing. */
  unmatched: string[];
  /** Such as `["local", "ssh/lab"]`. */
  enabled_infra: string[];
  /** How many managed jobs have each status, of those that have not ended. Their clusters are not listed. */
  managed_jobs: Record<string, number>;
  /** The status of each service. Their clusters are not listed either. */
  services: Record<string, string>;
  warnings: string[];
}

export interface TimelineEvent {
  id: number;
  time: number;
  /**
   * `step`: work begins. `done`: a milestone was reached. `job`: a job was submitted.
   * `attempt`: one place failed to launch.
   */
  type: "step" | "done" | "job" | "note" | "warning" | "attempt" | "failure";
  message: string;
  request_id: string | null;
  failure: Failure | null;
}

export interface Explanation {
  name: string;
  /** `TERMINATED` once the cluster is gone, or if it never came to be. */
  status: ClusterStatus | "TERMINATED";
  /** What is being waited for now, if anything. */
  waiting_for: string | null;
  /** What keeps autostop from firing, or when it will. */
  autostop: string | null;
  failure_reason: string | null;
  failure: Failure | null;
  /** What the user can do now. */
  next: string | null;
  events: TimelineEvent[];
}

// --- Requests: changes to a cluster, which the server carries through whatever becomes of the client ---

interface RequestBody {
  /** Chosen by the client, so that sending a request again never does its work twice. */
  request_id: string;
  /** The command line to show in `status -v`, with the values of secrets and variables left out. */
  command?: string;
  config?: ConfigSubmission;
}

export interface ExecBody extends RequestBody {
  task: TaskSubmission;
  /** The caller's GIT_TOKEN and GIT_SSH_KEY_PATH, used only for a git workdir. */
  git?: { token?: string; ssh_key_path?: string };
}

export interface LaunchBody extends ExecBody {
  retry_until_up?: boolean;
  no_setup?: boolean;
  fast?: boolean;
  /** Adds workers to the cluster, or removes its last ones and their disks, to match `num_nodes`. */
  resize?: boolean;
}

export interface AutostopBody extends RequestBody {
  /** Negative cancels. */
  idle_minutes: number;
  down?: boolean;
  wait_for?: WaitFor;
}

export interface StartBody extends RequestBody {
  idle_minutes?: number;
  down?: boolean;
  wait_for?: WaitFor;
  retry_until_up?: boolean;
  force?: boolean;
}

export interface StopBody extends RequestBody {
  graceful?: boolean;
  graceful_timeout?: number;
}

export interface DownBody extends StopBody {
  purge?: boolean;
  /** Remove it even if its mounts hold writes that are not uploaded. */
  discard_writes?: boolean;
}

export interface RequestBodies {
  launch: LaunchBody;
  exec: ExecBody;
  start: StartBody;
  stop: StopBody;
  down: DownBody;
  autostop: AutostopBody;
}
export type RequestKind = keyof RequestBodies;

export interface RequestInfo {
  request_id: string;
  /** Such as `sky.launch`. */
  name: string;
  user_id: string;
  user_name: string;
  status: RequestStatus;
  created_at: number;
  finished_at: number | null;
  cluster_name: string;
  /** The job that a launch or an exec submitted, if any. */
  job_id: number | null;
  failure_reason: string | null;
  failure: Failure | null;
}

export interface AcceptedRequest extends RequestInfo {
  warnings: string[];
}

/** Bytes moved within the current step. It is not stored. */
export interface Progress {
  type: "progress";
  message: string;
  bytes: number;
  total_bytes: number;
}

/** One line of a request's event stream, which ends with `end`. */
export type RequestUpdate = TimelineEvent | Progress | { type: "end"; request: RequestInfo };

// --- Jobs on a cluster ---

export interface Job {
  job_id: number;
  job_name: string | null;
  username: string;
  user_hash: string;
  submitted_at: number;
  start_at: number | null;
  end_at: number | null;
  /** Such as `1x[L4:1]`. */
  resources: string;
  status: JobStatus;
  log_path: string;
  /** Holds `git_commit` when the workdir is in a repository. */
  metadata: Record<string, string>;
  links: Record<string, string>;
  /** By rank, once the job has ended. */
  exit_codes: (number | null)[] | null;
  /** What a job that is not finished waits for. */
  waiting_for: string | null;
  /** Why the log of a job that has ended may lack some of its output. */
  log_warning: string | null;
  failure_reason: string | null;
  failure: Failure | null;
}

export interface LogQuery {
  /** One of `JobLog.files`, for one node's bytes with no prefixes. Default: all nodes' lines, merged. */
  file?: string;
  /** The raw output of this rank's `run`. */
  rank?: number;
  /** Start this many lines before the end. */
  tail?: number;
}

export interface JobLog extends LogExtent {
  job: Job;
  /** Each node's own files, such as `tasks/0-head.log`. */
  files: string[];
}

export interface HookLog {
  event: string;
  text: string;
}

export interface ClusterNetwork {
  /** Equal to a client's own only if the head's ports are that client's ports. */
  network_id: string | null;
}

export interface CancelBody {
  /** Keeps a repeated call from cancelling a second job. */
  request_id?: string;
  /** With no ids and no `all`: the caller's latest running job. */
  job_ids?: number[];
  all?: boolean;
  /** `all` reaches everyone's jobs, and not only the caller's. For admins. */
  all_users?: boolean;
}

export interface CancelResult {
  cancelled: number[];
  already_finished: number[];
  not_found: number[];
}

// --- Infrastructure ---

export interface InfraCheck {
  /** Such as `ssh`. */
  cloud: string;
  display_name: string;
  enabled: boolean;
  capabilities: ("compute" | "storage")[];
  /** Why it is not enabled, or what is wrong with a part of it. */
  failures: Failure[];
  /** What was found, a line each, such as a host and its GPUs. */
  found: string[];
}

export interface CheckReport {
  infra: InfraCheck[];
  warnings: string[];
}
