// The names of a job's clusters and requests hold its id, so that news of one finds its loop. Pure.
import type { Clock } from "../base/clock.ts";

const MAX_STEM_LENGTH = 25;

/** The random end keeps it from being the name of a user's cluster, or of an earlier attempt's. */
export function newClusterName(clock: Clock, taskName: string, job: number): string {
  const letters = taskName.replace(/[^\w.-]+/g, "-").replace(/^[^a-z]+/i, "");
  const stem = letters.slice(0, MAX_STEM_LENGTH).replace(/[^a-z0-9]+$/i, "") || "job";
  return `${stem}-${job}-${clock.uuid().replaceAll("-", "").slice(-6)}`;
}

export function jobOfCluster(name: string): number | undefined {
  return idIn(/-(\d+)-[0-9a-f]{6}$/, name);
}

export function newRequestId(clock: Clock, job: number): string {
  return `${clock.uuid()}-job${job}`;
}

export function jobOfRequest(id: string): number | undefined {
  return idIn(/-job(\d+)$/, id);
}

function idIn(pattern: RegExp, text: string): number | undefined {
  const digits = pattern.exec(text)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** Such as `2027-01-31-18-00-00-123000`, as in SkyPilot's names. */
export function timeStamp(time: number): string {
  return new Date(time).toISOString().replace(/[T:.]/g, "-").replace("Z", "000");
}

/** SKYPILOT_TASK_ID, in SkyPilot's form. `names` is the job's, then the task's if there are several. */
export function taskIdOf(submittedAt: number, names: string[], job: number, task: number): string {
  return `sky-managed-${timeStamp(submittedAt)}_${names.join("_")}_${job}-${task}`;
}
