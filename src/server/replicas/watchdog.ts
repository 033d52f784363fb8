import { createHook } from "node:async_hooks";

/** Both clocks, since the steady one stands still while a machine sleeps, and the other can be set back. */
export interface Moment {
  steady: number;
  wall: number;
}

export const thisMoment = (): Moment => ({ steady: performance.now(), wall: Date.now() });

/**
 * Looks at the clock before every callback and every continuation of an `await` in this process, so that one which
 * wakes from a freeze begins nothing more, in whatever part of the code. `onLapse` must end the process.
 * Gives the function that moves the deadline to `ms` after a later moment.
 */
export function stopAfter(ms: number, start: Moment, onLapse: () => void): (moment: Moment) => void {
  let since = start;
  const hook = createHook({
    before() {
      if (performance.now() - since.steady < ms && Date.now() - since.wall < ms) return;
      hook.disable();
      onLapse();
    },
  }).enable();
  return (moment) => {
    since = moment;
  };
}
