// Services, in scripted situations. Those named S29 and S30 come from users' reports.
import { expect, test } from "vitest";
import { serviceStatus } from "../../src/server/views/services.ts";
import type { ServiceRecord } from "../../src/state/service-records.ts";
import type { SimBalancer } from "./frame/balancer.ts";
import type { SimMachine } from "./frame/cloud.ts";
import { answering, BUILDS, type ServiceWish, USER } from "./frame/service-user.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { play, type Stage, serviceScenario } from "./scenario.ts";

const NEXT = `${BUILDS.good} # next`;
const ON_SPOT = { cloud: "alpha", useSpot: true };

const chat = ({ sim }: Stage) => sim.services.get("chat") as ServiceRecord;
const balancerOf = (stage: Stage) => stage.sim.balancers.get(chat(stage).id) as SimBalancer;
const placesOf = ({ sim }: Stage) =>
  sim
    .liveMachines()
    .map(({ allocation: { offer } }) => (offer.spot ? offer.zone : "on-demand"))
    .sort();

/** Brings up `chat` under load, and waits until it is at rest. */
async function serving(stage: Stage, wish: ServiceWish): Promise<void> {
  expect(await stage.serve.up("chat", wish)).toBeNull();
  await stage.sim.settle();
  stage.serve.load("chat", 1);
}

for (const mode of ["rolling", "blue_green"] as const) {
  serviceScenario(`a ${mode} update serves throughout, and ends with only new replicas`, async (stage) => {
    const { sim, serve } = stage;
    await serving(stage, { replicas: 3 });
    await serve.update("chat", { replicas: 3, run: NEXT, mode });
    const mixes = new Set<string>();
    await sim.until(() => {
      const routes = balancerOf(stage).routes();
      expect(routes.length).toBeGreaterThanOrEqual(3);
      mixes.add([...new Set(routes.map(({ backend }) => (backend.id > 3 ? "new" : "old")))].join());
      return chat(stage).versions.length === 1;
    }, SECOND);
    expect([...mixes]).toEqual(mode === "rolling" ? ["old", "old,new", "new"] : ["old", "new"]);
    expect([sim.machines().length, sim.liveMachines().length]).toEqual([6, 3]);
  });

  for (const build of ["readyThenCrashes", "readyThenHangs", "neverReady"] as const) {
    serviceScenario(
      `S29: a ${mode} update that is ${build} leaves the old replicas serving`,
      async (stage) => {
        const { sim, serve } = stage;
        await serving(stage, { replicas: 2 });
        const old = sim.liveMachines();
        await serve.update("chat", { replicas: 2, run: BUILDS[build], mode });
        await sim.sleep(20 * MINUTE);
        expect(sim.liveMachines().map(({ id }) => id)).toEqual(old.map(({ id }) => id));
        expect(sim.machines().length).toBeLessThanOrEqual(2 + 4);
        expect(balancerOf(stage).unservedMs).toBe(0);
        expect(chat(stage).versions.at(-1)?.halt?.message).toContain("Version 1 serves on");
        expect(sim.serviceDisk.logs.get(chat(stage).id)?.get(3)).toContain("RUNNING");
      },
    );
  }
}

serviceScenario(
  "S29: a new replica that fails while server and balancer are off does not count",
  async (stage) => {
    const { sim, serve } = stage;
    await serving(stage, {});
    const [old] = sim.liveMachines();
    await serve.update("chat", { run: BUILDS.readyThenHangs });
    await sim.until(() => chat(stage).replicas[1]?.health?.isReady);
    sim.downtimeMs = () => 5 * MINUTE;
    sim.crash();
    balancerOf(stage).end();
    await sim.sleep(20 * MINUTE);
    expect([old?.state, chat(stage).provenVersion]).toEqual(["running", 1]);
  },
);

serviceScenario(
  "a first version that never turns ready stops launching, and an update mends it",
  async (stage) => {
    const { sim, serve } = stage;
    await serve.up("chat", { run: BUILDS.neverReady });
    await sim.sleep(HOUR);
    expect([sim.machines().length, sim.liveMachines().length]).toEqual([3, 0]);
    expect(chat(stage).versions[0]?.halt?.detail).toContain("not ready within");
    await serve.update("chat", {});
    await sim.until(() => serviceStatus(chat(stage)) === "READY", SECOND);
  },
);

serviceScenario("S30: replicas that cannot be deleted are named, and go once they can", async (stage) => {
  const { sim, serve } = stage;
  await serving(stage, { replicas: 2 });
  const lift = sim.faults.add("denied", { call: "delete" });
  expect(await serve.down("chat")).toMatchObject({
    code: "cleanup_failed",
    message: "Service chat may still have machines, of replica 1, 2.",
  });
  await sim.sleep(10 * MINUTE);
  expect([serviceStatus(chat(stage)), sim.liveMachines().length]).toEqual(["FAILED_CLEANUP", 2]);
  sim.crash();
  lift();
  await sim.until(() => !sim.services.has("chat"), SECOND);
  expect([sim.liveMachines().length, sim.balancers.size]).toEqual([0, 0]);
});

serviceScenario("S30: machines go although neither they nor the balancer can be reached", async (stage) => {
  const { sim, serve } = stage;
  await serving(stage, { replicas: 2 });
  const lift = sim.faults.add("unreachable");
  expect((await serve.down("chat"))?.message).toContain("its load balancer could not be stopped");
  expect(sim.liveMachines().length).toBe(0);
  lift();
  expect(await serve.down("chat")).toBeNull();
  expect([sim.services.size, sim.balancers.size]).toEqual([0, 0]);
});

serviceScenario("S30: a purge forgets what cannot be deleted, and warns of it", async (stage) => {
  const { sim, serve } = stage;
  await serving(stage, {});
  sim.faults.add("denied", { call: "delete" });
  expect((await serve.down("chat"))?.next).toContain("aloft serve down chat --purge");
  const { warnings } = await sim.ask(async (server) =>
    (await server.serving()).down("chat", { purge: true }, USER),
  );
  expect(warnings.join()).toContain(`${sim.liveMachines()[0]?.allocation.clusterName} was purged`);
  expect([sim.services.size, sim.records.size]).toEqual([0, 0]);
});

serviceScenario("spot replicas spread over regions and zones, and shun one that preempted", async (stage) => {
  const { sim } = stage;
  await serving(stage, { ...ON_SPOT, replicas: 2 });
  expect(placesOf(stage)).toEqual(["east-a", "west-a"]);
  sim
    .liveMachines()
    .find(({ allocation }) => allocation.offer.zone === "east-a")
    ?.preempt();
  await sim.settle();
  expect(placesOf(stage)).toEqual(["east-b", "west-a"]);
  expect(balancerOf(stage).unservedMs).toBe(0);
});

serviceScenario("on-demand stands in while there is no spot, and goes when spot is back", async (stage) => {
  const { sim } = stage;
  const rules = { onDemandFallback: true, onDemandBaseReplicas: 1 };
  await serving(stage, { ...ON_SPOT, replicas: 3, rules });
  expect(placesOf(stage)).toEqual(["east-a", "on-demand", "west-a"]);
  const lift = sim.faults.add("capacity", { spot: true });
  for (const machine of sim.liveMachines()) if (machine.allocation.offer.spot) machine.preempt();
  await sim.sleep(3 * MINUTE);
  expect(placesOf(stage)).toEqual(["on-demand", "on-demand", "on-demand"]);
  lift();
  await sim.until(() => {
    expect(answering(sim, chat(stage)).length).toBeGreaterThanOrEqual(3);
    return placesOf(stage).filter((place) => place === "on-demand").length === 1;
  }, 5 * SECOND);
  expect(balancerOf(stage).unservedMs).toBe(0);
});

serviceScenario(
  "a stand-in stays for `fallback_hold_seconds`, and covers spot that goes again",
  async (stage) => {
    const { sim } = stage;
    const lift = sim.faults.add("capacity", { spot: true });
    await stage.serve.up("chat", { ...ON_SPOT, rules: { onDemandFallback: true, fallbackHoldSeconds: 600 } });
    const untilAnswering = (count: number) =>
      sim.until(() => answering(sim, chat(stage)).length === count, SECOND);
    await untilAnswering(1);
    lift();
    await untilAnswering(2);
    stage.serve.load("chat", 1);
    await sim.sleep(9 * MINUTE);
    sim
      .liveMachines()
      .find(({ allocation }) => allocation.offer.spot)
      ?.preempt();
    await untilAnswering(2);
    await sim.sleep(9 * MINUTE);
    expect(placesOf(stage)).toContain("on-demand");
    await sim.sleep(2 * MINUTE);
    expect(placesOf(stage)).not.toContain("on-demand");
    expect([sim.machines().length, balancerOf(stage).unservedMs]).toEqual([3, 0]);
  },
);

serviceScenario("a notice starts the replacement while the machine is still there", async (stage) => {
  const { sim } = stage;
  await serving(stage, ON_SPOT);
  const doomed = sim.liveMachines()[0] as SimMachine;
  const noticeAt = sim.time.now;
  sim.faults.add("refused", { zone: doomed.allocation.offer.zone });
  doomed.agent.receiveNotice("It got a preemption notice.");
  await sim.until(() => sim.machines().length === 2);
  expect(sim.time.now - noticeAt).toBeLessThan(5 * SECOND);
  expect([doomed.state, ...placesOf(stage)]).toEqual(["running", "east-a", "east-b"]);
});

serviceScenario(
  "a service at zero starts for a request, follows the load, and returns to zero",
  async (stage) => {
    const { sim, serve } = stage;
    await serve.up("chat", { rules: { minReplicas: 0, maxReplicas: 3, targetQps: 1 } });
    for (const [rate, machines] of [
      [0, 0],
      [0.5, 1],
      [9, 3],
      [1.5, 2],
      [0, 0],
    ] as const) {
      serve.load("chat", rate);
      await sim.sleep(5 * MINUTE);
      expect(sim.liveMachines().length).toBe(machines);
    }
    expect(sim.machines().length).toBe(3);
  },
);

serviceScenario(
  "a new service does not take the port of a balancer that is being started again",
  async (stage) => {
    await serving(stage, {});
    const { port } = balancerOf(stage);
    const lift = stage.sim.faults.add("unreachable", { call: "balancer" });
    balancerOf(stage).end();
    await stage.sim.sleep(MINUTE);
    lift();
    await stage.serve.up("embed");
    await stage.sim.sleep(MINUTE);
    expect(balancerOf(stage)?.port).toBe(port);
  },
);

serviceScenario("nor does one whose own balancer had yet to start when the server went", async (stage) => {
  const { sim, serve } = stage;
  await serving(stage, {});
  const { port } = balancerOf(stage);
  sim.crashesAt = (point) => point === "after saveService";
  const coming = serve.up("arrives-first");
  await sim.until(() => sim.services.size === 2);
  sim.crashesAt = () => false;
  balancerOf(stage).end();
  // Calls take no time, so the balancers start in the order of their names.
  sim.slowness = 0;
  expect(await coming).toBeNull();
  sim.slowness = 1;
  await sim.sleep(MINUTE);
  expect(balancerOf(stage)?.port).toBe(port);
});

serviceScenario("a replica's cluster is shown as well again once its head answers", async (stage) => {
  const { sim } = stage;
  await serving(stage, {});
  const lift = sim.faults.add("unreachable", { call: "agent", message: "lead" });
  sim.faults.add("unreachable", { call: "agent", message: "watchJob", times: 1 });
  await sim.until(() => [...sim.records.values()][0]?.status === "INIT", SECOND);
  await sim.sleep(MINUTE);
  lift();
  await sim.sleep(2 * MINUTE);
  expect([...sim.records.values()]).toMatchObject([{ status: "UP", problem: null }]);
});

test("a crash at any write of a service's life costs no machine, and leaves none", {
  timeout: 600_000,
}, async () => {
  const isWrite = (point: string) =>
    /^after (commit|\w+Service|apply|stop|create|delete|remove\w+)$/.test(point);
  async function live(crashAt: number): Promise<number> {
    let writes = 0;
    const story = async (stage: Stage) => {
      const { sim, serve } = stage;
      sim.crashesAt = (point) => isWrite(point) && ++writes === crashAt;
      const rules = { minReadySeconds: 5 };
      expect(await serve.up("chat", { rules })).toBeNull();
      await sim.until(() => chat(stage).provenVersion === 1, SECOND);
      expect(await serve.update("chat", { rules, run: NEXT })).toBeNull();
      await sim.until(() => chat(stage).versions.length === 1, SECOND);
      expect(await serve.down("chat")).toBeNull();
      expect([sim.machines().length, sim.liveMachines().length]).toEqual([2, 0]);
    };
    await play(story, { hasServices: true });
    return writes;
  }
  const writes = await live(0);
  expect(writes).toBeGreaterThan(50);
  for (let crashAt = 1; crashAt <= writes; crashAt++) await live(crashAt);
});
