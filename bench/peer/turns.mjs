import { interleave } from "../support/timing.mjs";

/** The figure for `work`, which gets each tool in turn and the round's number, checks its result, and returns `{ ms }`. */
export async function timed(stage, { name, goal, ...wanted }, work) {
  const { runs = 3, warmUp = true } = stage.runsOnce ? { runs: 1, warmUp: false } : wanted;
  const contenders = Object.fromEntries(stage.tools.map((tool) => [tool.name, (round) => work(tool, round)]));
  return { name, unit: "ms", goal, runs, ...(await interleave(runs, contenders, { warmUp })) };
}

export async function printing(pattern, command) {
  const result = await command;
  if (pattern.test(result.output)) return result;
  throw new Error(`Expected ${pattern} in:\n${result.output}`);
}
