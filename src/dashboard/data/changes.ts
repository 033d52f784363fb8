// The server's news of what has changed, by which pages know when to ask again.
import { type Change, HEARTBEAT_SECONDS } from "../../protocol/dashboard.ts";
import { linesOf } from "./api.ts";
import { Value } from "./value.ts";
import { pause, whileVisible } from "./waiting.ts";

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 8000;
const SILENCE_MS = 2.5 * HEARTBEAT_SECONDS * 1000;

export const connection = new Value<"connecting" | "live" | "lost">("connecting");
export const lastChange = new Value<Change>({ topics: [], job_ids: [] });

export function refreshEverything(): void {
  lastChange.set({ topics: ["clusters", "jobs", "services"], job_ids: null });
}

export async function followChanges(signal: AbortSignal): Promise<void> {
  let retryMs = FIRST_RETRY_MS;
  connection.set("connecting");
  while (!signal.aborted) {
    try {
      await whileVisible(signal, (visible) =>
        listen(visible, () => {
          retryMs = FIRST_RETRY_MS;
          connection.set("live");
          // Whatever happened while nobody listened went untold.
          refreshEverything();
        }),
      );
    } catch {
      if (signal.aborted) return;
      connection.set("lost");
      retryMs = Math.min(2 * retryMs, LAST_RETRY_MS);
    }
    await pause(retryMs, signal);
  }
}

async function listen(signal: AbortSignal, onOpen: () => void): Promise<void> {
  // A connection that has died with the network ends in no error.
  const silent = new AbortController();
  const expectNews = () => setTimeout(() => silent.abort(), SILENCE_MS);
  let watchdog = expectNews();
  let isOpen = false;
  try {
    for await (const change of linesOf<Change>(
      { path: "/changes" },
      AbortSignal.any([signal, silent.signal]),
    )) {
      clearTimeout(watchdog);
      watchdog = expectNews();
      if (!isOpen) onOpen();
      isOpen = true;
      lastChange.set(change);
    }
  } finally {
    clearTimeout(watchdog);
  }
}
