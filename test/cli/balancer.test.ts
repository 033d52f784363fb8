import { createHash } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { request as secureRequest } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { BalancerProcesses } from "../../src/balancer/balancers.ts";
import { MAX_LOG_BYTES, MAX_WAITING } from "../../src/balancer/limits.ts";
import { answerTo, BALANCER, balancerFor, NEVER, named, replica, sharedNode } from "../support/balancer.ts";
import { writeCertificate } from "../support/certificate.ts";
import { isRunning, ROOT } from "../support/installation.ts";
import { removeFolder, scratch } from "../support/scratch.ts";
import { until } from "../support/until.ts";

const node = sharedNode();

/** Begins each response with its name, and ends it only when told. */
async function streaming(name) {
  const open = [];
  const server = await replica((request, response) => {
    if (request.url === "/stream") open.push(response) && response.write(name);
    else response.end(name);
  });
  return [server, open];
}

async function openStream(balancer) {
  const [reply] = await once(balancer.open("/stream").end(), "response");
  return { name: String((await once(reply, "data"))[0]), reply: reply.pause() };
}

async function namesOf(count, ask) {
  let names = "";
  while (names.length < count) names += await ask();
  return names;
}

function certificate() {
  const folder = scratch();
  const cert = writeCertificate(folder);
  return { key: readFileSync(join(folder, "key.pem"), "utf8"), cert };
}

test("each policy spreads requests in its own way", async () => {
  const [[a], [b]] = [await streaming("a"), await streaming("b")];
  const balancer = await balancerFor(node, [a, b]);
  const quick = async () => (await balancer.ask()).text;
  const busy = await openStream(balancer);
  expect(busy.name + (await namesOf(3, quick))).toBe("abbb");
  await balancer.order([a, b], { policy: "round_robin" });
  expect(await namesOf(4, quick)).toBe("abab");
  await balancer.order([a, { ...b, weight: 3 }], { policy: "instance_aware_least_load" });
  await namesOf(7, async () => (await openStream(balancer)).name);
  expect((await balancer.report()).backends.map(({ inFlight }) => inFlight)).toEqual([2, 6]);
});

test("a withheld replica drains, a standby one fills in, and one that is left out is cut off", async () => {
  const [[a, openAtA], [b]] = [await streaming("a"), await streaming("b")];
  const standby = { ...b, role: "standby" };
  const balancer = await balancerFor(node, [standby, a]);
  void balancer.watch();
  const draining = await openStream(balancer);
  expect((await balancer.ask()).text).toBe("a");
  const before = balancer.orders;
  const report = await balancer.order([standby, { ...a, role: "withheld" }]);
  expect(report).toMatchObject({ revision: 2, recentRequests: 2, backends: [{}, { inFlight: 1 }] });
  expect(report.concurrency).toBeGreaterThan(0);
  expect((await balancer.balancers.apply(balancer.id, before, NEVER)).report.revision).toBe(2);

  const doomed = await openStream(balancer);
  expect(doomed.name).toBe("b");
  openAtA[0].end("rest");
  expect(await text(draining.reply)).toBe("rest");
  await until(
    () => balancer.reports.at(-1).revision === 2 && balancer.reports.at(-1).backends[1].inFlight === 0,
  );
  await Promise.all([expect(text(doomed.reply)).rejects.toThrow("aborted"), balancer.order([])]);
});

test("requests wait for a replica, up to a time and a number", async () => {
  const balancer = await balancerFor(node, [], { holdSeconds: 0.2 });
  const late = await balancer.ask();
  expect(late).toMatchObject({ status: 503, headers: { "retry-after": "5" } });
  expect(JSON.parse(late.text).error.code).toBe("no_ready_replica");

  await balancer.order([], { holdSeconds: 100 });
  void balancer.watch();
  const held = balancer.ask("/", { method: "POST", body: "x".repeat(5e6) });
  await until(() => balancer.reports.at(-1)?.waiting === 1);
  const others = Array.from({ length: MAX_WAITING - 1 }, () => balancer.open("/").end());
  await until(async () => (await balancer.report()).waiting === MAX_WAITING);
  expect((await balancer.ask()).headers["aloft-error"]).toBe("too_many_waiting");
  for (const outgoing of others) outgoing.destroy();
  await until(async () => (await balancer.report()).waiting === 1);
  await balancer.order([
    await replica(async (request, response) => response.end(`${(await text(request)).length}`)),
  ]);
  expect((await held).text).toBe("5000000");
});

test("asks for its token over TLS, takes a new certificate, and keeps both out of its files", async () => {
  const [first, second] = [certificate(), certificate()];
  const echo = await replica((request, response) => response.end(JSON.stringify(request.headers)));
  const tokenHash = createHash("sha256").update("sesame").digest("hex");
  const balancer = await balancerFor(node, [echo], { tls: first, tokenHash });
  const ask = ({ cert: ca }, authorization) => {
    const headers = authorization && { authorization };
    return answerTo(
      secureRequest({ host: "127.0.0.1", port: balancer.port, ca, headers, agent: false }).end(),
    );
  };
  for (const wrong of [undefined, "Bearer", "Bearer sesam", "Basic sesame", `Bearer ${tokenHash}`]) {
    expect((await ask(first, wrong)).status).toBe(401);
  }
  expect((await balancer.report()).recentRequests).toBe(0);
  const seen = JSON.parse((await ask(first, "bearer sesame")).text);
  expect([seen.authorization, seen["x-forwarded-proto"]]).toEqual([undefined, "https"]);
  await expect(balancer.ask()).rejects.toThrow();

  await expect(balancer.order([], { tls: { ...first, key: second.key } })).rejects.toThrow("cannot be used");
  expect((await ask(first, "Bearer sesame")).status).toBe(200);
  await balancer.order([echo], { tls: second });
  expect((await ask(second, "Bearer sesame")).status).toBe(200);

  const { folder, log } = balancer.files;
  expect(statSync(folder).mode & 0o777).toBe(0o700);
  expect(readdirSync(folder).sort()).toEqual(["balancer.log", "control.sock", "lock", "port"]);
  expect(readFileSync(log, "utf8")).not.toMatch(new RegExp(`sesame|${tokenHash}|PRIVATE|Unexpected`));
});

test("asks every kind of request for its token, and lets a large upload hear the refusal", async () => {
  const tokenHash = createHash("sha256").update("sesame").digest("hex");
  const balancer = await balancerFor(node, [await named("a")], { tokenHash });
  for (const headers of [
    { Connection: "Upgrade", Upgrade: "websocket" },
    { Connection: "Upgrade", Upgrade: "h2c" },
    { Expect: "100-continue" },
  ]) {
    expect((await balancer.ask("/", { headers })).status).toBe(401);
  }
  // As Python's clients do, it sends everything before it reads.
  const client = connect({ port: balancer.port, host: "127.0.0.1", allowHalfOpen: true }).pause();
  client.write(`POST / HTTP/1.1\r\nHost: a\r\nContent-Length: ${30e6}\r\n\r\n`);
  await once(client.end(Buffer.alloc(30e6)), "finish");
  expect(await text(client)).toMatch(/^HTTP\/1.1 401 /);
  expect((await balancer.report()).recentRequests).toBe(0);
});

test("sets a full log aside, and goes on in an empty one", async () => {
  const balancer = await balancerFor(node, []);
  const { log } = balancer.files;
  appendFileSync(log, "x".repeat(MAX_LOG_BYTES));
  await until(() => statSync(log).size === 0);
  expect(readFileSync(`${log}.1`, "utf8")).toContain("has started");
  await balancer.order([await named("a")]);
  await until(() => /^\S+ Replica \d+ is ready.\n$/.test(readFileSync(log, "utf8")));
});

test("says why it refuses a request or cannot have a port, and carries on", async () => {
  const other = await named("a");
  const balancer = await balancerFor(node, [other]);
  const withHeader = (bytes) => balancer.ask("/", { headers: { large: "x".repeat(bytes) } });
  expect((await withHeader(60_000)).text).toBe("a");
  expect(await withHeader(70_000)).toMatchObject({ status: 431, text: expect.stringContaining("64 KB") });
  const raw = (bytes) => {
    const socket = connect(balancer.port, "127.0.0.1");
    socket.write(bytes);
    return text(socket);
  };
  expect(await raw("nonsense\r\n\r\n")).toMatch(/^HTTP\/1.1 400 .*"bad_request"/s);
  const get = "GET / HTTP/1.1\r\nHost: a\r\n";
  expect((await raw(`${get}\r\n${get}Connection: close\r\n\r\n`)).match(/200 OK/g)).toHaveLength(2);

  await expect(balancer.order([], { port: other.port })).rejects.toMatchObject({
    failure: { code: "port_in_use", message: expect.stringContaining(`127.0.0.1:${other.port}`) },
  });
  expect((await balancer.ask()).text).toBe("a");
});

test("one process runs however many start it, comes back at its port, and goes with its folder", async () => {
  const earlier = await balancerFor(node, []);
  const balancer = await balancerFor(node, [await named("a")]);
  await earlier.balancers.stop(earlier.id, NEVER);
  expect(existsSync(earlier.files.folder)).toBe(false);
  await earlier.balancers.stop(earlier.id, NEVER);

  const watching = balancer.watch();
  process.kill(balancer.pid(), "SIGKILL");
  await watching;
  const answers = await Promise.all(
    [1, 2, 3].map(() => balancer.balancers.apply(balancer.id, balancer.orders, NEVER)),
  );
  expect(answers.map(({ port }) => port)).toEqual(Array(3).fill(balancer.port));
  expect(readFileSync(balancer.files.log, "utf8").match(/has started/g)).toHaveLength(2);
  expect((await balancer.ask()).text).toBe("a");

  const pid = balancer.pid();
  removeFolder(balancer.files.folder);
  await until(() => !isRunning(pid));
});

test("gives way to a newer version without losing a request, and stays if that one is broken", async () => {
  const [[a, open], b] = [await streaming("a"), await named("b")];
  const balancer = await balancerFor(node, [a]);
  const oldPid = balancer.pid();
  const stream = await openStream(balancer);
  const folder = scratch();
  const stamp = JSON.parse(readFileSync(join(ROOT, "dist", "build.json"), "utf8"));
  function newer(id, content) {
    writeFileSync(join(folder, `${id}.cjs`), content);
    return new BalancerProcesses(node.home, join(folder, `${id}.cjs`), {
      ...stamp,
      id,
      builtAt: stamp.builtAt + 1,
    });
  }
  writeFileSync(join(folder, "agent.cjs"), "");

  let isLoading = true;
  const agents = [false, false, new Agent({ keepAlive: true }), new Agent({ keepAlive: true })];
  const load = agents.map(async (agent) => {
    const statuses = new Set();
    while (isLoading) statuses.add((await balancer.ask("/", { method: "POST", body: "x", agent })).status);
    if (agent) agent.destroy();
    return [...statuses];
  });
  await balancer.order([a], {}, newer("broken", "process.exit(1)"));
  expect(balancer.pid()).toBe(oldPid);
  const sender = newer("sound", readFileSync(BALANCER, "utf8").replaceAll(stamp.id, "sound"));
  await balancer.order([a, b], {}, sender);
  expect(balancer.pid()).not.toBe(oldPid);
  await balancer.order([{ ...a, role: "withheld" }, b], {}, sender);
  expect((await balancer.ask()).text).toBe("b");
  isLoading = false;
  expect(await Promise.all(load)).toEqual(Array(4).fill([200]));

  await until(async () => (await balancer.report()).backends[0].inFlight === 1);
  expect(isRunning(oldPid)).toBe(true);
  open[0].end("rest");
  expect(await text(stream.reply)).toBe("rest");
  await until(async () => !isRunning(oldPid) && (await balancer.report()).backends[0].inFlight === 0);
});
