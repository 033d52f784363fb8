// What keeps a new pod from running, and for how long that is put up with. Pure.
import type { Failure } from "../../protocol/failure.ts";
import type { KubeEvent } from "./api/objects.ts";
import type { MountedClaim } from "./pod-volumes.ts";
import type { Settings } from "./settings.ts";

export const VOLUME_SECONDS = 240;

export interface Obstacle {
  /** Patience runs from when an obstacle of this kind was first seen. */
  kind: "queue" | "scheduler" | "room" | "claim" | "registry" | "volume" | "start" | "final";
  patienceSeconds: number;
  /** For the user, meanwhile. */
  waitingFor?: string;
  /** Once patience has run out. */
  failure: Failure;
}

export interface Situation {
  context: string;
  namespace: string;
  settings: Settings;
  nodes: number;
  events: KubeEvent[];
  /** Those of the task's `volumes`. */
  claims?: MountedClaim[];
}

export const final = (failure: Failure): Obstacle => ({ kind: "final", patienceSeconds: 0, failure });

/** A negative timeout is for ever. */
export function patience({ provision_timeout: set }: Settings, usualSeconds: number): number {
  return set !== undefined && set < 0 ? Infinity : (set ?? usualSeconds);
}
