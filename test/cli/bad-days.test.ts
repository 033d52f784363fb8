// Damaged files, clocks that jump, sleep, Ctrl-C and closed pipes. Full disks need root, and are with the beds.
import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import Database from "libsql";
import { describe, expect, onTestFinished, test } from "vitest";
import { writeAtomically } from "../../src/base/files.ts";
import { homeLayout } from "../../src/base/home.ts";
import { gate, jobLines, journal, nodeFolder } from "../support/gates.ts";
import { installation, isRunning, ROOT } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { until } from "../support/until.ts";

const HOUR_MS = 3_600_000;
const PAGE_BYTES = 4096;

function overwrite(path, position, length) {
  const file = fs.openSync(path, "r+");
  fs.writeSync(file, Buffer.alloc(length, 0x55), 0, length, position);
  fs.closeSync(file);
}

/** The variables that put a process on a clock that the test sets. */
function settableClock(user) {
  const path = join(user.root, "clock");
  const set = (shiftMs) => writeAtomically(path, String(shiftMs));
  set(0);
  const preload = JSON.stringify(join(ROOT, "test", "support", "shifted-clock.cjs"));
  return { set, env: { CLOCK_SHIFT: path, NODE_OPTIONS: `--require ${preload}` } };
}

async function endProcess(pid, signal) {
  process.kill(pid, signal);
  await until(() => !isRunning(pid));
}

describe("a damaged database", () => {
  const ADVICE = /database is damaged.*`aloft sweep` then lists your machines/s;

  test("is refused with the way to the machines, and that way finds them", async () => {
    const user = installation();
    const path = join(user.home, "state.db");
    await user.ok(["launch", "-y", "-c", "precious"]);
    const sqlite = new Database(path);
    const [{ rootpage }] = sqlite.prepare("select rootpage from sqlite_master where name = 'clusters'").all();
    const [{ data }] = sqlite.prepare("select data from clusters").all();
    const setRecord = (text) => sqlite.prepare("update clusters set data = ?").run([text]);
    setRecord(data.slice(0, 50));
    expect((await user.run(["why", "precious"])).stderr).toMatch(ADVICE);
    await user.ok(["api", "stop"]);
    expect((await user.run(["status"])).stderr).toMatch(ADVICE);
    setRecord(data);
    // `status` reads no managed job's record, so only the server's start can tell of this one.
    const columns = "spec_id, request_id, name, status, submitted_at, data";
    sqlite.exec(`insert into jobs (${columns}) values ('', '', 'cut', 'RUNNING', 0, '{"id":')`);
    expect((await user.run(["status"])).stderr).toMatch(ADVICE);
    sqlite.exec("delete from jobs");
    sqlite.exec("pragma wal_checkpoint(truncate)");

    const healthy = fs.readFileSync(path);
    const remove = () => {
      for (const suffix of ["", "-wal", "-shm"]) fs.rmSync(path + suffix, { force: true });
    };
    for (const damage of [
      () => overwrite(path, 0, 100),
      () => overwrite(path, (rootpage - 1) * PAGE_BYTES, PAGE_BYTES),
      () => fs.truncateSync(path, 3 * PAGE_BYTES),
      () => fs.truncateSync(path, 0),
    ]) {
      remove();
      fs.writeFileSync(path, healthy);
      damage();
      const damaged = fs.readFileSync(path);
      const { code, stderr } = await user.run(["status"]);
      expect([code, stderr], String(damage)).toEqual([1, expect.stringMatching(ADVICE)]);
      expect(fs.readFileSync(path).equals(damaged)).toBe(true);
    }

    remove();
    const { orphans } = await user.json(["sweep", "--remove", "--yes"]);
    expect(orphans).toMatchObject([{ cluster_name: "precious", removed: true }]);
  });

  test("loses nothing but the last few seconds if it is its log that is damaged", async () => {
    const user = installation();
    const path = join(user.home, "state.db");
    await user.ok(["launch", "-y", "-c", "precious"]);
    await until(() => fs.readFileSync(path).includes('"everUp":true'));
    await user.killServer();
    overwrite(`${path}-wal`, 20 * PAGE_BYTES, PAGE_BYTES);
    expect((await user.cluster("precious")).status).toBe("UP");
  });
});

test("a node whose every record is half written keeps its job and its autostop", async () => {
  const user = installation();
  const [end, begun] = [gate(user), journal(user)];
  await user.ok([
    "launch",
    "-y",
    "-d",
    "-c",
    "a",
    "-i",
    "30",
    `echo one; ${begun.write("x")}; ${end.wait}; echo two`,
  ]);
  await begun.has(1);
  const [node] = (await user.cluster("a")).node_info;
  await endProcess(node.pid, "SIGUSR2");
  for (const name of ["node.json", "settings.json", "agent.json", "jobs/1.json", "jobs/1.merge"]) {
    const path = join(nodeFolder(user, node), ".aloft-node", name);
    fs.truncateSync(path, Math.floor(fs.statSync(path).size / 2));
  }
  expect(await user.cluster("a", "--refresh")).toMatchObject({ status: "UP", autostop: 30 });
  end.open();
  expect(jobLines((await user.ok(["logs", "a", "1"])).stdout)).toEqual(["one", "two"]);
});

describe("a node's clock that jumps", () => {
  async function replaceAgent(user, node, env) {
    const { pid } = (await user.json(["api", "info"])).server;
    await endProcess(pid, "SIGKILL");
    await endProcess(node.pid, "SIGUSR2");
    const program = [join(ROOT, "dist", "agent.cjs"), "serve", nodeFolder(user, node)];
    const agent = spawn(process.execPath, program, { env: { ...user.env, ...env } });
    onTestFinished(() => void agent.kill());
    await once(agent.stdout, "data");
  }

  test("neither hastens nor delays an autostop", async () => {
    const user = installation();
    const clock = settableClock(user);
    await user.ok(["launch", "-y", "-c", "a", "-i", "30", "--down", "true"]);
    await replaceAgent(user, (await user.cluster("a")).node_info[0], clock.env);
    for (const shiftMs of [5 * HOUR_MS, -5 * HOUR_MS]) {
      clock.set(shiftMs);
      expect((await user.ok(["why", "a"])).stdout).toMatch(/fires in 1[678]\d\d s/);
    }
  });

  test("does not use up `max_duration`", async () => {
    const user = installation();
    const [jobs, clock, end] = [managed(user), settableClock(user), gate(user)];
    await jobs.submit("--max-duration", "1h", end.wait);
    const [node] = await jobs.nodes(1);
    await replaceAgent(user, node, clock.env);
    const record = join(nodeFolder(user, node), ".aloft-node", "jobs", "1.json");
    clock.set(5 * HOUR_MS);
    // A timer that is set pays the clock no heed, but the next agent reckons from the record.
    await until(() => JSON.parse(fs.readFileSync(record, "utf8")).startedAt > Date.now() + 4 * HOUR_MS);
    end.open();
    expect(await jobs.done(1)).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
  });
});

test("after hours of sleep and dead connections, a job that was being followed goes on to its end", async () => {
  const user = installation();
  const [jobs, clock, end] = [managed(user), settableClock(user), gate(user)];
  const following = user.start(["jobs", "launch", "-y", `echo one; ${end.wait}; echo two`], {
    env: clock.env,
  });
  await following.printed(") one");
  const [node] = await jobs.nodes(1);
  const sleepers = [(await user.json(["api", "info"])).server.pid, following.child.pid];
  for (const pid of sleepers) process.kill(pid, "SIGSTOP");
  await endProcess(node.pid, "SIGUSR2");
  clock.set(9 * HOUR_MS);
  for (const pid of sleepers) process.kill(pid, "SIGCONT");
  end.open();
  const { code, stdout } = await following.ended;
  expect([code, jobLines(stdout)]).toEqual([0, ["one", "two"]]);
  expect((await jobs.done(1)).recovery_count).toBe(0);
});

describe("Ctrl-C at each step", () => {
  const CHANGE = /^POST (?!.*\/preview$)/m;
  const SERVICE = "service: {readiness_probe: /, replicas: 1}\nresources: {ports: 8080}\nrun: sleep 600";

  async function interruptAt(user, step, args) {
    const log = join(user.root, "steps");
    fs.writeFileSync(log, "");
    const preload = JSON.stringify(join(ROOT, "test", "support", "interrupt-at.cjs"));
    const env = { INTERRUPT_AT: String(step), INTERRUPT_LOG: log, NODE_OPTIONS: `--require ${preload}` };
    const command = user.start(args, { env, input: "y\n" });
    const { code, stderr } = await command.ended;
    const steps = fs.readFileSync(log, "utf8").split("\n").filter(Boolean).map(JSON.parse);
    return { steps, code, stderr, signal: command.child.signalCode };
  }

  const AHEAD = "it goes ahead";
  const UNCHANGED = "Nothing was changed";
  const JOB = "The job is not affected";
  test.each([
    [
      "launch",
      (step) => ["launch", "-c", `a${step}`, "true"],
      [UNCHANGED, AHEAD, "The request goes on", JOB],
    ],
    ["exec", () => ["exec", "a", "true"], [AHEAD, "The request goes on", JOB]],
    ["jobs launch", () => ["jobs", "launch", "true"], [UNCHANGED, AHEAD, JOB]],
    ["serve up", (step) => ["serve", "up", "-n", `s${step}`, "service.yaml"], [UNCHANGED, AHEAD]],
    ["cancel", () => ["cancel", "a"], [UNCHANGED, AHEAD]],
    ["jobs cancel", () => ["jobs", "cancel", "--all"], [UNCHANGED, AHEAD]],
  ])("of `%s` says what goes on, and ends the script around it", async (name, argsAt, expected) => {
    const user = installation({ files: { "service.yaml": SERVICE } });
    if (name === "exec" || name.endsWith("cancel")) await user.ok(["launch", "-y", "-c", "a"]);
    const heard = new Set();
    for (let step = 1; ; step++) {
      const { steps, code, stderr, signal } = await interruptAt(user, step, argsAt(step));
      const context = `at ${steps[step - 1]}\n${stderr}`;
      // After its last call, a command may get to its end before it hears of the signal.
      if (code === 0 && !steps.slice(step).some((later) => /^(GET|POST) /.test(later))) {
        if (steps.length <= step) break;
        continue;
      }
      expect(signal, context).toBe("SIGINT");
      const words = expected.find((text) => stderr.includes(text));
      heard.add(words);
      if (words === UNCHANGED) expect(steps.join("\n"), context).not.toMatch(CHANGE);
      else expect(stderr, context).toMatch(/^(Detached|Interrupted)\..*\n {2}.* aloft \w+/m);
    }
    expect([...heard].sort()).toEqual(expected.toSorted());
  });

  test("of a search changes nothing, and of a new volume says where to look", async () => {
    const user = installation();
    await user.ok(["api", "start"]);
    async function wordsAtFirstPost(args) {
      for (let step = 1; ; step++) {
        const { steps, stderr } = await interruptAt(user, step, args);
        if (steps[step - 1].startsWith("POST")) return stderr;
      }
    }
    expect(await wordsAtFirstPost(["sweep", "--remove"])).toContain(UNCHANGED);
    const volume = ["volumes", "apply", "-n", "v", "--type", "k8s-pvc", "--size", "1Gi"];
    expect(await wordsAtFirstPost(volume)).toContain(UNCHANGED);
    expect(await wordsAtFirstPost([...volume, "-y"])).toMatch(/it goes ahead.*aloft volumes ls/s);
  });
});

test("a cancel that waits for a slow head goes on when its client leaves", async () => {
  const user = installation();
  await user.ok(["launch", "-y", "-d", "-c", "a", gate(user).wait]);
  await user.jobReaches("a", 1, "RUNNING");
  const [head] = (await user.cluster("a")).node_info;
  const untilServerHasRead = () => user.ok(["api", "info"]);

  process.kill(head.pid, "SIGSTOP");
  const headers = { "content-type": "application/json" };
  const call = { socketPath: homeLayout(user.home).socket, method: "POST", headers, agent: false };
  const cancel = request({ ...call, path: "/api/clusters/a/jobs/cancel" }).on("error", () => {});
  await once(cancel.end("{}"), "finish");
  await untilServerHasRead();
  cancel.destroy();
  await untilServerHasRead();
  process.kill(head.pid, "SIGCONT");
  await user.jobReaches("a", 1, "CANCELLED");
});

test("a reader that has left ends no work, and brings no error", async () => {
  const user = installation();
  await user.ok(["launch", "-y", "-d", "-c", "a", "while :; do seq 1000; sleep 0.05; done"]);
  const commands = [
    ["--help"],
    ["status"],
    ["status", "-o", "json"],
    ["logs", "a", "1"],
    ["logs", "a", "1", "--rank", "0"],
    ["api", "logs", "--server-logs"],
    ["launch", "-y", "-c", "b", "echo out"],
  ];
  const ends = commands.map(async (args) => {
    const command = user.start(args);
    command.child.stdout.destroy();
    const { code, stderr } = await command.ended;
    expect([code, stderr], args.join(" ")).toEqual([0, expect.not.stringMatching(/error|EPIPE/i)]);
  });
  await Promise.all(ends);
  await user.jobReaches("b", 1, "SUCCEEDED");
  expect((await user.job("a", 1)).status).toBe("RUNNING");
});
