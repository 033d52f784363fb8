import { plural } from "../../base/words.ts";
import type { Span, Tone } from "./text.ts";

const TIME_UNITS: [name: string, seconds: number][] = [
  ["week", 604_800],
  ["day", 86_400],
  ["hr", 3600],
  ["min", 60],
];

const STATUS_TONES: Record<string, Tone> = {
  UP: "green",
  RUNNING: "green",
  SUCCEEDED: "green",
  INIT: "cyan",
  PENDING: "cyan",
  SETTING_UP: "cyan",
  FAILED: "red",
  INIT_FAILED: "red",
  UPLOAD_FAILED: "red",
  FAILED_SETUP: "red",
  FAILED_DRIVER: "red",
  FAILED_PRECHECKS: "red",
  FAILED_NO_RESOURCE: "red",
  FAILED_CONTROLLER: "red",
  FAILED_INITIAL_DELAY: "red",
  FAILED_PROBING: "red",
  FAILED_PROVISION: "red",
  FAILED_CLEANUP: "red",
  CONTROLLER_FAILED: "red",
  REPLICA_INIT: "cyan",
  PROVISIONING: "cyan",
  STARTING: "cyan",
  READY: "green",
  IN_USE: "cyan",
};

export const nowSeconds = () => Date.now() / 1000;

export function statusSpan(status: string): Span {
  return { text: status, tone: STATUS_TONES[status] ?? "yellow" };
}

/** Such as `3 mins ago`. */
export function ago(time: number | null, now = nowSeconds()): string | null {
  if (time === null) return null;
  const seconds = Math.max(0, now - time);
  const [unit, length] = TIME_UNITS.find(([, unitSeconds]) => seconds >= unitSeconds) ?? ["sec", 1];
  return seconds < 1 ? "just now" : `${plural(Math.floor(seconds / length), unit)} ago`;
}

/** Local time, such as `2026-01-31 09:05:00`. */
export function timestamp(time: number): string {
  const offsetMs = new Date(time * 1000).getTimezoneOffset() * 60_000;
  return new Date(time * 1000 - offsetMs).toISOString().slice(0, 19).replace("T", " ");
}

/** Such as `$12.30`. */
export function money(dollars: number): string {
  return `$${dollars.toFixed(2)}`;
}

export function byteSize(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

/** Such as `L4:1`. */
export function accelerators(counts: Record<string, number> | null): string {
  return Object.entries(counts ?? {})
    .map(([name, count]) => `${name}:${count}`)
    .join(", ");
}

/** The first few names, so that a prompt about a thousand clusters stays readable. */
export function someOf(names: string[], limit = 20): string {
  const rest = names.length > limit ? ` and ${names.length - limit} more` : "";
  return names.slice(0, limit).join(", ") + rest;
}

/** A viewer's lists hold everyone's things without being asked to. */
export function showsUsers(rows: { user_name: string }[], allUsers: boolean): boolean {
  return allUsers || rows.some((row) => row.user_name !== rows[0]?.user_name);
}
