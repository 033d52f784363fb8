// Every released format of the database stays readable. formats/N.json is a home as the release with format N left it,
// and is never edited. After adding a migration, freeze the new format:
//
//   npm run build && FREEZE=1 npx vitest run stored-formats -t freeze && npm run format
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Database from "libsql";
import { expect, test } from "vitest";
import { openDatabase } from "../../src/state/database.ts";
import { storedFormat } from "../../src/state/migrations.ts";
import { Store } from "../../src/state/store.ts";
import { gate } from "../support/gates.ts";
import { installation, ROOT } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { bucketRecord, volumeRecord } from "../support/records.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";

const FOLDER = join(ROOT, "test", "cli", "formats");
const FORMATS = readdirSync(FOLDER).map((file) => Number.parseInt(file, 10));
/** Stands for the folder that holds the user's home and project. */
const FROZEN_ROOT = "/FROZEN_ROOT";
const TOKEN = "aloft_frozen";
const LOG = "jobs/logs/1/0.log";

/** A task is stored as it was parsed, so this sets much of what a record can hold. It fails until the gate is open. */
const FILES = {
  "job.yaml": `name: rich
envs: {WORD: kept, GATE: null}
secrets: {KEY: hush}
resources:
  cpus: 1+
  any_of: [{infra: local}, {infra: local, memory: 0.5+}]
  job_recovery: {strategy: FAILOVER, recover_on_exit_codes: [33], max_wait: 1h, max_duration: 1h, max_cost: 5}
config:
  hooks: [{run: "true", events: [down], timeout: 5}]
setup: "true"
run: echo $WORD; test $KEY = hush -a -e $GATE
`,
  "service.yaml": `resources: {infra: local, ports: 8080}
service: {readiness_probe: /health, replicas: 1}
run: sleep 1000
`,
};

/** What must read the same in every later release, which may add keys. */
async function repliesOf(user) {
  const json = (words) => user.json(words.split(" "));
  const pick = (rows, ...keys) => rows.map((row) => Object.fromEntries(keys.map((key) => [key, row[key]])));
  return {
    clusters: await json("status -v"),
    costs: (await json("cost-report")).filter(({ name }) => ["kept", "gone"].includes(name)),
    jobs: await json("jobs queue -v -s SUCCEEDED,FAILED --infra local"),
    events: (await json("jobs why 2")).events,
    log: (await user.ok(["jobs", "logs", "1", "--no-follow"])).stdout,
    services: pick(await json("serve status"), "name", "version", "policy", "requested_resources_str"),
    volumes: pick(await json("volumes ls"), "id", "name", "type", "size", "name_on_cloud", "user_name"),
    buckets: await json("storage ls"),
    users: await json("users list"),
    tokens: await json("tokens list"),
    audit: await json("audit --limit 1000"),
  };
}

const open = (home) => new Database(join(home, "state.db"));
const rowsOf = (sqlite, query) => sqlite.prepare(query).all();
const schemaOf = (sqlite) =>
  rowsOf(sqlite, "select sql from sqlite_master where name not like 'sqlite%' order by type desc, name").map(
    ({ sql }) => sql,
  );

function thaw(format, user) {
  const text = readFileSync(join(FOLDER, `${format}.json`), "utf8");
  const frozen = JSON.parse(text.replaceAll(FROZEN_ROOT, user.root));
  const sqlite = open(user.home);
  sqlite.exec(`begin; ${frozen.schema.join(";")}`);
  for (const [table, rows] of Object.entries(frozen.tables)) {
    for (const row of rows) {
      const [columns, values] = [Object.keys(row), Object.values(row)];
      const insert = `insert into ${table} ("${columns.join('", "')}") values (${values.map(() => "?")})`;
      sqlite.prepare(insert).run(values);
    }
  }
  sqlite.exec("commit");
  writeFiles(user.home, frozen.files);
  return frozen;
}

test("today's format has been frozen", async () => {
  expect(FORMATS).toContain(await storedFormat(await openDatabase(":memory:"), "sqlite"));
});

test.each(FORMATS)("a home of format %i reads the same, and its work goes on", async (format) => {
  // On the day that it was frozen, so that nothing in it has expired.
  const shift = join(scratch(), "shift");
  const preload = JSON.stringify(join(ROOT, "test", "support", "shifted-clock.cjs"));
  const user = installation({
    files: FILES,
    env: { CLOCK_SHIFT: shift, NODE_OPTIONS: `--require ${preload}` },
  });
  const jobs = managed(user);
  const frozen = thaw(format, user);
  writeFileSync(shift, String(frozen.time - Date.now()));
  const { listener } = await user.json(["api", "start", "--port", "0"]);
  expect(await repliesOf(user)).toMatchObject(frozen.replies);
  const info = await fetch(`${listener.url}/api/info`, { headers: { authorization: `Bearer ${TOKEN}` } });
  expect(await info.json()).toMatchObject({ user: { name: "ann" }, role: "user" });

  const fresh = scratch();
  await openDatabase(join(fresh, "state.db"));
  expect(schemaOf(open(user.home)), "A released migration was edited.").toEqual(schemaOf(open(fresh)));
  const again = await jobs.submit("--env", `GATE=${gate(user).path}`, "job.yaml");
  const specOf = (id) => {
    const query = `select job_specs.data from jobs join job_specs on job_specs.id = spec_id where jobs.id = ${id}`;
    return JSON.parse(rowsOf(open(user.home), query)[0].data).tasks[0].task;
  };
  await jobs.reaches(again, "FAILED");
  expect(specOf(2), "A task is stored in another shape, which takes a migration.").toEqual(specOf(again));

  // The machines of job 3 are not there, and job 4 waits for its turn.
  gate(user).open();
  expect((await user.ok(["jobs", "retry", "-y", "2"])).stdout).toContain(") kept");
  expect([await jobs.done(3), await jobs.done(4)]).toMatchObject([
    { status: "SUCCEEDED", recovery_count: 1 },
    { status: "SUCCEEDED", recovery_count: 0 },
  ]);
  await user.ok(["serve", "down", "-y", "web"]);
  await user.ok(["down", "-y", "kept"]);
  await until(() => rowsOf(open(user.home), "select name from clusters").length === 0);
});

if (process.env.FREEZE) {
  test("freeze", async () => {
    const user = installation({ files: FILES, env: { SKYPILOT_USER_ID: "0123abcd" } });
    const jobs = managed(user);
    const run = (words) => user.ok(words.split(" "));
    for (const words of ["launch -y -c gone", "down -y gone", "launch -y -c kept true", "stop -y kept"]) {
      await run(words);
    }
    await jobs.done(await jobs.submit("echo first"));
    await jobs.done(await jobs.submit("--env", `GATE=${gate(user).path}`, "job.yaml"));
    const array = "--num-jobs 2 --max-parallel 1 --deadline 60h --duration 1h";
    await jobs.submit(...array.split(" "), gate(user).wait);
    await jobs.reaches(3, "RUNNING");
    await run("serve up -y -n web service.yaml");
    await until(async () => (await user.json(["serve", "status"]))[0].replica_info[0]?.status === "STARTING");
    await run("users add ann --budget 100");
    const { token } = await user.json(["tokens", "create", "--user", "ann"]);
    const db = await openDatabase(join(user.home, "state.db"));
    const { user: owner } = await user.json(["api", "info"]);
    await new Store(db).saveVolume(volumeRecord("disk", owner));
    await new Store(db).addBucket("s3://data", bucketRecord("data", owner));

    const replies = await repliesOf(user);
    const sqlite = open(user.home);
    const names = rowsOf(
      sqlite,
      "select name from sqlite_master where type = 'table' and name not like 'sqlite%'",
    );
    const frozen = {
      time: Date.now(),
      schema: schemaOf(sqlite),
      tables: Object.fromEntries(names.map(({ name }) => [name, rowsOf(sqlite, `select * from ${name}`)])),
      files: Object.fromEntries(
        ["installation", LOG].map((file) => [file, readFileSync(join(user.home, file), "utf8")]),
      ),
      replies,
    };
    const hashOf = (secret) => createHash("sha256").update(secret).digest("hex");
    const text = JSON.stringify(frozen)
      .replaceAll(user.root, FROZEN_ROOT)
      .replaceAll(process.env.ALOFT_CATALOG_DIR, `${FROZEN_ROOT}/no-catalog`)
      .replace(hashOf(token), hashOf(TOKEN));
    writeFileSync(join(FOLDER, `${await storedFormat(db, "sqlite")}.json`), text, { flag: "wx" });
  });
}
