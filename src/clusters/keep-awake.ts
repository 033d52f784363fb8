// Keeps a cluster from counting as idle while a launch works on it. Autostop stays armed, as the server may die.
import { allToEnd, ignore } from "../base/async.ts";
import type { Turn } from "./turn.ts";

/** Well within the shortest autostop that a launch sets. */
const KEEP_AWAKE_MS = 20_000;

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
