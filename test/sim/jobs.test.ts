// Managed jobs in situations that take a cloud, or hours, to bring about.
import { describe, expect } from "vitest";
import { summarize } from "../../src/protocol/failure.ts";
import type { JobWish } from "./frame/job-user.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { jobScenario, type Stage } from "./scenario.ts";

/** Starts job 1, and gives its head. */
async function running({ sim, jobs }: Stage, wish: JobWish) {
  await jobs.launch({ cloud: "alpha", ...wish });
  await jobs.until(1, ({ status }) => status === "RUNNING");
  await sim.sleep(10 * SECOND);
  return sim.liveMachines()[0];
}

const taskOf = ({ sim }: Stage) => sim.managed.get(1).tasks[0];
const zones = ({ sim }: Stage) => sim.machines().map(({ allocation }) => allocation.offer.zone);

describe("S12: silence is no evidence", () => {
  jobScenario(
    "a node and its provider both fail to answer, twice, each time for less than the limit",
    async (stage) => {
      const { sim, jobs } = stage;
      await running(stage, { run: "sleep 5000", useSpot: true });
      for (let outage = 0; outage < 2; outage++) {
        sim.faults.add("unreachable");
        sim.faults.add("throttled", { call: "list", chance: 0.5 });
        await sim.sleep(25 * MINUTE);
        expect(taskOf(stage)).toMatchObject({
          status: "RUNNING",
          attempt: { sent: { unreachable: { cause: { class: "unreachable" } } } },
        });
        sim.faults.clear();
        await jobs.until(1, ({ attempt }) => !attempt.sent.unreachable);
      }
      expect(await jobs.ended(1)).toMatchObject({ status: "SUCCEEDED", counts: { recoveries: 0 } });
    },
  );

  jobScenario("past `silence_seconds`, the node is removed and the job moves", async (stage) => {
    const { sim, jobs } = stage;
    const head = await running(stage, { run: "sleep 3000", settings: { silence_seconds: 300 } });
    const lift = sim.faults.add("unreachable");
    const since = sim.time.now;
    const { previous } = await jobs.until(1, ({ status }) => status === "RECOVERING");
    expect(sim.time.now - since).toBeGreaterThanOrEqual(5 * MINUTE);
    expect(previous.cause.code).toBe("silence");
    lift();
    await jobs.until(1, ({ status }) => status === "RUNNING");
    expect(head.state).toBe("gone");
    await jobs.cancel(1);
  });

  jobScenario("a server that has lost its own network gives up on nothing", async (stage) => {
    const { sim, jobs } = stage;
    await running(stage, { run: "sleep 10000", settings: { silence_seconds: 300 } });
    sim.faults.add("unreachable");
    sim.faults.add("lost_request");
    await sim.sleep(2 * HOUR);
    sim.faults.clear();
    expect(await jobs.ended(1)).toMatchObject({ status: "SUCCEEDED", counts: { recoveries: 0 } });
    expect(sim.machines()).toHaveLength(1);
  });

  jobScenario("a cancellation does not wait for a node that hangs", async (stage) => {
    const { sim, jobs } = stage;
    const head = await running(stage, { run: "sleep 5000" });
    sim.dialTimeoutMs = 10 * MINUTE;
    sim.faults.add("unreachable");
    await jobs.until(1, ({ attempt }) => attempt.sent.unreachable);
    await sim.sleep(10 * SECOND);
    await jobs.cancel(1);
    await sim.sleep(MINUTE);
    expect([taskOf(stage).status, head.state]).toEqual(["CANCELLED", "gone"]);
  });
});

jobScenario(
  "a job that recovers while the server's disk is full is looked after, and its log catches up",
  async (stage) => {
    const { sim, jobs } = stage;
    const head = await running(stage, { run: "sleep 600; checkpoint 10", useSpot: true });
    sim.jobDisk.isFull = true;
    head.preempt();
    await sim.sleep(5 * MINUTE);
    expect(taskOf(stage)).toMatchObject({ status: "RUNNING", counts: { recoveries: 1 } });
    sim.jobDisk.isFull = false;
    expect((await jobs.ended(1)).status).toBe("SUCCEEDED");
  },
);

jobScenario("S15: a machine that vanishes is noticed after one failed call", async (stage) => {
  const { sim, jobs } = stage;
  const head = await running(stage, { run: "sleep 600; checkpoint 10", useSpot: true });
  await sim.sleep(MINUTE);
  head.preempt();
  await sim.sleep(MINUTE);
  expect(taskOf(stage).counts.recoveries).toBe(1);
  expect((await jobs.ended(1)).status).toBe("SUCCEEDED");
});

jobScenario(
  "S16: a pod that is killed for its memory uses up restarts, and then fails with that cause",
  async (stage) => {
    const { sim, jobs } = stage;
    const cause = {
      class: "task",
      code: "OOMKilled",
      message: "It ran out of memory.",
      next: "Raise `memory`.",
    };
    sim.events.on("job", ({ status }, head) => {
      if (status !== "RUNNING") return;
      sim.time.after(20 * SECOND, () => {
        head.cause = cause;
        head.become("broken", "outside");
      });
    });
    await jobs.launch({ cloud: "gamma", run: "sleep 600", recovery: { maxRestartsOnErrors: 1 } });
    expect(await jobs.ended(1)).toMatchObject({ status: "FAILED", failure: cause });
    await sim.settle();
    expect(sim.machines().map(({ state }) => state)).toEqual(["gone", "gone"]);
  },
);

describe("where a preempted job goes", () => {
  for (const [strategy, next] of [
    ["FAILOVER", "east-a"],
    ["EAGER_NEXT_REGION", "west-a"],
  ] as const) {
    jobScenario(`${strategy}: ${next}`, async (stage) => {
      (await running(stage, { run: "sleep 300", useSpot: true, recovery: { strategy } })).preempt();
      expect((await stage.jobs.ended(1)).status).toBe("SUCCEEDED");
      expect(zones(stage)).toEqual(["east-a", next]);
    });
  }

  jobScenario("EAGER_NEXT_REGION: back where it was, if nowhere else has room", async (stage) => {
    const head = await running(stage, { run: "sleep 300", useSpot: true });
    stage.sim.faults.add("capacity", { region: "west" });
    head.preempt();
    expect((await stage.jobs.ended(1)).status).toBe("SUCCEEDED");
    expect(zones(stage)).toEqual(["east-a", expect.stringMatching(/^east/)]);
  });
});

describe("a job that cannot get machines", () => {
  jobScenario(
    "fails its prechecks at once if waiting cannot help, with each place's cause",
    async (stage) => {
      const { sim, jobs } = stage;
      sim.faults.add("invalid", { cloud: "alpha" });
      sim.faults.add("expired", { cloud: "beta" });
      sim.faults.add("denied", { cloud: "gamma" });
      await jobs.launch({ run: "sleep 1" });
      const { status, failure, counts } = await jobs.ended(1);
      expect([status, counts.launches]).toEqual(["FAILED_PRECHECKS", 1]);
      for (const cloud of ["alpha", "beta", "gamma"]) expect(JSON.stringify(failure)).toContain(cloud);
    },
  );

  jobScenario("waits for capacity, says so, and does not hammer the cloud", async (stage) => {
    const { sim, jobs, calls } = stage;
    const lift = sim.faults.add("capacity");
    await jobs.launch({ cloud: "alpha", zone: "east-a", region: "east", run: "sleep 1" });
    await sim.sleep(2 * HOUR);
    expect(taskOf(stage).waiting.cause.class).toBe("capacity");
    expect(calls("create").length).toBeLessThan(2 * 120);
    lift();
    expect((await jobs.ended(1)).status).toBe("SUCCEEDED");
  });

  jobScenario("gives up at `max_wait`, also while it recovers", async (stage) => {
    const head = await running(stage, { run: "sleep 600", useSpot: true, recovery: { maxWaitSeconds: 900 } });
    stage.sim.faults.add("capacity");
    head.preempt();
    const since = stage.sim.time.now;
    const { status, failure, endedAt } = await stage.jobs.ended(1);
    expect([status, failure.code]).toEqual(["FAILED_NO_RESOURCE", "max_wait"]);
    expect(summarize(failure)).toMatch(/capacity/i);
    expect(Math.floor((endedAt - since) / MINUTE)).toBe(15);
  });

  jobScenario("having run, waits out expired credentials, and tells the webhook once", async (stage) => {
    const { sim, jobs } = stage;
    const head = await running(stage, { run: "sleep 300", useSpot: true });
    const told = [];
    sim.events.on("announcement", ({ kind, body }) => kind === "webhook" && told.push(JSON.stringify(body)));
    sim.faults.add("expired", { call: "create" });
    head.preempt();
    await sim.sleep(HOUR);
    expect(taskOf(stage)).toMatchObject({ status: "RECOVERING", waiting: { cause: { class: "auth" } } });
    expect(told.filter((body) => body.includes("Log in again"))).toHaveLength(1);
    sim.faults.clear();
    expect((await jobs.ended(1)).status).toBe("SUCCEEDED");
  });
});

jobScenario("`max_cost` counts every attempt", async (stage) => {
  const { sim, jobs } = stage;
  // $3.33 an hour.
  const wish = { gpu: "L4", useSpot: true, run: "sleep 20000" };
  const head = await running(stage, { ...wish, recovery: { strategy: "FAILOVER", maxCost: 5 } });
  await sim.sleep(HOUR);
  head.preempt();
  const { status, failure, used } = await jobs.ended(1);
  expect([status, failure.code]).toEqual(["FAILED", "max_cost"]);
  expect(used.cost).toBeCloseTo(5, 0.7);
});

jobScenario(
  "while the server is off for hours, a job ends, its machines go, and its verdict stays",
  async (stage) => {
    const { sim, jobs } = stage;
    const head = await running(stage, { run: "sleep 600; exit 3", useSpot: true });
    sim.downtimeMs = () => 3 * HOUR;
    sim.crash();
    await sim.sleep(HOUR);
    expect(head.state).toBe("gone");
    const { status, failure, used } = await jobs.ended(1);
    expect([status, sim.machines().length]).toEqual(["FAILED", 1]);
    expect(failure.message).toContain("3");
    expect(used.cost).toBeLessThan(head.allocation.offer.hourlyCost / 2);
  },
);

jobScenario(
  "a cancelled job keeps its place in its array until its machine is gone",
  async ({ sim, jobs }) => {
    await jobs.launch({ cloud: "alpha", run: "sleep 5000" }, 2, 1);
    await jobs.until(1, ({ status }) => status === "RUNNING");
    const lift = sim.faults.add("refused", { call: "delete" });
    await jobs.cancel(1);
    await sim.sleep(20 * MINUTE);
    expect(sim.machines()).toHaveLength(1);
    lift();
    expect((await jobs.ended(2)).status).toBe("SUCCEEDED");
  },
);

jobScenario("a cluster that is half way through removing itself has lost no worker", async (stage) => {
  const { sim, jobs } = stage;
  const wish = { run: "sleep 60; exit 3", nodes: 2, useSpot: true, settings: { autodown_seconds: 0 } };
  const head = await running(stage, wish);
  const become = head.become.bind(head);
  head.become = (state, by) => sim.time.after(by === "agent" ? 10 * MINUTE : 0, () => become(state, by));
  sim.downtimeMs = () => 3 * MINUTE;
  sim.crash();
  expect(await jobs.ended(1)).toMatchObject({ status: "FAILED", counts: { recoveries: 0 } });
});

jobScenario("a script that always asks for a restart gets one a minute at most", async ({ sim, jobs }) => {
  sim.slowness = 0.01;
  await jobs.launch({ cloud: "alpha", run: "exit 3", recovery: { recoverOnExitCodes: [3] } });
  await sim.sleep(HOUR);
  expect(sim.machines().length).toBeGreaterThan(30);
  expect(sim.machines().length).toBeLessThan(70);
  await jobs.cancel(1);
});

describe("a bug in the server", () => {
  function plantBug({ sim }: Stage, times: number) {
    sim.hasPlantedBug = true;
    sim.events.on("call", ({ message }) => {
      if (message === "watchJob" && times-- > 0) throw new TypeError("x is not a function");
    });
  }

  jobScenario("that passes ends no job", async (stage) => {
    plantBug(stage, 3);
    await stage.jobs.launch({ run: "sleep 100" });
    expect((await stage.jobs.ended(1)).status).toBe("SUCCEEDED");
  });

  jobScenario("that lasts is FAILED_CONTROLLER, and the machines still go", async (stage) => {
    plantBug(stage, Infinity);
    await stage.jobs.launch({ run: "sleep 5000" });
    expect(await stage.jobs.ended(1)).toMatchObject({
      status: "FAILED_CONTROLLER",
      failure: { class: "internal" },
    });
    await stage.sim.settle();
    expect(stage.sim.liveMachines()).toEqual([]);
  });
});
