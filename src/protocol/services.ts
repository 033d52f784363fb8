// The API of services. Times are Unix seconds.
import type { ExecBody, PlanRow, TimelineEvent } from "./api.ts";
import type { Failure } from "./failure.ts";
import type { JobPreview } from "./managed-jobs.ts";

export const UPDATE_MODES = ["rolling", "blue_green"] as const;
export type UpdateMode = (typeof UPDATE_MODES)[number];

export type ServiceStatus =
  | "CONTROLLER_INIT"
  | "REPLICA_INIT"
  | "READY"
  | "NO_REPLICA"
  | "FAILED"
  | "SHUTTING_DOWN"
  | "CONTROLLER_FAILED"
  | "FAILED_CLEANUP";

export type ReplicaStatus =
  | "PENDING"
  | "PROVISIONING"
  | "STARTING"
  | "READY"
  | "NOT_READY"
  | "SHUTTING_DOWN"
  | "PREEMPTED"
  | "FAILED"
  | "FAILED_INITIAL_DELAY"
  | "FAILED_PROBING"
  | "FAILED_PROVISION"
  | "FAILED_CLEANUP";

/** A replica's cluster is made for that one job. */
export const REPLICA_JOB = 1;

export interface ReplicaInfo {
  replica_id: number;
  /** Its cluster's. */
  name: string;
  version: number;
  status: ReplicaStatus;
  /** Where it listens. Only the load balancer is sure to reach that. */
  endpoint: string | null;
  launched_at: number;
  infra: string | null;
  resources_str: string | null;
  resources_str_full: string | null;
  is_spot: boolean;
  /** Where its log is now: on its cluster, or kept by the server. Null if it has none. */
  log: "cluster" | "kept" | null;
  failure_reason: string | null;
  failure: Failure | null;
}

export interface ServiceInfo {
  name: string;
  status: ServiceStatus;
  user_hash: string;
  user_name: string;
  /** The latest. */
  version: number;
  /** Those that have a ready replica. */
  active_versions: number[];
  /** When a replica was first ready. */
  uptime: number | null;
  endpoint: string | null;
  load_balancer_port: number | null;
  tls_encrypted: boolean;
  policy: string;
  load_balancing_policy: string;
  requested_resources_str: string;
  target_num_replicas: number;
  replica_info: ReplicaInfo[];
  failure_reason: string | null;
  failure: Failure | null;
}

export interface ServiceReport {
  services: ServiceInfo[];
  /** The names and patterns that matched nothing. */
  unmatched: string[];
}

export interface ServiceExplanation {
  name: string;
  status: ServiceStatus | "TERMINATED";
  waiting_for: string | null;
  failure_reason: string | null;
  failure: Failure | null;
  next: string | null;
  events: TimelineEvent[];
}

export interface ServiceUpdateBody extends ExecBody {
  mode?: UpdateMode;
}

export interface ServicePreview extends JobPreview {
  /** With `num_overprovision`. */
  min_replicas: number;
  max_replicas: number;
  /** The fallback of a service on spot, if it has one. */
  on_demand: { base_replicas: number; is_dynamic: boolean; candidates: PlanRow[] } | null;
}

export interface AcceptedService {
  name: string;
  version: number;
  endpoint: string | null;
  warnings: string[];
}

export interface ServiceDownBody {
  /** Only this replica, which is then replaced. */
  replica_id?: number;
  purge?: boolean;
  async?: boolean;
}

export interface ServiceRemoved {
  outcome: "removed" | "removing" | "not_found";
  warnings: string[];
}
