// What a task has used: time, money and work done. Pure.
import { hourlyCostOfMachines } from "../protocol/offer.ts";
import type { Berth, Pace, TaskRecord } from "../state/job-records.ts";

export function costOf({ machines }: Berth, until: number): number {
  if (!machines) return 0;
  const hours = Math.max(0, until - machines.billedSince) / 3_600_000;
  return hours * hourlyCostOfMachines(machines.offer, machines.nodes);
}

/** With the attempt under way counted until then. */
export function usedBy({ used, attempt, standby }: TaskRecord, until: number) {
  const seconds = attempt?.sent ? Math.max(0, until - attempt.sent.at) / 1000 : 0;
  const cost = [attempt, standby].reduce((sum, berth) => sum + (berth ? costOf(berth, until) : 0), 0);
  return { seconds: used.seconds + seconds, cost: used.cost + cost };
}

/** Of the attempt under way, which may yet be lost in part. */
export function liveWorkSeconds({ attempt }: TaskRecord, until: number): number {
  return Math.max(0, until - (attempt?.sent?.workingSince ?? until)) / 1000;
}

export function workLeftSeconds(task: TaskRecord, pace: Pace, now: number): number {
  return Math.max(0, pace.workSeconds - pace.savedSeconds - liveWorkSeconds(task, now));
}
