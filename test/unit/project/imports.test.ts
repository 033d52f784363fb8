import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../support/installation.ts";
import { scratch } from "../../support/scratch.ts";

const SCRIPT = join(ROOT, "scripts/check-imports.mjs");
const check = (files) => spawnSync(process.execPath, [SCRIPT, scratch(files)], { encoding: "utf8" });

test("imports that point down, or stay in their folder, pass", () => {
  const files = {
    "server/a.ts": 'import { b } from "../clusters/b.ts";\nimport "./routes/c.ts";',
    "providers/registry.ts": 'await import("./ssh/provider.ts");',
  };
  expect(check(files)).toMatchObject({ status: 0, stderr: "" });
});

test.each([
  ["agent/a.ts", 'import { b } from "../server/b.ts";', "imports point down only"],
  ["agent/deep/a.ts", 'import type {\n  B,\n} from "../../server/b.ts";', "imports point down only"],
  ["base/a.ts", 'export * from "../task/b.ts";', "imports point down only"],
  ["base/a.ts", 'import "../task/b.ts";', "imports point down only"],
  ["task/a.ts", 'await import("../config/b.ts");', "imports point down only"],
  ["planner/a.ts", 'import { b } from "../state/b.ts";', "imports point down only"],
  ["cli/a.ts", 'import { b } from "../state/b.ts";', "clients use the API"],
  ["dashboard/a.tsx", 'import { b } from "../task/b.ts";', "the dashboard uses the API"],
  ["clusters/a.ts", 'import { b } from "../providers/ssh/b.ts";', "only the registry names a provider"],
  ["stray/a.ts", 'import { b } from "../base/b.ts";', "a folder that is in no layer"],
])("%s may not have %j", (file, text, reason) => {
  const { status, stderr } = check({ [file]: text });
  expect(status).toBe(1);
  expect(stderr).toMatch(new RegExp(`^src/${file} imports src/\\S+: ${reason}\n$`));
});
