// The work on the test bed's Kubernetes, where both tools use the same image.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { linesOf, until } from "../support/jobs.mjs";
import { podMb, serverMb } from "./sizes.mjs";
import { POD, sharedWithPods } from "./stage.mjs";
import { printing, timed } from "./turns.mjs";

const STANDING = "standing";
const MANY = 1000;
const ANSWER = "echo $((6 * 7))";
const ANSWERED = /\) 42$[\s\S]*Job finished \(status: SUCCEEDED\)/m;

const launchPod = (tool, cluster) =>
  printing(ANSWERED, tool.run(["launch", "-y", "-c", cluster, ...POD, ANSWER]));

/** Gives each tool a cluster that stays. As a tool's first launch, it also warms its caches. */
async function withStandingCluster(stage) {
  const cluster = await stage.onKubernetes();
  stage.standing ??= stage.each((tool) => launchPod(tool, STANDING));
  await stage.standing;
  return cluster;
}

export async function* launch(stage) {
  await withStandingCluster(stage);
  const target = { name: "launch on a new pod, to the job's end", goal: 6, warmUp: false };
  yield timed(stage, target, async (tool, round) => {
    const result = await launchPod(tool, `new${round}`);
    await tool.run(["down", "-y", `new${round}`]);
    return result;
  });
}

export async function* exec(stage) {
  await withStandingCluster(stage);
  yield timed(stage, { name: "exec, to the job's end", goal: 20, warmUp: false }, (tool) =>
    printing(ANSWERED, tool.run(["exec", STANDING, ANSWER])),
  );
}

export async function* podMemory(stage) {
  await withStandingCluster(stage);
  const readings = await stage.each(async (tool) => {
    await printing(ANSWERED, tool.run(["exec", STANDING, `hostname > /shared/pod; ${ANSWER}`]));
    return podMb(tool, linesOf(join(sharedWithPods(tool), "pod"))[0]);
  });
  yield { name: "memory in a pod, after a job", unit: "MB", ...readings };
}

/** Both tools keep their clusters in a SQLite table of that name. */
const COPY_OF = {
  skypilot: (row, name) => ({ ...row, name, cluster_hash: randomUUID() }),
  aloft: (row, name) => ({
    ...row,
    name,
    data: JSON.stringify({ ...JSON.parse(row.data), name, id: randomUUID() }),
  }),
};

function addCopies(tool, database) {
  const [original] = database.prepare("select * from clusters where name = ?").all(STANDING);
  const columns = Object.keys(original);
  const insert = database.prepare(`insert into clusters (${columns}) values (${columns.map(() => "?")})`);
  const bindable = (value) => (value instanceof ArrayBuffer ? Buffer.from(value) : value);
  for (let copy = 1; copy < MANY; copy++) {
    insert.run(Object.values(COPY_OF[tool.name](original, `copy-${copy}`)).map(bindable));
  }
}

export async function* manyClusters(stage) {
  await withStandingCluster(stage);
  yield timed(stage, { name: "status, with 1,000 clusters", goal: 20, warmUp: false }, async (tool) => {
    // Nothing stands behind the copies, so they are there only for the command.
    await tool.editRecords((database) => addCopies(tool, database));
    try {
      await tool.run(["status"]); // Warms up, with the copies in place.
      const result = await tool.run(["status"]);
      assert.equal(result.stdout.match(/^(copy-\d+|standing) .* UP /gm)?.length, MANY);
      return result;
    } finally {
      await tool.editRecords((database) => database.exec("delete from clusters where name like 'copy-%'"));
    }
  });
}

export async function* serverMemory(stage) {
  await stage.each((tool) => tool.run(["status"]));
  yield {
    name: "the server's memory after that work",
    unit: "MB",
    goal: 10,
    ...(await stage.each(serverMb)),
  };
}

export async function* recovery(stage) {
  const cluster = await stage.onKubernetes();
  if (stage.standing) await stage.each((tool) => tool.run(["down", "-y", STANDING]));
  const starts = (tool) => linesOf(join(sharedWithPods(tool), "starts"));
  const untilRunning = (tool, recoveries) =>
    until(async () => {
      const [job] = await tool.json(["jobs", "queue"]);
      assert.doesNotMatch(job.status, /FAILED|CANCELLED|SUCCEEDED/);
      return job.status === "RUNNING" && job.recovery_count === recoveries;
    }, 500);

  await stage.each(async (tool) => {
    await tool.allowManagedJobs();
    await tool.run(["jobs", "launch", "-y", "-d", ...POD, "hostname >> /shared/starts; sleep 10000"]);
    await until(() => starts(tool).length === 1);
    await untilRunning(tool, 0);
  });
  const target = { name: "from a deleted pod to running again", goal: 6, warmUp: false };
  yield timed(stage, target, async (tool, round) => {
    const startedAt = performance.now();
    await cluster.deletePod(starts(tool).at(-1), "?gracePeriodSeconds=0");
    await until(() => starts(tool).length > round);
    const ms = performance.now() - startedAt;
    await untilRunning(tool, round);
    return { ms };
  });
  yield { name: "the server's memory with that job", unit: "MB", ...(await stage.each(serverMb)) };
}
