// Gives a test file a PostgreSQL server of its own, on which every installation and store then has a new database.
import { afterAll, beforeAll } from "vitest";
import { bed } from "../support/database.ts";
import { startPostgres } from "./postgres-bed.ts";

beforeAll(async () => {
  bed.postgres = await startPostgres();
});
afterAll(() => bed.postgres?.remove());
