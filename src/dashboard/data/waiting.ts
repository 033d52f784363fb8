// Waits that end early, and quietly, when their signal aborts.

export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
}

export async function untilVisible(signal: AbortSignal): Promise<void> {
  while (document.hidden && !signal.aborted) {
    const shown = new AbortController();
    const either = AbortSignal.any([signal, shown.signal]);
    document.addEventListener("visibilitychange", () => shown.abort(), { signal: either });
    await pause(60_000, either);
    shown.abort();
  }
}

/** Ends `work` when the tab is hidden, since a browser has six connections to a server for all its tabs. */
export async function whileVisible(signal: AbortSignal, work: (signal: AbortSignal) => Promise<void>) {
  await untilVisible(signal);
  const hidden = new AbortController();
  const onChange = () => hidden.abort();
  document.addEventListener("visibilitychange", onChange);
  try {
    await work(AbortSignal.any([signal, hidden.signal]));
  } catch (error) {
    if (!hidden.signal.aborted) throw error;
  } finally {
    document.removeEventListener("visibilitychange", onChange);
  }
}
