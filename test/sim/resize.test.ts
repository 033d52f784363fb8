// `launch --resize`. The invariants watch too, and seeded runs resize at random.
import { expect, test } from "vitest";
import type { Bill } from "../../src/state/bills.ts";
import type { Simulation } from "./frame/simulation.ts";
import { HOUR, MINUTE } from "./frame/time.ts";
import { idleFor } from "./frame/user.ts";
import { play, scenario } from "./scenario.ts";

const live = (sim: Simulation) => sim.liveMachines("a").map(({ id, state }) => `${id} ${state}`);
const to = (nodes: number) => ({ resize: true, nodes });
const TWO = ["alpha-1 running", "alpha-2 running"];

scenario("the bills follow the size, with no gap", async ({ sim, user }) => {
  const bills = new Map<number, Bill>();
  sim.events.on("commit", (change) => {
    for (const bill of change.bills ?? []) bills.set(bill.since, bill);
  });
  for (const nodes of [2, 4, 1]) {
    expect((await user.launch("a", to(nodes))).status).toBe("SUCCEEDED");
    await sim.sleep(HOUR);
  }
  expect(live(sim)).toEqual(["alpha-1 running"]);
  const all = [...bills.values()];
  expect(all.map(({ hourlyCost }) => hourlyCost)).toEqual([2, 4, 1]);
  expect(all.map(({ until }) => until)).toEqual([all[1]?.since, all[2]?.since, null]);
  expect(sim.records.get("a")?.usage.cost).toBeCloseTo(6, 1);
});

for (const fault of ["capacity", "garbled", "lands_late", "denied"] as const) {
  scenario(
    `a growth that meets ${fault} leaves the cluster and its job as they were`,
    async ({ sim, user }) => {
      await user.launch("a", { nodes: 2, run: "sleep 7000" });
      sim.faults.add(fault, { call: "create", afterNodes: 3 });
      if (fault === "denied") sim.faults.add(fault, { call: "delete" });
      expect((await user.launch("a", to(4))).failure?.message).toContain("keeps its 2 nodes");
      await sim.sleep(5 * MINUTE);
      expect(live(sim)).toEqual(TWO);
      expect(sim.records.get("a")).toMatchObject({
        status: "UP",
        owed: null,
        usage: { running: { hourlyCost: 2 } },
      });
      expect(sim.liveMachines("a")[0]?.agent.jobs).toMatchObject([{ status: "RUNNING" }]);
    },
  );
}

scenario("a stopped cluster that cannot grow is stopped again", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2 });
  await user.stop("a");
  sim.faults.add("capacity", { call: "create", afterNodes: 3 });
  expect((await user.launch("a", to(4))).status).toBe("FAILED");
  expect(live(sim)).toEqual(["alpha-1 stopped", "alpha-2 stopped"]);
});

scenario("workers that a job needs stay", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: "sleep 600" });
  expect((await user.launch("a", to(1))).failure?.code).toBe("nodes_in_use");
  expect(live(sim)).toEqual(TWO);
});

scenario("a removal that is refused stays owed, and hinders neither exec nor stop", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: null });
  const lift = sim.faults.add("refused", { call: "delete", afterNodes: 0 });
  expect((await user.launch("a", to(1))).failure?.next).toContain("keeps trying");
  expect((await user.exec("a")).status).toBe("SUCCEEDED");
  await user.stop("a");
  expect(live(sim)).toEqual(["alpha-1 stopped", "alpha-2 stopped"]);
  lift();
  await sim.sleep(5 * MINUTE);
  expect(live(sim)).toEqual(["alpha-1 stopped"]);
});

scenario(
  "autodown does not fire while the new nodes are awaited, and takes them too",
  async ({ sim, user }) => {
    await user.launch("a", { run: null, autostop: idleFor(1, "down") });
    sim.time.after(3 * MINUTE, sim.faults.add("throttled", { call: "create" }));
    expect((await user.launch("a", { ...to(2), retryUntilUp: true })).status).toBe("SUCCEEDED");
    expect(live(sim)).toEqual(TWO);
    await sim.sleep(5 * MINUTE);
    expect(live(sim)).toEqual([]);
  },
);

test.for([4, 1])("a resize from 2 to %i is finished after a crash at any step", async (nodes) => {
  let crashes = 0;
  for (let step = 0; step === crashes; step++) {
    await play(async ({ sim, user }) => {
      await user.launch("a", { nodes: 2, run: null });
      let steps = 0;
      sim.crashesAt = () => steps++ === step;
      sim.events.once("crash", () => crashes++);
      expect((await user.launch("a", to(nodes))).status).toBe("SUCCEEDED");
      sim.crashesAt = () => false;
      expect(sim.liveMachines("a").map(({ index }) => index)).toEqual([...Array(nodes).keys()]);
      expect(sim.machines()).toHaveLength(Math.max(2, nodes));
    });
  }
  expect(crashes).toBeGreaterThan(10);
});
