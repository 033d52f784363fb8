// Every operation of the API, called by those who may not, on things that a real user has on a real host.
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { homeLayout } from "../../src/base/home.ts";
import { openDatabase } from "../../src/state/database.ts";
import { Store } from "../../src/state/store.ts";
import { DOCUMENT_TEXT, expectAsDocumented, expectToFit, OPERATIONS } from "../support/openapi.ts";
import { bucketRecord, volumeRecord } from "../support/records.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import { expectations, ON_LAB, request, SERVICE, taskOf } from "./access-expectations.ts";
import { CLIENT_IP, host, labUser } from "./bed.ts";
import { SERVER } from "./service-suite.ts";

const ROLE_OF = {
  anyone: "public",
  reader: "viewer",
  maker: "user",
  owner: "user",
  admin: "admin",
  socket: "socket",
};
const PLANTED = {
  secret: "planted-secret-41c7",
  git: "planted-git-token-9e02",
  webhook: "planted-hook-77ab",
  service: "planted-key-d3f1-0123456789",
};
const PRIVATE_ENV = "only-for-ann-5b19";

/** Stands for a webhook's receiver and a git host, both of which turn everyone away. */
async function unwillingServer() {
  const heard: string[] = [];
  const server = createServer(({ url }, response) => {
    heard.push(url);
    response.writeHead(url.startsWith("/hooks") ? 400 : 404).end();
  });
  await once(server.listen(0, CLIENT_IP), "listening");
  onTestFinished(() => void server.close());
  return { url: `http://${CLIENT_IP}:${server.address().port}`, heard };
}

async function labTeam(settings = "") {
  const box = await host({ gpus: 1 });
  const lab = await team(labUser([box]), { settings });
  const [ann, bob, vic] = [await lab.user("ann"), await lab.user("bob"), await lab.user("vic", "viewer")];
  const as = ({ token }) => ({
    get: (path) => lab.ok(token, "GET", `/api${path}`),
    post: (path, body) => lab.ok(token, "POST", `/api${path}`, body),
    attempt: (path, body) => lab.call(token, body ? "POST" : "GET", `/api${path}`, body),
    async carryOut(cluster, kind, body) {
      const { request_id: id } = await this.post(`/clusters/${cluster}/${kind}`, request(body));
      const { text } = await this.attempt(`/requests/${id}/events`);
      expect(JSON.parse(text.trim().split("\n").at(-1)).request, text).toMatchObject({ status: "SUCCEEDED" });
    },
  });
  const admin = { token: lab.adminToken };
  const people = Object.entries({ ann, bob, vic, admin }).map(([name, one]) => [
    name,
    { ...one, ...as(one) },
  ]);
  return { ...lab, box, ...Object.fromEntries(people) };
}

/** Notes the command line of every process that it sees, the host's among them, until the test ends. */
function watchCommandLines() {
  const seen = new Set<string>();
  const timer = setInterval(() => {
    for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
      try {
        seen.add(readFileSync(`/proc/${pid}/cmdline`, "utf8"));
      } catch {
        // It has just ended.
      }
    }
  }, 50);
  onTestFinished(() => clearInterval(timer));
  return seen;
}

async function annsThings({ ann, server, ok, adminToken }, outside) {
  const secrets = { SECRET: PLANTED.secret };
  const sleeping = { secrets, envs: { PRIVATE: PRIVATE_ENV }, run: 'echo "length ${#SECRET}"; sleep 600' };
  const webhook = `${outside.url}/hooks/${PLANTED.webhook}`;
  const submit = async (fields) =>
    (
      await ann.post(
        "/jobs",
        request({ task: taskOf({ secrets, ...fields }), webhook, git: { token: PLANTED.git } }),
      )
    ).job_ids[0];

  await ann.carryOut("annc", "launch", {
    task: taskOf({ ...sleeping, resources: { ...ON_LAB, accelerators: "H100:1" } }),
  });
  const runningJob = await submit(sleeping);
  const failedJob = await submit({ run: "echo failing; exit 3" });
  // Only on the server's own machine is a repository cloned by the server.
  const cloning = [
    "launch",
    "-yc",
    "cloned",
    "--infra",
    "ssh/lab",
    "--git-url",
    `${outside.url}/repo.git`,
    "true",
  ];
  await server.run(cloning, { env: { GIT_TOKEN: PLANTED.git } });
  expect(outside.heard.join()).toContain("repo.git");
  const guarded = { ...SERVICE.service, load_balancer: { token_secret: "KEY" } };
  const serving = {
    ...SERVICE,
    service: guarded,
    secrets: { KEY: PLANTED.service },
    run: `exec perl -e '${SERVER}'`,
  };
  const { endpoint } = await ann.post("/services/web/up", request({ task: taskOf(serving) }));
  // The host's one GPU is taken.
  const wanting = taskOf({ secrets, resources: { ...ON_LAB, accelerators: "H100:1" } });
  const waiting = await ann.post("/clusters/later/launch", request({ task: wanting, retry_until_up: true }));

  const database = await openDatabase(homeLayout(server.home).database);
  const owner = { id: ann.id, name: ann.name };
  const { volume } = volumeRecord("data", owner);
  await new Store(database).saveVolume(volumeRecord("data", owner));
  await new Store(database).addBucket("s3://anns", bucketRecord("anns", owner));
  await database.destroy();

  await until(async () => (await ann.get(`/jobs/${runningJob}/why`)).status === "RUNNING");
  await until(async () => (await ann.get(`/jobs/${failedJob}/why`)).done);
  await until(
    async () => (await fetch(endpoint, { headers: { authorization: `Bearer ${PLANTED.service}` } })).ok,
  );
  await until(() => outside.heard.some((url) => url.includes(PLANTED.webhook)));
  const spare = await ok(adminToken, "POST", "/api/tokens", { user: "ann" });
  const names = { cluster: "annc", service: "web", volume, bucket: "s3://anns", tokenId: spare.id, port: 22 };
  return { ...names, waitingRequest: waiting.request_id, runningJob, failedJob };
}

/** Gives only the status of what never ends by itself. */
async function open(url, token, isTunnel) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  if (!isTunnel) {
    const response = await fetch(url, { headers });
    await response.body.cancel();
    return response.status;
  }
  const socket = new WebSocket(url, { headers }).on("error", () => {});
  const refused = once(socket, "unexpected-response").then(([, response]) => response.statusCode);
  const status = await Promise.race([refused, once(socket, "open").then(() => 101)]);
  socket.terminate();
  return status;
}

test("each operation refuses those who may not call it, answers as documented, and shows no secret", async () => {
  const commandLines = watchCommandLines();
  const outside = await unwillingServer();
  const lab = await labTeam(`allowed_webhooks: [${outside.url}/hooks]`);
  const { ann, bob, vic, admin } = lab;
  const things = await annsThings(lab, outside);
  const expected = expectations(things);
  expect(Object.keys(expected).sort()).toEqual(OPERATIONS.map(({ operationId }) => operationId).sort());
  const steps = Object.entries(expected).map(([id, step]) => ({
    ...step,
    id,
    operation: OPERATIONS.find(({ operationId }) => operationId === id),
  }));

  const shown = new Map([ann, bob, vic, admin, null].map((person) => [person, []]));
  async function statusOf({ operation, params, query, body, isEndless, spendsToken }, person) {
    const path = operation.path.replace(/{(\w+)}/g, (_, name) => params[name]) + (query ? `?${query}` : "");
    const token = person && spendsToken ? (await person.post("/tokens", {})).token : person?.token;
    const isTunnel = "101" in operation.responses;
    if (isTunnel || isEndless) return open(lab.url + path, token, isTunnel);
    const schema = operation.requestBody?.content["application/json"].schema;
    if (schema) expectToFit(schema, body, operation.operationId);
    const reply = await lab.call(token, operation.method, path, body);
    expectAsDocumented(operation, reply);
    shown.get(person).push(reply.text);
    return reply.status;
  }
  async function expectStatus(step, person, wanted) {
    const status = await statusOf(step, person);
    const label = `${step.id} as ${person?.name ?? (person ? "an admin" : "nobody")}: ${shown.get(person).at(-1)}`;
    expect.soft(status, label.slice(0, 600)).toBe(wanted);
  }
  const expectAllowed = (step, person) =>
    expectStatus(step, person, step.status ?? Number(Object.keys(step.operation.responses)[0]));

  async function standing() {
    const pick = (rows, ...keys) => rows.map((row) => keys.map((key) => row[key]));
    const all = (path) => admin.get(`${path}?all_users=true`);
    return [
      pick(
        (await all("/clusters")).clusters.filter(({ name }) => name === "annc"),
        "status",
        "autostop",
        "launched_at",
      ),
      pick(await admin.get("/clusters/annc/jobs"), "job_id", "status"),
      pick(await admin.get("/requests?all_users=true&all=true"), "request_id", "finished_at"),
      pick((await all("/jobs")).tasks, "job_id", "status"),
      pick((await all("/services")).services, "name", "version", "status"),
      pick((await all("/volumes")).volumes, "id", "last_use"),
      pick((await all("/storage")).storage, "url", "status"),
      await admin.get("/users"),
      pick(await admin.get("/tokens"), "id"),
    ];
  }

  const before = await standing();
  for (const step of steps) {
    const { who, operation, refusal = 403 } = step;
    expect.soft(operation["x-role"], step.id).toBe(step.role ?? ROLE_OF[who]);
    await (who === "anyone" ? expectAllowed(step, null) : expectStatus(step, null, 401));
    const refused =
      { maker: [vic], owner: [vic, bob], admin: [vic, bob], socket: [vic, bob, admin] }[who] ?? [];
    for (const person of refused) await expectStatus(step, person, refusal);
    if (who === "reader") for (const person of [vic, bob, ann]) await expectAllowed(step, person);
  }
  for (const person of [vic, bob, admin]) {
    const { clusters } = await person.get("/clusters?all_users=true&verbose=true");
    const replica = (await person.get("/services?names=web")).services[0].replica_info[0].name;
    const ofJob = (await person.get(`/jobs/${things.runningJob}/why`)).tasks[0].current_cluster_name;
    const managed = await person.get(`/clusters?verbose=true&names=${replica}&names=${ofJob}`);
    expect(managed.clusters).toHaveLength(2);
    const git = await person.get("/clusters/cloned/why");
    shown.get(person).push(JSON.stringify([clusters, managed, git]));
  }
  const escaping = await vic.attempt(
    `/clusters/annc/jobs/1/log?follow=false&file=${encodeURIComponent("../../../../../../etc/passwd")}`,
  );
  expect([escaping.status, escaping.text]).toEqual([400, expect.stringContaining("has no log named")]);
  expect(await standing()).toEqual(before);
  const onHost = await lab.box.processes();

  // The same calls go through for those who may make them, so it was who asked that was refused.
  for (const step of steps.filter(({ who }) => who === "maker" || who === "owner"))
    await expectAllowed(step, ann);
  for (const step of steps.filter(({ who }) => who === "admin")) await expectAllowed(step, admin);
  expect((await vic.attempt("/openapi.json")).text).toBe(DOCUMENT_TEXT);

  const textOf = (...people) => people.flatMap((person) => shown.get(person)).join("\n");
  expect(textOf(vic, bob)).toContain(`length ${PLANTED.secret.length}`);
  expect(textOf(vic, bob)).not.toContain(PRIVATE_ENV);
  for (const person of [ann, admin]) expect(textOf(person)).toContain(PRIVATE_ENV);
  const places = {
    replies: textOf(ann, bob, vic, admin, null),
    "the server's log": readFileSync(homeLayout(lab.server.home).serverLog, "utf8"),
    "the audit log": JSON.stringify(await admin.get("/audit?limit=1000")),
    "command lines": [...commandLines, ...onHost].join("\n"),
  };
  expect(places["the audit log"]).toContain("launchJobs");
  expect(places["command lines"]).toContain("IO::Socket::INET");
  for (const secret of [...Object.values(PLANTED), ...[ann, bob, vic, admin].map(({ token }) => token)]) {
    for (const [place, text] of Object.entries(places))
      expect.soft(text.includes(secret), `${secret} in ${place}`).toBe(false);
  }
});

test("names, patterns, --all and request ids reach only the caller's own things", async () => {
  const lab = await labTeam();
  const { ann, bob, vic, admin, server } = lab;
  const sleeping = { task: taskOf({ name: "same", run: 'echo "by $SKYPILOT_USER"; sleep 600' }) };
  const codeOf = async (person, path, body) => (await person.attempt(path, body)).body.error?.code;

  const race = await Promise.all(
    [ann, bob].map((person) => person.attempt("/clusters/c1/launch", request(sleeping))),
  );
  expect(race.map(({ status }) => status).sort()).toEqual([202, 403]);
  const [first, second] = race[0].status === 202 ? [ann, bob] : [bob, ann];
  const { request_id: usedId } = race.find(({ status }) => status === 202).body;
  await first.attempt(`/requests/${usedId}/events`);
  await second.carryOut("c2", "launch", sleeping);
  await until(async () =>
    (await vic.attempt("/clusters/c2/jobs/1/log?follow=false")).text.includes(`by ${second.name}`),
  );
  for (const person of [first, second, admin])
    expect(await codeOf(person, "/clusters/c3/launch", { ...sleeping, request_id: usedId })).toBe(
      "request_id_taken",
    );

  const listed = async (person, query) =>
    (await person.get(`/clusters?${query}`)).clusters.map(({ name }) => name).sort();
  expect(await listed(first, "")).toEqual(["c1"]);
  expect(await listed(first, "names=c*")).toEqual(["c1"]);
  expect(await listed(first, "names=c2")).toEqual(["c2"]);
  expect(await listed(first, "names=c*&all_users=true")).toEqual(["c1", "c2"]);
  expect(await listed(admin, "")).toEqual([]);
  expect((await first.get("/costs")).map(({ name }) => name)).toEqual(["c1"]);
  expect((await first.get("/requests?all=true")).map(({ user_name }) => user_name)).toEqual([first.name]);
  expect((await lab.laptop(vic.token).ok(["status"])).stdout).toMatch(/NAME +USER[^\n]*\nc2 +\w+ .*\nc1 /);

  // An admin's job on a user's cluster is the admin's.
  await server.ok(["exec", "c1", "--async", "sleep 600"]);
  await until(async () => (await first.get("/clusters/c1/jobs")).length === 2);
  expect(await codeOf(first, "/clusters/c1/jobs/cancel", { job_ids: [2] })).toBe("forbidden");
  expect(await codeOf(first, "/clusters/c1/jobs/cancel", { all: true, all_users: true })).toBe("forbidden");
  expect((await first.post("/clusters/c1/jobs/cancel", { all: true })).cancelled).toEqual([1]);

  const submission = request({ ...sleeping, num_jobs: 3, max_parallel: 1 });
  await first.post("/jobs", submission);
  expect(await codeOf(second, "/jobs", submission)).toBe("request_id_taken");
  await second.post("/jobs", request(sleeping));
  const jobs = async (person, query) =>
    (await person.get(`/jobs?${query}`)).tasks.map(({ job_id }) => job_id);
  expect(await jobs(second, "")).toEqual([4]);
  expect(await jobs(second, `user=${first.name}&search=AM&before_id=3&limit=1`)).toEqual([2]);
  expect(await jobs(vic, "search=s_m")).toEqual([]);
  expect((await first.get("/jobs/latest/why")).job_id).toBe(3);
  const ofJob = await until(async () => (await first.get("/jobs/1/why")).tasks[0].current_cluster_name);
  expect(await codeOf(second, `/clusters/${ofJob}/launch`, request(sleeping))).toMatch(
    /forbidden|name_reserved/,
  );
  expect(await codeOf(second, "/jobs/cancel", { all: true, all_users: true })).toBe("forbidden");
  expect((await second.post("/jobs/cancel", { name: "same" })).cancelled).toEqual([4]);
  await until(async () => (await second.get("/jobs/4/why")).status === "CANCELLED");
  expect((await admin.post("/jobs/cancel", { all: true })).cancelled).toEqual([]);
  expect((await server.json(["jobs", "cancel", "-uy"])).cancelled).toEqual([1, 2, 3]);
  await until(async () => (await vic.get("/jobs")).tasks.every((task) => task.schedule_state === "DONE"));

  // The names of a service's next replica, and of its requests, can be worked out from the last one's.
  await first.post("/services/web/up", request({ task: taskOf({ ...SERVICE, run: "sleep 600" }) }));
  const launch = await until(async () =>
    (await first.get("/requests?all=true")).find(({ cluster_name }) => cluster_name.startsWith("web-r1")),
  );
  const next = (text) => text.replace("-r1-", "-r2-");
  expect(await codeOf(second, `/clusters/${next(launch.cluster_name)}/launch`, request(sleeping))).toBe(
    "name_reserved",
  );
  expect(
    (await second.attempt("/clusters/c2/exec", { ...sleeping, request_id: next(launch.request_id) })).status,
  ).toBe(400);
  const laptop = lab.laptop(second.token);
  expect(await laptop.json(["serve", "down", "-ay"])).toEqual([]);
  expect((await laptop.json(["down", "-ay"])).map(({ cluster_name }) => cluster_name)).toEqual(["c2"]);
  expect((await laptop.run(["down", "-uy"])).stderr).toContain(`Cluster c1 belongs to ${first.name}.`);
  await server.ok(["serve", "down", "-y", "web"]);
  expect((await server.json(["down", "-uy"])).map(({ cluster_name }) => cluster_name)).toEqual(["c1"]);
});

test("the server's own clusters and jobs are closed to a remote admin, who may still end them", async () => {
  const { server, adminToken, call } = await team();
  await server.ok(["launch", "-ydc", "here", "--infra", "local", "sleep 600"]);
  await server.run(["jobs", "launch", "-y", "--infra", "local", "exit 1"]);
  const statusOf = async (path, body) => (await call(adminToken, "POST", `/api${path}`, body)).status;
  const task = { command: "true", cwd: "/" };
  expect(await statusOf("/clusters/here/launch/preview", { task })).toBe(403);
  for (const kind of ["launch", "exec"])
    expect(await statusOf(`/clusters/here/${kind}`, request({ task }))).toBe(403);
  expect(await statusOf("/clusters/here/start", request())).toBe(403);
  expect(await statusOf("/jobs/1/retry", request())).toBe(403);
  expect(await statusOf("/clusters/here/jobs/cancel", { all: true })).toBe(200);
  for (const kind of ["stop", "down"]) expect(await statusOf(`/clusters/here/${kind}`, request())).toBe(202);
});
