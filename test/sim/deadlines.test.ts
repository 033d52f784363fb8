// Spot traces, replayed through the whole job loop. The job learns of a zone only by launching in it.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readTraces, type Trace } from "../../bench/spot/traces.ts";
import { Random } from "./frame/random.ts";
import type { Simulation } from "./frame/simulation.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { play } from "./scenario.ts";

const ZONES = ["east-a", "east-b", "west-a"];
const WORK_HOURS = 48;
const SHORT = { workHours: 12 };
const SETUP_SECONDS = 600;
const CHECKPOINT_SECONDS = 600;
const ON_DEMAND_PRICE = 1;
const TICK_SECONDS = 300;
const TICKS = 1000;

type Availability = Pick<Trace, "tick" | "isUp">;

const made = (isUpAt: (tick: number) => boolean): Availability => ({
  tick: TICK_SECONDS,
  isUp: Array.from({ length: TICKS }, (_, tick) => isUpAt(tick)),
});

function flickering(seed: number, meanHours: number): Availability {
  const random = new Random(seed);
  let isUp = random.chance(0.5);
  return made(() => {
    if (random.chance(TICK_SECONDS / (meanHours * 3600))) isUp = !isUp;
    return isUp;
  });
}

/** A zone that goes down takes its spot machines with it, without notice. */
function follow(sim: Simulation, zone: string, { tick, isUp }: Availability, untilMs: number): void {
  let lift = () => {};
  const turn = (up: boolean | undefined) => {
    if (up) return lift();
    lift = sim.faults.add("capacity", { zone, spot: true });
    for (const machine of sim.liveMachines()) {
      const { offer } = machine.allocation;
      if (offer.spot && offer.zone === zone) machine.preempt();
    }
  };
  turn(isUp[0]);
  for (let index = 1; index < isUp.length && index * tick * SECOND < untilMs; index++)
    if (isUp[index] !== isUp[index - 1]) sim.time.after(index * tick * SECOND, () => turn(isUp[index]));
}

/** Zones with no trace never have spot. The cost is what the cloud bills, as a share of on-demand's. */
async function replay(
  traces: Availability[],
  deadlineHours: number,
  { crashEveryMs = 0, workHours = WORK_HOURS } = {},
) {
  const outcome = { cost: 0, recoveries: 0 };
  await play(
    async ({ sim, jobs }) => {
      const dueAt = sim.time.now + deadlineHours * HOUR;
      for (const [index, zone] of ZONES.entries())
        follow(sim, zone, traces[index] ?? made(() => false), deadlineHours * HOUR);
      sim.events.on("machine", ({ allocation, state }, before) => {
        const sign = state === "gone" ? 1 : before === "gone" ? -1 : 0;
        const dollars = (allocation.offer.hourlyCost * (sim.time.now - dueAt)) / HOUR;
        outcome.cost += (sign * dollars) / (workHours * ON_DEMAND_PRICE);
      });
      for (let at = crashEveryMs; at > 0 && at < workHours * HOUR; at += crashEveryMs)
        sim.time.after(at, () => sim.crash());

      await jobs.launch({
        cloud: "alpha",
        setup: `sleep ${SETUP_SECONDS}`,
        run: `sleep ${workHours * 3600}; checkpoint ${CHECKPOINT_SECONDS}`,
        recovery: {
          deadline: {
            due: { at: dueAt },
            workSeconds: workHours * 3600,
            checkpointSeconds: CHECKPOINT_SECONDS,
            changeoverSeconds: null,
          },
        },
      });
      await sim.until(() => sim.managed.get(1)?.tasks[0]?.endedAt, 10 * MINUTE);
      const { status, endedAt, counts } = await jobs.ended(1);
      expect(status).toBe("SUCCEEDED");
      expect(endedAt).toBeLessThanOrEqual(dueAt);
      outcome.recoveries = counts.recoveries;
    },
    { hasJobs: true, hours: 2 * deadlineHours },
  );
  return outcome;
}

describe("a deadline is met", () => {
  test("on spot alone, when spot never fails", async () => {
    const { cost, recoveries } = await replay([made(() => true)], 15, SHORT);
    expect(recoveries).toBe(0);
    expect(cost).toBeCloseTo(1 / 3, 1);
  });

  test("at the price of on-demand, when there never is spot", async () => {
    expect((await replay([], 15, SHORT)).cost).toBeCloseTo(1, 1);
  });

  test("when spot always goes before the first checkpoint", async () => {
    const { cost } = await replay([made((tick) => tick % 6 < 3)], 52);
    expect(cost).toBeLessThan(1.1);
  });

  test("by going back to spot when that returns", async () => {
    const { cost } = await replay([made((tick) => tick * TICK_SECONDS > 10 * 3600)], 52);
    expect(cost).toBeLessThan(0.55);
  });

  test.for([52, 60, 72])("in %i hours, as three zones come and go", async (hours) => {
    const traces = [1, 2, 3].map((seed) => flickering(hours + seed, 3));
    const { cost, recoveries } = await replay(traces, hours);
    expect(recoveries).toBeGreaterThan(3);
    expect(cost).toBeLessThan(hours === 52 ? 1 : 0.7);
  });

  test("though the server crashes every two hours", async () => {
    const { cost } = await replay([flickering(1, 4)], 30, { crashEveryMs: 2 * HOUR, workHours: 24 });
    expect(cost).toBeLessThan(1);
  });
});

const corpus = process.env.ALOFT_CORPUS;
const DEADLINES = [52, 60, 72];

describe.runIf(corpus)("a deadline is met on recorded traces", { timeout: 1_800_000 }, () => {
  const recorded = () => readTraces(join(`${corpus}`, "spot-traces/availability/1-node/aws-02-15-2023"));

  async function meanCost(runs: { trace: Trace; hours: number }[]) {
    let total = 0;
    for (const { trace, hours } of runs) total += (await replay([trace], hours)).cost;
    return total / runs.length;
  }

  if (process.env.ALOFT_EVERY_REPLAY) {
    test.for(DEADLINES)("in %i hours", async (hours) => {
      expect(await meanCost(recorded().map((trace) => ({ trace, hours })))).toBeLessThan(0.85);
    });
  } else {
    test("with one trace for each deadline", async () => {
      const runs = DEADLINES.map((hours, index) => ({ trace: recorded()[index * 4], hours }));
      expect(await meanCost(runs)).toBeLessThan(0.85);
    });
  }
});
