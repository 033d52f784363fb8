// `launch --resize`. The invariants watch too, and seeded runs resize at random.
import { expect, test, vi } from "vitest";
import type { Bill } from "../../src/state/bills.ts";
import { SimAgent } from "./frame/agent.ts";
import type { Simulation } from "./frame/simulation.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { idleFor } from "./frame/user.ts";
import { playWithEachCrash, scenario } from "./scenario.ts";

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

scenario("autodown does not fire while a slow removal holds up the task", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: null });
  sim.time.after(90 * SECOND, sim.faults.add("throttled", { call: "delete" }));
  const jobsRanOn = new Set();
  sim.events.on("job", (_job, head) => jobsRanOn.add(head.id));
  expect((await user.launch("a", { ...to(1), autostop: idleFor(1, "down") })).status).toBe("SUCCEEDED");
  expect([...jobsRanOn]).toEqual(["alpha-1"]);
});

scenario("autodown does not fire between the rounds of a growth", async ({ sim, user }) => {
  await user.launch("a", { run: null, autostop: idleFor(1, "down") });
  sim.time.after(20 * MINUTE, sim.faults.add("capacity", { call: "create", afterNodes: 1 }));
  sim.faults.add("throttled", { call: "delete", chance: 0.7 });
  expect((await user.launch("a", { ...to(2), retryUntilUp: true })).status).toBe("SUCCEEDED");
  expect(live(sim)).toEqual(TWO);
});

scenario("a cluster that goes while its growth waits is not launched anew", async ({ sim, user }) => {
  await user.launch("a", { run: null });
  sim.time.after(5 * MINUTE, sim.faults.add("capacity", { call: "create", afterNodes: 1 }));
  sim.time.after(2 * MINUTE, () => sim.liveMachines("a")[0]?.become("gone", "outside"));
  expect((await user.launch("a", { ...to(2), retryUntilUp: true })).failure?.message).toContain("went away");
  expect(sim.machines()).toHaveLength(1);
});

scenario("a cancel or a stop in the middle of a growth takes the new nodes back", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: null });
  for (const interrupt of [() => user.cancel(), () => user.stop("a")]) {
    const growth = user.launch("a", to(4));
    await sim.until(() => live(sim).length === 4);
    await interrupt();
    expect((await growth).status).toBe("CANCELLED");
    expect(sim.liveMachines("a").map(({ id }) => id)).toEqual(["alpha-1", "alpha-2"]);
  }
  expect(sim.records.get("a")).toMatchObject({ status: "STOPPED", owed: null, usage: { running: null } });
});

scenario("a resize keeps the hooks, and the settings that a start lacked", async ({ sim, user }) => {
  const hooks = [{ run: "save", events: ["preemption" as const], timeoutSeconds: 9 }];
  const config = { alpha: { disk_encrypted: false } };
  await user.launch("a", { hooks, config });
  await user.stop("a");
  await user.start("a");
  await user.launch("a", to(2));
  expect(sim.records.get("a")).toMatchObject({ hooks, fleet: { config, allocation: { nodes: 2 } } });
});

scenario(
  "a cluster that has never been up is resized as the kind that it was to be",
  async ({ sim, user }) => {
    const lift = sim.faults.add("unreachable", { call: "agent" });
    await user.launch("a", { gpu: "L4", nodes: 3 });
    lift();
    expect((await user.launch("a", to(2))).status).toBe("SUCCEEDED");
    expect(sim.liveMachines("a").map(({ allocation }) => allocation.offer.instanceType)).toEqual([
      "gpu",
      "gpu",
    ]);
  },
);

const bucketIn = (store) => ({
  destination: "/work",
  mode: "MOUNT" as const,
  subPath: "",
  bucket: { store, name: "work", account: "lab" },
  named: { persistent: true, source: null },
});

scenario("a growth that is bound to be of no use buys nothing", async ({ sim, user }) => {
  const refusal = async (wish) => (await user.launch("a", { ...to(2), ...wish })).failure?.message;
  await user.launch("a", { buckets: [bucketIn("s3")], run: null });
  expect(await refusal({ maxHourlyCost: 0.5 })).toContain("more than `max_hourly_cost: 0.5`");
  expect(await refusal({ gpu: "L4" })).toContain("keeps its place and its kind of machine");
  expect(await refusal({ config: { admin_policy: "lab.Policy" } })).toContain("cannot honour `admin_policy`");
  sim.stores.buckets.clear();
  expect(await refusal({})).toBe("There is no such bucket.");
  expect(sim.machines()).toHaveLength(1);
});

scenario("new nodes on Azure get a token, for which the jobs must end", async ({ sim, user }) => {
  Object.assign(sim, { sharesBuckets: true }).stores.identityWorksFrom = 0;
  await user.launch("a", { buckets: [bucketIn("azure")], run: "sleep 600" });
  expect((await user.launch("a", to(2))).failure?.code).toBe("mount_in_use");
  expect(sim.machines()).toHaveLength(1);
  await sim.sleep(HOUR);
  sim.stores.identityWorksFrom = Infinity;
  expect((await user.launch("a", to(2))).status).toBe("SUCCEEDED");
  const logins = sim.liveMachines("a").map(({ agent }) => agent.mounted[0]?.expiresAt);
  expect(logins).toEqual([expect.any(Number), expect.any(Number)]);
});

scenario("workers stay while they hold writes that are not uploaded", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, buckets: [bucketIn("s3")], run: null });
  const worker = sim.liveMachines("a")[1]?.agent;
  const unsent = [{ url: "s3://work", destination: "/work", files: 1, bytes: 9, openFiles: 0, reason: null }];
  vi.spyOn(worker, "answer").mockImplementation(function (name, request) {
    return name === "flushBuckets" ? { unsent } : SimAgent.prototype.answer.call(this, name, request);
  });
  expect((await user.launch("a", to(1))).failure?.code).toBe("upload_failed");
  expect(live(sim)).toEqual(TWO);
  unsent.pop();
  expect((await user.launch("a", to(1))).status).toBe("SUCCEEDED");
});

test.for([4, 1])("a resize from 2 to %i is finished after a crash at any step", (nodes) =>
  playWithEachCrash(async ({ sim, user, crashing }) => {
    await user.launch("a", { nodes: 2, run: null });
    expect((await crashing(() => user.launch("a", to(nodes)))).status).toBe("SUCCEEDED");
    expect(sim.liveMachines("a").map(({ index }) => index)).toEqual([...Array(nodes).keys()]);
    expect(sim.machines()).toHaveLength(Math.max(2, nodes));
  }),
);

test("a stopped cluster that cannot grow is stopped again after a crash at any step", () =>
  playWithEachCrash(async ({ sim, user, crashing }) => {
    await user.launch("a", { nodes: 2, run: null });
    await user.stop("a");
    sim.faults.add("capacity", { call: "create", afterNodes: 3 });
    expect((await crashing(() => user.launch("a", to(4)))).status).toBe("FAILED");
    expect(live(sim)).toEqual(["alpha-1 stopped", "alpha-2 stopped"]);
  }));

test("a cluster that turns out to be gone is not launched anew after a crash at any step", () =>
  playWithEachCrash(async ({ sim, user, crashing }) => {
    await user.launch("a", { run: null });
    await sim.sleep(MINUTE);
    sim.liveMachines("a")[0]?.become("gone", "outside");
    expect((await crashing(() => user.launch("a", to(2)))).failure?.message).toContain("went away");
    expect(sim.machines()).toHaveLength(1);
  }));

scenario("nor is one that goes while the resize waits its turn", async ({ sim, user }) => {
  await user.launch("a", { run: null });
  await sim.sleep(MINUTE);
  sim.liveMachines("a")[0]?.become("gone", "outside");
  sim.time.after(10 * SECOND, sim.faults.add("throttled", { call: "list" }));
  const earlier = user.exec("a");
  await sim.sleep(SECOND);
  expect((await user.launch("a", to(2))).failure?.message).toContain("went away");
  expect((await earlier).status).toBe("FAILED");
  expect(sim.machines()).toHaveLength(1);
});

scenario("nor one that the request before it makes, and that goes later", async ({ sim, user }) => {
  sim.events.on("commit", ({ request }) => {
    if (request?.status !== "SUCCEEDED") return;
    sim.time.after(5 * MINUTE, sim.faults.add("capacity", { call: "create", afterNodes: 1 }));
    sim.time.after(2 * MINUTE, () => sim.liveMachines("a")[0]?.become("gone", "outside"));
  });
  const first = user.launch("a", { run: null });
  await sim.sleep(SECOND);
  expect(sim.records.get("a")?.everUp).toBe(false);
  expect((await user.launch("a", { ...to(2), retryUntilUp: true })).failure?.message).toContain("went away");
  expect((await first).status).toBe("SUCCEEDED");
  expect(sim.machines()).toHaveLength(1);
});

scenario("`--resize` makes a cluster anew if it loses the one that it has made itself", async (stage) => {
  const { sim, user } = stage;
  sim.downtimeMs = () => 10 * MINUTE;
  sim.crashesAt = () => sim.records.get("a")?.everUp === true;
  sim.events.once("crash", () => {
    sim.crashesAt = () => false;
    for (const machine of sim.liveMachines("a")) machine.become("gone", "outside");
  });
  expect((await user.launch("a", to(2))).status).toBe("SUCCEEDED");
  expect(live(sim)).toEqual(["alpha-3 running", "alpha-4 running"]);
});

test("that the new nodes have had no setup is said after a crash at any step", () =>
  playWithEachCrash(async ({ sim, user, crashing }) => {
    await user.launch("a", { setup: "sleep 1" });
    await sim.sleep(MINUTE);
    const said = [];
    sim.events.on("commit", ({ cluster }) => said.push(cluster?.lastEvent));
    await crashing(() => user.launch("a", to(2)));
    expect(said).toContainEqual(expect.stringContaining("have had no setup"));
  }));

scenario("the stop after a failed growth leaves the next start its time", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: null, autostop: idleFor(1, "down") });
  await user.stop("a");
  const heal = sim.faults.add("capacity", { call: "create", afterNodes: 2 });
  expect((await user.launch("a", to(4))).failure?.message).toContain("could not grow");
  heal();
  const worker = sim.machines()[1];
  const boot = worker.boot.bind(worker);
  worker.boot = () => boot(5 * MINUTE);
  expect((await user.start("a")).status).toBe("SUCCEEDED");
  expect(live(sim)).toEqual(TWO);
});
