// How a service's record moves on. These edit a draft, and touch nothing else.
import { isDeepStrictEqual } from "node:util";
import type { Report } from "../balancer/contract.ts";
import { duration } from "../base/times.ts";
import { plural } from "../base/words.ts";
import type { Note } from "../clusters/turn.ts";
import { type Failure, summarize } from "../protocol/failure.ts";
import type { ReplicaStatus } from "../protocol/services.ts";
import type { Replica, ServiceRecord, ServiceVersion, VersionSpec } from "../state/service-records.ts";
import { redactedFailure, redactedOutput } from "../task/redact.ts";
import { autoscale, capacityOf, scaleDueAt, withinBounds } from "./autoscaler.ts";
import { clusterNameOf } from "./names.ts";
import { planReplicas } from "./plan.ts";
import { withPreemption } from "./spot.ts";
import {
  conditionOf,
  freshUntil,
  isMember,
  latestOf,
  provenOf,
  scaledVersions,
  situationOf,
  steadyAt,
  versionOf,
} from "./standing.ts";

export interface Draft {
  service: ServiceRecord;
  now: number;
  /** For the timeline. */
  notes: Note[];
}

/** A version that has not proved itself is given up after this many failed replicas. */
const FAILURES_BORNE = 3;
const FAILED_REPLICAS_KEPT = 10;
const SUBMISSIONS_KEPT = 20;
const FIRST_BACKOFF_MS = 2000;
const MAX_BACKOFF_MS = 600_000;
/** A replica that has served this long did not end early. */
const LONG_LIFE_MS = 600_000;
const BACKOFF_MEMORY_MS = 3_600_000;
const REQUEST_WINDOW_SECONDS = 60;
/** Two readings of one moment differ by the time that the reports were under way. */
const SAME_MOMENT_MS = 2000;
const FIRST_PROBE_MS = 60_000;

export function enter({ now }: Draft, replica: Replica, stage: Replica["stage"]): void {
  replica.stage = stage;
  replica.stageSince = now;
}

export function retire(draft: Draft, replica: Replica): void {
  replica.problem = null;
  enter(draft, replica, replica.stage === "running" ? "draining" : "removing");
}

export function addVersion({ service, notes }: Draft, spec: VersionSpec, requestId: string): void {
  const previous = service.versions.at(-1);
  const proven = provenOf(service);
  const number = (previous?.number ?? 0) + 1;
  const scale = { target: withinBounds(spec.rules, (proven ?? previous)?.scale.target ?? 0), drift: null };
  service.versions.push({ ...spec, number, scale, failures: 0, backoff: { count: 0, until: 0 }, halt: null });
  service.submissions = [...service.submissions, { requestId, version: number }].slice(-SUBMISSIONS_KEPT);
  const isReused = proven !== null && runsTheSame(proven, spec);
  if (isReused) {
    for (const replica of service.replicas.filter(isMember))
      if (replica.version === proven.number) replica.version = number;
  }
  if (isReused || spec.rules.maxReplicas === 0) service.provenVersion = number;
  const how = isReused ? "keeps the replicas, as they would run the same" : `begins a ${spec.mode} update`;
  notes.push({ type: "step", message: previous ? `Version ${number} ${how}.` : "The service is created." });
}

/** Files may have changed under the same names. Another probe must be tried out like any other change. */
function runsTheSame(old: VersionSpec, next: VersionSpec): boolean {
  const { workdir, fileMounts, storageMounts } = next.task;
  if (workdir || fileMounts.length + storageMounts.length > 0) return false;
  const essence = ({ task, config, rules }: VersionSpec) =>
    JSON.stringify([{ ...task, service: null }, config, rules.probe, rules.port]);
  return essence(old) === essence(next);
}

/** Takes a replica out for a cause. Its replacement does not wait for it to go. */
export function endReplica(draft: Draft, replica: Replica, status: ReplicaStatus, raw: Failure): void {
  const { service, now, notes } = draft;
  const version = versionOf(service, replica.version);
  const cause = redactedFailure(version.task, raw);
  const isLost = status === "PREEMPTED";
  replica.ending = { status, cause };
  retire(draft, replica);
  notes.push({
    type: isLost ? "attempt" : "failure",
    message: `Replica ${replica.id} is ${status}. ${summarize(cause)}`,
    failure: cause,
  });

  const offer = replica.machines?.offer;
  const hasEndedEarly = now - (replica.firstReadyAt ?? now) < LONG_LIFE_MS;
  if (isLost && offer?.spot) service.preemptions = withPreemption(service.preemptions, offer, now);
  else if (hasEndedEarly && cause.code !== "preempted") backOff(version, now);
  if (!isLost) blame(draft, version, replica, cause);
}

/** A clock that has been set back must not stretch a wait by as much. */
export function capWaits({ service, now }: Draft): void {
  for (const replica of service.replicas) replica.stageSince = Math.min(replica.stageSince, now);
  for (const { backoff } of service.versions) backoff.until = Math.min(backoff.until, now + MAX_BACKOFF_MS);
}

function backOff(version: ServiceVersion, now: number): void {
  const count = now - version.backoff.until > BACKOFF_MEMORY_MS ? 0 : version.backoff.count;
  const waitMs = count === 0 ? 0 : Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** (count - 1));
  version.backoff = { count: count + 1, until: now + waitMs };
}

function blame({ service, now, notes }: Draft, version: ServiceVersion, last: Replica, cause: Failure): void {
  version.failures++;
  const isOnTrial = version === latestOf(service) && version.number !== service.provenVersion;
  const steady = service.replicas.filter(
    (replica) => replica.version === version.number && conditionOf(service, replica, now) === "steady",
  );
  if (!isOnTrial || version.halt || version.failures < Math.max(FAILURES_BORNE, steady.length + 1)) return;
  const fallback = service.provenVersion === null ? "" : ` Version ${service.provenVersion} serves on.`;
  const look = last.machines ? `See \`aloft serve logs ${service.name} ${last.id}\`.` : undefined;
  const mend = `\`aloft serve update ${service.name} TASK\` tries again.`;
  version.halt = {
    class: cause.class,
    code: "version_failed",
    message: `Version ${version.number} launches no more replicas, as ${version.failures} have failed.${fallback}`,
    detail: summarize(cause),
    next: [cause.next, look, mend].filter(Boolean).join(" "),
  };
  // The old version may be holding a place open for this one.
  const proven = provenOf(service);
  if (proven) proven.backoff.until = Math.min(proven.backoff.until, now);
  notes.push({ type: "failure", message: version.halt.message, failure: version.halt });
}

/** Takes in what the balancer said at `heardAt`, and ends the replicas whose probes have failed for too long. */
export function noteHealth(draft: Draft, report: Report, heardAt: number): void {
  const { service, now, notes } = draft;
  for (const replica of service.replicas.filter(({ stage }) => stage === "running")) {
    const backend = report.backends.find(({ id }) => id === replica.id);
    if (!backend?.health) continue;
    const { isReady, forMs } = backend.health;
    const { task } = versionOf(service, replica.version);
    const reason = backend.health.reason && redactedOutput(task, backend.health.reason);
    const before = replica.health;
    const since = heardAt - forMs;
    const isAsBefore = before?.isReady === isReady && Math.abs(since - before.since) < SAME_MOMENT_MS;
    replica.health = { isReady, reason, since: isAsBefore ? before.since : since };
    if (isReady && !before?.isReady) notes.push({ type: "done", message: `Replica ${replica.id} is ready.` });
    if (!isReady && before?.isReady)
      notes.push({ type: "warning", message: `Replica ${replica.id} is not ready. ${reason ?? ""}`.trim() });
    if (backend.hasBeenReady || isReady) {
      replica.firstReadyAt ??= now;
      service.firstReadyAt ??= now;
    }
    if (now >= givenUpAt(service, replica)) endUnready(draft, replica);
  }
}

function givenUpAt(service: ServiceRecord, { version, health, firstReadyAt, stageSince }: Replica): number {
  const { probe } = versionOf(service, version).rules;
  if (!health || health.isReady) return Infinity;
  // The probes' own count leaves out time in which this machine slept, and could not have seen it get ready.
  const probedSince = Math.max(stageSince, health.since - FIRST_PROBE_MS);
  if (firstReadyAt === null) return probedSince + probe.initialDelaySeconds * 1000;
  return health.since + probe.failureToleranceSeconds * 1000;
}

function endUnready(draft: Draft, replica: Replica): void {
  const { probe, port } = versionOf(draft.service, replica.version).rules;
  const exit = replica.hasExited && "Its `run` had exited with 0, which ends what it put in the background.";
  const detail = [replica.health?.reason, exit].filter(Boolean).join(" ") || undefined;
  if (replica.firstReadyAt !== null) {
    const message = `Its readiness probe failed for ${duration(probe.failureToleranceSeconds)}.`;
    endReplica(draft, replica, "FAILED_PROBING", { class: "task", code: "probe_failed", message, detail });
    return;
  }
  const where = replica.machines?.port === port ? `port ${port}` : "the port in `$ALOFT_PORT`";
  endReplica(draft, replica, "FAILED_INITIAL_DELAY", {
    class: "task",
    code: "never_ready",
    message: `It was not ready within ${duration(probe.initialDelaySeconds)}.`,
    detail,
    next: `Check that it listens on ${where}, or raise \`readiness_probe.initial_delay_seconds\`.`,
  });
}

export function rescale({ service, now, notes }: Draft, report: Report): void {
  const { recentRequests, concurrency, waiting } = report;
  for (const version of scaledVersions(service)) {
    const capacities = service.replicas
      .filter((replica) => isMember(replica) && replica.version === version.number)
      .flatMap(({ machines }) => (machines ? [capacityOf(version.rules, machines.offer.accelerator)] : []));
    const requestsPerSecond = recentRequests / REQUEST_WINDOW_SECONDS;
    const load = { requestsPerSecond, concurrency, waiting, capacities };
    const scale = autoscale(version.rules, version.scale, load, now);
    if (scale.target !== version.scale.target && !version.halt) {
      const figures = `${requestsPerSecond.toFixed(1)} requests a second, ${concurrency.toFixed(1)} in flight`;
      const message = `Scaling version ${version.number} to ${plural(scale.target, "replica")} (${figures}).`;
      notes.push({ type: "step", message });
    }
    version.scale = scale;
  }
}

export function followPlan(draft: Draft): void {
  const { service, now, notes } = draft;
  const plan = planReplicas(situationOf(service, now));
  if (plan.isProven) {
    const latest = latestOf(service);
    latest.halt = null;
    service.provenVersion = latest.number;
    notes.push({ type: "done", message: `Version ${latest.number} is in service.` });
  }
  for (const replica of service.replicas.filter(({ id }) => plan.retire.includes(id))) {
    retire(draft, replica);
    notes.push({ type: "step", message: `Replica ${replica.id} is no longer needed.` });
  }
  for (const { version, market } of plan.launch) {
    const id = service.nextReplicaId++;
    service.replicas.push({
      id,
      version,
      market,
      cluster: clusterNameOf(service, id),
      stage: "pending",
      stageSince: now,
      createdAt: now,
      launches: 0,
      removals: 0,
      retryAt: 0,
      aim: [],
      machines: null,
      health: null,
      firstReadyAt: null,
      hasExited: false,
      ending: null,
      problem: null,
      isPurged: false,
    });
    const where = market === "spot" ? ", on spot" : "";
    notes.push({ type: "step", message: `Launching replica ${id} of version ${version}${where}.` });
  }
}

export const hasFailed = ({ ending }: Replica) => ending !== null && ending.status !== "PREEMPTED";

/** Drops the rows and versions that nothing needs any more. */
export function forgetTheSpent({ service }: Draft): void {
  const history = service.replicas
    .filter((replica) => replica.stage === "gone" && hasFailed(replica) && !replica.isPurged)
    .sort((a, b) => a.stageSince - b.stageSince)
    .slice(-FAILED_REPLICAS_KEPT);
  service.replicas = service.replicas.filter((one) => one.stage !== "gone" || history.includes(one));
  const inUse = [
    ...scaledVersions(service).map(({ number }) => number),
    ...service.replicas.filter(({ stage }) => stage !== "gone").map(({ version }) => version),
  ];
  service.versions = service.versions.filter(({ number }) => inUse.includes(number));
}

/** When the mere passing of time next calls for a decision. */
export function nextDecisionAt(service: ServiceRecord, now: number): number {
  const running = service.replicas.filter(({ stage }) => stage === "running");
  const times = [
    ...running.flatMap((replica) => [
      steadyAt(service, replica),
      freshUntil(service, replica),
      givenUpAt(service, replica),
    ]),
    ...scaledVersions(service).flatMap(({ rules, scale, backoff }) => [
      scaleDueAt(rules, scale),
      backoff.until,
    ]),
  ];
  return Math.min(...times.filter((time) => time > now));
}

export const isUnchanged = (before: ServiceRecord, { service, notes }: Draft) =>
  notes.length === 0 && isDeepStrictEqual(before, service);
