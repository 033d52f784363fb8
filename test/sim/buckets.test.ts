// Buckets' records, logins and removal, under crashes and outages.
import { expect, test, vi } from "vitest";
import type { BucketMount } from "../../src/state/records.ts";
import { SimAgent } from "./frame/agent.ts";
import type { Simulation } from "./frame/simulation.ts";
import { HOUR, MINUTE, SECOND } from "./frame/time.ts";
import { idleFor } from "./frame/user.ts";
import { play, type Stage } from "./scenario.ts";

const URL = "s3://work";
const buckets: BucketMount[] = [
  {
    destination: "/work",
    mode: "MOUNT",
    subPath: "",
    bucket: { store: "s3", name: "work" },
    named: { persistent: false, source: null },
  },
];

const mountOf = (sim: Simulation) => sim.liveMachines()[0]?.agent.mounted[0];
const isAllGone = async (sim: Simulation) =>
  sim.stores.buckets.size + (await sim.store.buckets()).length === 0;
const scenario = (name: string, story: (stage: Stage) => Promise<void>) =>
  test(name, () => play(story, { hasBuckets: true }));

test("whenever the server dies, a job has its bucket, which is on record and goes with its last user", async () => {
  async function life({ sim, user }: Stage) {
    const seenByJobs = new Set();
    sim.events.on("job", (_job, head) => seenByJobs.add(head.agent.mounted[0]?.url));
    expect((await user.launch("a", { buckets })).status).toBe("SUCCEEDED");
    for (const command of [() => user.stop("a"), () => user.start("a"), () => user.exec("a")]) {
      expect((await command()).status).toBe("SUCCEEDED");
      expect([sim.stores.buckets.has(URL), (await sim.store.bucket(URL))?.status]).toEqual([true, "READY"]);
    }
    expect([...seenByJobs]).toEqual([URL]);
    await user.down("a");
    await sim.until(() => isAllGone(sim), SECOND);
  }
  let crashPoint = 0;
  for (let passed = Infinity; passed > crashPoint; ) {
    crashPoint++;
    passed = 0;
    const story = (stage: Stage) => {
      stage.sim.crashesAt = () => ++passed === crashPoint;
      return life(stage);
    };
    await play(story, { hasBuckets: true });
  }
  expect(crashPoint).toBeGreaterThan(100);
});

scenario(
  "a temporary bucket goes after a failed launch, and after an autodown once its store is back",
  async ({ sim, user }) => {
    sim.faults.add("capacity");
    expect((await user.launch("a", { buckets })).status).toBe("FAILED");
    await sim.until(() => isAllGone(sim), SECOND);

    sim.faults.clear();
    await user.launch("a", { buckets, autostop: idleFor(1, "down") });
    sim.stores.isDown = true;
    await sim.sleep(10 * MINUTE);
    expect(await sim.store.bucket(URL)).toMatchObject({ isCondemned: true, problem: { class: "transient" } });
    expect((await user.launch("b", { buckets })).failure?.message).toContain("is being deleted");
    sim.stores.isDown = false;
    await sim.until(() => isAllGone(sim), SECOND);
  },
);

scenario(
  "a login outlasts an outage of its store and of the server, and the outage is told",
  async ({ sim, user }) => {
    await user.launch("a", { buckets });
    const secondsLeft = () => ((mountOf(sim)?.expiresAt ?? 0) - sim.time.now) / SECOND;
    sim.stores.isDown = true;
    await sim.sleep(30 * MINUTE);
    const warnings = (await sim.store.timeline("a")).filter(({ message }) =>
      message.includes("not be renewed"),
    );
    expect(warnings).toHaveLength(1);
    sim.stores.isDown = false;
    await sim.sleep(MINUTE);
    expect(secondsLeft()).toBeGreaterThan(3500);

    sim.downtimeMs = () => 2 * HOUR;
    sim.crash();
    await sim.sleep(2 * HOUR + 10 * SECOND);
    expect(secondsLeft()).toBeGreaterThan(3500);
  },
);

scenario(
  "nodes use their own identity once it is seen to work, but not under a job",
  async ({ sim, user }) => {
    sim.sharesBuckets = true;
    await user.launch("a", { buckets, run: "sleep 600" });
    expect(mountOf(sim)?.expiresAt).toBeGreaterThan(sim.time.now);
    sim.stores.identityWorksFrom = sim.time.now;
    await user.launch("a", { buckets });
    expect(mountOf(sim)?.expiresAt).toBeGreaterThan(sim.time.now);
    await sim.sleep(15 * MINUTE);
    await user.launch("a", { buckets });
    await sim.sleep(HOUR);
    expect(mountOf(sim)).toMatchObject({ url: URL, expiresAt: null });
  },
);

scenario("the exec that starts a server gets no mount whose login has ended", async ({ sim, user }) => {
  await user.launch("a", { buckets });
  sim.downtimeMs = () => 2 * HOUR;
  sim.crash();
  sim.stores.isDown = true;
  expect((await user.exec("a")).failure?.message).toBe("The store does not answer.");
  sim.stores.isDown = false;
  expect((await user.exec("a")).status).toBe("SUCCEEDED");
  expect(mountOf(sim)?.expiresAt).toBeGreaterThan(sim.time.now);
});

scenario("keys that never end take the place of a token that does", async ({ sim, user }) => {
  await user.launch("a", { buckets });
  sim.stores.gives = "keys";
  await sim.sleep(HOUR);
  expect(mountOf(sim)).toMatchObject({ url: URL, expiresAt: null });
});

scenario("no machine is made or started for a bucket that nodes cannot log in to", async ({ sim, user }) => {
  await user.launch("a", { buckets });
  await user.stop("a");
  sim.stores.gives = "nothing";
  expect((await user.launch("b", { buckets })).failure?.class).toBe("permission");
  expect((await user.start("a")).failure?.class).toBe("permission");
  expect(sim.liveMachines()).toHaveLength(1);
  expect(await sim.store.cluster("a")).toMatchObject({ status: "STOPPED" });
});

scenario("a launch waits for the temporary bucket of the last one to go", async ({ sim, user }) => {
  await user.launch("a", { buckets });
  sim.stores.deletionMs = MINUTE;
  await user.down("a");
  await sim.sleep(SECOND);
  expect(await sim.store.bucket(URL)).toMatchObject({ isCondemned: true });
  expect((await user.launch("b", { buckets })).status).toBe("SUCCEEDED");
  expect(sim.stores.buckets.has(URL)).toBe(true);
});

/** Two nodes, of which the worker holds a file that it cannot upload. */
async function withStuckWorker({ sim, user }: Stage) {
  await user.launch("a", { nodes: 2, buckets, run: null });
  const [head, worker] = sim.liveMachines("a");
  const unsent = [{ url: URL, destination: "/work", files: 1, bytes: 9, openFiles: 0, example: "model.pt" }];
  const { answer } = SimAgent.prototype;
  vi.spyOn(worker.agent, "answer").mockImplementation(function (name, request) {
    return name === "flushBuckets" ? { unsent } : answer.call(this, name, request);
  });
  return { head, worker };
}

scenario(
  "a stop that begins again remembers the writes of a node that has stopped already",
  async (stage) => {
    const { sim, user } = stage;
    const { worker } = await withStuckWorker(stage);
    sim.crashesAt = (point) => point === "before stop" && worker.state === "running";
    sim.events.once("crash", () => worker.become("stopped", "server"));
    expect((await user.stop("a")).status).toBe("SUCCEEDED");
    expect((await user.down("a")).failure).toMatchObject({
      code: "upload_failed",
      detail: expect.stringContaining("model.pt"),
    });
  },
);

scenario("`down` goes by the record for a node that is stopped while another runs", async (stage) => {
  const { sim, user } = stage;
  const { head } = await withStuckWorker(stage);
  await user.stop("a");
  await sim.sleep(10 * MINUTE);
  head.become("running", "outside");
  await sim.sleep(MINUTE);
  await user.refresh("a");
  expect(sim.records.get("a")?.problem?.code).toBe("partly_up");
  expect((await user.down("a")).failure).toMatchObject({
    code: "upload_failed",
    next: expect.stringContaining("`aloft start a` uploads them"),
  });
});

scenario("the writes of a node that is gone do not keep the others from going", async (stage) => {
  const { sim, user } = stage;
  const { worker } = await withStuckWorker(stage);
  await user.stop("a");
  await sim.sleep(10 * MINUTE);
  worker.become("gone", "outside");
  await sim.sleep(MINUTE);
  await user.refresh("a");
  const warnings = [];
  sim.events.on("commit", ({ cluster }) => warnings.push(cluster?.lastEvent));
  expect((await user.down("a")).status).toBe("SUCCEEDED");
  expect(warnings).toContainEqual(expect.stringMatching(/model\.pt.* lost/));
});

scenario("writes over which `down` was refused count after a stop that got no answer", async (stage) => {
  const { sim, user } = stage;
  await withStuckWorker(stage);
  expect((await user.down("a")).failure?.next).toContain("goes on trying");
  const heal = sim.faults.add("unreachable");
  expect((await user.stop("a")).status).toBe("SUCCEEDED");
  heal();
  expect((await user.down("a")).failure?.next).toContain("`aloft start a` uploads them");
});

scenario("`down` warns of the nodes that did not answer the stop, until a start", async ({ sim, user }) => {
  async function doubtsAtDown(name, between = async () => {}) {
    await user.launch(name, { buckets, run: null });
    const heal = sim.faults.add("unreachable");
    await user.stop(name);
    heal();
    await between();
    const said = new Set();
    sim.events.on("commit", ({ cluster }) => said.add(cluster?.lastEvent));
    expect((await user.down(name)).status).toBe("SUCCEEDED");
    return [...said].filter((message) => message?.includes("did not answer before it stopped"));
  }
  expect(await doubtsAtDown("a")).toHaveLength(1);
  const autostopped = async () => {
    await user.start("b", { autostop: idleFor(1) });
    await sim.until(() => sim.records.get("b")?.status === "STOPPED", MINUTE);
  };
  expect(await doubtsAtDown("b", autostopped)).toEqual([]);
});

scenario("no start is suggested for writes on a cluster that has lost a node", async (stage) => {
  const { sim, user } = stage;
  const { head } = await withStuckWorker(stage);
  await user.stop("a");
  await sim.sleep(10 * MINUTE);
  head.become("gone", "outside");
  await sim.sleep(MINUTE);
  await user.refresh("a");
  expect((await user.down("a")).failure?.next).toContain("cannot start since other nodes are gone");
});
