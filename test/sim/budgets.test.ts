import { expect } from "vitest";
import { costsByUser } from "../../src/server/spend/report.ts";
import { billsReaching } from "../../src/state/bills.ts";
import { HOUR, SECOND } from "./frame/time.ts";
import { jobScenario } from "./scenario.ts";

const SPENT = { class: "permission", code: "budget_spent", message: "The budget is spent." };

jobScenario(
  "a spent budget holds back a job that has not begun, and not one that recovers",
  async ({ sim, jobs }) => {
    await jobs.launch({ cloud: "alpha", run: "sleep 600", useSpot: true });
    await jobs.until(1, ({ status }) => status === "RUNNING");
    await sim.sleep(10 * SECOND);
    sim.budgetRefusal = SPENT;
    await jobs.launch({ cloud: "alpha", run: "sleep 60" });
    sim.liveMachines()[0].preempt();
    expect(await jobs.ended(1)).toMatchObject({ status: "SUCCEEDED", counts: { recoveries: 1 } });

    await sim.sleep(HOUR);
    expect(sim.managed.get(2).tasks[0]).toMatchObject({
      status: "PENDING",
      waiting: { cause: SPENT },
      counts: { launches: 0 },
    });
    const notes = await sim.jobStore.timeline(2);
    expect(notes.filter(({ failure }) => failure?.code === "budget_spent")).toHaveLength(1);

    sim.budgetRefusal = null;
    expect(await jobs.ended(2)).toMatchObject({ status: "SUCCEEDED" });
  },
);

jobScenario("a job that waits for its budget still gives up at `max_wait`", async ({ sim, jobs }) => {
  sim.budgetRefusal = SPENT;
  await jobs.launch({ cloud: "alpha", run: "sleep 60", recovery: { maxWaitSeconds: 90 } });
  expect(await jobs.ended(1)).toMatchObject({ status: "FAILED_NO_RESOURCE" });
});

jobScenario("the bills add up to what the clusters cost, and none stays open", async ({ sim, jobs }) => {
  await jobs.launch({ cloud: "alpha", run: "sleep 3000", useSpot: true });
  await jobs.until(1, ({ status }) => status === "RUNNING");
  await sim.sleep(600 * SECOND);
  expect(await billsReaching(sim.database, 0)).toMatchObject([{ until: null }]);
  sim.liveMachines()[0].preempt();
  await jobs.ended(1);
  await sim.sleep(HOUR);

  const bills = await billsReaching(sim.database, 0);
  expect(bills).toMatchObject([{ until: expect.any(Number) }, { until: expect.any(Number) }]);
  const [billed] = costsByUser(bills, 0, sim.time.now).values();
  const past = await sim.store.pastClusters(0);
  expect(billed).toBeGreaterThan(0);
  expect(billed).toBeCloseTo(
    past.reduce((sum, { usage }) => sum + usage.cost, 0),
    9,
  );
});
