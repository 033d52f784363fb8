// Why a new pod does not run yet, and for how long that is put up with. Pure.

import { duration, parseDuration } from "../../base/times.ts";
import type { Failure } from "../../protocol/failure.ts";
import { EVERYWHERE, SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import { kubectl, WHOLE_CONTEXT } from "./api/errors.ts";
import type { ContainerStatus, KubeEvent, Pod } from "./api/objects.ts";
import { BINDING_ADVICE, isComplaint, isHopeless } from "./claims.ts";
import { isPassingTaint } from "./hardware.ts";
import { MAIN_CONTAINER } from "./names.ts";
import { conditionOf, fateOf, hasEnded } from "./pod-fate.ts";
import type { MountedClaim } from "./pod-volumes.ts";
import { mayWaitForRoom, podSpecOf, queueOf, type Settings } from "./settings.ts";

const CHECK_PLACEMENT = "Check `accelerators`, and the selectors and tolerations of `kubernetes.pod_config`.";
const DAY_SECONDS = 86_400;
const AUTOSCALE_SECONDS = 900;
const VOLUME_SECONDS = 240;
const HOPELESS_CLAIM_SECONDS = 5;
const ATTACH_SECONDS = 480;
const REGISTRY_SECONDS = 120;
const SCHEDULER_SECONDS = 120;
/** Images of tens of gigabytes are common. */
const START_SECONDS = 3600;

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

const final = (failure: Failure): Obstacle => ({ kind: "final", patienceSeconds: 0, failure });

export function obstacleOf(pod: Pod, situation: Situation): Obstacle {
  const { initContainerStatuses, containerStatuses } = pod.status;
  const stuck = [...initContainerStatuses, ...containerStatuses].flatMap(
    (status) => containerObstacle(pod, status, situation) ?? [],
  );
  if (stuck[0]) return stuck[0];
  const fate = hasEnded(pod) ? fateOf(pod) : undefined;
  if (fate) return final({ ...fate, scope: SHAPE_IN_REGION });
  return pod.spec.nodeName ? startObstacle(pod, situation) : schedulingObstacle(pod, situation);
}

/** A negative timeout is for ever. */
function patience({ provision_timeout: set }: Settings, usualSeconds: number): number {
  return set !== undefined && set < 0 ? Infinity : (set ?? usualSeconds);
}

function schedulingObstacle(pod: Pod, situation: Situation): Obstacle {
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

function containerObstacle(pod: Pod, status: ContainerStatus, situation: Situation): Obstacle | undefined {
  const { waiting, terminated } = status.state;
  const { image } = status;
  const reason = waiting?.reason ?? terminated?.reason ?? "";
  const detail = (waiting?.message ?? terminated?.message ?? reason).trim().slice(0, 600);
  if (/ImagePull|InvalidImageName|ErrImageNeverPull/.test(reason))
    return pullObstacle(image, reason, detail, situation);
  if (
    status.name === MAIN_CONTAINER &&
    /"bash": executable file not found|"bash": executable file `bash` not found|`bash` not found/.test(detail)
  ) {
    return final(unsuitableImage(pod, ["bash"]));
  }
  const isInit = pod.status.initContainerStatuses.includes(status);
  const hasFailed =
    reason === "StartError" || (isInit && terminated !== undefined && terminated.exitCode !== 0);
  if (!hasFailed && !/^(CreateContainer(Config)?Error|RunContainerError|CrashLoopBackOff)$/.test(reason))
    return undefined;
  const ending = status.lastState.terminated ?? terminated;
  return final({
    class: "invalid_request",
    code: "container_failed",
    message: `The container ${status.name} of pod ${pod.metadata.name} could not start.`,
    detail: ending && reason !== "StartError" ? `${ending.reason}, exit code ${ending.exitCode}` : detail,
    next: "Check the image, and `kubernetes.pod_config`.",
    scope: WHOLE_CONTEXT,
  });
}

export function unsuitableImage({ spec }: Pod, lacking: string[], detail?: string): Failure {
  const image = spec.containers.find(({ name }) => name === MAIN_CONTAINER)?.image;
  return {
    class: "invalid_request",
    code: "unsuitable_image",
    message: `The image ${image} lacks ${lacking.join(", ")}, which Aloft needs.`,
    detail,
    next: "Set `image_id` to one with bash, tar, coreutils, glibc 2.28 and libstdc++, as Debian and Ubuntu have.",
    scope: EVERYWHERE,
  };
}

function pullObstacle(
  image: string | undefined,
  reason: string,
  detail: string,
  { settings }: Situation,
): Obstacle {
  const failure = (kind: Failure["class"], why: string, next: string, scope: Failure["scope"]): Failure => ({
    ...{ class: kind, code: "image_pull", message: `The image ${image} could not be pulled: ${why}.` },
    ...{ detail, next, scope },
  });
  const secrets = "A private image needs `imagePullSecrets` in `kubernetes.pod_config`.";
  if (reason === "ErrImageNeverPull") {
    const next = "Load it onto the nodes, or change `imagePullPolicy` in `kubernetes.pod_config`.";
    return final(
      failure("invalid_request", "its policy is Never, and the node lacks it", next, WHOLE_CONTEXT),
    );
  }
  if (
    /unauthorized|authorization failed|access denied|denied:|403 Forbidden|no basic auth|insufficient_scope/i.test(
      detail,
    )
  )
    return final(
      failure(
        "invalid_request",
        "its registry refused the login",
        `Check \`image_id\`. ${secrets}`,
        EVERYWHERE,
      ),
    );
  if (reason === "InvalidImageName" || /not found|manifest unknown|no match for platform/i.test(detail))
    return final(
      failure(
        "invalid_request",
        "there is no such image",
        "Check the name and tag in `image_id`.",
        EVERYWHERE,
      ),
    );
  const next =
    "Check the registry in `image_id`, and that the nodes can reach it. `kubernetes.provision_timeout` is how long to try.";
  return {
    kind: "registry",
    patienceSeconds: patience(settings, REGISTRY_SECONDS),
    waitingFor: `Waiting for the registry of ${image}, which has failed so far`,
    failure: failure("unreachable", "its registry does not answer", next, WHOLE_CONTEXT),
  };
}

/** Only events tell of volumes and networks that cannot be set up. */
function startObstacle(pod: Pod, situation: Situation): Obstacle {
  const { name } = pod.metadata;
  const events = situation.events.filter(({ involvedObject }) => involvedObject.name === name);
  const warning = events.findLast(({ reason }) =>
    /^Failed(Mount|AttachVolume|CreatePodSandBox)$/.test(reason ?? ""),
  );
  // Images are pulled only once both are in place, so a warning from before then has passed.
  if (warning && !events.some(({ reason }) => reason === "Pulling" || reason === "Pulled")) {
    const isVolume = warning.reason !== "FailedCreatePodSandBox";
    const what = isVolume ? "volumes" : "sandbox";
    const failure: Failure = {
      class: isVolume ? "invalid_request" : "unrecognized",
      message: `The ${what} of pod ${name} could not be set up.`,
      detail: warning.message,
      next: isVolume
        ? "Check the task's `volumes`, and those in `kubernetes.pod_config`."
        : `See ${kubectl(situation, "get events")}.`,
      scope: WHOLE_CONTEXT,
    };
    const waitingFor = `Waiting for the pod's ${what}: ${warning.message}`;
    // A disk takes six minutes to leave a dead node, however soon the user would give up on finding room.
    const least = /not found|hostPath type check failed/.test(warning.message ?? "") ? 0 : ATTACH_SECONDS;
    const patienceSeconds = Math.max(least, patience(situation.settings, VOLUME_SECONDS));
    return { kind: "volume", patienceSeconds, waitingFor, failure };
  }
  const message = `Pod ${name} got node ${pod.spec.nodeName}, but did not start within ${duration(START_SECONDS)}.`;
  const failure: Failure = {
    class: "unrecognized",
    message,
    next: `See ${kubectl(situation, "get events")}.`,
    scope: SHAPE_IN_REGION,
  };
  return {
    kind: "start",
    patienceSeconds: START_SECONDS,
    waitingFor: "Pulling the image and starting the container",
    failure,
  };
}
