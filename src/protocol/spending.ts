// The API's bodies about money: what clusters have cost, and what is being paid for with no record.
import type { Failure } from "./failure.ts";
import type { ClusterStatus } from "./statuses.ts";
import type { ConfigSubmission } from "./submission.ts";

export interface ClusterCost {
  name: string;
  cluster_hash: string;
  status: ClusterStatus | "TERMINATED";
  user_name: string;
  launched_at: number;
  /** Seconds for which its machines ran. */
  duration: number;
  num_nodes: number;
  /** As a task file would ask for one of its nodes. */
  resources: {
    infra: string;
    instance_type: string;
    accelerators?: Record<string, number>;
    use_spot: boolean;
  };
  resources_str: string;
  hourly_cost: number;
  total_cost: number;
}

export interface OrphanInfo {
  id: string;
  /** The cluster that it was made for. */
  cluster_name: string;
  cluster_name_on_cloud: string;
  infra: string;
  resources_str: string;
  /** Null if the provider would not list them. */
  running_nodes: number | null;
  stopped_nodes: number | null;
  hourly_cost: number;
  removed: boolean;
  /** Why it could not be removed. */
  failure: Failure | null;
}

export interface SweepBody {
  /** The ids, from an earlier sweep, of what to delete. Whatever is no orphan now is left alone. */
  remove?: string[];
  config?: ConfigSubmission;
}

export interface SweepReport {
  orphans: OrphanInfo[];
  /** Where nobody could look. */
  failures: Failure[];
  warnings: string[];
}

export interface UserSpend {
  user_name: string;
  /** Dollars since the first of this month, in UTC. */
  month_cost: number;
  /** Dollars an hour, of the machines that run now. */
  hourly_cost: number;
  monthly_budget: number | null;
}

/** Estimates, from the catalog's prices and the time for which machines ran. */
export interface SpendReport {
  /** Oldest first, up to today, with none left out. `date` is a day in UTC, such as 2027-01-31. */
  days: { date: string; cost: number; users: { user_name: string; cost: number }[] }[];
  /** Those who have a budget or have spent this month, the largest spender first. */
  users: UserSpend[];
  hourly_cost: number;
}
