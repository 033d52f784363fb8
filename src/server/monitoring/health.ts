import { settlesWithin } from "../../base/async.ts";
import { errorMessage } from "../../base/errors.ts";
import { logAt } from "./log.ts";

const FRESH_MS = 1000;
const PATIENCE_MS = 2000;

/** Tells whether the database answers. However many ask, there is one ping at a time, and one a second at most. */
export function healthCheck(ping: () => Promise<unknown>): () => Promise<boolean> {
  let last: { verdict: Promise<boolean>; endedAt: number } | undefined;
  let wasHealthy = true;

  async function judge(reply: Promise<string | undefined>): Promise<boolean> {
    const problem = (await settlesWithin(reply, PATIENCE_MS)) ? await reply : "It does not answer.";
    const isHealthy = problem === undefined;
    if (isHealthy && !wasHealthy) logAt("info", "The database answers again.");
    if (!isHealthy && wasHealthy) logAt("error", "The database is out of reach.", { reason: problem });
    wasHealthy = isHealthy;
    return isHealthy;
  }

  return () => {
    if (last && performance.now() - last.endedAt < FRESH_MS) return last.verdict;
    const reply = ping().then(() => undefined, errorMessage);
    const check = { verdict: judge(reply), endedAt: Infinity };
    void reply.then(() => {
      check.endedAt = performance.now();
    });
    last = check;
    return check.verdict;
  };
}
