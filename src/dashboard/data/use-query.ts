import { useEffect, useState } from "preact/hooks";
import type { Change, Topic } from "../../protocol/dashboard.ts";
import { type Failure, toFailure } from "../../protocol/failure.ts";
import { ask, type Call } from "./api.ts";
import { lastChange } from "./changes.ts";
import { pause, untilVisible } from "./waiting.ts";

const MIN_GAP_MS = 1000;
/** A page keeps the server busy for at most one part in this many, however much changes. */
const GAP_PER_WORK = 5;
const MAX_GAP_MS = 10_000;
const RETRY_MS = 5000;

export interface Query<Reply> {
  /** The last good answer, which outlasts a failure. */
  data?: Reply;
  failure?: Failure;
  /** `data` answers an earlier call. */
  isStale: boolean;
  reload(): void;
}

interface Freshness {
  topic?: Topic;
  /** Of the topic `jobs`, only this job matters. */
  jobId?: number;
  /** For what changes untold, such as costs. Default: half a minute. */
  everyMs?: number;
}

/** Asks, and asks again when there is reason to. */
export function useQuery<Reply>(call: Call, { topic, jobId, everyMs = 30_000 }: Freshness): Query<Reply> {
  const [round, setRound] = useState(0);
  const [answer, setAnswer] = useState<{ key?: string; data?: Reply; failure?: Failure }>({});
  const key = `${round} ${JSON.stringify(call)}`;

  useEffect(() => {
    const left = new AbortController();
    const { signal } = left;
    let news = new AbortController();
    const matters = ({ topics, job_ids: ids }: Change) =>
      topic !== undefined && topics.includes(topic) && (jobId === undefined || !ids || ids.includes(jobId));
    const stopWatching = lastChange.watch((change) => matters(change) && news.abort());

    async function keepFresh(): Promise<void> {
      while (!signal.aborted) {
        news = new AbortController();
        const askedAt = performance.now();
        let restMs = everyMs;
        try {
          const data = await ask<Reply>(call, signal);
          if (!signal.aborted) setAnswer({ key, data });
        } catch (error) {
          if (signal.aborted) return;
          const failure = toFailure(error);
          setAnswer((last) => ({ key, data: last.key === key ? last.data : undefined, failure }));
          if (failure.class === "unreachable" || failure.class === "transient") restMs = RETRY_MS;
        }
        const gapMs = Math.min(
          Math.max(MIN_GAP_MS, GAP_PER_WORK * (performance.now() - askedAt)),
          MAX_GAP_MS,
        );
        await Promise.all([pause(gapMs, signal), pause(restMs, AbortSignal.any([signal, news.signal]))]);
        await untilVisible(signal);
      }
    }
    void keepFresh();
    return () => {
      stopWatching();
      left.abort();
    };
  }, [key, topic, jobId, everyMs]);

  const isStale = answer.key !== key;
  return {
    data: answer.data,
    failure: isStale ? undefined : answer.failure,
    isStale,
    reload: () => setRound(round + 1),
  };
}
