// What each node does in each phase of a job: its step, its log and its variables. Pure.
import { nodeLabel, type StepSpec, type Topology } from "../../protocol/agent.ts";
import type { JobRecord } from "./job-store.ts";

export type Phase = "setup" | "run";

export interface Rank {
  phase: Phase;
  rank: number;
  /** The node's index in the cluster. */
  node: number;
  step: string;
  /** Unique among the job's logs, such as `tasks/1-worker1.log`. */
  logName: string;
}

/** Accelerators that CUDA does not count. */
const NOT_A_GPU = /^(tpu-|inferentia|trainium)/i;

export function gpuDemand({ header }: JobRecord): number {
  return header.accelerator && !NOT_A_GPU.test(header.accelerator.name) ? header.accelerator.count : 0;
}

export function logFolder({ id, header }: JobRecord): string {
  return `${id}-${(header.name ?? "task").replace(/[^\w.-]/g, "_").slice(0, 100)}`;
}

const clusterSize = (job: JobRecord, { nodes }: Topology) => job.clusterNodes ?? nodes.length;

/** Setup runs on every node of the cluster, and `run` on the job's own. */
export function ranksOf(job: JobRecord, phase: Phase, topology: Topology): Rank[] {
  const size = clusterSize(job, topology);
  const nodes = phase === "setup" ? [...Array(size).keys()] : job.slots.map((slot) => slot.node);
  return nodes.map((node, rank) => {
    const runName = size === 1 ? "run" : `${rank}-${nodeLabel(node)}`;
    const setupName = node === 0 ? "setup" : `setup-${nodeLabel(node)}`;
    return {
      phase,
      rank,
      node,
      step: `${job.id}-${phase}`,
      logName: `tasks/${phase === "run" ? runName : setupName}.log`,
    };
  });
}

export function begunRanks(job: JobRecord, topology: Topology): Rank[] {
  const setup = job.hasSetup && job.phase ? ranksOf(job, "setup", topology) : [];
  return job.phase === "run" ? [...setup, ...ranksOf(job, "run", topology)] : setup;
}

export function logPrefix(
  job: JobRecord,
  { phase, rank, node }: Rank,
  pid: number,
  topology: Topology,
): string {
  const process = node === 0 ? `pid=${pid}` : `pid=${pid}, ip=${topology.nodes[node]?.ip}`;
  if (phase === "setup") return `(setup ${process}) `;
  if (clusterSize(job, topology) === 1) return `(${job.header.name ?? "task"}, ${process}) `;
  return `(${nodeLabel(node)}, rank=${rank}, ${process}) `;
}

/** Null once the job has ended, when nothing more may start. */
export function stepSpec(job: JobRecord, rank: Rank, topology: Topology): StepSpec | null {
  const script = job.scripts?.[rank.phase];
  if (!job.scripts || typeof script !== "string") return null;
  const { cluster, nodes } = topology;
  const gpus = String(Math.ceil(gpuDemand(job)));
  const ofPhase =
    rank.phase === "setup"
      ? {
          SKYPILOT_SETUP_NODE_RANK: String(rank.rank),
          SKYPILOT_SETUP_NODE_IPS: nodes
            .slice(0, job.clusterNodes)
            .map((node) => node.ip)
            .join("\n"),
          SKYPILOT_SETUP_NUM_GPUS_PER_NODE: gpus,
        }
      : {
          SKYPILOT_NODE_RANK: String(rank.rank),
          SKYPILOT_NODE_IPS: job.slots.map((slot) => nodes[slot.node]?.ip).join("\n"),
          SKYPILOT_NUM_GPUS_PER_NODE: gpus,
          SKYPILOT_INTERNAL_JOB_ID: String(job.id),
        };
  const fixed = {
    SKYPILOT_NUM_NODES: String(job.header.nodes),
    SKYPILOT_CLUSTER_INFO: spacedJson(cluster),
    SKYPILOT_USER: job.header.user.name,
    ...ofPhase,
  };
  const taskId = `sky-${timestamp(job.submittedAt)}_${cluster.cluster_name}_${job.id}`;
  return {
    script,
    // Later entries win, so a task may set its own id but not its rank.
    variables: [["SKYPILOT_TASK_ID", taskId], ...job.scripts.variables, ...Object.entries(fixed)],
    devices: rank.phase === "run" ? (job.slots[rank.rank]?.devices ?? []) : null,
    logFile: `${logFolder(job)}/${rank.phase === "setup" ? "tasks/setup.log" : rank.logName}`,
  };
}

/** Spaced as Python writes it, for scripts that use grep where they should use a parser. */
function spacedJson(flat: Record<string, string | null>): string {
  const pairs = Object.entries(flat).map(
    ([key, value]) => `${JSON.stringify(key)}: ${JSON.stringify(value)}`,
  );
  return `{${pairs.join(", ")}}`;
}

/** `YYYY-MM-DD-HH-MM-SS-ffffff`, in UTC. */
function timestamp(unixMs: number): string {
  return new Date(unixMs).toISOString().replace(/[T:.]/g, "-").replace("Z", "000");
}
