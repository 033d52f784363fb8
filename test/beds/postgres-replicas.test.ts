import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { lockHolder } from "../../src/base/lock.ts";
import { openWebSocket } from "../../src/base/websocket-stream.ts";
import { bed } from "../support/database.ts";
import { gate, jobLines, journal } from "../support/gates.ts";
import { installation, isRunning, ROOT } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { startForwarding } from "../support/port-forward.ts";
import { serviceUser } from "../support/services.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import { echoService, exchange } from "../unit/access/tcp.ts";
import { PASSWORD } from "./postgres-bed.ts";

/** A replica in `user`'s home. With no name it is the one that `user`'s own commands call. */
function replica(user, name = "") {
  const { socket: socketPath, serverLock, serverLog } = homeLayout(user.home, name);
  const env = { ALOFT_REPLICA: name };
  const log = () => readFileSync(serverLog, "utf8");
  if (name) onTestFinished(() => user.run(["api", "stop"], { env }));

  /** Gives nothing while it is not listening. */
  const ask = (path) =>
    new Promise((resolve) => {
      const read = async (reply) => ({ status: reply.statusCode, body: JSON.parse(await text(reply)) });
      const call = get({ socketPath, path, agent: false }, (reply) => resolve(read(reply).catch(() => {})));
      call.on("error", () => resolve(undefined));
    });
  const role = async () => (await ask("/api/health"))?.body.replica.role;
  return {
    env,
    log,
    ask,
    role,
    becomes: (wanted) => until(async () => (await role()) === wanted, 60_000, 100),
    start: () => user.ok(["api", "start"], { env }),
    stop: () => user.ok(["api", "stop"], { env }),
    /** Its parent's, and its own. */
    pids: () => [lockHolder(serverLock), Number([...log().matchAll(/listening, as pid (\d+)/g)].at(-1)[1])],
  };
}

const setLease = (user, seconds) =>
  writeFileSync(join(user.home, "server.yaml"), `lease_seconds: ${seconds}\n`);
const query = (user, sql) => bed.postgres.query(user.env.ALOFT_DATABASE_URL, sql);

function signal(pids, name) {
  for (const pid of pids) process.kill(pid, name);
}

test("200 jobs each run once, though one holder is killed and the next is frozen past its lease", async () => {
  const user = installation();
  setLease(user, 5);
  const [a, b] = [replica(user), replica(user, "b")];
  await Promise.all([a.start(), b.start()]);
  const roles = async () => {
    const active = await until(async () =>
      (await a.role()) === "active" ? a : (await b.role()) === "active" && b,
    );
    return { active, standby: active === a ? b : a };
  };
  const ran = journal(user);
  const have = (count) => until(() => ran.lines().length >= count, 240_000, 100);
  const array = [
    "--infra",
    "local",
    "--num-jobs",
    "200",
    "--max-parallel",
    "6",
    ran.write("$SKYPILOT_JOB_RANK"),
  ];
  await user.ok(["jobs", "launch", "-y", "-d", ...array], { env: (await roles()).standby.env });

  await have(30);
  const first = await roles();
  signal(first.active.pids(), "SIGKILL");
  await first.standby.becomes("active");
  await first.active.start();

  await have(80);
  const second = await roles();
  const frozen = second.active.pids();
  signal(frozen, "SIGSTOP");
  try {
    // It waits out the takeover, unless it had reached the frozen one.
    const during = await second.standby.ask("/api/clusters");
    expect(during.status === 200 || during.body.error.class === "transient").toBe(true);
    await second.standby.becomes("active");
    await have(ran.lines().length + 12);
  } finally {
    signal(frozen, "SIGCONT");
  }
  expect(ran.lines().length).toBeLessThan(200);
  await second.active.becomes("standby");
  expect(frozen.map(isRunning)).toEqual([true, false]);
  expect(second.active.log()).toContain("could not renew the lease in time");

  await have(200);
  await until(() => query(user, "select count(*) from jobs where done_at is null") === "0", 60_000, 300);
  const rows = await user.json(["jobs", "queue", "-a"]);
  expect(rows.map(({ status, recovery_count }) => [status, recovery_count])).toEqual(
    Array(200).fill(["SUCCEEDED", 0]),
  );
  expect(
    ran
      .lines()
      .map(Number)
      .sort((x, y) => x - y),
  ).toEqual([...Array(200).keys()]);
  expect([managed(user).remains(), query(user, "select count(*) from clusters")]).toEqual([[], "0"]);
}, 400_000);

test("a restart of the database, and an outage longer than the lease, cost no job anything", async () => {
  const user = installation();
  setLease(user, 8);
  const [server, jobs, ran, held] = [replica(user), managed(user), journal(user), gate(user)];
  const work = `${ran.write("start $SKYPILOT_JOB_RANK")}; ${held.wait}; ${ran.write("end $SKYPILOT_JOB_RANK")}`;
  await user.ok([
    "jobs",
    "launch",
    "-y",
    "-d",
    "--infra",
    "local",
    "--num-jobs",
    "4",
    "--max-parallel",
    "2",
    work,
  ]);
  bed.postgres.crash();
  bed.postgres.start();
  await ran.has(2);

  const [, before] = server.pids();
  bed.postgres.crash();
  try {
    held.open();
    await until(async () => (await server.ask("/api/health"))?.status === 503);
    await until(() => server.pids()[1] !== before);
    expect(await server.ask("/api/clusters")).toMatchObject({
      status: 503,
      body: { error: { class: "transient", code: "database_unreachable" } },
    });
  } finally {
    bed.postgres.start();
  }
  await until(async () => (await server.ask("/api/clusters"))?.status === 200);
  for (const id of [1, 2, 3, 4])
    expect(await jobs.done(id)).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
  expect(ran.lines().sort()).toEqual(
    ["end", "start"].flatMap((word) => [0, 1, 2, 3].map((rank) => `${word} ${rank}`)),
  );
  expect(jobs.remains()).toEqual([]);
  expect(server.log()).not.toContain(PASSWORD);
});

test("a standby passes on calls, streams and tunnels as whose they are, and takes over from a clean stop", async () => {
  const user = installation();
  // So long that only a handing over can end it.
  setLease(user, 3600);
  const [standby, holder] = [replica(user), replica(user, "b")];
  const apart = {
    ALOFT_DATABASE_URL: user.env.ALOFT_DATABASE_URL.replace(`:${PASSWORD}`, ""),
    PGPASSWORD: PASSWORD,
  };
  await user.ok(["api", "start"], { env: { ...holder.env, ...apart } });
  const { url, call, adminToken, laptop, user: addUser } = await team(user);
  expect((await call(null, "GET", "/api/health")).body).toMatchObject({
    status: "healthy",
    replica: { role: "standby" },
  });

  // It sees none of this machine's processes, as in another container.
  const elsewhere = [
    "--pid",
    "--kill-child",
    "--mount-proc",
    process.execPath,
    join(ROOT, "dist/server.cjs"),
  ];
  const env = { ...user.env, ...holder.env };
  const namesake = spawnSync("unshare", elsewhere, { env, timeout: 30_000, killSignal: "SIGKILL" });
  expect([namesake.status, `${namesake.stderr}`]).toEqual([1, expect.stringContaining("named b is already")]);
  expect(isRunning(holder.pids()[0])).toBe(true);

  const { stdout } = await user.ok(["launch", "-y", "-c", "c", "--infra", "local", "env"]);
  expect(jobLines(stdout).join("\n")).toContain("SKYPILOT_TASK_ID");
  const commandLines = [...standby.pids(), ...holder.pids()].map((pid) =>
    readFileSync(`/proc/${pid}/cmdline`, "utf8"),
  );
  expect([stdout, standby.log(), holder.log(), ...commandLines].join()).not.toContain(PASSWORD);

  const echo = await echoService();
  const message = randomBytes(3e6);
  const { ports } = await startForwarding(user, "c", `:${echo.port}`);
  expect((await exchange(ports[0], message)).equals(message)).toBe(true);

  const ann = await addUser("ann", "admin");
  const open = (path) =>
    openWebSocket(url.replace("http", "ws") + path, { headers: { authorization: `Bearer ${ann.token}` } });
  const { refusal } = await open(`/api/clusters/c/nodes/0/ports/${echo.port}`);
  expect([refusal.statusCode, await text(refusal)]).toEqual([403, expect.stringContaining("forbidden")]);
  const { stream } = await open(`/api/uploads/${"a".repeat(24)}-${"b".repeat(24)}`);
  const cut = once(stream.resume(), "error");
  await user.ok(["tokens", "revoke", ann.tokenId]);
  await cut;

  const posing = { "x-aloft-arrival": JSON.stringify({ isRemote: false, address: "socket" }) };
  expect((await fetch(`${url}/api/clusters`, { headers: posing })).status).toBe(401);
  expect((await call(adminToken, "GET", "/api/holdings")).status).toBe(403);
  expect(await user.json(["audit"])).toContainEqual(expect.objectContaining({ address: "127.0.0.1" }));

  const held = gate(user);
  await user.ok(["exec", "-d", "c", `echo before; ${held.wait}; echo after`]);
  const following = laptop(adminToken).start(["logs", "c"]);
  await following.printed("before");
  await holder.stop();
  held.open();
  expect(jobLines((await following.ended).stdout)).toEqual(["before", "after"]);
  expect((await call(adminToken, "GET", "/api/clusters")).text).toContain('"name":"c"');
  expect(await standby.role()).toBe("active");
  expect((await call(ann.token, "GET", "/api/clusters")).status).toBe(401);
  expect((await user.ok(["launch", "-y", "-c", "d", "--infra", "local", "env"])).stdout).not.toContain(
    PASSWORD,
  );
});

test("a service's balancer moves to the new holder, on the same port", async () => {
  const web = serviceUser();
  const [next, first] = [replica(web), replica(web, "b")];
  await first.start();
  await web.up({ replicas: 1 });
  await web.becomes("v1 READY");
  const answer = await web.ask();
  const { balancers } = homeLayout(web.home, "b");
  const balancer = lockHolder(join(balancers, readdirSync(balancers)[0], "lock"));

  await first.stop();
  await next.becomes("active");
  await until(() => !isRunning(balancer));
  expect(await until(() => web.ask().catch(() => undefined))).toEqual(answer);
  expect(existsSync(balancers)).toBe(false);
});
