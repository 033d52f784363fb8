// What those who run a server read: its health, its log, and what it answers for.
import type { ServerReplicaInfo } from "./replicas.ts";

/** Anyone may ask for this, so it says no more. */
export interface Health {
  status: "healthy" | "unhealthy";
  api_version: number;
  replica?: Pick<ServerReplicaInfo, "role">;
}

export type LogLevel = "info" | "warn" | "error";

/** One line of the server's log. */
export interface ServerLogEntry {
  /** In ISO 8601. */
  time: string;
  level: LogLevel;
  message: string;
  fields: Record<string, unknown>;
}

export interface ServerLogPage {
  /** Each is a `ServerLogEntry` as JSON, or what a crash printed. None means that there is no more for now. */
  lines: string[];
  /** Gives the next page, across rotations and restarts. */
  cursor: string;
}

/** How many things only this server knows of, and so would be forgotten with it. */
export interface Holdings {
  clusters: number;
  /** Those that have not ended. */
  managed_jobs: number;
  services: number;
  volumes: number;
}
