// Has a new cluster's containers made, where its provider runs a task's image with Docker.
import { NO_CONTAINER } from "../agent/container/order.ts";
import { allToEnd } from "../base/async.ts";
import { type Failure, failure } from "../protocol/failure.ts";
import type { Provider } from "../providers/provider.ts";
import { containerImageOf, containerOrder, registryLoginOf } from "../providers/runtime/containers.ts";
import type { ClusterRecord } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { providerOf } from "./machines.ts";
import { PASSING_FAULTS, withRetries } from "./retry.ts";
import type { Turn } from "./turn.ts";

/** It is read from the launch, and so is stored no longer than the task's other secrets. */
function loginOf({ request: { order } }: Turn) {
  return order?.kind === "launch" ? registryLoginOf(order.task) : null;
}

/** A provider that runs images by its own means would pull without the login, and perhaps from another registry. */
export async function refuseUnusedLogin(turn: Turn): Promise<void> {
  const { allocation } = turn.fleet;
  if (!containerImageOf(allocation) || !loginOf(turn)) return;
  if ((await providerOf(turn)).capabilities.containers !== "own") return;
  const label = turn.world.providers.displayName(allocation.offer.cloud);
  throw failure("unsupported", `Aloft cannot honour the SKYPILOT_DOCKER_ variables on ${label} yet.`, {
    next: "Leave them out, name the registry in `image_id`, and keep its login where the cluster's own runtime reads it.",
  });
}

/** The login's server is a part of the image's name, so under another a new node could run another image. */
export function assertSameRegistry(provider: Provider, cluster: ClusterRecord, task: Task): void {
  const { name, fleet } = cluster;
  if (!fleet || provider.capabilities.containers !== "docker" || !containerImageOf(fleet.allocation)) return;
  if (registryLoginOf(task)?.server === fleet.registry) return;
  const how = fleet.registry ? `with a login to ${fleet.registry}` : "with no login";
  throw failure("invalid_request", `Cluster ${name} pulled its image ${how}, and new nodes must too.`, {
    next: fleet.registry
      ? "Give the three SKYPILOT_DOCKER_ variables again, as Aloft does not keep them."
      : "Leave the SKYPILOT_DOCKER_ variables out.",
  });
}

/** On the nodes from index `from` on. */
export async function makeContainers(turn: Turn, from = 0): Promise<void> {
  const { allocation, machines, config } = turn.fleet;
  const provider = await providerOf(turn);
  const { containers, bootMs = 0 } = provider.capabilities;
  if (containers !== "docker") return;
  const login = loginOf(turn);
  const container = containerOrder(allocation, config, login);
  if (!container) return;

  await turn.step(`Preparing the image ${container.image}`, { fleet: { registry: login?.server } });
  // One node's failure ends the others' pulls, which are paid for by the minute.
  const hasFailed = new AbortController();
  const signal = AbortSignal.any([turn.signal, hasFailed.signal]);
  const operation = { config, signal, progress: turn.progress, record: async () => {}, container };
  const retry = {
    clock: turn.world.clock,
    signal,
    deadlineMs: bootMs,
    classes: [...PASSING_FAULTS, "unreachable" as const],
  };
  const added = machines.filter(({ index }) => index >= from);
  await allToEnd(
    added.map((machine) =>
      withRetries(() => provider.connect(allocation, machine, operation), retry).then(
        (stream) => void stream.destroy(),
        (error) => hasFailed.abort(error),
      ),
    ),
  );
  signal.throwIfAborted();
}

/** Machines without their containers cannot be logged in to, so there is nothing to keep them for. */
export function leavesMachinesUseless({ code }: Failure): boolean {
  return code === NO_CONTAINER;
}
