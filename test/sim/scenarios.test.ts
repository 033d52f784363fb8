// Situations that have hurt users of similar tools.
import { describe, expect, test } from "vitest";
import { summarize } from "../../src/protocol/failure.ts";
import { clusterView } from "../../src/server/views/clusters.ts";
import type { Simulation } from "./frame/simulation.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { idleFor, SimUser } from "./frame/user.ts";
import { play, playWithEachCrash, type Stage, scenario } from "./scenario.ts";

const states = (sim: Simulation) => sim.machines().map((machine) => machine.state);

function crashOnce(sim: Simulation, at: string, meanwhile = () => {}) {
  sim.crashesAt = (point) => point === at;
  sim.events.once("crash", () => {
    sim.crashesAt = () => false;
    meanwhile();
  });
}

/** What `aloft status` shows. */
const statusOf = (sim: Simulation, name: string) =>
  sim.ask(async ({ world }) => clusterView(world.providers, await world.store.cluster(name)));

describe("S1: the create call fails, yet the machine boots", () => {
  for (const fault of ["lost_reply", "lands_late"] as const) {
    scenario(`${fault}: it is found and used`, async ({ sim, user }) => {
      sim.faults.add(fault, { call: "create", times: 1 });
      expect((await user.launch("a", { nodes: 2 })).status).toBe("SUCCEEDED");
      await sim.sleep(MINUTE);
      expect(states(sim)).toEqual(["running", "running"]);
    });
  }

  for (const fault of ["garbled", "lands_late"] as const) {
    scenario(
      `${fault}, again and again: it is deleted before another zone is tried`,
      async ({ sim, user }) => {
        sim.faults.add(fault, { call: "create", zone: "east-a" });
        expect((await user.launch("a")).status).toBe("SUCCEEDED");
        expect(sim.machines()[0]?.allocation.offer.zone).toBe("east-a");
        expect(sim.liveMachines().map(({ allocation }) => allocation.offer.zone)).toEqual(["east-b"]);
      },
    );
  }
});

describe("S2: the server dies", () => {
  scenario(
    "after a create: the next one finds the machine from the recorded intent",
    async ({ sim, user }) => {
      crashOnce(sim, "after create", () => expect(sim.records.get("a")?.fleet?.machines).toEqual([]));
      expect((await user.launch("a")).status).toBe("SUCCEEDED");
      expect(sim.trace.join()).toContain("crashes after create");
      expect(states(sim)).toEqual(["running"]);
    },
  );

  test("at each write and call of a cluster's life in turn", async () => {
    const life = async ({ sim, user }: Stage) => {
      sim.faults.add("capacity", { zone: "east-a", afterNodes: 1 });
      const commands = [() => user.launch("a", { nodes: 2 }), () => user.stop("a"), () => user.start("a")];
      for (const command of commands) expect((await command()).status).toBe("SUCCEEDED");
      expect(sim.liveMachines().map(({ agent }) => agent.jobs.length)).toEqual([1, 0]);
      expect((await user.down("a")).status).toBe("SUCCEEDED");
      expect(sim.liveMachines()).toEqual([]);
    };
    let crashPoint = 0;
    for (let passed = Infinity; passed > crashPoint; ) {
      crashPoint++;
      passed = 0;
      await play((stage) => {
        stage.sim.crashesAt = () => ++passed === crashPoint;
        return life(stage);
      });
    }
    expect(crashPoint).toBeGreaterThan(100);
  });

  test("at each step of a `--fast` launch that starts its cluster: only the next one skips the setup", () =>
    playWithEachCrash(async ({ sim, user, crashing }) => {
      const launch = () => user.launch("a", { setup: "sleep 1", fast: true });
      await launch();
      await sim.sleep(MINUTE);
      await user.stop("a");
      await crashing(launch);
      await sim.sleep(MINUTE);
      await launch();
      const setups = sim.liveMachines()[0]?.agent.jobs.map(({ scripts }) => scripts.setup);
      expect(setups).toEqual(["sleep 1", "sleep 1", null]);
    }));
});

scenario("`--fast` runs the setup on a cluster that was partly stopped", async ({ sim, user }) => {
  const launch = () => user.launch("a", { nodes: 2, setup: "sleep 1", fast: true });
  await launch();
  await sim.sleep(10 * MINUTE);
  sim.liveMachines()[1]?.become("stopped", "outside");
  await sim.sleep(MINUTE);
  await user.refresh("a");
  await launch();
  const setups = sim.liveMachines()[0]?.agent.jobs.map(({ scripts }) => scripts.setup);
  expect(setups).toEqual(["sleep 1", "sleep 1"]);
});

scenario("S3: an empty listing counts only after the consistency window", async ({ sim, user }) => {
  sim.faults.add("stale");
  await user.launch("a");
  expect(sim.machines()[0]?.viewAt(sim.time.now - sim.cloud("alpha").spec.consistencyMs)).toBeUndefined();
  expect((await user.refresh("a"))?.status).toBe("UP");

  await sim.sleep(MINUTE);
  sim.machines()[0]?.become("gone", "outside");
  sim.faults.clear();
  expect(await user.refresh("a")).toBeUndefined();
});

scenario(
  "S4: a leftover that cannot be deleted stays visible, and is retried",
  async ({ sim, user, calls }) => {
    sim.faults.add("capacity", { region: "east", afterNodes: 1 });
    const unlock = sim.faults.add("refused", { zone: "east-b", afterNodes: 0 });
    const { failure } = await user.launch("a", { nodes: 2 });
    expect(failure).toMatchObject({ class: "capacity", code: "cleanup_failed" });
    expect(failure?.detail).toContain("No capacity:\n  alpha (east-a)");
    expect((await user.launch("a")).status).toBe("FAILED");
    expect(calls("create")).toEqual(["east-a small", "east-b small"]);
    const shown = await statusOf(sim, "a");
    expect(shown).toMatchObject({ status: "TERMINATING", zone: "east-b" });
    expect(shown.failure_reason).toMatch(/no such hardware.*Since then.*locked/);

    unlock();
    await sim.until(() => sim.records.size === 0, SECOND);
    expect(states(sim)).toEqual(["gone", "gone"]);
  },
);

describe("S5: teardown", () => {
  for (const [fault, reason] of [
    ["lost_request", "timed out"],
    ["refused", "locked"],
  ] as const) {
    scenario(
      `${fault}: stays TERMINATING, through a restart, until it is confirmed`,
      async ({ sim, user }) => {
        await user.launch("a");
        const lift = sim.faults.add(fault, { call: "delete" });
        expect((await user.down("a")).status).toBe("FAILED");
        sim.crash();
        await sim.sleep(HOUR);
        const shown = await statusOf(sim, "a");
        expect(shown).toMatchObject({
          status: "TERMINATING",
          failure_reason: expect.stringContaining(reason),
        });
        lift();
        await sim.until(() => sim.records.size === 0, SECOND);
        expect(states(sim)).toEqual(["gone"]);
      },
    );
  }

  scenario("a machine that someone else deleted counts as success", async ({ sim, user }) => {
    await user.launch("a");
    sim.machines()[0]?.become("gone", "outside");
    expect((await user.down("a")).status).toBe("SUCCEEDED");
    expect(sim.records.size).toBe(0);
  });
});

for (const way of ["down", "cancel"]) {
  scenario(`S6: \`${way}\` during a create removes what arrives late`, async ({ sim, user, calls }) => {
    sim.faults.add("lands_late");
    const launch = user.launch("a", { nodes: 2 });
    await sim.until(() => calls("create").length > 0, 10);
    await (way === "down" ? new SimUser(sim, "other").down("a") : user.cancel());
    expect((await launch).status).toBe("CANCELLED");
    expect(sim.records.size).toBe(0);
    await sim.sleep(MINUTE);
    expect(states(sim)).toEqual(["gone", "gone"]);
  });
}

scenario("S7: the provider is told to delete after a failed attempt and after autodown", async (stage) => {
  const { sim, user, calls } = stage;
  sim.faults.add("capacity", { zone: "east-a", afterNodes: 0 });
  await user.launch("a", { autostop: idleFor(1, "down") });
  await sim.until(() => sim.records.size === 0, SECOND);
  expect(sim.trace.join()).toContain("is gone, by agent");
  // Neither had a machine by then. It is for the addresses and firewall rules that were made alongside.
  expect(calls("delete")).toEqual(["east-a small", "east-b small"]);
});

describe("S8: another account", () => {
  scenario("no record is dropped, and the owner is named", async ({ sim, user }) => {
    await user.launch("a");
    sim.cloud("alpha").account = "personal";
    await sim.sleep(10 * MINUTE);
    expect(sim.records.get("a")).toMatchObject({ status: "UP", problem: { code: "wrong_account" } });
    const { failure } = await user.down("a");
    expect(failure?.message).toContain("belongs to the alpha identity work, but personal is in use");
    expect(failure?.next).toContain("Log in to alpha as work again");
    expect(sim.records.has("a")).toBe(true);
    sim.cloud("alpha").account = "work";
    await sim.until(() => sim.records.size === 0, SECOND);
  });

  scenario("even if the switch falls between the check and the listing", async ({ sim, user }) => {
    await user.launch("a");
    await sim.sleep(MINUTE);
    sim.events.on("call", ({ call }) => {
      if (call === "list") sim.cloud("alpha").account = "personal";
    });
    expect(await user.refresh("a")).toMatchObject({ status: "UP", problem: { code: "wrong_account" } });
  });
});

describe("S9: a preempted TPU", () => {
  for (const step of ["Launching", "Connecting"]) {
    scenario(`while ${step}: the dead node is deleted, and the launch moves on`, async ({ sim, user }) => {
      sim.events.on("commit", ({ event }) => {
        const isFirst =
          event?.message.startsWith(step) && sim.records.get("a")?.fleet?.allocation.offer.zone === "north-a";
        if (isFirst)
          sim.time.after(step === "Launching" ? 2 * SECOND : 0, () => sim.machines()[0]?.preempt());
      });
      expect((await user.launch("a", { gpu: "tpu-v6e-8", useSpot: true })).status).toBe("SUCCEEDED");
      expect(sim.trace.join()).toContain("is broken");
      expect(states(sim)).toEqual(["gone", "running"]);
    });
  }

  scenario("once up: it is not taken to be absent", async ({ sim, user }) => {
    await user.launch("a", { gpu: "tpu-v6e-8", useSpot: true });
    sim.machines()[0]?.preempt();
    await sim.sleep(5 * MINUTE);
    const { failure } = await user.launch("a");
    expect(failure).toMatchObject({ message: expect.stringContaining("head is broken") });
    expect(failure?.next).toContain("aloft down a");
    await user.down("a");
    expect((await user.launch("a", { gpu: "tpu-v6e-8" })).status).toBe("SUCCEEDED");
    expect(states(sim)).toEqual(["gone", "running"]);
  });
});

for (const fault of ["capacity", "quota"] as const) {
  scenario(
    `S10: an interrupted restart that then meets ${fault} keeps its disks`,
    async ({ sim, user, calls }) => {
      await user.launch("a", { nodes: 2 });
      await user.stop("a");
      crashOnce(sim, "before start", () => {
        expect(sim.records.get("a")?.status).toBe("INIT");
        sim.faults.add(fault, { region: "east", afterNodes: 1 });
        sim.cloud("alpha").delisted.add("east");
      });
      expect((await user.launch("a")).failure?.class).toBe(fault);
      expect(sim.records.get("a")).toMatchObject({ status: "STOPPED", everUp: true });
      expect(states(sim)).toEqual(["stopped", "stopped"]);
      expect(calls("create")).toHaveLength(1);
    },
  );
}

scenario("S20: a refresh that finds the cluster unwell leaves autostop armed", async ({ sim, user }) => {
  await user.launch("a", { autostop: idleFor(5) });
  sim.faults.add("unreachable");
  expect(await user.refresh("a")).toMatchObject({ status: "INIT", autostop: idleFor(5) });
  await sim.until(() => sim.records.get("a")?.status === "STOPPED", SECOND);
  expect(sim.trace.join()).toContain("is stopped, by agent");
});

scenario("S22: what waiting cannot fix ends --retry-until-up, with each place's reason", async (stage) => {
  const { sim, user, calls } = stage;
  sim.faults.add("quota", { cloud: "alpha", afterNodes: 1 });
  sim.faults.add("invalid", { cloud: "beta" });
  sim.faults.add("denied", { cloud: "gamma" });
  const { failure } = await user.launch("a", { nodes: 2, retryUntilUp: true });
  expect(failure?.class).toBe("quota");
  expect(failure?.detail?.split("\n")).toEqual([
    "Not enough quota:",
    "  alpha (east-a) small, alpha (west-a) small: The quota is used up.",
    "Invalid request:",
    "  beta (north-a) basic: The image does not exist.",
    "Permission denied:",
    "  gamma (lab) pod: A policy forbids the use of this region.",
  ]);
  expect(calls("create")).toHaveLength(4);
});

for (const call of [undefined, "account", "create"] as const) {
  scenario(
    `S23: a login that has expired at ${call ?? "every call"} is passed over`,
    async ({ sim, user }) => {
      const logIn = sim.faults.add("expired", { cloud: "alpha", call });
      expect((await user.launch("a")).status).toBe("SUCCEEDED");
      const told = (await sim.store.timeline("a")).filter((event) => event.failure?.class === "auth");
      expect(told.map((event) => event.message)).toEqual([expect.stringContaining("The login has expired.")]);
      logIn();
      await user.launch("b");
      expect(sim.liveMachines().map(({ id }) => id)).toEqual(["alpha-1", "beta-1"]);
    },
  );
}

scenario(
  "S24: a cluster that is starting shows its step, its age and the last error",
  async ({ sim, user }) => {
    sim.faults.add("throttled", { call: "create" });
    const launch = user.launch("a");
    await sim.sleep(MINUTE);
    const shown = await statusOf(sim, "a");
    expect(shown).toMatchObject({
      status: "INIT",
      init_status_reason: "Launching a on alpha (east-a)",
      last_event: "Trying again after: There are too many requests.",
    });
    expect(sim.time.now / SECOND - shown.step_started_at).toBeGreaterThan(55);
    sim.faults.clear();
    const log = await sim.store.requestEvents((await launch).id, 0);
    expect(log.map((event) => event.message)).toContain(shown.last_event);
  },
);

scenario("S25: a broken path is one short message that names the hop", async ({ sim, user }) => {
  await user.launch("a");
  sim.faults.add("unreachable");
  const { failure } = await user.exec("a");
  expect(summarize(failure)).toBe("The jump host bastion does not answer.");
  expect(failure?.next).toBe("Check that it is up, and try again.");
  expect((await statusOf(sim, "a")).failure_reason).toBe(summarize(failure));
});

scenario("a short autodown does not fire while a start waits for a worker", async ({ sim, user }) => {
  await user.launch("a", { nodes: 2, run: null, autostop: idleFor(1, "down") });
  await user.stop("a");
  const worker = sim.machines()[1];
  const boot = worker.boot.bind(worker);
  worker.boot = () => boot(5 * MINUTE);
  expect((await user.start("a")).status).toBe("SUCCEEDED");
  expect(states(sim)).toEqual(["running", "running"]);
  await sim.sleep(2 * MINUTE);
  expect(sim.liveMachines()).toEqual([]);
});

scenario("a head that does not answer holds up a stop for seconds only", async ({ sim, user }) => {
  await user.launch("a", { run: "sleep 7000", autostop: idleFor(1) });
  sim.dialTimeoutMs = 10 * MINUTE;
  const heal = sim.faults.add("unreachable");
  const began = sim.time.now;
  expect((await user.stop("a")).status).toBe("SUCCEEDED");
  expect(sim.time.now - began).toBeLessThan(MINUTE);
  heal();
});
