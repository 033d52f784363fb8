// Why a new pod does not run yet: its image, containers or volumes, or else what pod-scheduling.ts finds. Pure.

import { duration } from "../../base/times.ts";
import { MAIN_CONTAINER } from "../../config/main-container.ts";
import type { Failure } from "../../protocol/failure.ts";
import { EVERYWHERE, SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import { kubectl, WHOLE_CONTEXT } from "./api/errors.ts";
import type { ContainerStatus, Pod } from "./api/objects.ts";
import { final, type Obstacle, patience, type Situation, VOLUME_SECONDS } from "./obstacle.ts";
import { fateOf, hasEnded } from "./pod-fate.ts";
import { schedulingObstacle } from "./pod-scheduling.ts";

const ATTACH_SECONDS = 480;
const REGISTRY_SECONDS = 120;
/** Images of tens of gigabytes are common. */
const START_SECONDS = 3600;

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
    class: kind,
    code: "image_pull",
    message: `The image ${image} could not be pulled: ${why}.`,
    detail,
    next,
    scope,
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
