// Fields, keys and variables: each that the code reads is on its page, and each that a page names is in the code.
import { expect, test } from "vitest";
import * as z from "zod";
import { configSchema } from "../../../src/config/schema.ts";
import { serverSettingsSchema } from "../../../src/config/server-settings.ts";
import { REGISTRATIONS } from "../../../src/providers/registry.ts";
import { CLOUDS, STORAGE_CLOUDS } from "../../../src/task/clouds.ts";
import { hintsOf, type Tag } from "../../../src/task/document/forms.ts";
import { header, task } from "../../../src/task/schema/task.ts";
import { volumeFile } from "../../../src/task/volume-file.ts";
import { captures, inEachPage, PAGES, type Page, pageAt, quotedIn, sourceText } from "./pages.ts";

interface Key {
  path: string[];
  tag: Tag | undefined;
}

/** Every named key of a schema. The entries of maps and lists add nothing to a path. */
function keysOf(form, path: string[] = []): Key[] {
  if (form instanceof z.ZodUnion) return form.options.flatMap((option) => keysOf(option, path));
  if (form instanceof z.ZodArray) return keysOf(form.element, path);
  if (form instanceof z.ZodRecord) return keysOf(form.valueType, path);
  if (!(form instanceof z.ZodObject)) return [];
  return Object.entries(form.shape).flatMap(([name, declared]) => {
    const child = declared instanceof z.ZodOptional ? declared.unwrap() : declared;
    const { tag } = hintsOf(child);
    const below = keysOf(child, [...path, name]);
    return [{ path: [...path, name], tag }, ...(tag === "machinery" || tag === "former" ? [] : below)];
  });
}

const FORMATS = {
  task: [...keysOf(task), ...keysOf(header)],
  config: keysOf(configSchema),
  server: keysOf(serverSettingsSchema),
  volume: keysOf(volumeFile),
};
const ALL_KEYS = Object.values(FORMATS).flat();

/** Where a key is described: its format's page, or that of any step of its path. */
const PAGES_OF = {
  task: {
    "": ["tasks"],
    file_mounts: ["data"],
    volumes: ["volumes"],
    service: ["serve"],
    job_recovery: ["jobs", "spot"],
    accelerator_args: ["gcp"],
  },
  config: {
    "": ["config"],
    jobs: ["jobs"],
    ...Object.fromEntries(REGISTRATIONS.map(({ name }) => [name, [name]])),
  },
  server: { "": ["team", "security", "replicas", "deploy"] },
  volume: { "": ["volumes"] },
};

/** A launch refuses these whole, so what goes inside them needs no description. */
const REFUSED =
  /(^|\.)(pool|managed_secrets|logs|dws|auto_mounts|managed_instance_group)\.|^resources\.(\w+\.)?volumes\./;
const UNBUILT_CLOUDS = [...CLOUDS, ...STORAGE_CLOUDS].filter(
  (cloud) => !REGISTRATIONS.some(({ name }) => name === cloud),
);

function needsDescription({ path, tag }: Key): boolean {
  const isOfUnbuiltCloud = path.some((step) => UNBUILT_CLOUDS.includes(step));
  // These are the config's own keys again.
  const isTaskSetting = path[0] === "config" && path.length > 1 && path[1] !== "hooks";
  return tag !== "internal" && !isOfUnbuiltCloud && !isTaskSetting && !REFUSED.test(path.join("."));
}

const wordsOf = (name: string) =>
  pageAt(`docs/${name}.md`)?.quoted.flatMap((span) => span.split(/\W+/)) ?? [];

test.for(Object.keys(FORMATS))("each key of a %s file is described", (format) => {
  const pages: Record<string, string[]> = PAGES_OF[format];
  const words = new Map(
    Object.entries(pages).map(([step, names]) => [step, new Set(names.flatMap(wordsOf))]),
  );
  const isDescribed = ({ path }: Key) => ["", ...path].some((step) => words.get(step)?.has(path.at(-1)));
  const missing = FORMATS[format].filter((key) => needsDescription(key) && !isDescribed(key));
  expect(FORMATS[format].length).toBeGreaterThan(5);
  expect(missing.map(({ path }) => path.join("."))).toEqual([]);
});

const DOTTED_PATHS = ALL_KEYS.map(({ path }) => `.${path.join(".")}`);

/** Pages name a key from any point of its path, and put `*`, `…` or capitals where the user chooses. */
function isKey(name: string): boolean {
  const steps = name.split(".").filter((step) => /^[a-z_]+$/.test(step) && step !== "default");
  return DOTTED_PATHS.some((path) => path.endsWith(`.${steps.join(".")}`));
}

/** The first column of each table of fields or keys. */
function tabulatedKeys({ prose }: Page): string[] {
  const tables = captures(prose, /^\| (?:Field |Key (?!\| Does)|Under |`job_recovery`).*\n((?:\|.*\n)+)/gm);
  const cells = tables.flatMap((rows) => captures(rows, /^\|([^|]*)/gm));
  return cells.flatMap(quotedIn).map((span) => span.split(":")[0]);
}

/** Such as `jobs.webhook` in a sentence, but no file, host or permission. */
function dottedKeys({ quoted }: Page): string[] {
  const sections = new Set(ALL_KEYS.filter(({ path }) => path.length > 1).map(({ path }) => path[0]));
  return quoted
    .map((span) => /^([a-z_]+(?:\.[a-z_]+)+)(?:$|[:=])/.exec(span)?.[1])
    .filter((name) => name && sections.has(name.split(".")[0]) && !/\.(yaml|json|ts|mjs|log)$/.test(name));
}

test("each key that a page describes exists", () => {
  // The migration guide also names the keys that Aloft lacks, and the SDK's methods look like keys.
  const named = (page: Page) =>
    /migrating|sdk/.test(page.file) ? [] : [...tabulatedKeys(page), ...dottedKeys(page)];
  expect(PAGES.flatMap(named).length).toBeGreaterThan(200);
  expect(inEachPage((page) => named(page).filter((name) => !isKey(name)))).toEqual([]);
});

test("the keys that need trust are listed, and no others", () => {
  const list = captures(pageAt("docs/config.md").prose, /## Trusting a project\n.*?\n(- .*?)\n\n/gs).join();
  const listed = quotedIn(list).map((name) => name.split(".").at(-1));
  const guarded = FORMATS.config.filter(({ tag }) => tag === "needs_trust").map(({ path }) => path.at(-1));
  expect(new Set(listed)).toEqual(new Set(guarded));
});

const VARIABLE = /\b((?:ALOFT|SKYPILOT)_[A-Z_]*[A-Z])\b/g;
/** Aloft passes these only to itself. */
const INTERNAL = ["ALOFT_BUILD", "ALOFT_GIT_USER", "ALOFT_GIT_PASSWORD"];

test("the manual names exactly the variables that the code reads or sets", () => {
  const inCode = new Set(captures(sourceText(), VARIABLE));
  const named = new Set([...INTERNAL, ...PAGES.flatMap(({ text }) => captures(text, VARIABLE))]);
  expect([...inCode].filter((name) => !named.has(name))).toEqual([]);
  // These also name the variables of the tests and benchmarks, and those of SkyPilot's that Aloft lacks.
  const strays = ({ file, text }: Page) =>
    /CONTRIBUTING|performance|migrating/.test(file)
      ? []
      : captures(text, VARIABLE).filter((name) => !inCode.has(name));
  expect(inEachPage(strays)).toEqual([]);
});
