// What `api start` and the server tell each other about TCP. The file outlives the server, and `api stop` removes it.
import { mkdirSync, rmSync } from "node:fs";
import { readJsonIfExists, writeAtomically } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import type { Failure } from "./failure.ts";

export const DEFAULT_PORT = 46590;

/** Makes a server that cannot listen end, where it would otherwise go on with its socket and keep trying. */
export const MUST_LISTEN = "--must-listen";
/** Something other than the CLI looks after this server, such as systemd. */
export const IN_FOREGROUND = "--foreground";

export interface Deployment {
  /** The flags of `api start`. */
  wanted: { deploy?: boolean; host?: string; port?: number };
  /** Where a server last listened. */
  bound?: { host: string; port: number; url: string; at: number; warnings: string[] };
  /** Why the latest server does not. */
  failure?: Failure;
}

export function readDeployment(home: string): Deployment | undefined {
  return readJsonIfExists(homeLayout(home).deployment) as Deployment | undefined;
}

export function writeDeployment(home: string, deployment: Deployment): void {
  const layout = homeLayout(home);
  mkdirSync(layout.serverFolder, { recursive: true, mode: 0o700 });
  writeAtomically(layout.deployment, JSON.stringify(deployment));
}

export function removeDeployment(home: string): void {
  rmSync(homeLayout(home).deployment, { force: true });
}
