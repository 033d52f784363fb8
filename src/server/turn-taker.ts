import { setImmediate } from "node:timers/promises";

/** What it gives lets its callers go on in order, one in each turn of the event loop. */
export function turnTaker(): () => Promise<void> {
  let last = Promise.resolve();
  return () => {
    last = last.then(() => setImmediate());
    return last;
  };
}
