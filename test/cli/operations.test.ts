// The server's log, metrics and health, as those who run it see them.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import Database from "libsql";
import { expect, test } from "vitest";
import { installation, isRunning } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";

const logOf = (server) => join(server.home, "server", "server.log");
const entriesIn = (text) => text.trim().split("\n").map(JSON.parse);

test("metrics and the log tell what happened, and health tells when the database is gone", async () => {
  const { server, call, user } = await team();
  const viewer = await user("val", "viewer");
  await server.ok(["launch", "-y", "-d", "--infra", "local", "-c", "private-name", "true"]);
  await call(viewer.token, "GET", "/api/clusters");
  await call(viewer.token, "GET", "/api/clusters/nothing/jobs/1?file=hush");
  await call(viewer.token, "GET", "/api/hush");
  expect((await call(viewer.token, "GET", "/api/server-log")).status).toBe(403);
  expect((await call(undefined, "GET", "/api/metrics")).status).toBe(401);

  const metrics = await call(viewer.token, "GET", "/api/metrics");
  expect(metrics.headers.get("content-type")).toContain("version=0.0.4");
  expect(metrics.text.split("\n")).toEqual(
    expect.arrayContaining([
      'aloft_http_requests_total{route="getMetrics",code="401"} 1',
      'aloft_http_requests_total{route="other",code="404"} 1',
      'aloft_http_request_duration_seconds_bucket{route="getServerLog",le="+Inf"} 1',
      'aloft_launches_total{status="SUCCEEDED"} 1',
      'aloft_clusters{status="UP"} 1',
      'aloft_managed_jobs{status="RUNNING"} 0',
    ]),
  );
  expect(metrics.text).not.toMatch(/private-name|nothing|hush/);

  const text = readFileSync(logOf(server), "utf8");
  const requests = entriesIn(text).filter(({ fields }) => fields.status);
  expect(requests.find(({ message }) => message.endsWith("/private-name/launch"))).toMatchObject({
    level: "info",
    fields: { status: 202, user: expect.any(String), duration_ms: expect.any(Number) },
  });
  expect(
    requests.filter(({ message }) => message.startsWith("GET")).map(({ fields }) => fields),
  ).toMatchObject([
    { status: 404, user: "val", failure: "not_found" },
    { status: 404, user: "val" },
    { status: 403, user: "val", code: "forbidden" },
    { status: 401 },
  ]);
  for (const secret of ["hush", viewer.token]) expect(text).not.toContain(secret);

  const health = () => call(undefined, "GET", "/api/health");
  expect((await health()).body).toEqual({ status: "healthy", api_version: 1 });
  const database = new Database(join(server.home, "state.db"));
  database.exec("pragma busy_timeout = 5000; alter table facts rename to away");
  await until(async () => (await health()).status === 503);
  expect((await health()).body).toEqual({ status: "unhealthy", api_version: 1 });
  database.exec("alter table away rename to facts");
  database.close();
  await until(async () => (await health()).status === 200);
});

test("a remote admin follows the log across rotations, and a crash's own words still reach it", async () => {
  const server = installation();
  writeFiles(server.root, {
    "crash.cjs": 'process.on("SIGUSR2", () => { throw new Error("last words"); });',
  });
  server.env.NODE_OPTIONS = `--require ${join(server.root, "crash.cjs")}`;
  const { adminToken, ok, laptop } = await team(server, { settings: "log: {max_mb: 0.001, keep: 9}" });
  const following = laptop(adminToken).start(["api", "logs", "--server-logs"]);
  await following.printed("is listening");
  const names = Array.from({ length: 12 }, (_, index) => `user${index}`);
  for (const name of names) {
    await ok(adminToken, "POST", "/api/users", { name });
    await ok(adminToken, "POST", `/api/users/${name}`, { role: "viewer" });
  }
  await following.printed("/api/users/user11");
  expect(following.stdout.match(/(?<=INFO {2}POST \/api\/users\/)\w+(?= route=\w+ status=200)/g)).toEqual(
    names,
  );
  expect(readdirSync(join(server.home, "server"))).toContain("server.log.2");
  expect(statSync(logOf(server)).size).toBeLessThanOrEqual(1049);

  const { pid } = await ok(adminToken, "GET", "/api/info");
  process.kill(pid, "SIGUSR2");
  await until(() => !isRunning(pid));
  expect(readFileSync(logOf(server), "utf8")).toContain("Error: last words");
});

test("in the foreground the log goes to standard error too", async () => {
  const server = installation();
  const running = server.start(["api", "start", "--foreground"]);
  await until(() => running.stderr.includes("is listening"));
  running.child.kill("SIGTERM");
  const { stderr } = await running.ended;
  expect(entriesIn(stderr).at(-1)).toMatchObject({
    level: "info",
    message: "Stopping, because it got SIGTERM.",
  });
  expect(readFileSync(logOf(server), "utf8")).toBe(stderr);
});

test("a deploy that cannot work is refused before anything is launched", async () => {
  const user = installation();
  const refusal = async (...flags) => (await user.run(["api", "deploy", "-y", ...flags])).stderr;
  expect(await refusal()).toContain("Give --infra");
  expect(await refusal("--infra", "k8s/prod")).toContain("deploy/kubernetes");
  expect(await refusal("--infra", "local")).toContain("aloft api start --deploy");
  expect(await refusal("--infra", "ssh", "--copy", "aws")).toContain("finds nothing to copy");
  expect(await user.json(["status"])).toEqual([]);
});
