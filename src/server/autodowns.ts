import { settlesWithin } from "../base/async.ts";
import type { ClusterRecord } from "../state/records.ts";
import type { Parts } from "./parts.ts";

/** How long a command waits to learn of autodowns. */
export const CATCH_UP_MS = 5000;

/** An autodown frees what its cluster used, and may not have been seen yet. */
export async function noticeAutodowns(
  { world, clusters }: Parts,
  matters: (cluster: ClusterRecord) => boolean,
): Promise<void> {
  const all = await world.store.clusters({ managed: false });
  const mayBeGone = all.filter((cluster) => cluster.autostop?.down && matters(cluster));
  await settlesWithin(clusters.refresh(mayBeGone.map(({ name }) => name)), CATCH_UP_MS);
}
