// Why a new pod has no node yet: a queue, its claims, or no room. Pure.
import { duration, parseDuration } from "../../base/times.ts";
import type { Failure } from "../../protocol/failure.ts";
import { SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import { kubectl, WHOLE_CONTEXT } from "./api/errors.ts";
import type { Pod } from "./api/objects.ts";
import { BINDING_ADVICE, isComplaint, isHopeless } from "./claims.ts";
import { isPassingTaint } from "./hardware.ts";
import { final, type Obstacle, patience, type Situation, VOLUME_SECONDS } from "./obstacle.ts";
import { conditionOf } from "./pod-fate.ts";
import { mayWaitForRoom, podSpecOf, queueOf } from "./settings.ts";

const CHECK_PLACEMENT = "Check `accelerators`, and the selectors and tolerations of `kubernetes.pod_config`.";
const DAY_SECONDS = 86_400;
const AUTOSCALE_SECONDS = 900;
const HOPELESS_CLAIM_SECONDS = 5;
const SCHEDULER_SECONDS = 120;

export function schedulingObstacle(pod: Pod, situation: Situation): Obstacle {
  const { context, settings, nodes } = situation;
  const { name } = pod.metadata;
  const queue = queueOf(settings) ?? pod.metadata.labels["kueue.x-k8s.io/queue-name"];
  const wait = "Raise `kubernetes.provision_timeout` to wait longer.";
  const [gate] = pod.spec.schedulingGates;
  if (gate) {
    const typed = `${settings.kueue?.admission_timeout}`;
    const patienceSeconds = typed.startsWith("-")
      ? Infinity
      : (parseDuration(typed) ?? patience(settings, DAY_SECONDS));
    const holder = queue ? `the queue ${queue}` : `the scheduling gate ${gate.name}`;
    const message = `Pod ${name} was not admitted by ${holder} within ${duration(patienceSeconds)}.`;
    const next = `See ${kubectl(situation, "get workloads")}. \`kubernetes.kueue.admission_timeout\` is how long to wait.`;
    return {
      kind: "queue",
      patienceSeconds,
      waitingFor: `Waiting in ${holder}`,
      failure: { class: "capacity", message, next, scope: SHAPE_IN_REGION },
    };
  }

  const unbound = claimObstacle(pod, situation);
  if (unbound) return unbound;

  const hasClaims =
    situation.claims?.length ||
    JSON.stringify(podSpecOf(settings).volumes ?? []).match(/persistentVolumeClaim|ephemeral/);
  const usual = queue
    ? DAY_SECONDS
    : settings.autoscaler
      ? AUTOSCALE_SECONDS
      : hasClaims
        ? VOLUME_SECONDS
        : Math.min(60, 10 + 0.2 * (nodes - 1));
  const patienceSeconds = patience(settings, usual);
  const scheduled = conditionOf(pod, "PodScheduled");
  if (scheduled?.status !== "False") {
    const message = `No scheduler of Kubernetes context ${context} took up pod ${name}.`;
    const next = `Check \`schedulerName\` in \`kubernetes.pod_config\`, and ${kubectl({ context }, "get nodes")}.`;
    const failure: Failure = { class: "capacity", message, next, scope: WHOLE_CONTEXT };
    return { kind: "scheduler", patienceSeconds: Math.max(patienceSeconds, SCHEDULER_SECONDS), failure };
  }

  const detail = (scheduled.message ?? "").replace(/\s*(no new claims to deallocate, )?preemption: .*/s, "");
  const unschedulable = { code: "unschedulable", detail, scope: SHAPE_IN_REGION };
  if (/persistentvolumeclaim .* not found/.test(detail)) {
    const next = "Create the claim, or correct its name in `kubernetes.pod_config`.";
    return final({
      ...unschedulable,
      class: "invalid_request",
      message: `Pod ${name} needs a volume claim that does not exist.`,
      next,
    });
  }
  if (!mayWaitForRoom(settings) && matchesNoNode(detail)) {
    const next = `${CHECK_PLACEMENT} If the cluster adds nodes on demand, set \`kubernetes.autoscaler\`.`;
    return final({
      ...unschedulable,
      class: "invalid_request",
      message: `No node of Kubernetes context ${context} may run pod ${name}.`,
      next,
    });
  }
  // Recent versions do not name a taint, which may be one that passes.
  const taints = detail.includes("taint")
    ? ` ${kubectl({ context }, "describe nodes")} shows the taints.`
    : "";
  const advice = detail.includes("Insufficient") ? "Ask for less." : CHECK_PLACEMENT + taints;
  const message = `Kubernetes context ${context} found no room for pod ${name} within ${duration(patienceSeconds)}.`;
  const failure: Failure = {
    ...unschedulable,
    class: "capacity",
    message,
    next: `${advice} ${wait}`,
  };
  return { kind: "room", patienceSeconds, waitingFor: `Waiting for room: ${detail}`, failure };
}

/** The scheduler says at most that some claim is not bound. The claim's events say why. */
function claimObstacle(pod: Pod, situation: Situation): Obstacle | undefined {
  const { claims = [], events, settings } = situation;
  const said = conditionOf(pod, "PodScheduled")?.message;
  const isAboutClaims = /unbound|ephemeral volume|persistentvolumeclaim|persistent volumes|VolumeBinding/;
  if (said !== undefined && (!isAboutClaims.test(said) || said.includes("Insufficient"))) return undefined;
  const named = claims.find(({ name }) => said?.includes(`"${name}"`));
  const complaint = events.findLast((event) => {
    const { name } = event.involvedObject;
    // An ephemeral claim that could not be made is reported on its pod.
    if (name === pod.metadata.name) return event.reason === "FailedBinding";
    return isComplaint(event) && claims.some((claim) => claim.name === name);
  });
  const claim = claims.find(({ name }) => name === complaint?.involvedObject.name) ?? named;
  if (claims.length === 0 || (said === undefined && !complaint)) return undefined;

  const label = claim?.label ?? [...new Set(claims.map((each) => each.label))].join(" or ");
  const detail = complaint?.message ?? said?.replace(/\s*preemption: .*/s, "");
  const failure: Failure = {
    class: "invalid_request",
    code: "volume_not_ready",
    message: `Pod ${pod.metadata.name} could not get the claim of ${label}.`,
    detail,
    next: `${BINDING_ADVICE} \`kubernetes.provision_timeout\` is how long to wait.`,
    scope: WHOLE_CONTEXT,
  };
  if (named && !named.isEphemeral && /not found|being deleted/.test(said ?? ""))
    return final({ ...failure, next: "See `aloft volumes ls`." });
  const usual = complaint && isHopeless(complaint) ? HOPELESS_CLAIM_SECONDS : VOLUME_SECONDS;
  const waitingFor = `Waiting for ${label}${complaint ? `: ${complaint.message}` : ""}`;
  return { kind: "claim", patienceSeconds: patience(settings, usual), waitingFor, failure };
}

/** The scheduler's message counts nodes by reason, as in `0/3 nodes are available: 1 Insufficient cpu, 2 node(s) …`. */
function matchesNoNode(message: string): boolean {
  const reasons = message.split(/(?:available:|,) \d+ /).slice(1);
  const isLasting = (reason: string) => {
    const taint = /untolerated taint \{([^:]+):/.exec(reason)?.[1];
    return taint ? !isPassingTaint(taint) : reason.includes("node affinity/selector");
  };
  return reasons.length > 0 && reasons.every(isLasting);
}
