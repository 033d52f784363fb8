// The API's bodies that were made for the dashboard. Their keys are public, and times are Unix seconds.
import type { Failure } from "./failure.ts";

export interface DashboardLink {
  /** It signs one browser in as the caller, and must be opened within a minute. */
  url: string;
}

export type Topic = "clusters" | "jobs" | "services";

/** What is worth asking for again. The first line has no topics, nor do those that only show the server is there. */
export interface Change {
  topics: Topic[];
  /** The managed jobs that have changed. Null if they are too many to list. */
  job_ids: number[] | null;
}

/** A stream of changes is never silent for longer. */
export const HEARTBEAT_SECONDS = 15;

/** `lost` is the machines' doing, `failed` the task's or its launch's, and `moved` Aloft's own choice. */
export type AttemptOutcome = "waiting" | "running" | "succeeded" | "failed" | "lost" | "moved" | "cancelled";

/** One run of a managed job's task, with the wait for its machines. */
export interface JobAttempt {
  task_id: number;
  /** From 1, within its task. Only a task's latest 50 are kept. */
  number: number;
  outcome: AttemptOutcome;
  waiting_since: number;
  /** Null if it has not reached any machines. */
  start_at: number | null;
  end_at: number | null;
  infra: string | null;
  resources_str: string | null;
  /** US dollars so far, at list prices. */
  cost: number;
  /** What ended it, or why it still waits. */
  failure: Failure | null;
}
