// Waits for a cluster's new pods to run, and gives up as soon as one cannot.

import { ignore } from "../../base/async.ts";
import { AloftError, failure } from "../../protocol/failure.ts";
import { SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import type { Allocation, Operation } from "../provider.ts";
import type { Namespace } from "./api/namespace.ts";
import { EVENTS, type KubeEvent, type Pod } from "./api/objects.ts";
import { Watch } from "./api/watch.ts";
import { podName } from "./names.ts";
import type { Obstacle } from "./obstacle.ts";
import { hasEnded, isRunning } from "./pod-fate.ts";
import { obstacleOf } from "./pod-start.ts";
import { claimsOf } from "./pod-volumes.ts";
import type { Settings } from "./settings.ts";

/** Most pods start sooner, and need neither a word to the user nor a look at events. */
const SLOW_MS = 3000;
/** Changes wake the wait. This is only for patience that runs out. */
const TICK_MS = 500;

export async function awaitPods(
  { namespace, pods, settings }: { namespace: Namespace; pods: Watch<Pod>; settings: Settings },
  allocation: Allocation,
  operation: Operation,
): Promise<Pod[]> {
  const names = Array.from({ length: allocation.nodes }, (_, index) => podName(allocation, index));
  const claims = claimsOf(allocation);
  const startedAt = performance.now();
  const firstSeen = new Map<string, number>();
  const latest = new Map<string, Obstacle>();
  let events: Promise<Watch<KubeEvent> | undefined> | undefined;
  try {
    for (;;) {
      const found = names.flatMap((name) => pods.objects.get(name) ?? pods.departed.get(name) ?? []);
      const late = found.filter(
        (pod) => !isRunning(pod) || hasEnded(pod) || pods.departed.has(pod.metadata.name),
      );
      if (found.length === names.length && late.length === 0) return found;

      const isSlow = performance.now() - startedAt > SLOW_MS;
      if (isSlow && (claims.length > 0 || late.some((pod) => pod.spec.nodeName)))
        events ??= watchEvents(namespace, claims.length > 0);
      const seenEvents = [...((await events)?.objects.values() ?? [])];
      const situation = {
        context: namespace.context,
        namespace: namespace.namespace,
        settings,
        nodes: names.length,
        events: seenEvents,
        claims,
      };
      for (const pod of late) {
        const { name } = pod.metadata;
        const seen = obstacleOf(pod, situation);
        if (pods.departed.has(name) && seen.kind !== "final") throw vanished(name);
        // Between pulls, some versions say only that they are backing off.
        const earlier = latest.get(name);
        const isEcho =
          earlier?.kind === "registry" && /^Back-off pulling image \S+$/.test(seen.failure.detail ?? "");
        const obstacle = isEcho ? earlier : seen;
        latest.set(name, obstacle);
        const key = `${name} ${obstacle.kind}`;
        const since = firstSeen.get(key) ?? performance.now();
        firstSeen.set(key, since);
        if (performance.now() - since >= obstacle.patienceSeconds * 1000)
          throw new AloftError(obstacle.failure);
      }
      const [first] = late.flatMap((pod) => latest.get(pod.metadata.name) ?? []);
      if (first?.waitingFor && (isSlow || first.kind !== "start"))
        await operation.waiting?.(first.waitingFor);
      await pods.next(TICK_MS, operation.signal);
    }
  } finally {
    void events?.then((watch) => watch?.stop(), ignore);
  }
}

/** Events only add to an explanation, so a launch goes on without them. */
function watchEvents(namespace: Namespace, hasClaims: boolean): Promise<Watch<KubeEvent> | undefined> {
  const selection = hasClaims ? {} : { fieldSelector: "involvedObject.kind=Pod" };
  return Watch.start(namespace, EVENTS, selection).catch(() => undefined);
}

function vanished(name: string): AloftError {
  return failure("capacity", `Pod ${name} was deleted before it could be used.`, {
    scope: SHAPE_IN_REGION,
  });
}
