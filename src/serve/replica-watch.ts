// Follows a replica's job and machines. A head that is silent proves nothing: the probes judge such a replica.
import { lossOf, readWhyLost, SPOT_SETTLE_MS } from "../clusters/managed.ts";
import { backoffMs } from "../clusters/retry.ts";
import type { Job } from "../protocol/api.ts";
import type { Failure } from "../protocol/failure.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import type { ClusterRecord } from "../state/records.ts";
import { endReplica } from "./changes.ts";
import { namesPortVariable } from "./ports.ts";
import { askHead, type ReplicaStep, rest, versionIn } from "./replica-step.ts";

const WATCH_MS = 30_000;
const FIRST_PAUSE_MS = 250;
const MAX_PAUSE_MS = 15_000;
const NEVER_ARRIVED: Failure = { class: "unknown_outcome", message: "Its job did not reach its cluster." };
const CANCELLED: Failure = { class: "cancelled", message: "Its job was cancelled on its cluster." };

export async function watch(step: ReplicaStep): Promise<void> {
  const { turn, world, replica, signal, contact } = step;
  const cluster = await world.store.cluster(replica.cluster);
  const loss = lossOf(cluster);
  if (loss || !cluster) return endByLoss(step, cluster, loss ?? NEVER_ARRIVED);

  const waitMs = contact.misses > 0 ? 0 : WATCH_MS;
  const news = await askHead(step, cluster, { offset: null, seenStatus: contact.status, waitMs });
  if (signal.aborted) return;
  if (!news) {
    if (await isLost(step)) return;
    return rest(step, backoffMs(contact.misses++, world.clock.random(), FIRST_PAUSE_MS, MAX_PAUSE_MS));
  }
  const { job } = news;
  if (!job) return end(step, "PREEMPTED", NEVER_ARRIVED);
  Object.assign(contact, { status: job.status, misses: 0 });
  // Nothing else looks again at a replica's cluster that was last seen unwell.
  const seemsUnwell = cluster.status !== "UP" || cluster.problem !== null;
  if (seemsUnwell && !job.failure && (await isLost(step))) return;
  if (job.status === "SUCCEEDED") {
    await turn.changeReplica(replica, (_draft, self) => {
      self.hasExited = true;
    });
    return rest(step);
  }
  if (isJobFinished(job.status)) return judge(step, job);
  // The head waits for a worker. Only the provider knows whether that is gone.
  if (job.waiting_for !== null) await isLost(step);
}

async function isLost({ world, replica }: ReplicaStep): Promise<boolean> {
  await world.clusters.refresh([replica.cluster]);
  return lossOf(await world.store.cluster(replica.cluster)) !== undefined;
}

async function judge(step: ReplicaStep, { failure }: Job): Promise<void> {
  const { world, replica, contact } = step;
  // What the node advises is about a cluster that will soon be gone.
  const { next: _, ...cause } = failure ?? CANCELLED;
  if (cause.code === "preempted" || cause.code === "node_restarted") return end(step, "PREEMPTED", cause);
  const now = world.clock.now();
  contact.judgeAt ??= now + (replica.machines?.offer.spot ? SPOT_SETTLE_MS : 0);
  contact.judgeAt = Math.min(contact.judgeAt, now + SPOT_SETTLE_MS);
  if (now < contact.judgeAt) return rest(step, contact.judgeAt - now);
  if (!(await isLost(step))) await end(step, "FAILED", { ...cause, next: portAdvice(step) });
}

function portAdvice(step: ReplicaStep): string | undefined {
  const { task, rules } = versionIn(step);
  if (step.replica.machines?.port === rules.port || namesPortVariable(task)) return undefined;
  return `Port ${rules.port} was taken on its machine. Have the task listen on \`$ALOFT_PORT\`.`;
}

async function endByLoss(
  step: ReplicaStep,
  cluster: ClusterRecord | undefined,
  loss: Failure,
): Promise<void> {
  // Only a version on trial needs to know whose fault it was. Any other must not keep its replacement waiting.
  const isOnTrial = step.replica.version !== step.turn.record.provenVersion;
  const fleet = isOnTrial && loss.code === "machine_lost" ? cluster?.fleet : null;
  const cause = (fleet && (await readWhyLost(step.world, fleet, step.signal))) ?? loss;
  const isOwnDoing = cause.class === "task" || cause.code === "machine_failed";
  return end(step, isOwnDoing ? "FAILED" : "PREEMPTED", cause);
}

function end({ turn, replica }: ReplicaStep, status: "FAILED" | "PREEMPTED", cause: Failure): Promise<void> {
  return turn.changeReplica(replica, (draft, self) => endReplica(draft, self, status, cause));
}
