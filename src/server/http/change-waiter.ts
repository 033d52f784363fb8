import { Notifier } from "../../base/async.ts";

/** For a stream that reads a record again when it changes. `next` waits only if nothing was noted since its last call. */
export function changeWaiter(signal: AbortSignal, timeoutMs?: number) {
  const changes = new Notifier();
  let hasChanged = true;
  return {
    note(): void {
      hasChanged = true;
      changes.notify();
    },
    async next(): Promise<void> {
      if (!hasChanged) await changes.next({ signal, timeoutMs });
      hasChanged = false;
    },
  };
}
