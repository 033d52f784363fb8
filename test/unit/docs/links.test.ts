import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { captures, inEachPage, PAGES, type Page, pageAt, ROOT, sourceText, textOf } from "./pages.ts";

const exists = (path: string) => existsSync(join(ROOT, path));
const linksOf = ({ prose }: Page) =>
  captures(prose, /\]\(([^)\s]+)\)/g).filter((link) => !/^https:/.test(link));

/** As GitHub makes them. */
const anchorsOf = ({ prose }: Page) =>
  captures(prose, /^#+ (.*)$/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function leadsSomewhere(from: Page, link: string): boolean {
  const [path, anchor] = link.split("#");
  const file = path ? join(dirname(from.file), path) : from.file;
  const page = pageAt(file);
  return anchor ? page !== undefined && anchorsOf(page).includes(anchor) : exists(file);
}

test("each link leads to a file, and to a heading of it", () => {
  expect(PAGES.flatMap(linksOf).length).toBeGreaterThan(100);
  expect(inEachPage((page) => linksOf(page).filter((link) => !leadsSomewhere(page, link)))).toEqual([]);
});

test("the README leads to every page", () => {
  const linked = ["README.md", ...linksOf(pageAt("README.md"))];
  expect(PAGES.map(({ file }) => file).filter((file) => !linked.includes(file))).toEqual([]);
});

test("the files of this repository that a page names exist", () => {
  const PATH = /(?<![\w/.~-])((?:src|test|bench|scripts|examples|deploy|docs)\/[a-z\d./-]*\.[a-z]+)\b/g;
  expect(inEachPage(({ text }) => captures(text, PATH).filter((path) => !exists(path)))).toEqual([]);
});

test("the pages that the code names exist", () => {
  expect(captures(sourceText(), /\b(docs\/[\w-]+\.md)/g).filter((path) => !exists(path))).toEqual([]);
});

test("the npm scripts that a page names exist", () => {
  const { scripts } = JSON.parse(textOf("package.json"));
  const named = ({ text }: Page) => captures(text, /npm run (?:-s )?([\w:-]+)/g);
  expect(inEachPage((page) => named(page).filter((name) => !(name in scripts)))).toEqual([]);
});
