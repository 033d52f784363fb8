// Reads what surface.py has printed, and fails on a difference that docs/migrating.md does not list.
import { readFileSync } from "node:fs";
import { configSchema } from "../../src/config/schema.ts";
import { task } from "../../src/task/schema/task.ts";
import { volumeFile } from "../../src/task/volume-file.ts";
import { compareCommands, type TheirCommand } from "./surface-commands.ts";
import { compareSchemas, type Schema } from "./surface-schemas.ts";

const FORMATS = { task, config: configSchema, volume: volumeFile };

const { commands, schemas } = JSON.parse(readFileSync(0, "utf8")) as {
  commands: TheirCommand[];
  schemas: Record<string, Schema>;
};
const all = [
  ...compareCommands(commands),
  ...Object.entries(FORMATS).flatMap(([format, ours]) => {
    const theirs = schemas[format];
    if (!theirs?.properties) throw new Error(`SkyPilot gave no schema of a ${format}.`);
    return compareSchemas(format, theirs, ours);
  }),
];
const differences = [...new Map(all.map((one) => [`${one.name} ${one.kind}`, one])).values()];

const page = readFileSync("docs/migrating.md", "utf8");
const listed = page.split("\n## What is refused\n")[1]?.split("\n## ")[0] ?? "";
// A parser's "unknown option" names no next step, so listing that is not enough.
const isSettled = ({ name, kind }: (typeof all)[number]) =>
  !/^unknown (command|flag)/.test(kind) && listed.includes(`\`${name}\``);
const open = differences.filter((one) => !isSettled(one));

const flags = commands.flatMap((command) => command.flags).length;
console.log(
  `Compared ${commands.length} commands, ${flags} flags and ${Object.keys(FORMATS).length} schemas.`,
);
console.log(
  `${differences.length - open.length} differences are listed in docs/migrating.md, and ${open.length} are not.`,
);
for (const { name, kind } of open) console.log(`  ${name} (${kind})`);
process.exitCode = open.length > 0 ? 1 : 0;
