// Keeps one server, one cluster's agents and one load balancer at work, and fails if they grow.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";
import { atEnd, cleanUp } from "../support/cleanup.mjs";
import { allDone, until } from "../support/jobs.mjs";
import { judge, LEAST_SAMPLES } from "./growth.mjs";
import { OPERATIONS, prepare } from "./operations.mjs";
import { PLANTS } from "./plants.mjs";
import { keepSnapshots, sample } from "./sampling.mjs";
import { createSite } from "./site.mjs";

const USAGE = `npm run soak -- [--minutes 30] [--seed 1] [--plant ${Object.keys(PLANTS).join("|")}] [--snapshots FOLDER]`;
const ROUND_MS = 20_000;
const AT_ONCE = 4;
const PATIENCE_MS = 120_000;
/** A cancelled job's last processes, and the connections that were let go of, take a moment to end. */
const SETTLING_MS = 1000;

function readOptions() {
  try {
    const { values } = parseArgs({
      options: {
        minutes: { type: "string", default: "30" },
        seed: { type: "string", default: "1" },
        plant: { type: "string", multiple: true, default: [] },
        snapshots: { type: "string" },
      },
    });
    if (process.platform !== "linux") throw new Error("The soak reads /proc, so it needs Linux.");
    if (!(Number(values.minutes) > 0)) throw new Error("--minutes takes a number above 0.");
    if (!values.plant.every((name) => Object.hasOwn(PLANTS, name))) throw new Error("There is no such leak.");
    return { ...values, snapshots: values.snapshots && resolve(values.snapshots) };
  } catch (error) {
    console.error(`${error.message}\nUsage: ${USAGE}`);
    process.exit(2);
  }
}

/** Gives whole numbers below a limit. Each operation has its own, so that their timing does not change its choices. */
function picker(seed) {
  let count = 0;
  return (limit) => createHash("sha256").update(`${seed}/${count++}`).digest().readUInt32BE() % limit;
}

async function inTime(name, work) {
  const late = setTimeout(PATIENCE_MS, undefined, { ref: false });
  const timeout = late.then(() => assert.fail(`It did not end in ${PATIENCE_MS / 1000} s.`));
  try {
    return await Promise.race([work, timeout]);
  } catch (cause) {
    throw new Error(`${name} failed.`, { cause });
  }
}

async function round(soak, seed, number) {
  const pickNext = picker(`${seed}/${number}`);
  const left = Object.keys(OPERATIONS);
  async function lane() {
    while (left.length > 0) {
      const [name] = left.splice(pickNext(left.length), 1);
      const turn = { id: `r${number}x`, pick: picker(`${seed}/${number}/${name}`) };
      await inTime(`Round ${number}: ${name}`, OPERATIONS[name](soak, turn));
    }
  }
  await Promise.all(Array.from({ length: AT_ONCE }, lane));
  const hasEnded = async () =>
    (await soak.aloft.jobs.list({ limit: 5 })).every((job) => job.schedule_state === "DONE");
  await inTime(`Round ${number}: cleaning up after the managed jobs`, until(hasEnded, 200));
}

async function deploy(site) {
  const { listener } = await site.json("api", "start", "--deploy", "--host", "127.0.0.1", "--port", "0");
  const url = `http://127.0.0.1:${listener.port}`;
  const remote = new site.Aloft({ endpoint: url, token: (await site.json("tokens", "create")).token });
  const echo = createServer({ allowHalfOpen: true }, (socket) => socket.on("error", () => {}).pipe(socket));
  await once(echo.listen(0, "127.0.0.1").unref(), "listening");
  return {
    ...site,
    url,
    remote,
    aloft: new site.Aloft({ endpoint: "local" }),
    echoPort: echo.address().port,
  };
}

async function takeDown(site) {
  await site.cli("serve", "down", "--all", "--yes");
  await site.cli("jobs", "cancel", "--all", "--yes");
  await allDone({ json: (args) => site.json(...args) });
  await site.cli("down", "--all", "--yes");
  await site.cli("api", "stop");
}

/** What should be gone, and the errors that the server logged. */
async function remains(site) {
  for (let tries = 0; tries < 50 && site.processes().length > 0; tries++) await setTimeout(100);
  const folders = ["local/nodes", "balancers", "services/snapshots", "services/logs"];
  const inside = (folder) =>
    existsSync(join(site.home, folder)) ? readdirSync(join(site.home, folder)) : [];
  const log = readFileSync(join(site.home, "server/server.log"), "utf8").split("\n");
  return [
    ...site.processes().map((pid) => `process ${pid}`),
    ...folders.flatMap((folder) => inside(folder).map((name) => `${folder}/${name}`)),
    ...log.filter((line) => /"level":"error"|Warning:/.test(line)),
  ];
}

async function end(site) {
  try {
    await inTime("Taking down", takeDown(site));
    const left = await remains(site);
    console.log(left.length === 0 ? "Nothing was left." : `Left behind:\n${left.join("\n")}`);
    if (left.length > 0) process.exitCode = 1;
  } finally {
    site.killProcesses();
  }
  if (process.exitCode) console.log(`The logs are kept in ${site.root}.`);
  else rmSync(site.root, { recursive: true, force: true, maxRetries: 3 });
}

const rounded = (_key, value) => (typeof value === "number" ? Number(value.toFixed(2)) : value);

async function soakFor({ minutes, seed, plant, snapshots }) {
  const site = createSite(plant);
  atEnd(() => end(site));
  const soak = await deploy(site);
  const watched = await inTime("Preparing", prepare(soak));
  if (snapshots) {
    mkdirSync(snapshots, { recursive: true });
    writeFileSync(join(site.readings, "snapshots"), "");
  }
  const samples = [];
  const deadline = performance.now() + minutes * 60_000;
  while (performance.now() < deadline || samples.length < LEAST_SAMPLES) {
    const nextRound = setTimeout(ROUND_MS);
    const number = samples.length + 1;
    await round(soak, seed, number);
    await setTimeout(SETTLING_MS);
    samples.push(await sample(site, watched));
    if (snapshots) keepSnapshots(site, watched, snapshots, number);
    console.error(JSON.stringify({ round: number, ...samples.at(-1) }, rounded));
    await nextRound;
  }
  console.log(
    `${samples.length} rounds of ${Object.keys(OPERATIONS).length} operations ended as they should.`,
  );
  const verdicts = judge(samples);
  console.table(JSON.parse(JSON.stringify(verdicts, rounded)));
  if (!verdicts.every(({ isMet }) => isMet)) process.exitCode = 1;
}

async function finish(error) {
  if (error) {
    console.error(error);
    process.exitCode = 1;
  }
  await cleanUp();
  process.exit();
}

for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => finish("Interrupted."));
await soakFor(readOptions()).then(finish, finish);
