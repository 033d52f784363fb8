// The server's clock jumps. Forward, that is also how a laptop's sleep looks to it.
import { expect } from "vitest";
import { BUILDS } from "./frame/service-user.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { jobScenario, scenario, serviceScenario } from "./scenario.ts";

scenario(
  "a teardown that failed is tried again soon, though the clock is set back",
  async ({ sim, user }) => {
    await user.launch("a");
    const lift = sim.faults.add("expired");
    expect((await user.down("a")).status).toBe("FAILED");
    sim.clockErrorMs = -5 * HOUR;
    lift();
    await sim.sleep(5 * MINUTE);
    expect(sim.liveMachines()).toEqual([]);
  },
);

scenario("retries end in their usual time, though the clock is set back", async ({ sim, user }) => {
  await user.launch("a");
  const lift = sim.faults.add("throttled");
  const since = sim.time.now;
  sim.time.after(5 * SECOND, () => {
    sim.clockErrorMs = -5 * HOUR;
  });
  expect((await user.stop("a")).status).toBe("FAILED");
  expect(sim.time.now - since).toBeLessThan(10 * MINUTE);
  lift();
});

for (const hours of [-5, 5]) {
  jobScenario(`a preempted job recovers at once after a jump of ${hours} hours`, async ({ sim, jobs }) => {
    await jobs.launch({ cloud: "alpha", run: "sleep 600", useSpot: true });
    await jobs.until(1, ({ status }) => status === "RUNNING");
    await sim.sleep(10 * SECOND);
    sim.clockErrorMs = hours * HOUR;
    sim.liveMachines()[0].preempt();
    await sim.sleep(5 * MINUTE);
    expect(sim.managed.get(1).tasks[0]).toMatchObject({ status: "RUNNING", counts: { recoveries: 1 } });
  });

  jobScenario(`a jump of ${hours} hours with no network does not count as silence`, async ({ sim, jobs }) => {
    await jobs.launch({ cloud: "alpha", run: "sleep 2000" });
    await jobs.until(1, ({ status }) => status === "RUNNING");
    const lift = sim.faults.add("unreachable");
    await jobs.until(1, ({ attempt }) => attempt.sent.unreachable);
    await sim.sleep(MINUTE);
    sim.clockErrorMs = hours * HOUR;
    await sim.sleep(5 * MINUTE);
    lift();
    expect(await jobs.ended(1)).toMatchObject({ status: "SUCCEEDED", counts: { recoveries: 0 } });
  });
}

jobScenario("a sleep does not use up a silent job's last chance", async ({ sim, jobs }) => {
  await jobs.launch({ cloud: "alpha", run: "sleep 4000" });
  await jobs.until(1, ({ status }) => status === "RUNNING");
  const lift = sim.faults.add("unreachable");
  await jobs.until(1, ({ attempt }) => attempt.sent.unreachable);
  await sim.sleep(31 * MINUTE);
  sim.clockErrorMs = 5 * HOUR;
  await sim.sleep(MINUTE);
  lift();
  expect(await jobs.ended(1)).toMatchObject({ status: "SUCCEEDED", counts: { recoveries: 0 } });
});

serviceScenario(
  "a replica that was starting when the server slept keeps its initial delay",
  async ({ sim, serve }) => {
    await serve.up("chat", { replicas: 1, run: BUILDS.neverReady });
    const replica = () => sim.services.get("chat").replicas[0];
    await sim.until(() => replica()?.health, SECOND);
    sim.clockErrorMs = 5 * HOUR;
    serve.load("chat", 1);
    await sim.sleep(20 * SECOND);
    expect(replica()).toMatchObject({ id: 1, stage: "running" });
  },
);
