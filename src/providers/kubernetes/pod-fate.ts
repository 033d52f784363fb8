// What has become of a pod that ran, and why. Pure.

import { MAIN_CONTAINER } from "../../config/main-container.ts";
import type { Failure } from "../../protocol/failure.ts";
import type { Machine } from "../provider.ts";
import { amountOf, type Pod } from "./api/objects.ts";
import { indexOf } from "./names.ts";

const KILLED = 137;
const BLAMELESS_DISK_BYTES = 20 * 2 ** 30;

const DISRUPTIONS: Record<string, [what: string, next: string]> = {
  PreemptionByScheduler: [
    "was preempted by a pod of higher priority",
    "A higher `priorityClassName` in `kubernetes.pod_config` makes that rarer.",
  ],
  EvictionByEvictionAPI: [
    "was evicted, as when its node is drained",
    "`aloft jobs launch` recovers from that. `terminationGracePeriodSeconds` in `kubernetes.pod_config` is the time to checkpoint.",
  ],
  DeletionByTaintManager: [
    "was removed from a node that is tainted or lost",
    "`aloft jobs launch` recovers from that.",
  ],
  DeletionByPodGC: ["was on a node that no longer exists", "`aloft jobs launch` recovers from that."],
};

export function mainStatus({ status }: Pod) {
  return status.containerStatuses.find(({ name }) => name === MAIN_CONTAINER);
}

export function conditionOf({ status }: Pod, type: string) {
  return status.conditions.find((condition) => condition.type === type);
}

/** It has given its hardware back by itself, and only its record remains. */
export function hasRetired(pod: Pod): boolean {
  return mainStatus(pod)?.state.terminated?.exitCode === 0;
}

export function hasEnded(pod: Pod): boolean {
  const { phase } = pod.status;
  if (phase === "Failed" || phase === "Succeeded" || mainStatus(pod)?.state.terminated) return true;
  // Nobody reports the end of a container whose node is lost. Elsewhere a deleted pod has its time to checkpoint.
  const isOnLiveNode = conditionOf(pod, "DisruptionTarget")?.reason?.startsWith("DeletionBy") !== true;
  const isReady = conditionOf(pod, "Ready")?.status === "True";
  return pod.metadata.deletionTimestamp !== undefined && (!isRunning(pod) || (!isOnLiveNode && !isReady));
}

export function isRunning(pod: Pod): boolean {
  return mainStatus(pod)?.state.running !== undefined && pod.status.podIP !== undefined;
}

export function machineOf(pod: Pod): Machine {
  const ip = pod.status.podIP ?? "";
  const about = { id: pod.metadata.name, index: indexOf(pod), internalIp: ip, externalIp: ip };
  if (hasEnded(pod)) return { ...about, state: "broken", cause: fateOf(pod) };
  return { ...about, state: isRunning(pod) ? "running" : "changing" };
}

/** Undefined while nothing is known to be wrong with it. */
export function fateOf(pod: Pod): Failure | undefined {
  const { name, deletionTimestamp } = pod.metadata;
  const { reason, message, phase } = pod.status;
  const ended = mainStatus(pod)?.state.terminated;
  const lost = (code: string, what: string, detail?: string, next?: string): Failure => ({
    class: "capacity",
    code,
    message: `Pod ${name} ${what}.`,
    detail: detail?.trim(),
    next,
  });

  if (reason === "Evicted") return evictionOf(name, message?.trim() ?? "");
  if (reason === "DeadlineExceeded") {
    const next = "Raise `activeDeadlineSeconds` in `kubernetes.pod_config`.";
    return { ...lost("time_limit", "reached its time limit", message, next), class: "task" };
  }
  const disruption = conditionOf(pod, "DisruptionTarget");
  const known = disruption?.status === "True" ? DISRUPTIONS[disruption.reason ?? ""] : undefined;
  if (known) return lost("evicted", known[0], disruption?.message, known[1]);
  // The runtime gives this reason to any container in which some process was once killed for memory.
  if (ended?.reason === "OOMKilled" && ended.exitCode === KILLED && !deletionTimestamp)
    return outOfMemory(pod);
  if (disruption?.status === "True" || reason)
    return lost("evicted", "was ended by its node", message ?? disruption?.message ?? reason);
  if (deletionTimestamp) return lost("pod_deleted", "was deleted");
  if (!ended) return phase === "Failed" ? lost("machine_failed", "has failed", message) : undefined;
  const next = "Kubernetes gives no reason, so check whether the task signals process 1, which ends its pod.";
  return lost("machine_failed", `ended with exit code ${ended.exitCode}`, undefined, next);
}

function outOfMemory({ metadata, spec }: Pod): Failure {
  const limit = spec.containers.find(({ name }) => name === MAIN_CONTAINER)?.resources.limits.memory;
  const why = limit ? `it reached its limit of ${limit}` : `its node, ${spec.nodeName}, ran out`;
  const next = limit
    ? "Raise `resources.memory`, or the limit: `kubernetes.set_pod_resource_limits`, or `pod_config`."
    : "Raise `resources.memory`, so that the node keeps enough for it.";
  return {
    class: "task",
    code: "out_of_memory",
    message: `Pod ${metadata.name} was killed for its memory: ${why}.`,
    detail: "OOMKilled",
    next,
  };
}

/** A pod that is evicted for its own use would only be evicted again. */
function evictionOf(name: string, detail: string): Failure {
  const isMemory = detail.includes("resource: memory");
  const used = amountOf(new RegExp(`Container ${MAIN_CONTAINER} was using ([\\w.]+),`).exec(detail)?.[1]);
  // Few pods ask for disk space, so any use of it is above their request.
  const isOverRequest = used > (isMemory ? 0 : BLAMELESS_DISK_BYTES);
  if (!isOverRequest && !/exceeds? (the|its) .*limit/.test(detail)) {
    return {
      class: "capacity",
      code: "evicted",
      message: `Pod ${name} was evicted from a node under pressure.`,
      detail,
    };
  }
  const blame = (code: string, what: string, next: string): Failure => {
    return {
      class: "task",
      code,
      message: `Pod ${name} was evicted for using too much ${what}.`,
      detail,
      next,
    };
  };
  const volume = /EmptyDir volume "(.*?)"/.exec(detail)?.[1];
  if (volume)
    return blame(
      "out_of_disk",
      `of its volume ${volume}`,
      "Raise its `sizeLimit` in `kubernetes.pod_config`.",
    );
  if (isMemory) return blame("out_of_memory", "memory", "Raise `resources.memory`.");
  return blame("out_of_disk", "disk space", "Raise `resources.ephemeral_storage`, or write to a volume.");
}
