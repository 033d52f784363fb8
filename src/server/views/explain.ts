// `aloft why`: a cluster's timeline, what it waits for now, and what to do.
import { noSuchCluster } from "../../clusters/turn.ts";
import type { Explanation, TimelineEvent } from "../../protocol/api.ts";
import { type Failure, summarize } from "../../protocol/failure.ts";
import type { ClusterRecord } from "../../state/records.ts";
import type { Parts } from "../parts.ts";
import { reasonOf } from "./clusters.ts";

/** The record is the answer. What the head can add is not worth a long wait. */
const HEAD_TIMEOUT_MS = 3000;
/** The loss itself, and the beginning and end of the removal. */
const EVENTS_OF_A_LOSS = 3;

export async function explain(parts: Parts, name: string): Promise<Explanation> {
  const { store, clock } = parts.world;
  const cluster = await store.cluster(name);
  const events = await store.timeline(name);
  if (!cluster) {
    if (events.length === 0) throw noSuchCluster(name);
    const failure = reasonForEnd(events);
    const reason = { failure, failure_reason: failure && summarize(failure), next: failure?.next ?? null };
    return { name, status: "TERMINATED", waiting_for: null, autostop: null, ...reason, events };
  }

  const { status, step, owed, failure, problem } = cluster;
  const retryInSeconds = owed ? Math.max(0, Math.round((owed.dueAt - clock.now()) / 1000)) : undefined;
  const retry = owed && `Another try to ${owed.action} it, in ${retryInSeconds} s`;
  const head = status === "UP" ? await askHead(parts, cluster) : undefined;
  return {
    name,
    status,
    waiting_for: step?.message ?? retry ?? head?.waitingFor ?? null,
    autostop: head?.autostop ?? null,
    failure_reason: reasonOf(cluster),
    failure: failure ?? problem,
    next:
      (problem ?? failure)?.next ?? (status === "STOPPED" ? `\`aloft start ${name}\` brings it back.` : null),
    events,
  };
}

/** A failure of the request that also ended the cluster, or the loss that the removal followed. */
export function reasonForEnd(events: TimelineEvent[]): Failure | null {
  const lastRequest = events.at(-1)?.request_id;
  const related = lastRequest
    ? events.filter((event) => event.request_id === lastRequest)
    : events.slice(-EVENTS_OF_A_LOSS).filter((event) => event.request_id === null);
  return related.find((event) => event.type === "failure")?.failure ?? null;
}

async function askHead({ pool }: Parts, cluster: ClusterRecord) {
  const reach = { signal: AbortSignal.timeout(HEAD_TIMEOUT_MS), progress: () => {} };
  try {
    const [idle, jobs] = await Promise.all([
      pool.call(cluster, 0, "idle", {}, reach),
      pool.call(cluster, 0, "jobs", { skipFinished: true }, reach),
    ]);
    const waiting = jobs.findLast((job) => job.waiting_for);
    const what = cluster.autostop?.down ? "Autodown" : "Autostop";
    const due =
      idle.firesInSeconds === null
        ? null
        : `${what} fires in ${Math.ceil(idle.firesInSeconds)} s, unless the cluster is used.`;
    return {
      waitingFor: waiting && `${waiting.waiting_for}, before job ${waiting.job_id} can go on`,
      autostop: idle.busyWith ? `${what} is held off, because ${idle.busyWith}.` : due,
    };
  } catch {
    return {
      waitingFor: `An answer from its head. \`aloft status --refresh ${cluster.name}\` finds out why there is none`,
      autostop: null,
    };
  }
}
