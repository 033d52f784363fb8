// A server whose jobs run on the simulated cloud. The loops, the database file and the API are the product's own.
import { mkdirSync } from "node:fs";
import { homeLayout } from "../../src/base/home.ts";
import { limitHeapGrowth } from "../../src/base/memory.ts";
import { currentUser } from "../../src/server/access/home-owner.ts";
import { createHandler, openListeners } from "../../src/server/listen.ts";
import type { Parts } from "../../src/server/parts.ts";
import { openDatabase } from "../../src/state/database.ts";
import { SimJobUser } from "../../test/sim/frame/job-user.ts";
import { Simulation } from "../../test/sim/frame/simulation.ts";
import { HOUR, SECOND } from "../../test/sim/frame/time.ts";

const JOBS_PER_ARRAY = 1000;
const HOURS = 100;

async function serve(home: string, count: number): Promise<void> {
  const { serverFolder, database } = homeLayout(home);
  mkdirSync(serverFolder, { recursive: true, mode: 0o700 });
  limitHeapGrowth();
  const sim = await Simulation.create(1, [], await openDatabase(database));
  sim.hasJobs = true;
  sim.slowness = 0.01;
  sim.log = () => {};
  sim.events.on("bug", (error) => sim.fail(error));

  // The simulation's copies of all records are for its invariants, and are no part of a server.
  let running = 0;
  sim.committed = () => {};
  sim.committedJob = () => {};
  let polls = 0;
  sim.events.on("job", ({ status }) => status === "RUNNING" && running++);
  sim.events.on("call", ({ message }) => message === "watchJob" && polls++);

  await sim.run(async () => {
    const user = new SimJobUser(sim);
    for (let left = count; left > 0; left -= JOBS_PER_ARRAY)
      await user.launch({ cloud: "alpha", run: `sleep ${HOURS * 3600}` }, Math.min(left, JOBS_PER_ARRAY));
    await sim.until(() => running === count, SECOND);
    await sim.sleep(60 * SECOND);

    const { world, clusters, jobs } = await sim.ask(async (server) => server);
    const settings = {};
    const parts = {
      home,
      owner: currentUser(),
      settings,
      world,
      clusters,
      jobs,
      caughtUp: Promise.resolve(),
    };
    const handler = createHandler(parts as Parts, () => process.exit(0));
    await openListeners(home, settings, handler);
    sim.time.keepToWallClock();
    const report = () => process.send?.({ polls, lagMs: sim.time.lagMs, cpu: process.cpuUsage() });
    process.on("message", report).on("disconnect", () => process.exit(0));
    report();
    await sim.sleep(HOURS * HOUR);
  }, HOURS);
}

serve(`${process.env.ALOFT_HOME}`, Number(process.argv[2])).catch((error) => {
  console.error(error);
  process.exit(1);
});
