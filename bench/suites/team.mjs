// 100 users read the status over TCP, with the default limits, for as long as managed jobs are launching.
import assert from "node:assert/strict";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { installation } from "../support/installation.mjs";
import { allDone } from "../support/jobs.mjs";

export const needs = ["linux"];

const CLIENTS = 100;
const CLUSTERS = 5;
const JOBS_AT_ONCE = 4;
const JOBS = 1000;
const SECONDS = 20;

/** One connection, kept open, as the SDK's is. */
function client(port, token) {
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return async (method, path, body) => {
    const response = await new Promise((resolve, reject) => {
      const options = { host: "127.0.0.1", port, agent, method, path, headers };
      request(options, resolve).on("error", reject).end(JSON.stringify(body));
    });
    const reply = await text(response);
    assert.equal(response.statusCode, 200, reply);
    return JSON.parse(reply);
  };
}

export async function* measure() {
  const user = installation();
  const { listener } = await user.json(["api", "start", "--deploy", "--host", "127.0.0.1", "--port", "0"]);
  const admin = client(listener.port, (await user.json(["tokens", "create"])).token);
  const readers = [];
  for (let index = 0; index < CLIENTS; index++) {
    const { name } = await admin("POST", "/api/users", { name: `user${index}` });
    readers.push(client(listener.port, (await admin("POST", "/api/tokens", { user: name })).token));
  }
  for (let index = 0; index < CLUSTERS; index++) await user.launchLocal(`dev${index}`);
  const array = ["--num-jobs", String(JOBS), "--max-parallel", String(JOBS_AT_ONCE)];
  await user.aloft(["jobs", "launch", "-y", "--infra", "local", ...array, "true"]);
  const succeeded = async () =>
    (await admin("GET", "/api/jobs?all_users=true&limit=1")).counts.SUCCEEDED ?? 0;

  const before = await succeeded();
  const times = [];
  const startedAt = performance.now();
  async function readOn(read) {
    while (performance.now() - startedAt < SECONDS * 1000) {
      const askedAt = performance.now();
      assert.equal((await read("GET", "/api/clusters?all_users=true")).clusters.length, CLUSTERS);
      times.push(performance.now() - askedAt);
    }
  }
  await Promise.all(readers.map(readOn));
  const seconds = (performance.now() - startedAt) / 1000;
  const after = await succeeded();
  assert.ok(after > before && after < JOBS, `${before} jobs had run before the reads, and ${after} after.`);
  await user.aloft(["jobs", "cancel", "--all", "--yes"]);
  assert.ok((await allDone(user)).every(({ status }) => ["SUCCEEDED", "CANCELLED"].includes(status)));

  const slow = times.sort((a, b) => a - b)[Math.floor(times.length * 0.99)];
  yield {
    name: `1,000 status reads by ${CLIENTS} clients`,
    value: (1000 * seconds) / times.length,
    unit: "s",
    limit: 1,
    detail: `${Math.round(times.length / seconds)} a second, with no errors; 99% within ${Math.round(slow)} ms; ${after - before} jobs ran meanwhile`,
  };
}
