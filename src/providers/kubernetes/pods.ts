// The life of a cluster's pods.

import { LAST_WORDS_KEY } from "../../agent/platforms/pod-files.ts";
import { allToEnd, mapToEnd } from "../../base/async.ts";
import { AloftError, type Failure, failure, isFailure } from "../../protocol/failure.ts";
import { SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import { NVIDIA_RESOURCE, resourceOf } from "./accelerators.ts";
import { tolerate } from "./api/errors.ts";
import type { Namespace, Selection } from "./api/namespace.ts";
import {
  CLAIMS,
  CONFIG_MAPS,
  PODS,
  type Pod,
  ROLES,
  RUNTIME_CLASSES,
  SERVICE_ACCOUNTS,
} from "./api/objects.ts";
import type { Watch } from "./api/watch.ts";
import { awaitPods } from "./await-pods.ts";
import { assertSameCluster, type Contexts, notesFor } from "./contexts.ts";
import { listHosts } from "./hardware.ts";
import { indexOf, ofAllocation, ofNodes, podName, sharedName } from "./names.ts";
import type { PodAgents } from "./pod-agents.ts";
import { fateOf, hasEnded, hasRetired, machineOf, mainStatus } from "./pod-fate.ts";
import { type Blueprint, podManifest } from "./pod-manifest.ts";
import type { PodWatches } from "./pod-watches.ts";
import { assertCanOpenPorts, closePorts } from "./ports.ts";
import { awaitGone } from "./removal.ts";
import { allowSelfRemoval, revokeSelfRemoval } from "./self-removal.ts";
import { namedServiceAccount, queueOf, type Settings, settingsOf } from "./settings.ts";
import { assertMountable, checkClaims } from "./volume-access.ts";

const CALLS_AT_ONCE = 32;
const DELIVERIES_AT_ONCE = 16;
/** As long as processes get at a `down` elsewhere. */
const DOWN_GRACE_SECONDS = 5;
/** A node reports why it ended a pod only once the container has gone. */
const REPORT_DELAY_MS = 10_000;

export class Pods {
  readonly #contexts: Contexts;
  readonly #watches: PodWatches;
  readonly #agents: PodAgents;

  constructor(contexts: Contexts, watches: PodWatches, agents: PodAgents) {
    this.#contexts = contexts;
    this.#watches = watches;
    this.#agents = agents;
  }

  /** The pods before index `from` are there already, and are never made again. */
  async create(allocation: Allocation, operation: Operation, from = 0): Promise<Machine[]> {
    const { namespace, pods, release } = await this.#begin(allocation, operation);
    try {
      const settings = settingsOf(operation.config, namespace.context);
      const missing = Array.from({ length: allocation.nodes }, (_, index) => index).filter(
        (index) => !pods.objects.has(podName(allocation, index)),
      );
      const lost = missing.find((index) => index < from);
      if (lost !== undefined)
        throw failure("not_found", `Pod ${podName(allocation, lost)} is gone.`, { code: "node_gone" });
      if (missing.length > 0) {
        if (missing.includes(0)) await assertCanOpenPorts({ namespace, allocation, settings });
        const blueprint = await prepare(namespace, allocation, settings, from > 0);
        await mapToEnd(missing, CALLS_AT_ONCE, (index) =>
          namespace.create(PODS, podManifest(blueprint, index)),
        );
      }
      const running = await awaitPods({ namespace, pods, settings }, allocation, operation);
      await mapToEnd(running.slice(from), DELIVERIES_AT_ONCE, (pod) =>
        this.#agents.equip(namespace, allocation, pod, operation),
      ).catch(async (error) => {
        if (!isFailure(error, "unreachable", "transient", "not_found")) throw error;
        const { items } = await namespace.list(PODS, ofAllocation(allocation));
        const cause = firstCause([...items, ...pods.departed.values()]);
        throw cause ? new AloftError({ ...cause, scope: SHAPE_IN_REGION }) : error;
      });
      return running.map(machineOf);
    } finally {
      release();
    }
  }

  async list(allocation: Allocation, operation: Operation): Promise<Machine[]> {
    const pods = await this.#find(this.#contexts.namespaceOf(allocation, operation), allocation);
    return pods.filter((pod) => !hasRetired(pod)).map(machineOf);
  }

  async delete(allocation: Allocation, operation: Operation): Promise<void> {
    // The note is written before anything is made.
    if (allocation.notes === null) return;
    const namespace = this.#contexts.namespaceOf(allocation, operation);
    const pods = await this.#find(namespace, allocation);
    await allToEnd([
      deletePods(namespace, pods, ofAllocation(allocation)),
      closePorts(namespace, allocation),
    ]);
    await deleteEphemeralClaims(namespace, allocation);
    await revokeSelfRemoval(namespace, allocation);
    this.#watches.forget(allocation);
  }

  async shrink(allocation: Allocation, to: number, operation: Operation): Promise<void> {
    const namespace = this.#contexts.namespaceOf(allocation, operation);
    const leaving = (await this.#find(namespace, allocation)).filter((pod) => indexOf(pod) >= to);
    const { pods, release } = await this.#watches.open(namespace, allocation);
    try {
      await deletePods(namespace, leaving, ofNodes(allocation, leaving.map(indexOf)));
      // They were not lost, and the next growth uses their names again.
      const isLeaving = (pod: Pod) => indexOf(pod) >= to;
      const deadline = performance.now() + REPORT_DELAY_MS;
      while ([...pods.objects.values()].some(isLeaving) && performance.now() < deadline)
        await pods.next(deadline - performance.now(), operation.signal);
      for (const [name, pod] of pods.departed) if (isLeaving(pod)) pods.departed.delete(name);
    } finally {
      release();
    }
  }

  /** A head that could not reach the API server has left them as its termination message. */
  async lastWords(allocation: Allocation, operation: Operation): Promise<string | null> {
    const namespace = this.#contexts.namespaceOf(allocation, operation);
    const [map, pods] = await Promise.all([
      namespace.get(CONFIG_MAPS, sharedName(allocation)).catch(tolerate(403)),
      this.#find(namespace, allocation),
    ]);
    const message = pods[0] && mainStatus(pods[0])?.state.terminated?.message;
    return map?.data[LAST_WORDS_KEY] ?? (message?.startsWith("{") ? message : null);
  }

  async whyLost(allocation: Allocation, operation: Operation): Promise<Failure | null> {
    const namespace = this.#contexts.namespaceOf(allocation, operation);
    const { pods, release } = await this.#watches.open(namespace, allocation);
    try {
      for (const deadline = performance.now() + REPORT_DELAY_MS; ; ) {
        const cause = firstCause([...pods.departed.values(), ...pods.objects.values()]);
        const live = [...pods.objects.values()].filter((pod) => !hasEnded(pod));
        if (cause || live.length < allocation.nodes || performance.now() >= deadline) return cause ?? null;
        await pods.next(deadline - performance.now(), operation.signal);
      }
    } finally {
      release();
    }
  }

  /** Until the first note is stored, nothing can have been made. */
  async #begin(
    allocation: Allocation,
    operation: Operation,
  ): Promise<{ namespace: Namespace; pods: Watch<Pod>; release(): void }> {
    const namespace = this.#contexts.namespaceOf(allocation, operation);
    const { pods, release } = await this.#watches.open(namespace, allocation);
    try {
      if (allocation.notes === null) await operation.record(notesFor(namespace));
      else if (pods.objects.size === 0) assertSameCluster(namespace, allocation);
      return { namespace, pods, release };
    } catch (error) {
      release();
      throw error;
    }
  }

  /** In the order of their ranks. */
  async #find(namespace: Namespace, allocation: Allocation): Promise<Pod[]> {
    const { items } = await namespace.list(PODS, ofAllocation(allocation));
    if (items.length === 0) assertSameCluster(namespace, allocation);
    return items.toSorted((a, b) => indexOf(a) - indexOf(b));
  }
}

export function whyFixed(
  { volumes = [] }: Allocation,
  nodes: number,
  settings: Settings,
): string | undefined {
  if (queueOf(settings)) return "Kueue admits its pods as one group, whose size is fixed.";
  try {
    assertMountable(volumes, nodes, settings);
    return undefined;
  } catch (error) {
    if (error instanceof AloftError) return error.failure.message;
    throw error;
  }
}

async function deletePods(namespace: Namespace, pods: Pod[], selection: Selection): Promise<void> {
  // A node confirms nothing until its pull has ended, and a pod that never started has nothing to end.
  const optionsFor = (pod: Pod) => ({
    gracePeriodSeconds: pod.status.phase === "Pending" ? 0 : DOWN_GRACE_SECONDS,
  });
  await mapToEnd(pods, CALLS_AT_ONCE, (pod) => namespace.delete(PODS, pod.metadata.name, optionsFor(pod)));
  if (pods.length > 0) await awaitGone(namespace, PODS, selection);
}

/** Kubernetes collects them after the head's pod in any case, so no right is needed. Only they have this label. */
async function deleteEphemeralClaims(namespace: Namespace, allocation: Allocation): Promise<void> {
  if (!allocation.volumes?.some(({ kind }) => kind === "ephemeral")) return;
  const remove = async () => {
    const { items } = await namespace.list(CLAIMS, ofAllocation(allocation));
    await allToEnd(items.map(({ metadata }) => namespace.delete(CLAIMS, metadata.name)));
    if (items.length > 0) await awaitGone(namespace, CLAIMS, ofAllocation(allocation));
  };
  await remove().catch(tolerate(403));
}

/** The job's own fault explains more than what followed it. */
function firstCause(pods: Pod[]): Failure | undefined {
  const causes = pods.filter((pod) => !hasRetired(pod)).flatMap((pod) => fateOf(pod) ?? []);
  return causes.find((cause) => cause.class === "task") ?? causes[0];
}

async function prepare(
  namespace: Namespace,
  allocation: Allocation,
  settings: Settings,
  isGrowth: boolean,
): Promise<Blueprint> {
  const { accelerator } = allocation.offer;
  const isNvidia = accelerator !== null && resourceOf(accelerator.name) === NVIDIA_RESOURCE;
  const [tether, hosts, runtime, usualAccount] = await Promise.all([
    checkClaims(namespace, allocation.volumes),
    accelerator || settings.allowed_nodes ? listHosts(namespace) : null,
    isNvidia ? namespace.get(RUNTIME_CLASSES, "nvidia").catch(tolerate(403)) : undefined,
    // Images that pods of the default account can pull, these can too.
    namedServiceAccount(settings)
      ? undefined
      : namespace.get(SERVICE_ACCOUNTS, "default").catch(tolerate(403)),
  ]);
  // The role names the pods that it may delete, and making it anew takes no further right. It goes only now,
  // so that a growth which is refused above leaves the running pods theirs.
  if (isGrowth) await namespace.delete(ROLES, sharedName(allocation)).catch(tolerate(403));
  return {
    allocation,
    settings,
    hosts,
    node: tether?.node,
    hasNvidiaRuntime: runtime !== undefined,
    pullSecrets: usualAccount?.imagePullSecrets ?? [],
    serviceAccount: await allowSelfRemoval(namespace, allocation, settings),
  };
}
