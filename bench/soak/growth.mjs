import { median } from "../support/timing.mjs";

// The rule. The first third of the samples is warming up. The median of the last third may be above that of the
// middle third by no more than this. The allowances do not scale with the run, so a longer one finds smaller leaks.
export const ALLOWED_GROWTH = { liveMb: 1, residentMb: 10, descriptors: 1, threads: 0, processes: 1 };
export const LEAST_SAMPLES = 6;

/** Each sample holds readings by process, then by measure. Gives a verdict on each. */
export function judge(samples) {
  const third = Math.floor(samples.length / 3);
  const thirds = [samples.slice(-2 * third, -third), samples.slice(-third)];
  return Object.entries(samples[0]).flatMap(([name, readings]) =>
    Object.keys(readings).map((measure) => {
      const [before, after] = thirds.map((part) => median(part.map((sample) => sample[name][measure])));
      const allowed = ALLOWED_GROWTH[measure];
      return { name, measure, before, after, allowed, isMet: after - before <= allowed };
    }),
  );
}
