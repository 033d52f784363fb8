import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json as readJson } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { gate, jobLines, journal } from "../support/gates.ts";
import { installation, isRunning } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";

const ONE_GPU = "local: {accelerators: {L4: 1}}";

test("S28: a pipeline stops at its failed task, keeps every log, and a retry resumes there with the same files", async () => {
  const user = installation({ files: { "data.txt": "first\n", ".gitignore": "ignored\n", ignored: "" } });
  const [jobs, fixed] = [managed(user), gate(user)];
  const pipeline = `name: flow
---
name: prepare
run: echo prepared
---
name: train
workdir: .
file_mounts: {~/copy.txt: data.txt}
run: ls ignored 2>/dev/null; cat data.txt ~/copy.txt; echo $SKYPILOT_TASK_ID; test -e ${fixed.path}
---
run: echo $SKYPILOT_MANAGED_JOB_ID`;
  writeFileSync(join(user.project, "flow.yaml"), pipeline);
  const first = await user.run(["jobs", "launch", "-y", "flow.yaml"]);
  const taskId = jobLines(first.stdout)[3];
  expect(taskId).toMatch(/^sky-managed-\d{4}(-\d\d){5}-\d{6}_flow_train_1-1$/);
  expect([first.code, first.stdout]).toEqual([
    100,
    expect.stringMatching(/^Managed Job ID: 1\n.*\(status: FAILED\)/s),
  ]);
  await jobs.done(1);
  expect((await jobs.tasks(1)).map((task) => [task.task_name, task.status])).toEqual([
    ["prepare", "SUCCEEDED"],
    ["train", "FAILED"],
    ["flow-2", "CANCELLED"],
  ]);
  expect(jobLines((await user.ok(["jobs", "logs", "-n", "flow", "prepare"])).stdout)).toEqual(["prepared"]);
  expect(await jobs.log(1, "--controller")).toMatch(
    /Launching prepare-1-\w+ on Local.*Task train is FAILED/s,
  );
  const { 1: folder } = await user.json(["jobs", "logs", "1", "--sync-down"]);
  expect(jobLines(readFileSync(join(folder, "1-train.log"), "utf8"))).toEqual(["first", "first", taskId]);

  rmSync(join(user.project, "data.txt"));
  fixed.open();
  expect((await user.run(["jobs", "retry", "1"], { input: "n\n" })).stderr).toMatch(/Proceed\?.*Aborted/s);
  expect(jobLines((await user.ok(["jobs", "retry", "-y", "1"])).stdout)).toEqual([
    "first",
    "first",
    taskId,
    "2",
  ]);
  expect((await user.run(["jobs", "retry", "-y", "2"])).stderr).toContain("has succeeded");
});

test("errors restart a job up to its limit, and listed exit codes beyond it", async () => {
  const user = installation();
  const runs = journal(user);
  const recovery = "{max_restarts_on_errors: 1, recover_on_exit_codes: [33]}";
  const run = `${runs.write("ran")}; [ $(wc -l < ${runs.path}) -gt 2 ] || exit 33; exit 1`;
  writeFileSync(join(user.project, "task.yaml"), `resources: {job_recovery: ${recovery}}\nrun: ${run}`);
  expect((await user.run(["jobs", "launch", "-y", "task.yaml"])).code).toBe(100);
  expect(await managed(user).job(1)).toMatchObject({ status: "FAILED", recovery_count: 3 });
  expect(runs.lines()).toHaveLength(4);
});

test("what can never run fails its prechecks at once, with the reason everywhere", async () => {
  const user = installation();
  const reason = "This machine has no GPUs, and `accelerators` asks for H100:8.";
  expect((await user.run(["jobs", "launch", "--gpus", "H100:8", "true"], { input: "y\n" })).code).toBe(1);
  const launched = await user.run(["jobs", "launch", "-y", "--gpus", "H100:8", "true"]);
  expect([launched.code, launched.stderr]).toEqual([100, expect.stringContaining(reason)]);
  expect(await managed(user).job(1)).toMatchObject({ status: "FAILED_PRECHECKS", failure_reason: reason });
  for (const words of ["queue -v", "queue -a", "why 1", "logs 1"]) {
    const { stdout, stderr } = await user.run(["jobs", ...words.split(" ")]);
    expect(stdout + stderr, words).toContain(reason);
  }
});

test("a pipeline whose later task can never run says so when it is submitted", async () => {
  const flow = "name: flow\n---\nrun: echo\n---\nname: train\nresources: {accelerators: H100}\nrun: echo";
  const user = installation({ files: { "flow.yaml": flow } });
  const { stderr } = await user.ok(["jobs", "launch", "-y", "-d", "flow.yaml"]);
  expect(stderr).toContain("task train will fail. This machine has no GPUs");
  await managed(user).done(1);
});

test("waiting jobs say what for, start by priority as GPUs come free, and give up at max_wait", async () => {
  const user = installation({ config: ONE_GPU });
  const [jobs, order] = [managed(user), journal(user)];
  await user.ok(["launch", "-y", "-c", "hog", "--gpus", "L4"]);
  for (const priority of ["-5", "0", "9"]) {
    const id = await jobs.submit("--gpus", "L4", "--priority", priority, order.write(priority));
    await jobs.when(id, (job) => job.status === "PENDING" && job.waiting_for?.includes("0 of L4:1 free"));
  }
  const impatient = await jobs.submit("--gpus", "L4", "--max-wait", "1s", "true");
  expect((await jobs.reaches(impatient, "FAILED_NO_RESOURCE")).failure_reason).toMatch(
    /max_wait.*0 of L4:1 free/,
  );
  expect((await user.ok(["status"])).stdout).toMatch(/Managed jobs: .*PENDING/);

  await user.ok(["down", "-y", "hog"]);
  expect(await order.has(3)).toEqual(["9", "0", "-5"]);
});

test("a job with a deadline and no spot to wait for takes the next GPU that comes free", async () => {
  const user = installation({ config: ONE_GPU });
  const [jobs, order] = [managed(user), journal(user)];
  await user.ok(["launch", "-y", "-c", "hog", "--gpus", "L4"]);
  const plain = await jobs.submit("--gpus", "L4", order.write("plain"));
  await jobs.when(plain, (job) => job.waiting_for?.includes("0 of L4:1 free"));
  const due = await jobs.submit("--gpus", "L4", "--deadline", "5m", "--duration", "1m", order.write("due"));
  await until(async () => JSON.stringify(await jobs.why(due)).includes("no spot machines"));
  await jobs.when(
    due,
    (job) => job.status === "PENDING" && /^Machines.*0 of L4:1 free/.test(job.waiting_for),
  );

  await user.ok(["down", "-y", "hog"]);
  expect(await order.has(2)).toEqual(["due", "plain"]);
});

test("an array runs no more than --max-parallel at once, across a restart", async () => {
  const user = installation();
  const [jobs, runs, end] = [managed(user), journal(user), gate(user)];
  const run = `${runs.write("+")}; ${end.wait}; ${runs.write("-")}`;
  const { stdout } = await user.ok(["jobs", "launch", "-y", "--num-jobs", "5", "--max-parallel", "2", run]);
  expect(stdout).toBe("Jobs submitted with IDs: 1,2,3,4,5\n");
  await runs.has(2);
  await user.killServer();
  await jobs.when(5, (job) => job.waiting_for?.includes("at most 2"));
  end.open();
  let running = 0;
  const peaks = (await runs.has(10)).map((mark) => (running += mark === "+" ? 1 : -1));
  expect(Math.max(...peaks)).toBe(2);
});

test("S27: hundreds of jobs are cancelled for good by one call, though the server dies at once", async () => {
  const user = installation();
  const [jobs, pids] = [managed(user), journal(user)];
  await jobs.submit(
    "--num-jobs",
    "300",
    "--max-parallel",
    "1",
    `${pids.write("$$")}; echo begun; sleep 1000`,
  );
  await pids.has(1);
  const follower = user.start(["jobs", "logs", "1"]);
  await follower.printed("begun");
  expect((await user.json(["jobs", "cancel", "-a", "-y"])).cancelled).toHaveLength(300);
  await user.killServer();
  expect((await follower.ended).code).toBe(103);
  await until(async () => (await user.json(["jobs", "queue", "-a", "-s", "cancelled"])).length === 300);
  await jobs.done(1);
  expect([pids.lines().length, pids.lines().map(Number).filter(isRunning), jobs.remains()]).toEqual([
    1,
    [],
    [],
  ]);
  const again = await user.run(["jobs", "cancel", "-y", "1", "999", "-o", "json"]);
  expect([again.code, JSON.parse(again.stdout)]).toEqual([
    1,
    { cancelled: [], already_finished: [1], not_found: [999], freed: [] },
  ]);
});

test("--graceful-timeout alone lets a cancelled job have its last word", async () => {
  const user = installation();
  const [jobs, pids] = [managed(user), journal(user)];
  await jobs.submit(`trap 'echo saved; exit' TERM; ${pids.write("$$")}; sleep 1000 & wait`);
  await pids.has(1);
  await user.ok(["jobs", "cancel", "-y", "--graceful-timeout", "20", "1"]);
  expect((await jobs.done(1)).status).toBe("CANCELLED");
  expect(await jobs.log(1)).toContain("saved");
});

test("max_duration ends a job with that reason, even while the server is off", async () => {
  const user = installation();
  const [jobs, pids] = [managed(user), journal(user)];
  await jobs.submit("--max-duration", "3s", `${pids.write("$$")}; sleep 1000`);
  const [pid] = await pids.has(1);
  await user.killServer();
  await until(() => !isRunning(Number(pid)));
  expect(await jobs.done(1)).toMatchObject({ status: "FAILED", failure: { code: "max_duration" } });
});

test("--keep-on-failure leaves a machine to look into, out of reach of down --all, until it is cancelled", async () => {
  const user = installation();
  const jobs = managed(user);
  await jobs.submit("--keep-on-failure", "30m", "echo evidence > ~/core; false");
  const {
    current_cluster_name: name,
    kept_until: keptUntil,
    end_at: endAt,
  } = await jobs.reaches(1, "FAILED");
  expect(keptUntil - endAt).toBeCloseTo(1800);
  expect((await jobs.why(1)).next).toContain(`aloft shell ${name}`);
  await user.ok(["down", "--all", "-y"]);
  expect((await user.run(["launch", "-y", "-c", name, "true"])).stderr).toContain("belongs to managed job 1");
  for (const words of ["autostop -i 5", "autostop --cancel", "start -f -i 5", "stop"]) {
    expect((await user.run([...words.split(" "), "-y", name])).stderr, words).toContain(
      "belongs to managed job 1",
    );
  }
  expect((await user.ok(["shell", name, "--", "cat ~/core"])).stdout).toBe("evidence\n");
  expect((await user.ok(["jobs", "queue"])).stdout).toContain("FAILED (machines kept)");
  expect((await user.ok(["status"])).stderr).toContain("`aloft jobs cancel 1` removes them");
  expect((await user.ok(["jobs", "cancel", "-y", "-a"])).stdout).toBe(
    "Removing the machines of managed job 1.\n",
  );
  expect([(await jobs.done(1)).status, jobs.remains()]).toEqual(["FAILED", []]);
});

test("`down` of a job's cluster warns that the job will recover", async () => {
  const user = installation();
  const jobs = managed(user);
  await jobs.submit("sleep 1000");
  const { current_cluster_name: name } = await jobs.reaches(1, "RUNNING");
  const { stdout, stderr } = await user.ok(["down", "-y", name]);
  expect(stdout + stderr).toContain("`aloft jobs cancel 1` ends it");
  const again = await jobs.when(1, (job) => job.recovery_count === 1 && job.status === "RUNNING");
  expect(again.last_recovered_at).toBeGreaterThan(again.start_at);
  await user.ok(["jobs", "cancel", "-y", "1"]);
  await jobs.done(1);
  expect(JSON.stringify(await jobs.why(1)).split("will go on").length).toBeLessThan(3);
});

test("a webhook and a callback hear each change in order, and a webhook that is down holds nothing up", async () => {
  const user = installation();
  const [jobs, calls] = [managed(user), journal(user)];
  const bodies = [];
  let isDown = true;
  const server = createServer(async (request, response) => {
    const body = await readJson(request);
    if (!isDown) bodies.push(body);
    response.writeHead(isDown ? 503 : 200).end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/services/s3cret`;
  const callback = `${calls.write("$JOB_ID $TASK_NAME $JOB_STATUS $WHO")}; [ $JOB_STATUS != RUNNING ]`;
  writeFileSync(
    join(user.project, "task.yaml"),
    `name: b\nenvs: {WHO: me}\nevent_callback: ${callback}\nrun: exit 4`,
  );

  await jobs.submit("--webhook", url, "task.yaml");
  await jobs.done(1);
  expect(await calls.has(3)).toEqual(["1 b STARTING me", "1 b RUNNING me", "1 b FAILED me"]);
  await user.killServer();
  isDown = false;
  const why = await jobs.why(1);
  await until(() => bodies.length === 3);
  expect(bodies.map((body) => body.status)).toEqual(["STARTING", "RUNNING", "FAILED"]);
  expect(bodies[2].text).toBe("Job 1 (b) is FAILED. The job failed with exit code 4.");
  expect(JSON.stringify(why)).toContain("`event_callback` for RUNNING failed with exit code 1");
  expect(JSON.stringify(why)).not.toContain("s3cret");
});

test("a deadline that cannot be met is refused, and one that can shows its slack", async () => {
  const user = installation();
  for (const [flags, complaint] of [
    ["--deadline 47h --duration 48h", "The deadline is 1d 23h away"],
    ["--deadline 2020-01-01T00:00Z --duration 1s", "The deadline has passed"],
    ["--deadline 2030-02-30 --duration 1s", "--deadline"],
    ["--deadline 1800000000 --duration 1s", "a moment such as"],
    ["--deadline 60h", "needs `duration`"],
    ["--duration 60h", "only with a `deadline`"],
    ["--max-cost lots", "US dollars"],
  ]) {
    const { code, stderr } = await user.run(["jobs", "launch", "-y", ...flags.split(" "), "true"]);
    expect([code, stderr], flags).toEqual([1, expect.stringContaining(complaint)]);
  }
  expect(await user.json(["jobs", "queue"])).toEqual([]);

  // This machine has no spot, which is no reason to wait.
  await user.ok(["jobs", "launch", "-y", "--deadline", "60h", "--duration", "48h", "true"]);
  expect((await user.ok(["jobs", "why"])).stdout).toMatch(
    /Deadline: .*2d 11h.* of slack.*\nCost: about \$0\.00/,
  );
});

test("the queue filters by status, time and place, and unknown jobs and filters are refused", async () => {
  const user = installation();
  const jobs = managed(user);
  expect((await user.run(["jobs", "logs"])).code).toBe(102);
  for (const run of ["true", "false", "sleep 1000"]) await jobs.submit(run);
  await Promise.all([jobs.done(1), jobs.done(2), jobs.reaches(3, "RUNNING")]);
  const ids = async (flags) =>
    (await user.json(["jobs", "queue", ...flags.split(" ")])).map((row) => row.job_id);
  expect(await ids("-s failed,Running")).toEqual([3, 2]);
  expect(await ids("-s")).toEqual([3]);
  expect(await ids("-l 1 -s SUCCEEDED -s FAILED")).toEqual([2]);
  expect(await ids("-a -l 2")).toEqual([3, 2]);
  expect(await ids("--since 1h --before 2999-01-01")).toEqual([3, 2, 1]);
  expect(await ids("--after 2999-01-01")).toEqual([]);
  expect(await ids("--infra local -l 2 -s SUBMITTED,SUCCEEDED")).toEqual([1]);
  expect([await ids("--infra k8s/lab"), await ids("-s WINDING_DOWN")]).toEqual([[], []]);
  expect((await user.run(["jobs", "queue", "--infra", "aws/a/b/c"])).stderr).toContain("CLOUD/REGION/ZONE");

  const [running, failed] = await user.json(["jobs", "queue", "-v"]);
  const cluster = await user.cluster(running.current_cluster_name, running.current_cluster_name);
  expect(running).toMatchObject({
    entrypoint: expect.stringMatching(/jobs launch .*sleep 1000/),
    user_yaml: expect.stringContaining("run: sleep 1000"),
    last_recovered_at: running.start_at,
    cluster_name_on_cloud: cluster.cluster_name_on_cloud,
    cluster_resources_full: cluster.resources_str_full,
    node_names: cluster.node_names,
    internal_external_ips: [[cluster.node_info[0].ip, cluster.head_ip]],
  });
  expect(failed).toMatchObject({ node_names: expect.stringMatching(/\w/), internal_external_ips: null });
  expect((await jobs.job(3)).user_yaml).toBeNull();
  for (const flags of [
    "queue -s DONE",
    "queue --since soon",
    "queue --after 31/1",
    "cancel",
    "cancel 1 -a",
  ]) {
    expect((await user.run(["jobs", ...flags.split(" ")])).code, flags).toBe(2);
  }
  expect((await user.run(["jobs", "logs", "9"])).code).toBe(102);
  writeFileSync(
    join(user.project, "group.yaml"),
    "name: g\nexecution: parallel\n---\nname: a\nrun: a\n---\nname: b\nrun: b",
  );
  expect((await user.run(["jobs", "launch", "-y", "group.yaml"])).stderr).toContain("job groups");
});

test("a job's files go when it succeeds, and its logs when their retention ends", async () => {
  const user = installation({ config: "jobs: {retention_days: 0.000001}", files: { "a.txt": "a" } });
  const jobs = managed(user);
  const snapshots = () => readdirSync(join(user.home, "jobs", "snapshots"));
  await jobs.submit("--workdir", ".", "cat a.txt");
  await jobs.done(1);
  await until(() => snapshots().length === 0);
  await jobs.submit("--workdir", ".", "cat a.txt; false");
  await jobs.done(2);

  await user.ok(["api", "stop"]);
  await user.ok(["api", "start"]);
  await until(() => snapshots().length === 0 && !existsSync(join(user.home, "jobs", "logs", "2")));
  expect((await user.run(["jobs", "logs", "2"])).stderr).toContain("retention");
  const saved = join(user.userHome, "sky_logs", "managed_jobs", `2-${(await jobs.job(2)).job_name}`);
  writeFiles(saved, { "run.log": "the only copy" });
  expect((await user.run(["jobs", "logs", "2", "--sync-down"])).stderr).toContain("retention");
  expect([readdirSync(saved), readFileSync(join(saved, "run.log"), "utf8")]).toEqual([
    ["run.log"],
    "the only copy",
  ]);
  expect((await user.run(["jobs", "retry", "-y", "2"])).stderr).toContain("retention");
  expect((await jobs.job(2)).failure_reason).toContain("exit code 1");
});
