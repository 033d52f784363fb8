// Users who launch, stop, start and remove the same few clusters, with no regard for each other.
import type { Random } from "./frame/random.ts";
import type { Simulation } from "./frame/simulation.ts";
import { MINUTE, SECOND } from "./frame/time.ts";
import { idleFor, SimUser, type Wish } from "./frame/user.ts";
import type { Workload } from "./run.ts";

const NAMES = ["red", "green", "blue"];
const WHEN_UP = { launch: 2, resize: 3, exec: 2, start: 1, stop: 5, down: 1.5, autostop: 1.5, refresh: 2 };
const OTHERWISE = {
  launch: 3,
  resize: 1.5,
  exec: 0.5,
  start: 5,
  stop: 1,
  down: 1,
  autostop: 0.3,
  refresh: 2,
};

function anyAutostop(random: Random) {
  return idleFor(random.between(0, 2), random.pick(["stop", "stop", "down"]));
}

function anyResources({ random, clouds }: Simulation): Wish {
  return {
    cloud: random.chance(0.4) ? random.pick(clouds).spec.name : undefined,
    gpu: random.pick([undefined, undefined, "L4", "L4", "tpu-v6e-8"]),
    useSpot: random.chance(0.25) || undefined,
    nodes: random.pick([1, 1, 2, 3]),
  };
}

function command(sim: Simulation, user: SimUser, name: string): Promise<unknown> {
  const { random } = sim;
  const status = sim.records.get(name)?.status;
  const run = `sleep ${random.between(0, 200)}; exit ${random.pick([0, 0, 1])}`;
  const flags = {
    autostop: random.chance(0.3)
      ? random.pick([anyAutostop(random), anyAutostop(random), "off" as const])
      : undefined,
    retryUntilUp: random.chance(0.25) || undefined,
  };
  const isNew = !status && random.chance(0.9);
  switch (isNew ? "launch" : random.weighted(status === "UP" ? WHEN_UP : OTHERWISE)) {
    case "launch": {
      const { cloud = null, useSpot = null, ...size } = isNew || random.chance(0.2) ? anyResources(sim) : {};
      return user.launch(name, {
        ...size,
        ...(cloud && { cloud }),
        ...(useSpot && { useSpot }),
        run,
        ...flags,
      });
    }
    case "resize":
      return user.launch(name, { resize: true, nodes: random.between(1, 4), run, ...flags });
    case "exec":
      return user.exec(name, { run });
    case "start":
      return user.start(name, { ...flags, force: random.chance(0.2) });
    case "stop":
      return user.stop(name, { graceful: random.chance(0.2) });
    case "down":
      return user.down(name, { purge: random.chance(0.1) });
    case "autostop":
      return user.autostop(name, random.chance(0.7) ? anyAutostop(random) : null);
    case "refresh":
      return user.refresh(name);
  }
}

export const clusterUsers: Workload = {
  async run(sim, until) {
    const { random } = sim;
    const names = NAMES.slice(0, random.between(1, NAMES.length));
    const work = async (user: SimUser) => {
      for (let left = 4; left > 0 && sim.time.now < until; left--) {
        const done = command(sim, user, random.pick(names)).catch((error) => sim.fail(error));
        const isImpatient = random.chance(0.2);
        await Promise.race([done, sim.sleep(isImpatient ? random.between(0, 30 * SECOND) : 2 * MINUTE)]);
        if (isImpatient && random.chance(0.6)) await user.cancel();
        await sim.sleep(random.between(0, random.pick([SECOND, 30 * SECOND, 2 * MINUTE])));
      }
    };
    await Promise.all(["user1", "user2"].map((name) => work(new SimUser(sim, name))));
  },

  async cleanUp(sim) {
    const user = new SimUser(sim, "user1");
    await Promise.all(NAMES.filter((name) => sim.records.has(name)).map((name) => user.down(name)));
  },
};
