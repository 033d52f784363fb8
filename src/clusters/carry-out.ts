// Takes one request from the queue to its end, undoing a launch or a start that fails.

import { AloftError, type Failure, summarize, toFailure } from "../protocol/failure.ts";
import { assertOwns, mayChange } from "../state/owners.ts";
import type { Order } from "../state/records.ts";
import { exec, launch, setAutostop, start } from "./launch.ts";
import { down, settleOwed, stop } from "./teardown.ts";
import { failureNote, type Turn } from "./turn.ts";

function perform(turn: Turn, order: Order): Promise<void> {
  switch (order.kind) {
    case "launch":
      return launch(turn, order);
    case "exec":
      return exec(turn, order);
    case "start":
      return start(turn, order);
    case "stop":
      return stop(turn, order);
    case "down":
      return down(turn, order);
    case "autostop":
      return setAutostop(turn, order);
  }
}

/** `undoSignal` lets a later request cut the undoing short. That is safe, as it stays owed. */
export async function carryOut(turn: Turn, undoSignal: () => AbortSignal): Promise<void> {
  const { order, kind, user, role } = turn.request;
  // The name may have changed hands while the request waited.
  const actor = role && turn.exists() ? { user, role } : undefined;
  const isIntruding = actor && !mayChange(actor, turn.cluster.user);
  const bringsUp = (kind === "launch" || kind === "start") && !isIntruding;
  if (order && !turn.request.failure && turn.request.jobId === null) {
    try {
      turn.signal.throwIfAborted();
      if (actor) assertOwns(actor, `Cluster ${turn.name}`, turn.cluster.user);
      if (turn.request.status === "PENDING") await turn.save({ request: { status: "RUNNING" } });
      await perform(turn, order);
    } catch (error) {
      await recordFailure(turn, error, bringsUp);
    }
  }

  let { failure } = turn.request;
  if (failure && bringsUp) {
    turn.signal = undoSignal();
    failure = await undo(turn, failure);
  }
  const status = !failure ? "SUCCEEDED" : failure.class === "cancelled" ? "CANCELLED" : "FAILED";
  await turn.save({
    cluster: turn.exists() && turn.cluster.step ? { step: null } : undefined,
    request: { status, failure, order: null, attempts: [], finishedAt: turn.now() },
  });
}

/** Stored before anything is undone, so that the first cause outlasts a crash and whatever goes wrong next. */
async function recordFailure(turn: Turn, error: unknown, bringsUp: boolean): Promise<void> {
  if (!(error instanceof AloftError) && !turn.signal.aborted) turn.world.observer.bug(error);
  const failure = toFailure(turn.signal.aborted ? turn.signal.reason : error);
  const leavesItDown = bringsUp && turn.exists() && turn.cluster.status !== "UP";
  await turn.save({
    cluster: leavesItDown
      ? { failure: turn.cluster.status === "TERMINATING" ? turn.cluster.failure : failure }
      : undefined,
    request: { failure },
    note: failureNote(failure),
  });
}

async function undo(turn: Turn, cause: Failure): Promise<Failure> {
  const problem = await settleOwed(turn).catch((error) => {
    if (!turn.signal.aborted) throw error;
    return undefined;
  });
  if (!problem || problem.message === cause.message) return cause;
  const isTold = cause.code === "cleanup_failed";
  const detail = [cause.detail, isTold ? undefined : summarize(problem)].filter(Boolean).join("\n");
  return { ...cause, detail, next: problem.next };
}
