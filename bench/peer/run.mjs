// Measures Aloft beside SkyPilot, or compares what scripts see of the two. See docs/performance.md.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { whatIsMissing } from "../support/needs.mjs";
import { MEASURES } from "./measures.mjs";
import { PEER, ROOT } from "./places.mjs";

const USAGE = `Usage: npm run -s bench:peer -- [--json] [--once] [MEASURE...]
       npm run -s bench:peer -- compare
Measures: ${Object.keys(MEASURES).join(", ")}`;
const EXIT = { usage: 2, incomplete: 3 };
const here = (file) => join(ROOT, "bench/peer", file);

function readArguments() {
  try {
    const options = {
      json: { type: "boolean" },
      once: { type: "boolean" },
      help: { type: "boolean", short: "h" },
    };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const isComparison = positionals.includes("compare");
    if (isComparison && (positionals.length > 1 || values.json || values.once))
      throw new Error("`compare` stands alone.");
    const unknown = positionals.find((name) => !Object.hasOwn(MEASURES, name));
    if (!isComparison && unknown !== undefined) throw new Error(`There is no measure named ${unknown}.`);
    return { ...values, isComparison, names: positionals };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(EXIT.usage);
  }
}

async function runScript(script, ...args) {
  const child = spawn("bash", [script, ...args], { stdio: "inherit" });
  const interrupt = () => child.kill("SIGTERM");
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  const [code, signal] = await once(child, "close");
  process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
  if (code !== 0) process.exit(code ?? 128 + constants.signals[signal]);
}

const { help, isComparison, ...choices } = readArguments();
if (help) {
  console.log(USAGE);
  process.exit(0);
}
const missing = whatIsMissing(["hosts", "corpus", "micromamba"]);
if (missing) {
  console.error(missing.replace(/npm run bench$/, "$&:peer"));
  process.exit(EXIT.incomplete);
}

await runScript(here("install.sh"), PEER);
const work = isComparison ? [here("compare.mjs")] : [here("benchmark.mjs"), JSON.stringify(choices)];
await runScript(here("enter.sh"), process.execPath, ...work);
