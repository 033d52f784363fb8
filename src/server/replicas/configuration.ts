import { readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { ifExists } from "../../base/errors.ts";
import { processIdentity } from "../../base/process-identity.ts";
import { loadServerSettings } from "../../config/server-settings.ts";
import { DatabaseAddress } from "../../state/postgres/address.ts";

/** Undefined for SQLite. The password is taken out of the environment, which all that the server starts inherits. */
export function takeDatabaseAddress(home: string): DatabaseAddress | undefined {
  const url = process.env.ALOFT_DATABASE_URL || loadServerSettings(home).database_url;
  delete process.env.ALOFT_DATABASE_URL;
  if (!url) return undefined;
  const address = new DatabaseAddress(url);
  const parts = new URL(url);
  if (!process.env.PGPASSWORD || parts.password || parts.searchParams.has("password")) return address;
  parts.searchParams.set("password", process.env.PGPASSWORD);
  delete process.env.PGPASSWORD;
  return new DatabaseAddress(parts.href);
}

/** Begins the names of the processes whose pids mean the same as this one's do. */
export function machinePrefix(): string {
  return `${hostname()} ${ifExists(() => readlinkSync("/proc/self/ns/pid")) ?? "-"} `;
}

/** No other process, on any machine, has this name. */
export function processName(pid: number): string {
  return `${machinePrefix()}${processIdentity(pid)}`;
}
