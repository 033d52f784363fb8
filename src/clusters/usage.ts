// How long a cluster's machines have run, and what that is estimated to have cost. Pure.
import { hourlyCostOfMachines } from "../protocol/offer.ts";
import type { Bill } from "../state/bills.ts";
import type { ClusterRecord, PastCluster } from "../state/records.ts";

type Usage = ClusterRecord["usage"];

export function usageAt({ seconds, cost, running }: Usage, now: number): { seconds: number; cost: number } {
  const elapsed = running ? Math.max(0, now - running.since) / 1000 : 0;
  return { seconds: seconds + elapsed, cost: cost + (elapsed / 3600) * (running?.hourlyCost ?? 0) };
}

/** Opens or closes the running interval, to match the cluster as it is about to be saved. */
export function accrueUsage({ usage, fleet, status }: ClusterRecord, now: number): Usage {
  const isBilled = fleet !== null && fleet.machines.length > 0 && status !== "STOPPED";
  if (isBilled === (usage.running !== null)) return usage;
  const running = isBilled
    ? { since: now, hourlyCost: hourlyCostOfMachines(fleet.allocation.offer, fleet.allocation.nodes) }
    : null;
  return { ...usageAt(usage, now), running };
}

/** The bill that a change of a cluster opens or closes. Free machines have none. */
export function billFor(
  before: ClusterRecord | undefined,
  after: ClusterRecord | undefined,
  now: number,
): Bill | undefined {
  const [was, is] = [before?.usage.running, after?.usage.running];
  const cluster = after ?? before;
  const running = is ?? was;
  if (!cluster || !running?.hourlyCost || (was && is)) return undefined;
  return { clusterId: cluster.id, user: cluster.user, ...running, until: is ? null : now };
}

export function pastCluster(
  { id, name, user, launchedAt, usage, fleet }: ClusterRecord,
  now: number,
): PastCluster | null {
  const total = usageAt(usage, now);
  if (!fleet || (total.seconds === 0 && !usage.running)) return null;
  const { offer, nodes } = fleet.allocation;
  return { id, name, user, launchedAt, usage: { ...total, running: null }, offer, nodes, removedAt: now };
}
