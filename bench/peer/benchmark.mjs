// Takes the measures in turn and prints them against their goals. Run by run.mjs, inside its namespaces.
import { describeMachine, formatMachine, table } from "../support/report.mjs";
import { MEASURES } from "./measures.mjs";
import { transcriptOf } from "./places.mjs";
import { setStage } from "./stage.mjs";

const { json, once, names } = JSON.parse(process.argv[2]);

function judged(measure, figure) {
  const ratio = figure.skypilot / figure.aloft;
  const { goal = null } = figure;
  return { measure, ...figure, goal, ratio, met: goal === null ? null : ratio >= goal };
}

function cellsOf({ name, unit, skypilot, aloft, ratio, goal, met, runs = 1 }) {
  const amount = (value) => `${Math.round(value).toLocaleString("en")} ${unit}`;
  const verdict = goal === null ? ["", ""] : [String(goal), met ? "met" : "MISSED"];
  return [name, amount(skypilot), amount(aloft), ratio.toFixed(1), ...verdict, String(runs)];
}

function format({ machine, figures, failures }) {
  const heading = ["WORK", "SKYPILOT", "ALOFT", "RATIO", "AT LEAST", "VERDICT", "RUNS"];
  const paragraphs = [
    formatMachine(machine),
    figures.length > 0 && table([heading, ...figures.map(cellsOf)]),
    failures.length > 0 && `Failed: ${failures.join(", ")}. The errors are above.`,
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}

const report = { machine: describeMachine(), figures: [], failures: [] };
const stage = { ...setStage(transcriptOf("benchmark")), runsOnce: once };
for (const [name, measure] of Object.entries(MEASURES)) {
  if (names.length > 0 && !names.includes(name)) continue;
  console.error(`Measuring ${name}`);
  try {
    for await (const figure of measure(stage)) report.figures.push(judged(name, figure));
  } catch (error) {
    console.error(error);
    report.failures.push(name);
  }
}

console.log(json ? JSON.stringify(report, null, 2) : format(report));
console.error(
  `Every command and its output is in ${transcriptOf("benchmark")}, after ${Math.round(process.uptime())} s.`,
);
// Servers, pods and files all end with the namespaces.
process.exit(report.failures.length > 0 || report.figures.some(({ met }) => met === false) ? 1 : 0);
