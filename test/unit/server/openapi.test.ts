import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { Validator } from "@seriousme/openapi-schema-validator";
import { expect, test } from "vitest";
import { ROUTES } from "../../../src/server/routes/index.ts";
import { ROOT } from "../../support/installation.ts";
import { DOCUMENT, DOCUMENT_TEXT, OPERATIONS } from "../../support/openapi.ts";

test("docs/openapi.json is what `npm run openapi` writes", async () => {
  const generate = promisify(execFile)(process.execPath, ["scripts/openapi.mjs", "--print"], { cwd: ROOT });
  const { stdout } = await generate;
  expect(JSON.parse(stdout), "Run `npm run openapi`.").toEqual(JSON.parse(DOCUMENT_TEXT));
});

test("it is valid OpenAPI 3.1, and has each route once under an id of its own", async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(DOCUMENT))).toEqual({ valid: true });
  expect(validator.version).toBe("3.1");
  const ids = OPERATIONS.map(({ operationId }) => operationId).sort();
  expect(ids).toEqual(ROUTES.map(({ id }) => id).sort());
  expect([...new Set(ids)]).toEqual(ids);
});
