// Has a new cluster's containers made, where its provider runs a task's image with Docker.
import { NO_CONTAINER } from "../agent/container/order.ts";
import { allToEnd } from "../base/async.ts";
import { type Failure, failure } from "../protocol/failure.ts";
import { containerImageOf, containerOrder, registryLoginOf } from "../providers/runtime/containers.ts";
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

/** On the nodes from index `from` on. */
export async function makeContainers(turn: Turn, from = 0): Promise<void> {
  const { allocation, machines, config } = turn.fleet;
  const provider = await providerOf(turn);
  const { containers, bootMs = 0 } = provider.capabilities;
  if (containers !== "docker") return;
  const container = containerOrder(allocation, config, loginOf(turn));
  if (!container) return;

  await turn.step(`Preparing the image ${container.image}`);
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
  await allToEnd(
    machines.slice(from).map((machine) =>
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
