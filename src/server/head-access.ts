// Reading from a cluster's nodes. This needs no turn in the cluster's loop, as it changes no record.
import { notUp } from "../clusters/launch.ts";
import { isNewsOfChange } from "../clusters/machines.ts";
import { noSuchCluster } from "../clusters/turn.ts";
import type { Reach } from "../clusters/world.ts";
import type { CallName, CallRequest } from "../protocol/agent.ts";
import { AloftError, type Failure, isFailure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord } from "../state/records.ts";
import type { Parts } from "./parts.ts";
import { reasonForEnd } from "./views/explain.ts";
import type { Visit } from "./visit.ts";

/** A cluster that is only partly up is tried too: that is when its logs and files are needed most. */
export async function withNodes<T>(
  { world, clusters }: Parts,
  name: string,
  signal: AbortSignal,
  work: (cluster: ClusterRecord, reach: Reach) => Promise<T>,
): Promise<T> {
  const reachable = async () => {
    const cluster = await world.store.cluster(name);
    if (!cluster) throw whyGone(name, reasonForEnd(await world.store.timeline(name)));
    if (cluster.everUp && cluster.status !== "STOPPED" && cluster.status !== "TERMINATING") return cluster;
    throw notUp(cluster);
  };
  const cluster = await reachable();
  try {
    return await work(cluster, { signal, progress: () => {} });
  } catch (error) {
    if (isNewsOfChange(error)) await clusters.refresh([name]);
    else if (isFailure(error, "unreachable") && cluster.status === "UP") void clusters.refresh([name]);
    // If the cluster has stopped or gone, that is the better explanation.
    await reachable();
    throw error;
  }
}

/** Whoever was following a job on a pod that was taken away is told so, and not just that the name is unknown. */
function whyGone(name: string, cause: Failure | null): AloftError {
  const unknown = noSuchCluster(name);
  if (!cause) return unknown;
  return new AloftError({
    ...unknown.failure,
    detail: summarize(cause),
    next: cause.next ?? `See \`aloft why ${name}\`.`,
  });
}

export interface HeadCall {
  visit: Visit;
  params: { name: string };
  signal: AbortSignal;
}

export function askHead<Name extends CallName>(
  { visit, params, signal }: HeadCall,
  name: Name,
  request: CallRequest<Name>,
) {
  return withNodes(visit, params.name, signal, (cluster, reach) =>
    visit.pool.call(cluster, 0, name, request, reach),
  );
}
