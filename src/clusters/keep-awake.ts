// Keeps a cluster from counting as idle while a launch works on it. Autostop stays armed, as the server may die.
import { allToEnd, ignore } from "../base/async.ts";
import { START_GRACE_MINUTES } from "../protocol/agent.ts";
import type { Turn } from "./turn.ts";

/** Well within the shortest autostop that a launch sets. */
const KEEP_AWAKE_MS = 20_000;
/** A head that does not answer must not hold up the off switch. */
const ANNOUNCE_PATIENCE_MS = 5000;

function mayGoIdle(turn: Turn): boolean {
  return turn.exists() && turn.cluster.status === "UP" && turn.cluster.autostop !== null;
}

/** Throws if the head has begun to stop, or does not answer. */
export async function resetIdleTime(turn: Turn, signal = turn.signal): Promise<void> {
  if (!mayGoIdle(turn)) return;
  const { autostop, hooks } = turn.cluster;
  const reach = { signal, progress: ignore };
  await turn.world.agents.call(turn.cluster, 0, "setPolicy", { autostop, hooks }, reach);
}

/** `work` must not change the autostop or the hooks, since those on record are sent again meanwhile. */
export async function keepingAwake(turn: Turn, work: () => Promise<void>): Promise<void> {
  if (!mayGoIdle(turn)) return work();
  const done = new AbortController();
  const signal = AbortSignal.any([turn.signal, done.signal]);
  const keepResetting = async () => {
    for (;;) {
      await turn.world.clock.sleep(KEEP_AWAKE_MS, signal);
      await resetIdleTime(turn, signal).catch(ignore);
    }
  };
  await allToEnd([work().finally(() => done.abort()), keepResetting().catch(ignore)]);
}

/** Otherwise the head would take the wait for its workers, at the next start, for idleness. */
export async function announceStop(turn: Turn): Promise<void> {
  const { autostop, status } = turn.cluster;
  if (!autostop || autostop.idleMinutes >= START_GRACE_MINUTES || status === "STOPPED") return;
  const { agents, clock } = turn.world;
  const done = new AbortController();
  const signal = AbortSignal.any([turn.signal, done.signal]);
  await Promise.race([
    agents.call(turn.cluster, 0, "expectStart", {}, { signal, progress: ignore }),
    clock.sleep(ANNOUNCE_PATIENCE_MS, signal),
  ]).catch(ignore);
  done.abort();
}
