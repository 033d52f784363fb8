// Every field of a task must change what happens, or be refused or warned of. A new one fails here until that is
// shown. Those that describe the machines are tried on the real providers, in test/unit/task/none-ignored.test.ts.
import { expect, test, vi } from "vitest";
import { admitLaunch } from "../../src/clusters/admit.ts";
import { BucketPlanner } from "../../src/clusters/task-buckets.ts";
import { admitJob } from "../../src/jobs/admit.ts";
import { AloftError, summarize } from "../../src/protocol/failure.ts";
import { isRequestFinished } from "../../src/protocol/statuses.ts";
import { admitService } from "../../src/serve/admit.ts";
import { task as taskSchema } from "../../src/task/schema/task.ts";
import { type Leaf, leavesOf, samplesOf, withValue } from "../support/schema-leaves.ts";
import { SimBalancer } from "./frame/balancer.ts";
import { SimJobUser } from "./frame/job-user.ts";
import { BUILDS, SimServiceUser, USER } from "./frame/service-user.ts";
import { Simulation } from "./frame/simulation.ts";
import { MINUTE } from "./frame/time.ts";
import type { Stage } from "./scenario.ts";

type Story = (
  stage: Stage,
  submission: object,
  config: object,
  note: (seen: unknown) => void,
) => Promise<void>;
const LOCAL_CALLER = { isRemote: false };
const IGNORED_HERE = /makes no use of/;

const launch: Story = async ({ sim }, submission, config, note) => {
  const { task, warnings } = admitLaunch(submission, LOCAL_CALLER);
  note(warnings.filter((warning) => !IGNORED_HERE.test(warning)));
  await sim.ask(async ({ world, clusters, buckets }) => {
    sim.stores.buckets.add("s3://bucket");
    Object.assign(world.storage, {
      whyUnusable: () => undefined,
      defaultStore: () => "s3",
      named: (store, name) => ({ store, name }),
      inspect: async () => ({ state: "readable", canWrite: true, isOurs: true }),
      upload: async (bucket, source, { under }) =>
        note([bucket, source, under]) ?? { files: 0, warnings: [] },
    });
    world.shipFiles = async (_cluster, { task }) =>
      note([task.workdir, task.fileMounts]) ?? { envs: {}, warnings: [] };
    const plan = await new BucketPlanner(world).plan(task, config);
    const order = { kind: "launch", task, buckets: plan.buckets, config, git: {}, yaml: "" };
    const request = { id: "1", clusterName: "a", user: USER.user, command: null, order };
    await buckets.admit([order], { actor: USER, command: null }, () => clusters.submit(request));
  });
  await sim.until(async () => isRequestFinished((await sim.store.request("1")).status), MINUTE);
  note([sim.records.get("a")?.temporaryBuckets]);
};

/** It waits for room behind another job, is preempted, is out of reach for a while, and at last ends. */
const job: Story = async ({ sim, jobs }, submission, config, note) => {
  const { name, tasks, warnings } = admitJob(submission, LOCAL_CALLER, sim.time.now);
  note(warnings);
  sim.events.on("announcement", note).on("managed", ({ done }) => note(done));
  sim.time.after(2 * MINUTE, sim.faults.add("capacity", { call: "create" }));
  if (tasks[0].jobRecovery?.deadline) sim.faults.add("capacity", { call: "create", spot: true });
  await jobs.launch({});
  const spec = {
    id: "spec",
    tasks: tasks.map((task) => ({ task, config, git: {}, yaml: "" })),
    webhook: null,
  };
  const array = { count: 1, maxParallel: null };
  await sim.ask((server) => server.jobs.submit({ requestId: "1", spec, name, ...USER, ...array }));
  await sim.sleep(5 * MINUTE);
  for (const machine of sim.liveMachines()) machine.preempt();
  await sim.sleep(3 * MINUTE);
  sim.time.after(2 * MINUTE, sim.faults.add("unreachable", { call: "agent" }));
  await sim.sleep(12 * MINUTE);
};

/** It comes up, meets a load, loses a replica, is updated, and falls idle. */
const service: Story = async ({ sim, serve }, submission, config, note) => {
  const { warnings, ...admitted } = await admitService(submission, LOCAL_CALLER);
  note(warnings);
  const { obey } = SimBalancer.prototype;
  vi.spyOn(SimBalancer.prototype, "obey").mockImplementation(function (orders) {
    note([orders.front, orders.backends.map(({ probe }) => probe)]);
    obey.call(this, orders);
  });
  const submit = (verb: "create" | "update") =>
    sim.ask(async (server) => {
      const spec = { ...admitted, mode: "rolling", git: {}, config, yaml: "", snapshotId: verb };
      await (await server.serving())[verb]({ name: "s", requestId: verb, spec }, USER);
    });
  await submit("create");
  serve.load("s", 2);
  await sim.sleep(2 * MINUTE);
  sim.liveMachines().at(-1)?.preempt();
  await sim.sleep(2 * MINUTE);
  admitted.task = { ...admitted.task, setup: "true" };
  await submit("update");
  await sim.sleep(3 * MINUTE);
  serve.load("s", 0);
  await sim.sleep(2 * MINUTE);
};

const DIFFERS = new Error("The run has left the usual one.");
const usualRuns = new Map<object, string[]>();

/** All that leaves the server or is logged, and when. It ends at the first thing that the `usual` run lacks. */
async function run(story: Story, fields: unknown, config = {}, usual?: string[]): Promise<string[]> {
  const sim = Object.assign(await Simulation.create(1, []), {
    hasJobs: story === job,
    hasServices: story === service,
  });
  const seen: string[] = [];
  const note = (value: unknown) => {
    seen.push(JSON.stringify([sim.time.now, value]));
    if (usual && seen.at(-1) !== usual[seen.length - 1]) sim.fail(DIFFERS);
  };
  sim.log = (who, message) => void (who === "BROKEN" || note([who, message]));
  sim.events.on("bug", (error) => sim.fail(error));
  sim.events.on("boot", ({ world: { agents } }) => {
    const { call } = agents;
    agents.call = (cluster, node, name, request, reach) =>
      note([name, request]) ?? call(cluster, node, name, request, reach);
  });
  const stage = { sim, jobs: new SimJobUser(sim), serve: new SimServiceUser(sim) };
  const submission = {
    source: { file: "task.yaml", text: JSON.stringify(fields) },
    cwd: import.meta.dirname,
  };
  try {
    await sim.run(() => story(stage, submission, config, note));
  } catch (error) {
    // A value that is not valid shows nothing.
    if (usual && error.failure?.code === "invalid_task") return usual;
    if (error instanceof AloftError && error.failure.code !== "invalid_task")
      return [summarize(error.failure)];
    if (error !== DIFFERS) throw error;
  } finally {
    vi.restoreAllMocks();
  }
  return seen;
}

async function differs(story: Story, base: object, fields: unknown, config = {}): Promise<boolean> {
  const usual = usualRuns.get(base) ?? (await run(story, base));
  usualRuns.set(base, usual);
  return (await run(story, fields, config, usual)).join() !== usual.join();
}

const bucket = (fields: object) => ({ ...BARE, file_mounts: { "/here": { name: "bucket", ...fields } } });
const BARE = { run: "true" };
const FAILING = { run: "sleep 300; exit 7" };
const DUE = { ...FAILING, resources: { job_recovery: { deadline: "45m", duration: "5m" } } };
const SCALING = { min_replicas: 1, max_replicas: 2, upscale_delay_seconds: 30, downscale_delay_seconds: 30 };
const served = (fields: object, policy = {}, run = BUILDS.good) => ({
  run,
  secrets: { other: "token" },
  resources: { ports: "7-8", use_spot: true },
  service: {
    ports: 8,
    readiness_probe: { path: "/" },
    replica_policy: { ...SCALING, target_qps_per_replica: 1, ...policy },
    ...fields,
  },
});

const SERVED = served({});

/** The first that matches a field gives the story in which it matters, the task around it, and maybe values to try. */
const SETTINGS: [RegExp, Story, object, unknown[]?][] = [
  [/^workdir\./, launch, { workdir: { url: "https://git.invalid/a.git" } }],
  [/^workdir|^file_mounts\.\*$/, launch, BARE, ["."]],
  [/hooks\./, launch, { config: { hooks: [{ run: "true" }] }, resources: { hooks: [{ run: "true" }] } }],
  [/autostop\.hook_/, launch, { resources: { autostop: { hook: "true" } } }],
  [/autostop\./, launch, { resources: { autostop: { idle_minutes: 9 } } }],
  [/^file_mounts.*(\.type|mount_cached)/, launch, bucket({ mode: "MOUNT_CACHED" })],
  [/^file_mounts.*source/, launch, bucket({}), ["."]],
  [/^file_mounts/, launch, bucket({})],
  [/_recovery\.deadline/, job, DUE, ["40m"]],
  [/_recovery\.(duration|checkpoint|changeover)/, job, DUE, ["7m", 0]],
  [/_recovery\.keep_on/, job, FAILING, ["7h"]],
  [/^resources\.(job_recovery|priority)|^event_callback|^pool/, job, FAILING],
  [/^service\.replicas/, service, served({ replica_policy: undefined }), [2]],
  [/^service\.tls/, service, served({ tls: { keyfile: "main.ts", certfile: "main.ts" } }), ["missing"]],
  [/initial_delay/, service, SERVED, [7]],
  [/consecutive_failure/, service, served({}, {}, BUILDS.readyThenHangs), [7]],
  [
    /target_concurrency/,
    service,
    served({}, { target_qps_per_replica: undefined, target_concurrency_per_replica: 99 }),
    [0.01],
  ],
  [
    /target_qps_per_replica\.\*/,
    service,
    served({ load_balancing_policy: "instance_aware_least_load" }, { target_qps_per_replica: { here: 1 } }),
  ],
  [/fallback_hold/, service, served({}, { dynamic_ondemand_fallback: true }), [70]],
  [/(min_replicas|overprovision|base_ondemand)/, service, SERVED, [2]],
  [/max_replicas/, service, SERVED, [1]],
  [/^service/, service, SERVED],
  [/./, launch, BARE],
];

async function hasEffect(leaf: Leaf): Promise<boolean> {
  const [, story, base, values] = SETTINGS.find(([pattern]) => pattern.test(leaf.path.join(".")));
  for (const value of values ?? samplesOf(leaf)) {
    const fields = withValue(base, leaf.path, value, (map) => (map === "file_mounts" ? "/here" : "here"));
    if (await differs(story, base, fields)) return true;
  }
  return false;
}

/** The machines' fields, alternatives, settings and egress (test/unit/planner) have tests of their own, and pools and `store: volume` are refused whole. */
const ELSEWHERE =
  /^(resources\.(?!autostop|job_recovery|priority|hooks|_)|volumes|config\.(?!hooks)|experimental|inputs|outputs|pool\.(?!workers)|file_mounts.*config\.(disk_|storage_type|attach_mode))/;

test("each field changes what happens, is refused, or gives a warning", async () => {
  const leaves = leavesOf(taskSchema).filter(({ path }) => !ELSEWHERE.test(path.join(".")));
  expect(leaves.length).toBeGreaterThan(90);
  const idle = [];
  for (const leaf of leaves) if (!(await hasEffect(leaf))) idle.push(leaf.path.join("."));
  // Its one value is what Aloft does anyway.
  expect(idle).toEqual(["service.replica_policy.spot_placer"]);
});

test("what has no effect is seen to have none", async () => {
  for (const [story, base] of [
    [launch, BARE],
    [job, FAILING],
    [service, SERVED],
  ])
    expect(await differs(story, base, { ...base, api_server_access: false })).toBe(false);
});

test.for(["autodown_seconds", "retention_days", "silence_seconds"])(
  "`jobs.%s` changes a job",
  async (key) => {
    expect(await differs(job, FAILING, FAILING, { jobs: { [key]: 7 } })).toBe(true);
  },
);
