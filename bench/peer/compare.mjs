// Runs the same tasks through both tools, and reports where a script could tell them apart. Run by run.mjs.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { judge } from "./differences.mjs";
import { PEER, ROOT, transcriptOf } from "./places.mjs";
import { setStage } from "./stage.mjs";
import { observe, TASKS } from "./tasks.mjs";

const stage = setStage(transcriptOf("compare"));
await stage.onKubernetes();
const seen = await stage.each(observe);
writeFileSync(join(PEER, "compare.json"), JSON.stringify(seen, null, 2));

const { compared, differences } = judge(seen, readFileSync(join(ROOT, "docs/migrating.md"), "utf8"));
const show = (value) => JSON.stringify(value) ?? "nothing";
for (const { name, skypilot, aloft, row } of differences) {
  if (row) console.log(`listed    ${name} (under "${row}")`);
  else console.log(`UNLISTED  ${name}\n  SkyPilot: ${show(skypilot)}\n  Aloft:    ${show(aloft)}`);
}
const unlisted = differences.filter(({ row }) => !row).length;
console.log(
  `${compared} observations of ${Object.keys(TASKS).length} tasks: ${compared - differences.length} the same, ` +
    `${differences.length - unlisted} different as docs/migrating.md says, and ${unlisted} unlisted.`,
);
console.error(`Every command and its output is in ${transcriptOf("compare")}.`);
// Servers, pods and files all end with the namespaces.
process.exit(unlisted > 0 ? 1 : 0);
