import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { gate, jobLines, journal, nodeFolder } from "../support/gates.ts";
import { installation, isRunning } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";

const GPUS = "local: {accelerators: {L4: 4}, cpus: 8}";

test("setup and run get SkyPilot's variables, each its own", async () => {
  const dump = (phase) =>
    `${process.execPath} -e 'fs.writeFileSync(process.env.HOME + "/${phase}.json", JSON.stringify(process.env))'`;
  const task = { num_nodes: 2, resources: { accelerators: "L4:2" }, setup: dump("setup"), run: dump("run") };
  const user = installation({
    config: GPUS,
    files: { "t.yaml": JSON.stringify(task) },
    env: { LEAKED: "1" },
  });
  const odd = "a 'b' \"c\" $HOME `d` ~ !e\nf";
  await user.ok(["launch", "-y", "-c", "c", "t.yaml", "--env", `ODD=${odd}`, "--secret", "KEY=hunter2"]);

  const worker = nodeFolder(user, (await user.cluster("c")).node_info[1]);
  const [setup, run] = ["setup", "run"].map((phase) =>
    JSON.parse(readFileSync(join(worker, `${phase}.json`))),
  );
  for (const env of [setup, run]) {
    expect(env).toMatchObject({ ODD: odd, KEY: "hunter2", SKYPILOT_NUM_NODES: "2", HOME: worker });
    expect(env).toMatchObject({
      PYTHONUNBUFFERED: "1",
      OMP_NUM_THREADS: "1",
      PWD: join(worker, "sky_workdir"),
    });
    expect(env.SKYPILOT_TASK_ID).toMatch(/^sky-\d{4}(-\d\d){5}-\d{6}_c_1$/);
    expect(env.SKYPILOT_CLUSTER_INFO).toBe(
      '{"cluster_name": "c", "cloud": "Local", "region": null, "zone": null}',
    );
    expect(env.SKYPILOT_USER).toBeTruthy();
    expect(env.LEAKED).toBeUndefined();
  }
  const both = "127.0.0.1\n127.0.0.1";
  expect(setup).toMatchObject({
    SKYPILOT_SETUP_NODE_RANK: "1",
    SKYPILOT_SETUP_NODE_IPS: both,
    SKYPILOT_SETUP_NUM_GPUS_PER_NODE: "2",
  });
  expect(run).toMatchObject({
    SKYPILOT_NODE_RANK: "1",
    SKYPILOT_NODE_IPS: both,
    SKYPILOT_NUM_GPUS_PER_NODE: "2",
    SKYPILOT_INTERNAL_JOB_ID: "1",
    CUDA_VISIBLE_DEVICES: "2,3",
  });
  expect([setup.SKYPILOT_NODE_RANK, run.SKYPILOT_SETUP_NODE_RANK]).toEqual([undefined, undefined]);
});

test("the shell is interactive bash without `set -e`, and only files pass from setup to run", async () => {
  const setup = `export GONE=1; cd /
printf '%s\\n' 'case $- in *i*) ;; *) return ;; esac' 'export KEPT=yes MINE=bashrc' "alias hi='echo alias'" >> ~/.bashrc`;
  const run = `#!/usr/bin/python
false
hi
echo "a!b gone=$GONE kept=$KEPT mine=$MINE \${PWD##*/}"
echo one >&2; echo two > /dev/stderr; echo three > /dev/stdout
read -r line || echo no input
false | true`;
  const user = installation({ files: { "t.yaml": JSON.stringify({ setup, run, envs: { MINE: "task" } }) } });
  const { stdout } = await user.ok(["launch", "-y", "-c", "c", "t.yaml"]);
  const expected = ["alias", "a!b gone= kept=yes mine=task sky_workdir", "one", "two", "three", "no input"];
  expect(jobLines(stdout)).toEqual(expected);
});

test("a failed setup fails the job before run, and leaves the cluster up", async () => {
  const task = { num_nodes: 2, setup: '[ "$SKYPILOT_SETUP_NODE_RANK" = 0 ] || exit 7', run: "echo ran" };
  const user = installation({ files: { "t.yaml": JSON.stringify(task) } });
  const { code, stdout } = await user.run(["launch", "-y", "-c", "c", "t.yaml"]);
  expect([code, jobLines(stdout)]).toEqual([100, []]);
  const job = await user.job("c", 1);
  expect(job.status).toBe("FAILED_SETUP");
  expect(job.failure_reason).toMatch(/^Setup on worker1 .* exit code 7/);
  expect((await user.cluster("c")).status).toBe("UP");
});

test("when a rank fails the others are ended, and it is blamed with its signal", async () => {
  const user = installation();
  const pids = journal(user);
  const script = `case $SKYPILOT_NODE_RANK in
    0) sleep 1000 & ${pids.write("$!")}; wait; ${pids.write("went on")} ;;
    1) exit 0 ;;
    2) until [ -s ${pids.path} ]; do sleep 0.02; done; bash -c 'kill -SEGV $$' ;;
  esac`;
  expect((await user.run(["launch", "-y", "-c", "c", "--num-nodes", "3", script])).code).toBe(100);
  const job = await user.job("c", 1);
  expect(job.failure_reason).toMatch(/^Rank 2 on worker2 .* SIGSEGV \(exit code 139\)/);
  expect([job.exit_codes[0], job.exit_codes[2]]).toEqual([137, 139]);
  expect(pids.lines()).toHaveLength(1);
  await until(() => !isRunning(Number(pids.lines()[0])));
});

test("GPUs are shared out whole or in fractions, first in and first out", async () => {
  const user = installation({ config: "local: {accelerators: {L4: 2}, cpus: 8}" });
  const [seen, first] = [journal(user), gate(user)];
  await user.ok(["launch", "-y", "-c", "c", "--gpus", "L4:2"]);
  const submit = (gpus, wait = "") =>
    user.ok([
      "exec",
      "c",
      "-d",
      ...gpus,
      `${seen.write("$SKYPILOT_INTERNAL_JOB_ID:$CUDA_VISIBLE_DEVICES")}; ${wait}`,
    ]);
  await submit(["--gpus", "L4:0.5"], first.wait);
  await submit(["--gpus", "l4:0.5"], first.wait);
  await submit(["--gpus", "L4"], first.wait);
  await submit(["--gpus", "L4:2"]);
  await submit([]);

  expect((await seen.has(3)).sort()).toEqual(["1:0", "2:0", "3:1"]);
  expect(await user.job("c", 4)).toMatchObject({ status: "PENDING", waiting_for: "room for 1x[L4:2]" });
  expect(await user.job("c", 5)).toMatchObject({
    status: "PENDING",
    waiting_for: "job 4, which is ahead of it",
  });
  first.open();
  expect((await seen.has(5)).slice(3).sort()).toEqual(["4:0,1", "5:"]);

  const tooLarge = await user.run(["exec", "c", "--gpus", "L4:3", "true"]);
  expect(tooLarge.code).toBe(1);
  expect(tooLarge.stderr).toContain("`accelerators` is L4:3, and the cluster has L4:2");
});

test("a job can use fewer nodes than the cluster has, and then rank 0 need not be the head", async () => {
  const user = installation({ config: GPUS });
  const held = gate(user);
  await user.ok(["launch", "-y", "-c", "c", "--num-nodes", "2", "--gpus", "L4"]);
  await user.ok(["exec", "c", "-d", "--gpus", "L4", held.wait]);
  const { stdout } = await user.ok(["exec", "c", "--gpus", "L4", "echo $SKYPILOT_NUM_NODES"]);
  expect(stdout).toMatch(/^\(worker1, rank=0, pid=\d+, ip=127\.0\.0\.1\) 1$/m);
});

test("cancel ends all that the job started, on every node, and lets it save its work first", async () => {
  const user = installation();
  const [pids, saved] = [journal(user), journal(user, "saved")];
  const detach = `${process.execPath} -p 'c = child_process.spawn("sleep", ["1000"], {detached: true, stdio: "ignore"}); c.unref(); c.pid' >> ${pids.path}`;
  const script = `${detach}
    (env -i sleep 1000 >/dev/null 2>&1 & ${pids.write("$!")})
    bash -c 'trap "echo saving; exit" TERM; echo $$ >> ${pids.path}; while :; do sleep 0.05; done'
    ${saved.write("the script went on")}`;
  const attached = user.start(["launch", "-y", "-c", "c", "--num-nodes", "2", script]);
  const started = (await pids.has(6)).map(Number);
  expect(started.filter(isRunning)).toHaveLength(6);

  await user.ok(["cancel", "-y", "c"]);
  const { code, stdout } = await attached.ended;
  expect(code).toBe(103);
  expect(jobLines(stdout).filter((line) => line === "saving")).toHaveLength(2);
  await until(() => !started.some(isRunning));
  expect(saved.lines()).toEqual([]);
});

test("a job ends when its script does; what setup started lives until the cluster stops", async () => {
  const user = installation();
  const [daemons, strays] = [journal(user), journal(user, "strays")];
  const task = {
    setup: `sleep 1000 & ${daemons.write("$!")}; env -i sleep 1000 >/dev/null 2>&1 & ${daemons.write("$!")}`,
    run: `sleep 1000 & ${strays.write("$!")}; echo last`,
  };
  writeFiles(user.project, { "t.yaml": JSON.stringify(task) });
  const { stdout } = await user.ok(["launch", "-y", "-c", "c", "t.yaml"]);
  expect(jobLines(stdout)).toEqual(["last"]);
  await until(() => !isRunning(Number(strays.lines()[0])));
  expect(daemons.lines().map(Number).map(isRunning)).toEqual([true, true]);

  await user.ok(["stop", "-y", "c"]);
  expect(daemons.lines().map(Number).map(isRunning)).toEqual([false, false]);
});

test.runIf(process.platform === "linux")(
  "a daemon with no parent, session or environment left is ended with its own job or cluster, and no other",
  async () => {
    const user = installation();
    const daemons = journal(user);
    const daemon = `(env -i setsid sh -c 'echo $$ >> ${daemons.path}; exec sleep 1000' &>/dev/null &)`;
    const commands = [
      ["launch", "-y", "-c", "c"],
      ["exec", "c"],
      ["launch", "-y", "-c", "other"],
    ];
    onTestFinished(() => {
      for (const pid of daemons.lines().map(Number).filter(isRunning)) process.kill(pid, "SIGKILL");
    });
    for (const [index, command] of commands.entries()) {
      await user.ok([...command, "-d", `${daemon}; sleep 1000`]);
      await daemons.has(index + 1);
    }
    const pids = daemons.lines().map(Number);

    await user.ok(["cancel", "-y", "c", "1"]);
    await until(() => !isRunning(pids[0]));
    expect(pids.map(isRunning)).toEqual([false, true, true]);
    await user.ok(["down", "-y", "c"]);
    expect(pids.map(isRunning)).toEqual([false, false, true]);
  },
);

test("a script that signals its own process group still gets its output and status recorded", async () => {
  const user = installation();
  const { code, stdout } = await user.run([
    "launch",
    "-y",
    "-c",
    "c",
    "trap '' TERM; kill 0; echo alive; exit 4",
  ]);
  expect([code, jobLines(stdout)]).toEqual([100, ["alive"]]);
  expect((await user.job("c", 1)).exit_codes).toEqual([4]);
});

test("the workdir and mounts reach every node; exec syncs only the workdir", async () => {
  const task = {
    workdir: "code",
    num_nodes: 2,
    file_mounts: { "~/data": "data", "conf/a.txt": "data/d.txt" },
  };
  const files = {
    "t.yaml": JSON.stringify({ ...task, run: "cat v.txt ~/data/d.txt conf/a.txt; ls" }),
    "code/v.txt": "v1\n",
    "code/.skyignore": "*.bin\n",
    "code/big.bin": "",
    "data/d.txt": "d1\n",
  };
  const user = installation({ files });
  const sorted = ({ stdout }) => jobLines(stdout).sort().join(" ");
  expect(sorted(await user.ok(["launch", "-y", "-c", "c", "t.yaml"]))).toBe(
    "conf conf d1 d1 d1 d1 v.txt v.txt v1 v1",
  );
  writeFiles(user.project, { "code/v.txt": "v2\n", "data/d.txt": "d2\n" });
  expect(sorted(await user.ok(["exec", "c", "t.yaml"]))).toBe("conf conf d1 d1 d1 d1 v.txt v.txt v2 v2");
});

test("a git workdir is checked out on the node, and its commit is in the queue", async () => {
  const user = installation({ files: { "repo/a.txt": "committed\n" } });
  const repository = join(user.project, "repo");
  const git = (...args) =>
    execFileSync("git", ["-c", "user.name=t", "-c", "user.email=t@localhost", ...args], {
      cwd: repository,
      encoding: "utf8",
    });
  git("init", "-q", "-b", "trunk");
  git("add", ".");
  git("commit", "-qm", "First");
  const mistyped = ["--git-url", `file://${repository}`, "--git-ref", "trnuk"];
  const refused = await user.run(["launch", "-y", "-c", "c", ...mistyped, "true"]);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining('commit "trnuk"')]);
  expect(await user.json(["status"])).toEqual([]);
  expect(refused.stderr).not.toContain("Launching");

  const { stdout } = await user.ok([
    "launch",
    "-y",
    "-c",
    "c",
    "--git-url",
    `file://${repository}`,
    "cat a.txt; echo $GIT_BRANCH",
  ]);
  expect(jobLines(stdout)).toEqual(["committed", "trunk"]);
  expect((await user.job("c", 1)).metadata.git_commit).toBe(git("rev-parse", "HEAD").trim());
});

test("an absolute mount is seen by the job alone, or refused with the spelling to use", async () => {
  const destination = `/aloft-test-${process.pid}/data`;
  const task = { file_mounts: { [destination]: "data" }, run: `cat ${destination}/d.txt` };
  const user = installation({ files: { "t.yaml": JSON.stringify(task), "data/d.txt": "mounted\n" } });
  const { code, stdout, stderr } = await user.run(["launch", "-y", "-c", "c", "t.yaml"]);
  const hasNamespaces = spawnSync("unshare", ["-Urm", "true"]).status === 0;
  if (hasNamespaces) expect([code, jobLines(stdout)]).toEqual([0, ["mounted"]]);
  else expect([code, stderr]).toEqual([1, expect.stringContaining(`~${destination}`)]);
  expect(existsSync(destination)).toBe(false);
});

test("the agent's allocator settings do not reach a task", async () => {
  const { stdout } = await installation().ok(["launch", "-y", "-c", "c", "env"]);
  expect(stdout).toContain("SKYPILOT_NODE_RANK=0");
  expect(stdout).not.toContain("MALLOC_");
});

test("a secret is in no process's arguments, no reply and, once the job ends, no file of the node", async () => {
  const user = installation();
  const [held, secret] = [gate(user), "s3cr3t-value-1"];
  await user.ok(["launch", "-y", "-d", "-c", "c", "--secret", "KEY", held.wait], { env: { KEY: secret } });
  await user.ok(["exec", "c", "-d", "--secret", `KEY=${secret}`, "true"]);
  await user.jobReaches("c", 1, "RUNNING");
  expect(execFileSync("ps", ["-axww", "-o", "command"], { encoding: "utf8" })).not.toContain(secret);
  for (const command of [
    ["status", "-v"],
    ["queue", "c"],
    ["why", "c"],
    ["api", "status", "-a"],
  ]) {
    expect(JSON.stringify(await user.json(command))).not.toContain(secret);
  }
  held.open();
  for (const id of [1, 2]) await user.jobReaches("c", id, "SUCCEEDED");
  const found = spawnSync("grep", ["-rlF", secret, join(user.home, "local"), join(user.home, "server")]);
  expect(found.stdout.toString()).toBe("");
});
