// How long a cluster's machines have run, and what that is estimated to have cost. Pure.
import { hourlyCostOfMachines } from "../protocol/offer.ts";
import type { Bill } from "../state/bills.ts";
import type { ClusterRecord, Fleet, PastCluster } from "../state/records.ts";

type Usage = ClusterRecord["usage"];

export function usageAt({ seconds, cost, running }: Usage, now: number): { seconds: number; cost: number } {
  const elapsed = running ? Math.max(0, now - running.since) / 1000 : 0;
  return { seconds: seconds + elapsed, cost: cost + (elapsed / 3600) * (running?.hourlyCost ?? 0) };
}

/** Opens, closes or renews the running interval, to match the cluster as it is about to be saved. */
export function accrueUsage({ usage, fleet, status }: ClusterRecord, now: number): Usage {
  const isBilled = fleet !== null && fleet.machines.length > 0 && status !== "STOPPED";
  const hourlyCost = isBilled ? hourlyCostOfFleet(fleet) : undefined;
  if (hourlyCost === usage.running?.hourlyCost) return usage;
  return { ...usageAt(usage, now), running: hourlyCost === undefined ? null : { since: now, hourlyCost } };
}

function hourlyCostOfFleet({ allocation, surplus }: Fleet): number {
  return hourlyCostOfMachines(allocation.offer, surplus ? surplus.from + surplus.billed : allocation.nodes);
}

/** The bill that a change of a cluster closes, and then the one that it opens. Free machines have none. */
export function billsFor(
  before: ClusterRecord | undefined,
  after: ClusterRecord | undefined,
  now: number,
): Bill[] {
  const [was, is] = [before?.usage.running, after?.usage.running];
  const cluster = after ?? before;
  if (!cluster || was?.hourlyCost === is?.hourlyCost) return [];
  const payer = { clusterId: cluster.id, user: cluster.user };
  return [
    ...(was?.hourlyCost ? [{ ...payer, ...was, until: now }] : []),
    ...(is?.hourlyCost ? [{ ...payer, ...is, until: null }] : []),
  ];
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
