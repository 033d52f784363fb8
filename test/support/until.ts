import { setTimeout } from "node:timers/promises";

const MAX_REST_MS = 1000;

/** For a real cloud, which takes minutes and limits how often it is asked. */
export const slowlyUntil = (condition) => until(condition, 900_000, 5000);

/** Waits until `condition` gives something truthy, and returns that. */
export async function until(condition, timeoutMs = 60_000, pauseMs = 25) {
  const began = Date.now();
  for (;;) {
    const askedAt = Date.now();
    const value = await condition();
    if (value) return value;
    const now = Date.now();
    if (now > began + timeoutMs) throw new Error(`Still false after ${timeoutMs} ms: ${condition}`);
    // A condition that starts a program would keep a core busy, so it is asked less often as the wait grows.
    const restMs = Math.min(4 * (now - askedAt), (now - began) / 4, MAX_REST_MS);
    await setTimeout(Math.max(pauseMs, restMs));
  }
}
