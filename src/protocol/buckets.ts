// The bodies of `storage ls` and `storage delete`. Their keys are public. Times are Unix seconds.
import type { Failure } from "./failure.ts";

export type StoreName = "s3" | "gcs" | "azure" | "r2" | "nebius" | "coreweave" | "vastdata" | "local";

/** Plain data with no secrets, fit to be stored. */
export interface Bucket {
  store: StoreName;
  name: string;
  /** Azure's storage account. */
  account?: string;
}

export type StorageStatus = "INIT" | "INIT_FAILED" | "UPLOAD_FAILED" | "READY" | "DELETING";

export interface StorageInfo {
  name: string;
  /** Such as `S3`. A name that is used in several stores has a row for each. */
  store: string;
  url: string;
  /** Where a bucket of the local store is. */
  path: string | null;
  status: StorageStatus;
  /** Who first named it. */
  user_hash: string;
  user_name: string;
  /** When a launch last named it. */
  launched_at: number;
  last_use: string | null;
  persistent: boolean;
  /** Only then does deleting it delete data. Null while that is not known. */
  created_by_aloft: boolean | null;
  usedby_clusters: string[];
  usedby_jobs: number[];
  usedby_services: string[];
  failure_reason: string | null;
  failure: Failure | null;
}

export interface StorageReport {
  storage: StorageInfo[];
  /** The names and patterns that matched nothing. */
  unmatched: string[];
}

export interface StorageDeleteBody {
  url: string;
  /** Drop the record even if the bucket cannot be deleted. */
  purge?: boolean;
  /** Return once the deletion is on record. */
  async?: boolean;
}

export interface StorageDeleted {
  /** `forgotten`: the bucket is left as it is. */
  outcome: "deleted" | "forgotten" | "deleting" | "not_found";
  warnings: string[];
}
