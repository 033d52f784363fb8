// How a launch found its cluster, where `--resize` or `--fast` depends on that. It is kept with the request, since the
// cluster's own record no longer tells once it has been started or has gone, and the launch may begin again after a crash.
import type { ClusterRecord, Found, Order } from "../state/records.ts";
import type { Turn } from "./turn.ts";

/** Any other cluster is priced as a new one. */
export function isResizingOne(order: Order, cluster: ClusterRecord | undefined): boolean {
  return order.kind === "launch" && !!order.resize && !!cluster?.everUp && cluster.status !== "TERMINATING";
}

/** A request before this one may have made the cluster since this one was accepted. */
export async function noteIfResizingOne(turn: Turn, order: Order): Promise<void> {
  if (turn.request.found?.wasThere !== undefined) return;
  await note(turn, { wasThere: turn.exists() && isResizingOne(order, turn.cluster) });
}

export async function noteIfDown(turn: Turn): Promise<void> {
  const { status, owed, everUp } = turn.cluster;
  if (status === "STOPPED" || owed?.action === "stop") await note(turn, { wasDown: true, wasStopped: true });
  else if (everUp && status !== "UP") await note(turn, { wasDown: true });
}

function note(turn: Turn, facts: Found): Promise<void> {
  return turn.save({ request: { found: { ...turn.request.found, ...facts } } });
}
