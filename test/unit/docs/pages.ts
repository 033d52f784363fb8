// The manual, as these tests read it.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;

export const textOf = (file: string) => readFileSync(join(ROOT, file), "utf8");

export function filesIn(folder: string, ending: RegExp): string[] {
  const names = readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" });
  return names.filter((name) => ending.test(name)).map((name) => join(folder, name));
}

export const captures = (text: string, pattern: RegExp) =>
  [...text.matchAll(pattern)].map(([, first]) => first);
export const quotedIn = (text: string) => captures(text, /`([^`]+)`/g);

function readPage(file: string) {
  const text = textOf(file);
  const prose = text.replace(FENCED, "");
  const blocks = [...text.matchAll(FENCED)].map(({ 1: language, 2: body, index }) => ({
    place: `${file}:${text.slice(0, index).split("\n").length}`,
    language,
    body,
  }));
  return { file, text, prose, blocks, quoted: quotedIn(prose) };
}

export const PAGES = ["README.md", "CONTRIBUTING.md", ...filesIn("docs", /\.md$/)].map(readPage);
export type Page = (typeof PAGES)[number];

export const pageAt = (file: string) => PAGES.find((page) => page.file === file);

/** What `find` gives for each page, with the page's name in front. */
export const inEachPage = (find: (page: Page) => string[]) =>
  PAGES.flatMap((page) => find(page).map((found) => `${page.file}: ${found}`));

export const sourceText = () =>
  filesIn("src", /\.tsx?$/)
    .map(textOf)
    .join("\n");
