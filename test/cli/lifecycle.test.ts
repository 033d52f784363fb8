import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate, jobLines, journal, nodeFolder } from "../support/gates.ts";
import { installation, isRunning, ROOT } from "../support/installation.ts";
import { removeFolder } from "../support/scratch.ts";
import { until } from "../support/until.ts";

const nodeFolders = (user) => readdirSync(join(user.home, "local", "nodes"));

test("stop keeps the disk and the job ids, and what was unfinished fails with the reason", async () => {
  const user = installation();
  const pids = journal(user);
  await user.ok([
    "launch",
    "-y",
    "-d",
    "-c",
    "c",
    "--num-nodes",
    "2",
    `echo kept > ~/file; echo before; ${pids.write("$$")}; sleep 1000`,
  ]);
  await pids.has(2);
  const agents = (await user.cluster("c")).node_info.map((node) => node.pid);
  await user.ok(["stop", "-y", "c"]);
  expect([...pids.lines().map(Number), ...agents].filter(isRunning)).toEqual([]);
  expect((await user.cluster("c", "--refresh")).status).toBe("STOPPED");
  expect((await user.run(["exec", "c", "true"])).stderr).toContain("aloft start c");

  await user.ok(["start", "-y", "c"]);
  const { stdout } = await user.ok(["exec", "c", "--num-nodes", "2", "cat ~/file"]);
  expect([jobLines(stdout), stdout]).toEqual([["kept", "kept"], expect.stringContaining("ID: 2")]);
  const interrupted = await user.run(["logs", "c", "1"]);
  expect([interrupted.code, jobLines(interrupted.stdout)]).toEqual([100, ["before", "before"]]);
  expect(await user.job("c", 1)).toMatchObject({
    status: "FAILED_DRIVER",
    failure_reason: expect.stringContaining("stopped"),
  });
  expect(pids.lines()).toHaveLength(2);

  await user.ok(["down", "-y", "c"]);
  expect(nodeFolders(user)).toEqual([]);
});

test("commands that race start one server, and launches of one name share one cluster and all run", async () => {
  const user = installation({ config: "local: {accelerators: {L4: 1}}" });
  const launches = [1, 2, 3, 4, 5, 6].map((n) =>
    user.ok(["launch", "-y", "-c", "c", "--gpus", "L4", `echo ${n}`]),
  );
  const outputs = await Promise.all(launches);
  expect(outputs.flatMap(({ stdout }) => jobLines(stdout))).toEqual(["1", "2", "3", "4", "5", "6"]);
  expect(nodeFolders(user)).toHaveLength(1);
  expect(readFileSync(join(user.home, "server", "server.log"), "utf8").match(/is listening/g)).toHaveLength(
    1,
  );
});

test("a newer CLI replaces the server and the agents under a running job; an older one leaves them", async () => {
  const user = installation();
  const held = gate(user);
  const attached = user.start([
    "launch",
    "-y",
    "-c",
    "c",
    "--num-nodes",
    "2",
    `echo before; ${held.wait}; echo after`,
  ]);
  await attached.printed("before");
  const pids = async () => [
    (await user.json(["api", "info"])).server.pid,
    ...(await user.cluster("c")).node_info.map((node) => node.pid),
  ];
  const old = await pids();

  const newer = join(user.root, "newer");
  for (const folder of ["bin", "dist"]) cpSync(join(ROOT, folder), join(newer, folder), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(newer, "node_modules"));
  const { id, version } = JSON.parse(readFileSync(join(ROOT, "dist", "build.json")));
  const bundles = readdirSync(join(newer, "dist")).filter((name) => name !== "types");
  for (const file of bundles.map((name) => join(newer, "dist", name))) {
    writeFileSync(
      file,
      readFileSync(file, "utf8").replaceAll(id, "newerbuild00").replaceAll(`"${version}"`, '"99.0.0"'),
    );
  }
  await user.ok(["status", "--refresh"], { cli: join(newer, "bin", "aloft") });
  expect(old.filter(isRunning)).toEqual([]);
  const replaced = await pids();
  expect(replaced.filter(isRunning)).toHaveLength(3);

  held.open();
  const { code, stdout } = await attached.ended;
  expect([code, jobLines(stdout).sort()]).toEqual([0, ["after", "after", "before", "before"]]);
  expect(await pids()).toEqual(replaced);
  expect((await user.json(["api", "info"])).server.version).toBe("99.0.0");
});

test("GPUs are shared among clusters, and a start that finds none leaves the cluster stopped with its disk", async () => {
  const user = installation({ config: "local: {accelerators: {L4: 3}}" });
  const devices = async (name, gpus) =>
    jobLines(
      (
        await user.ok([
          "launch",
          "-y",
          "-c",
          name,
          "--gpus",
          gpus,
          "touch ~/work; echo $CUDA_VISIBLE_DEVICES",
        ])
      ).stdout,
    );
  expect([await devices("a", "L4:2"), await devices("b", "L4")]).toEqual([["0,1"], ["2"]]);
  const full = await user.run(["launch", "-y", "-c", "c", "--gpus", "L4", "true"]);
  expect([full.code, full.stderr]).toEqual([1, expect.stringContaining("0 of L4:3 free")]);

  await user.ok(["stop", "-y", "a"]);
  expect(await devices("c", "L4")).toEqual(["0"]);
  const refused = await user.run(["start", "-y", "a"]);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("keeps its disks")]);
  expect(await user.cluster("a")).toMatchObject({ status: "STOPPED", failure: { class: "capacity" } });

  const waiting = user.start(["start", "-y", "--retry-until-up", "a"]);
  await until(() => waiting.stderr.includes("to try again"));
  await user.ok(["down", "-y", "c"]);
  expect((await waiting.ended).code).toBe(0);
  await user.ok(["exec", "a", "test -e ~/work"]);
});

test("down cancels a launch that is waiting for room", async () => {
  const user = installation({ config: "local: {accelerators: {L4: 1}}" });
  await user.ok(["launch", "-y", "-c", "a", "--gpus", "L4"]);
  const waiting = user.start(["launch", "-y", "-r", "-c", "b", "--gpus", "L4", "true"]);
  await until(async () => (await user.cluster("b"))?.launch_status_reason?.includes("to try again"));
  expect((await user.json(["why", "b"])).failure_reason).toContain("0 of L4:1 free");
  await user.ok(["down", "-y", "b"]);
  expect(await waiting.ended).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("cancelled by `aloft down b`"),
  });
  expect((await user.json(["status"])).map(({ name }) => name)).toEqual(["a"]);
});

test("a node is lost when its folder is gone: its job fails at once, and the rest stays on record", async () => {
  const user = installation();
  const pids = journal(user);
  const attached = user.start([
    "launch",
    "-y",
    "-c",
    "c",
    "--num-nodes",
    "2",
    `${pids.write("$$")}; sleep 1000`,
  ]);
  await pids.has(2);
  const [head, worker] = (await user.cluster("c")).node_info;
  removeFolder(nodeFolder(user, worker));

  expect((await attached.ended).code).toBe(100);
  expect((await user.job("c", 1)).failure_reason).toMatch(/^Rank 1 on worker1 .* was lost/);
  expect(await user.cluster("c", "--refresh")).toMatchObject({
    status: "INIT",
    failure_reason: expect.stringContaining("worker1 is gone"),
  });
  await until(() => ![...pids.lines().map(Number), worker.pid].some(isRunning));
  expect((await user.run(["launch", "-y", "-c", "c", "true"])).code).toBe(1);
  expect(existsSync(nodeFolder(user, head))).toBe(true);

  removeFolder(nodeFolder(user, head));
  expect(await user.cluster("c", "--refresh")).toBeUndefined();
  expect(isRunning(head.pid)).toBe(false);
});

test("--fast skips a setup that passed, but not one that failed or changed", async () => {
  const user = installation();
  const [ran, works] = [journal(user), gate(user)];
  const launch = (word) => {
    writeFileSync(
      join(user.project, "t.yaml"),
      JSON.stringify({ setup: `${ran.write(word)}; test -e ${works.path}`, run: "true" }),
    );
    return user.run(["launch", "-y", "--fast", "-c", "c", "t.yaml"]);
  };
  expect((await launch("one")).code).toBe(100);
  works.open();
  for (const word of ["one", "one", "two"]) expect((await launch(word)).code).toBe(0);
  expect(ran.lines()).toEqual(["one", "one", "two"]);
});

test.each([
  [{ file_mounts: { "/data": { name: "disk", store: "volume" } } }, "`store: volume`"],
  [{ volumes: { "/data": "disk" } }, "`volumes`"],
  [{ resources: { infra: "local", image_id: "debian" } }, "`resources.image_id`"],
  [{ resources: { image_id: "lab/trainer:3" } }, "write `docker:` before its name"],
  [{ resources: { image_id: "docker:Debian" } }, "is not the name of a container image"],
  [{ resources: { infra: "oci" } }, "oci"],
  [{ file_mounts: { "~/data": "missing" } }, "does not exist"],
  [{ resources: { cpus: "100000+" } }, "`cpus` asks for 100000"],
])("a launch that cannot be honoured is refused before anything is made: %j", async (task, words) => {
  const user = installation({ files: { "t.yaml": JSON.stringify({ ...task, run: "true" }) } });
  await user.ok(["validate", "t.yaml"]);
  const { code, stderr } = await user.run(["launch", "-y", "-c", "c", "t.yaml"]);
  expect([code, stderr]).toEqual([1, expect.stringContaining(words)]);
  expect(existsSync(join(user.home, "local", "nodes"))).toBe(false);
});

test("a home with spaces and a path too long for a socket works, and a broken config does not block down", async () => {
  const user = installation({ homeName: `it's a $home ${"x".repeat(120)}` });
  const { stdout } = await user.ok(["launch", "-y", "-c", "c", "--num-nodes", "2", "echo ok"]);
  expect(jobLines(stdout)).toEqual(["ok", "ok"]);
  writeFileSync(join(user.home, "config.yaml"), "no: [such");
  expect((await user.cluster("c", "--refresh")).status).toBe("UP");
  await user.ok(["down", "-y", "c"]);
  expect(nodeFolders(user)).toEqual([]);
});

test("status gives the pid of the agent that runs now", async () => {
  const user = installation();
  const pid = async () => (await user.cluster("c")).node_info[0].pid;
  await user.ok(["launch", "-y", "-c", "c"]);
  const first = await pid();
  await user.ok(["stop", "-y", "c"]);
  await user.ok(["start", "-y", "c"]);
  const second = await pid();
  expect(second).not.toBe(first);
  expect(isRunning(second)).toBe(true);
  await user.ok(["stop", "-y", "c"]);
  expect(await pid()).toBe(null);
});
