export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/**
 * Runs the contenders in turns, so that a busy moment slows them all, and gives the median time of each.
 * A contender gets the round's number and returns `{ ms }`. Round 0 warms caches and is not counted.
 */
export async function interleave(samples, contenders, { warmUp = true } = {}) {
  const entries = Object.entries(contenders).map(([name, contender]) => ({ name, contender, times: [] }));
  for (let round = warmUp ? 0 : 1; round <= samples; round++) {
    for (const { contender, times } of entries) {
      const { ms } = await contender(round);
      if (round > 0) times.push(ms);
    }
  }
  return Object.fromEntries(entries.map(({ name, times }) => [name, median(times)]));
}

export function ratioFigure({ name, limit, samples, ms, rival, rivalMs }) {
  const detail = `${Math.round(ms)} ms against ${Math.round(rivalMs)} ms, medians of ${samples}`;
  return { name, value: ms / rivalMs, unit: `× ${rival}`, limit, detail };
}

/** The figure for `contender` as a multiple of a bare start of Node. */
export async function againstNode(user, { name, limit, samples }, contender) {
  const { ms, rivalMs } = await interleave(samples, {
    rivalMs: () => user.run(process.execPath, ["-e", "0"]),
    ms: contender,
  });
  return ratioFigure({ name, limit, samples, ms, rival: "node -e 0", rivalMs });
}
