// The command surface against a real server and local nodes: prompts, streams, exit codes and JSON.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CLI, installation } from "../support/installation.ts";
import { until } from "../support/until.ts";

async function withCluster(options) {
  const aloft = installation(options);
  await aloft.ok(["launch", "-y", "-c", "dev"]);
  return aloft;
}

const names = async (aloft) => (await aloft.json(["status"])).map((cluster) => cluster.name).sort();

test("launch shows the plan, and creates nothing until the user agrees", async () => {
  const aloft = installation();
  const dry = await aloft.ok(["launch", "--dryrun", "true"]);
  expect(dry.stdout).toMatch(/INFRA +INSTANCE +vCPUs +Mem\(GB\) +GPUS +COST \(\$\) +CHOSEN/);
  const plan = await aloft.json(["launch", "--dryrun", "true"]);
  expect(plan.cluster_name).toMatch(/^sky-[0-9a-f]{4}-\w/);
  expect(plan.candidates[0].cloud).toBe("local");
  for (const input of ["n\n", ""]) {
    expect(await aloft.run(["launch", "-c", "dev", "true"], { input })).toMatchObject({
      code: 1,
      stdout: "",
    });
  }
  expect((await aloft.run(["launch", "-c", "task.yaml"], { input: "\n" })).stderr).toContain(
    "looks like a file",
  );
  expect(await names(aloft)).toEqual([]);

  const { stdout, stderr } = await aloft.ok(["launch", "-c", "dev", "echo", "hi"], { input: "what\n\n" });
  expect(stderr).toMatch(/Launching a new cluster dev. Proceed\? \[Y\/n\]: \nAnswer y or n/);
  expect(stdout).toMatch(
    /^Cluster name: dev\nJob submitted, ID: 1\n.*hi\nJob finished \(status: SUCCEEDED\)\.\nJob ID: 1\n$/s,
  );
  expect((await aloft.ok(["exec", "dev", "true"])).stdout.match(/ID: \d+/g)).toEqual(["ID: 2"]);
  expect(stdout + stderr).not.toContain("\x1b");
  expect(stderr).not.toContain("submitted");
  expect(stderr).toContain("aloft stop dev");
  expect((await aloft.ok(["launch", "-c", "dev", "true"])).stderr).not.toContain("Proceed?");
});

test("exit codes tell how a job ended", async () => {
  const aloft = await withCluster();
  const failed = await aloft.run(["exec", "dev", "exit 7"]);
  expect(failed.code).toBe(100);
  expect(failed.stdout).toContain("Job finished (status: FAILED)");
  expect(failed.stderr).toMatch(/Error: .*7/);
  expect(failed.stderr).not.toContain("Next:");
  expect((await aloft.job("dev", 1)).failure.next).toBe("Read its output with `aloft logs dev 1`.");
  expect((await aloft.run(["logs", "dev"])).code).toBe(100);

  await aloft.ok(["exec", "dev", "-d", "sleep 600"]);
  await aloft.jobReaches("dev", 2, "RUNNING");
  expect(await aloft.run(["logs", "dev", "99", "--status"])).toMatchObject({
    code: 102,
    stdout: "Job 99: None\n",
    stderr: expect.stringContaining("has no job 99"),
  });
  expect(await aloft.run(["logs", "dev", "--status"])).toMatchObject({
    code: 101,
    stdout: "Job 2: RUNNING\n",
  });
  await aloft.ok(["logs", "dev", "--no-follow"]);
  expect((await aloft.run(["logs", "dev", "9"])).code).toBe(102);
  expect((await aloft.run(["cancel", "dev", "9", "-y"])).code).toBe(1);

  const following = aloft.start(["logs", "dev", "2"]);
  expect((await aloft.ok(["cancel", "d*"], { input: "y\n" })).stdout).toBe("Cancelled job 2 on dev.\n");
  expect((await following.ended).code).toBe(103);
  const { stdout: queue } = await aloft.ok(["queue"]);
  expect(queue).toMatch(
    /^ID +NAME +USER +SUBMITTED +STARTED +DURATION +RESOURCES +STATUS +LOG +GIT COMMIT$/m,
  );
  expect(queue).toMatch(/^2 .*CANCELLED.*\n1 .*FAILED/m);
  expect(await aloft.json(["queue", "-s"])).toEqual({ dev: [] });
});

test("with -o json, stdout is JSON alone and the log goes to stderr", async () => {
  const aloft = installation();
  const { code, stdout, stderr } = await aloft.run([
    "launch",
    "-yc",
    "dev",
    "-o",
    "json",
    "echo $((6*7))x; false",
  ]);
  expect(code).toBe(100);
  expect(JSON.parse(stdout)).toMatchObject({ cluster_name: "dev", job_id: 1, job: { status: "FAILED" } });
  expect(stderr).toContain("42x");
  expect(await aloft.json(["exec", "-d", "-c", "dev", "true"])).toMatchObject({ job_id: 2, job: null });
  expect(await aloft.json(["logs", "dev", "2"])).toMatchObject({ status: "SUCCEEDED" });
  expect(await aloft.json(["status"])).toMatchObject([{ name: "dev", priority: 0, priority_class: null }]);
  expect(await aloft.json(["why", "dev"])).toMatchObject({ name: "dev", status: "UP" });
  expect(await aloft.json(["check", "local"])).toEqual({ default: { Local: ["compute", "storage"] } });
  expect(await aloft.json(["down", "-y", "dev"])).toMatchObject([
    { cluster_name: "dev", status: "SUCCEEDED" },
  ]);
  const missing = await aloft.run(["exec", "dev", "true", "-o", "json"]);
  expect(missing.code).toBe(1);
  expect(JSON.parse(missing.stdout).error.class).toBe("not_found");
});

test("entrypoints and variables reach the job, and their values stay out of status", async () => {
  const files = {
    task: 'envs: {A: yaml, B: yaml}\nrun: echo "<$A $B $C $S $T>"\n',
    "vars.env": "A=file\nB=file\n",
    "secrets.env": "S=filesecret\nT=filesecret\n",
  };
  const aloft = installation({ files, env: { C: "copied" } });
  const flags =
    "--env B=flagvalue --env-file vars.env --env C --secret T=flagsecret --secret-file secrets.env";
  const { stdout } = await aloft.ok(["launch", "-yc", "dev", "task", ...flags.split(" ")]);
  expect(stdout).toContain("<file flagvalue copied filesecret flagsecret>");
  const cluster = await aloft.cluster("dev", "-v");
  expect(cluster.last_use).toContain("aloft launch -yc dev task --env");
  expect(cluster.last_use).not.toMatch(/flagvalue|flagsecret/);
  expect((await aloft.ok(["exec", "dev", "--", "echo", "-n", "a  b"])).stdout).toMatch(/a b\nJob finished/);
  await aloft.ok(["exec", "dev", process.execPath]);
});

test("logs are whole, can be cut or saved, and end quietly in a closed pipe", async () => {
  const aloft = await withCluster();
  await aloft.ok(["exec", "dev", "-d", "-n", "count", "seq 100000; printf '\\377\\r\\0'"]);
  const numbers = Array.from({ length: 100_000 }, (_, index) => `${index + 1}\n`).join("");
  const raw = Buffer.concat([Buffer.from(numbers), Buffer.from([255, 13, 0])]);
  expect((await aloft.ok(["logs", "dev", "--rank", "0"])).bytes.equals(raw)).toBe(true);

  const tailed = await aloft.ok(["logs", "dev"]);
  expect(tailed.stdout.trimEnd().split("\n")).toHaveLength(1001);
  expect(tailed.stderr).toContain("--tail 0");
  expect((await aloft.ok(["logs", "dev", "--no-follow"])).stdout.split("\n").length).toBeGreaterThan(100_000);

  const script = 'set -o pipefail; { "$0" "$1" logs dev --rank 0 | head -1; } 2>&1';
  expect(execFileSync("bash", ["-c", script, process.execPath, CLI], { env: aloft.env }).toString()).toBe(
    "1\n",
  );

  const folder = join(aloft.userHome, "sky_logs", "dev", "1-count");
  expect(await aloft.json(["logs", "dev", "1", "-s"])).toEqual({ 1: folder });
  expect(readFileSync(join(folder, "run.log"), "utf8")).toContain("100000\n");
  const saved = readdirSync(join(folder, "tasks")).map((name) => readFileSync(join(folder, "tasks", name)));
  expect(saved.some((bytes) => bytes.equals(raw))).toBe(true);
  expect((await aloft.ok(["logs", "dev", "--provision"])).stdout).toMatch(/^\d{4}-\d\d-\d\d /);
});

test("Ctrl-C detaches, and says how to get back", async () => {
  const aloft = await withCluster();
  const attached = aloft.start(["exec", "dev", "echo $((6*7))x; sleep 600"]);
  await attached.printed("42x");
  attached.child.kill("SIGINT");
  expect((await attached.ended).stderr).toContain("aloft logs dev 1");
  expect(attached.child.signalCode).toBe("SIGINT");
  expect((await aloft.job("dev", 1)).status).toBe("RUNNING");
});

test("an --async request can be listed and followed", async () => {
  const aloft = installation();
  const { stdout } = await aloft.ok(["launch", "-y", "--async", "-c", "dev", "true"]);
  const [, id] = /^Submitted sky\.launch request: (\S+)$/m.exec(stdout);
  const followed = await aloft.ok(["api", "logs", id.slice(0, 8)]);
  expect(followed.stdout).toContain(`Job submitted, ID: 1\nRequest ${id}: SUCCEEDED\n`);
  expect(await aloft.json(["api", "status"])).toEqual([]);
  expect(await aloft.json(["api", "status", "-a", "-l", "all"])).toMatchObject([{ request_id: id }]);
  expect((await aloft.ok(["api", "status", id, "-v"])).stdout).toMatch(/sky\.launch +dev .*SUCCEEDED/);
});

test("stop, start, autostop and down take names and patterns", async () => {
  const aloft = installation();
  await Promise.all(["a1", "a2", "b"].map((name) => aloft.ok(["launch", "-y", "-c", name])));
  const declined = await aloft.run(["down", "a*"], { input: "no\n" });
  expect(declined.code).toBe(1);
  expect(declined.stderr).toMatch(/Terminating 2 clusters: a[12], a[12]\./);

  await aloft.ok(["autostop", "b", "-i", "120", "--down"], { input: "\n" });
  expect((await aloft.ok(["status"])).stdout).toMatch(/^b .* UP +2h \(down\) /m);
  await aloft.ok(["autostop", "b", "--cancel", "-y"]);
  expect((await aloft.cluster("b")).autostop).toBe(-1);
  expect((await aloft.ok(["status", "--ip", "b"])).stdout).toBe(`${(await aloft.cluster("b")).head_ip}\n`);

  expect((await aloft.run(["stop", "-y", "a?", "typo"])).code).toBe(1);
  expect((await aloft.cluster("a2")).status).toBe("STOPPED");
  expect((await aloft.ok(["queue", "a1"])).stderr).toContain("Cannot list the jobs of a1");
  expect((await aloft.run(["shell", "a1"])).stderr).toContain("aloft start a1");
  expect((await aloft.run(["launch", "-c", "a1"])).stderr).toContain("Restarting the stopped cluster a1");
  expect((await aloft.run(["start", "-y"])).code).toBe(2);
  expect((await aloft.ok(["start", "-y", "a1", "b"])).stderr).toContain("b is already up");
  expect((await aloft.ok(["__complete", "--", "down", "a"])).stdout.split("\n").sort()).toEqual([
    "",
    "a1",
    "a2",
  ]);

  expect((await aloft.ok(["down", "-y", "a*", "typo"])).stderr).toContain("no cluster named typo");
  expect(await names(aloft)).toEqual(["b"]);
  expect((await aloft.ok(["why", "a1"])).stdout).toContain("Cluster a1 is TERMINATED.");
});

test("a change to a cluster reports its result once, on stdout", async () => {
  const aloft = await withCluster();
  for (const [command, result] of [
    ["stop", "is stopped"],
    ["stop", "is stopped"],
    ["start", "is up on Local"],
    ["start --force", "is up"],
    ["autostop -i 9", "will be stopped after 9 idle minutes"],
    ["down", "is removed"],
  ]) {
    const { stdout, stderr } = await aloft.ok([...command.split(" "), "-y", "dev"]);
    expect(stdout).toBe(`✓ Cluster dev ${result}.\n`);
    expect(stderr).not.toContain("✓");
  }
  expect((await aloft.ok(["why", "dev"])).stdout).toContain("Cluster dev is stopped.");
});

test("what cannot run says what to do, and what must wait says for what", async () => {
  const aloft = installation({ config: "local: {accelerators: {L4: 2}}" });
  expect((await aloft.run(["check", "ssh"])).stdout).toContain("List your hosts in");
  expect((await aloft.run(["launch", "--infra", "ssh"])).stderr).toContain("Next: List your hosts in");

  const onBoth = ["--num-nodes", "2", "--gpus", "L4"];
  const failed = await aloft.run(["launch", "-yc", "dev", ...onBoth, "exit $SKYPILOT_NODE_RANK"]);
  expect(failed.stderr).toContain("Next: Read its output with `aloft logs dev 1 --rank 1`.");
  const { stderr } = await aloft.run(["exec", "dev", "--gpus", "L4:2", "true"]);
  expect(stderr).toContain("Next: Ask for what dev has");
  expect(stderr).not.toContain("aloft down");

  await aloft.ok(["exec", "dev", "-d", ...onBoth, "sleep 600"]);
  await aloft.ok(["exec", "dev", "-d", "--gpus", "L4", "true"]);
  expect((await aloft.ok(["queue"])).stdout).toContain("Job 3 waits for room for 1x[L4:1].");
  expect((await aloft.ok(["why", "dev"])).stdout).toContain("Waiting for: room for 1x[L4:1], before job 3");
});

test("a folder that is gone is named as the cause, and does not block down", async () => {
  const aloft = await withCluster();
  const script = 'cd "$(mktemp -d)" && rmdir "$PWD" && exec "$@"';
  const fromNowhere = (...args) =>
    spawnSync("bash", ["-c", script, "-", process.execPath, CLI, ...args], {
      env: aloft.env,
      encoding: "utf8",
    });
  expect(fromNowhere("exec", "dev", "true").stderr).toContain("Error: The current folder no longer exists.");
  expect(fromNowhere("down", "-y", "dev").status).toBe(0);
  expect(await names(aloft)).toEqual([]);

  const misplaced = await aloft.run(["status"], { env: { ALOFT_HOME: CLI } });
  expect(misplaced.stderr).toContain("Error: A file stands where a folder is needed.");
});

test("shell passes input, output and the exit code through", async () => {
  const aloft = await withCluster();
  const result = await aloft.run(["shell", "dev", "--", "tr", "a-z", "A-Z;", "exit", "7"], { input: "hi" });
  expect(result).toMatchObject({ code: 7, stdout: "HI" });
  expect((await aloft.run(["shell", "dev", "--worker", "1"])).stderr).toContain("has 0 workers");
});

test("the server holds on to no file that the script which started it had open", async () => {
  const aloft = installation();
  // Descriptor 200 is how scripts usually hold a lock. Here it is a pipe, whose reader ends once it is closed.
  const script = '"$@" 200>&1 >/dev/null | cat';
  const shell = spawn("bash", ["-c", script, "-", process.execPath, CLI, "launch", "-yc", "dev"], {
    env: aloft.env,
    stdio: "ignore",
  });
  await until(() => shell.exitCode !== null);
  expect(await names(aloft)).toEqual(["dev"]);
});

test("a user of SkyPilot's team server is told that Aloft does not go there", async () => {
  const aloft = installation({ env: { SKYPILOT_API_SERVER_ENDPOINT: "http://team.invalid" } });
  for (const args of [["status"], ["launch", "--dryrun"]]) {
    expect((await aloft.ok(args)).stderr).toContain("Warning: SKYPILOT_API_SERVER_ENDPOINT");
  }
});

test("the server starts and stops, in the background or the foreground", async () => {
  const aloft = installation();
  const { pid } = (await aloft.json(["api", "start"])).server;
  expect((await aloft.ok(["api", "start"])).stdout).toContain(`already running (pid ${pid})`);
  expect((await aloft.run(["api", "start", "--foreground"])).code).toBe(1);
  expect(await aloft.json(["api", "stop"])).toEqual({ stopped: true, pid });

  const foreground = aloft.start(["api", "start", "--foreground"]);
  await until(async () => (await aloft.json(["api", "info"])).server.pid);
  foreground.child.kill("SIGTERM");
  expect((await foreground.ended).code).toBe(0);
  expect((await aloft.json(["api", "info"])).server.status).toBe("stopped");
});
