import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { UNBUILT_COMMANDS, UNBUILT_FLAGS } from "../../../src/cli/definitions/unbuilt.ts";
import { EXIT } from "../../../src/cli/exit-codes.ts";
import { program } from "./fixtures.ts";

const page = readFileSync(new URL("../../../docs/cli.md", import.meta.url), "utf8");
const section = (title) => page.split(`## ${title}\n`)[1].split("\n## ")[0];
const quoted = (text) => [...text.matchAll(/`([^`]+)`/g)].map((match) => match[1]);

function definedCommands(command, path = []) {
  const help = command.createHelp();
  if (command.commands.length > 0) {
    const children = help.visibleCommands(command).filter((child) => child.name() !== "help");
    return children.flatMap((child) => definedCommands(child, [...path, child.name()]));
  }
  const options = help.visibleOptions(command).filter(({ long }) => long !== "--help");
  return [[path.join(" "), options.map(({ short, long }) => (short ? `${short}/${long}` : long))]];
}

test("the reference lists exactly the commands and flags that help shows", () => {
  const lines = section("Commands").split("\n");
  const taskFlags = quoted(lines.find((line) => line.startsWith("Task flags:")));
  const documented = lines
    .filter((line) => line.startsWith("| `"))
    .map((line) => {
      const [, usage, , flags] = line.split("|");
      const name = quoted(usage)[0].replace(/ [A-Z[].*/, "");
      const shared = taskFlags.filter((flag) => flag !== "-n/--name" || !flags.includes("but the name"));
      return [name, [...quoted(flags), ...(flags.includes("task flags") ? shared : [])]];
    });
  expect(Object.fromEntries(documented)).toEqual(Object.fromEntries(definedCommands(program())));
});

test("the migration guide lists exactly the commands and flags that are refused", () => {
  const guide = readFileSync(new URL("../../../docs/migrating.md", import.meta.url), "utf8");
  const row = (kind) => quoted(guide.split("\n").find((line) => line.startsWith(`| ${kind} |`)));
  const flags = Object.entries(UNBUILT_FLAGS).flatMap(([command, refusals]) =>
    Object.keys(refusals).map((flag) => `${command} ${/--[\w-]+/.exec(flag)[0]}`),
  );
  expect(row("Commands")).toEqual(Object.keys(UNBUILT_COMMANDS));
  expect(new Set(row("Flags").filter((name) => name.includes(" --")))).toEqual(new Set(flags));
});

test("the reference lists each exit code", () => {
  const codes = [...page.matchAll(/^\| (\d+) \|/gm)].map((match) => Number(match[1]));
  expect(codes).toEqual(Object.values(EXIT));
});

test("the reference gives the JSON of exactly the commands that take --output", () => {
  const rows = section("For scripts").split("| Command | JSON |")[1].split("\n\n")[0].split("\n");
  const documented = rows.flatMap((row) => quoted(row.split("|")[1] ?? ""));
  const defined = definedCommands(program()).filter(([, flags]) => flags.includes("-o/--output"));
  expect(documented.toSorted()).toEqual(defined.map(([name]) => name).toSorted());
});
