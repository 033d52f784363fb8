// What a reader would copy: each command goes through the CLI's definitions, and each YAML block through its reader.
import type { Command } from "commander";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { fileLayer } from "../../../src/config/layers.ts";
import { loadNodePools } from "../../../src/config/node-pools.ts";
import { configSchema } from "../../../src/config/schema.ts";
import { loadServerSettings, serverSettingsSchema } from "../../../src/config/server-settings.ts";
import { loadVolumeFile } from "../../../src/task/volume-file.ts";
import { scratch } from "../../support/scratch.ts";
import { program } from "../cli/fixtures.ts";
import { load } from "../task/support.ts";
import { captures, filesIn, inEachPage, PAGES, type Page, quotedIn, sourceText, textOf } from "./pages.ts";

const ALOFT = program();
const childOf = (parent: Command, word: string) =>
  parent.commands.find((child) => [child.name(), ...child.aliases()].includes(word));

/** `line` is what follows `aloft`. Prose leaves arguments out, so only names and choices are checked. */
function isUnderstood(line: string): boolean {
  const [own] = line.replace(/'[^']*'|"[^"]*"|\$\{[^}]*\}?/g, "VALUE").split(/ (?:--|#|&&|\|\|?) |[);]/);
  const words = own.replace(/[[\]]/g, "").trim().split(/\s+/);
  let command: Command = ALOFT;
  while (command.commands.length > 0 && words.length > 0 && !words[0].startsWith("-")) {
    const word = words.shift();
    if (/^[A-Z]+$/.test(word)) return true;
    command = childOf(command, word);
    if (!command) return false;
  }
  return words.every((word, index) => !/^--?[a-z]/.test(word) || takes(command, word, words[index + 1]));
}

function takes(command: Command, word: string, next = "VALUE"): boolean {
  const [flag, value = next] = word.split("=");
  const option = command.options.find(({ short, long }) => flag === short || flag === long);
  if (!option) return flag === "--help";
  return !option.argChoices || option.argChoices.includes(value) || /^[A-Z]+$/.test(value);
}

/** Only where a command can start, since a container or an image may be called `aloft` too. */
const commandsIn = (text: string) =>
  captures(text, /(?:^ *|\$\(|(?:[#|]|&&) +)(?:\w+=\S+ )*(?:bin\/)?aloft (.+?)(?= && |$)/gm);
const asWhole = (spans: string[]) =>
  spans.filter((span) => /^(\w+=\S+ )?aloft /.test(span)).flatMap(commandsIn);

function commandsOf({ blocks, quoted }: Page): string[] {
  const typed = blocks.map(({ language, body }) => {
    if (language === "console") return captures(body, /^\$ (.*)$/gm).join("\n");
    return ["sh", "yaml"].includes(language) ? body.replaceAll("\\\n", "") : "";
  });
  return [...typed.flatMap(commandsIn), ...asWhole(quoted.map((span) => span.replaceAll("\n", " ")))];
}

test.each(["lanch", "jobs lst", "launch --cluser dev", "status -o yaml", "queue dev -x"])(
  "`aloft %s` would be noticed",
  (line) => expect(isUnderstood(line)).toBe(false),
);

test("the pages' commands and flags exist", () => {
  expect(PAGES.flatMap(commandsOf).length).toBeGreaterThan(100);
  expect(inEachPage((page) => commandsOf(page).filter((line) => !isUnderstood(line)))).toEqual([]);
});

test("so do those in the examples' comments, and those that Aloft's messages advise", () => {
  const comments = filesIn("examples", /\.yaml$/)
    .map(textOf)
    .join("\n");
  const advised = captures(sourceText(), /`aloft ([^`\\\n]+)/g);
  const lines = [...captures(comments, /^# +aloft (.*)$/gm), ...asWhole(quotedIn(comments)), ...advised];
  expect(lines.filter((line) => !isUnderstood(line))).toEqual([]);
});

/** The warnings of the reader that the block's keys call for. It throws if the block is invalid. */
function warningsOf(text: string): string[] {
  const fields = parse(text);
  const keys = Object.keys(fields);
  const source = { file: "example.yaml", text };
  const isForAnotherProgram = "apiVersion" in fields || "scrape_configs" in fields;
  if (isForAnotherProgram) return [];
  if (keys.some((key) => key in configSchema.shape)) return fileLayer(source, "aloft").warnings;
  if ("type" in fields) return loadVolumeFile({ source }).warnings;
  if (keys.some((key) => key in serverSettingsSchema.shape)) {
    loadServerSettings(scratch({ "server.yaml": text }));
    return [];
  }
  if (keys.some((key) => fields[key]?.hosts)) {
    const pools = text.replace(/identity_file: .*/, "identity_file: key");
    return loadNodePools(scratch({ "ssh_node_pools.yaml": pools, key: "" })).warnings;
  }
  // A secret with no value is the reader's to give.
  return load(text.replace(/^( +[A-Z_]+:)( null)? #/gm, "$1 given #")).warnings;
}

test.for(PAGES.flatMap(({ blocks }) => blocks).filter(({ language }) => language === "yaml"))(
  "the YAML at $place is valid",
  ({ body }) => expect(warningsOf(body)).toEqual([]),
);
