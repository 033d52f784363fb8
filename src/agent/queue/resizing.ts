// What a change in the number of nodes means for the head's jobs.
import { nodeLabel, type Topology } from "../../protocol/agent.ts";
import { failure } from "../../protocol/failure.ts";
import type { Head } from "./head.ts";
import type { JobRecord } from "./job-store.ts";
import { begunRanks } from "./ranks.ts";

/** A job keeps to the nodes that there were when it was submitted, since later ones lack its files and setup. */
export function adoptTopology({ node, store, workers }: Head, topology: Topology): void {
  const size = topology.nodes.length;
  const sizeBefore = node.settings.current.topology?.nodes.length ?? size;
  if (size !== sizeBefore) {
    for (const job of store.all()) {
      const known = job.clusterNodes ?? sizeBefore;
      const clusterNodes = job.phase ? known : Math.min(known, size);
      if (clusterNodes !== job.clusterNodes) store.update(job, { clusterNodes });
    }
    workers.forgetFrom(size);
  }
  node.settings.update({ topology, peers: peersOf(topology) });
}

export function peersOf({ cluster, nodes }: Topology) {
  return { cluster: cluster.cluster_name, nodes: nodes.map(({ ip, sshPort }) => ({ ip, sshPort })) };
}

/** Throws if a job has a use for any node but the first `size`. */
export function assertSpare({ store, topology }: Head, size: number): void {
  const needsMore = (job: JobRecord) =>
    job.header.nodes > size || begunRanks(job, topology()).some(({ node }) => node >= size);
  const ids = store.all().flatMap((job) => (!job.isSettled && needsMore(job) ? job.id : []));
  if (ids.length === 0) return;
  const name = topology().cluster.cluster_name;
  const jobs = ids.length === 1 ? `job ${ids[0]} needs` : `jobs ${ids.join(", ")} need`;
  throw failure(
    "conflict",
    `Cluster ${name} keeps its nodes, since ${jobs} ${nodeLabel(size)} or a later one.`,
    {
      code: "nodes_in_use",
      next: `Wait for that to end, or run \`aloft cancel ${name} ${ids.join(" ")}\`.`,
    },
  );
}
