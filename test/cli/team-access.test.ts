// Tokens, roles, limits and the audit log, against a deployed server.
import { once } from "node:events";
import { lstatSync, readdirSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BUILD_HEADER, SSH_AGENT_HEADER } from "../../src/protocol/api.ts";
import { installation } from "../support/installation.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";

/** Sends the path as it is spelled, which `fetch` would not. The body is never ended. */
async function begin(url, method, path, headers = {}, firstBytes = undefined) {
  const outgoing = request(url, { method, path, headers, agent: false }).on("error", () => {});
  if (firstBytes) outgoing.write(firstBytes);
  else outgoing.flushHeaders();
  const [response] = await once(outgoing, "response");
  return response.on("error", () => {}).resume();
}

const bearer = (token) => ({ authorization: `Bearer ${token}` });

function filesUnder(folder) {
  const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, String(name)));
  return paths.filter((path) => lstatSync(path).isFile());
}

test("nothing but health is answered without a token, however it is asked", async () => {
  const { url, call, ok, adminToken, server } = await team();
  const paths = ["/api/clusters", "/api/nothing", "/api", "/api/", "//api/clusters", "/%61pi/clusters"];
  paths.push(
    "/API/clusters",
    "/api/health/",
    "/api\\users",
    "/api/health/../users",
    "/dashboard/../api/users",
  );
  paths.push("/dashboard/%2e%2e/api/users", `${url}/api/users`, `/api/users?token=${adminToken}`);
  for (const path of paths) {
    for (const method of ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE"])
      expect((await begin(url, method, path)).statusCode, `${method} ${path}`).toBe(401);
  }
  const [connected] = await once(request(url, { method: "CONNECT", path: "/api/users" }).end(), "connect");
  expect(connected.statusCode).toBe(401);
  const attempts = [
    { connection: "upgrade", upgrade: "websocket" },
    { cookie: `token=${adminToken}` },
    { authorization: `Basic ${adminToken}` },
    bearer(`${adminToken}x`),
  ];
  for (const headers of attempts) {
    const response = await begin(url, "GET", "/api/clusters/c/nodes/0/ssh", headers);
    expect([response.statusCode, response.headers["www-authenticate"]]).toEqual([401, "Bearer"]);
  }
  expect((await call(null, "POST", "/api/users", {})).body.error).toMatchObject({
    class: "auth",
    code: "unauthenticated",
  });
  expect((await call(null, "GET", "/api/health")).status).toBe(200);
  expect((await call(adminToken, "GET", "/api/nothing")).status).toBe(404);

  // A body that never comes neither delays the refusal nor holds the connection.
  const slow = connect(Number(new URL(url).port), "127.0.0.1");
  slow.write("GET /api/clusters HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\n");
  expect(String((await once(slow, "data"))[0])).toContain(" 401 ");
  await once(slow, "close");

  // On the socket the first would stop the server, and the second would fail.
  const { pid } = await ok(adminToken, "GET", "/api/info");
  const newer = JSON.stringify({ version: "999.0.0", id: "newer", builtAt: Date.now() });
  const headers = { ...bearer(adminToken), [BUILD_HEADER]: newer, [SSH_AGENT_HEADER]: "%" };
  expect((await begin(url, "GET", "/api/info", headers)).statusCode).toBe(200);
  expect((await server.json(["api", "start"])).server.pid).toBe(pid);
});

test("users manage their own tokens and admins everyone's, and no token is kept or shown again", async () => {
  const { call, ok, user, adminToken, server, laptop } = await team();
  const [ana, vic] = [await user("ana"), await user("vic", "viewer")];
  const statusOf = async (token, path, body = {}) => (await call(token, "POST", `/api${path}`, body)).status;

  for (const path of ["/users", "/users/ana", "/users/vic/remove"])
    expect(await statusOf(ana.token, path)).toBe(403);
  expect(await statusOf(ana.token, "/tokens", { user: "vic" })).toBe(403);
  expect(await statusOf(ana.token, `/tokens/${vic.tokenId}/revoke`)).toBe(404);
  expect((await call(ana.token, "GET", "/api/tokens?user=vic")).status).toBe(403);
  expect((await call(ana.token, "GET", "/api/audit")).status).toBe(403);
  const [first, ...others] = await ok(ana.token, "GET", "/api/tokens");
  expect([first.id, first.expires_at - first.created_at, others]).toEqual([
    ana.tokenId,
    expect.closeTo(90 * 86_400, 0),
    [],
  ]);

  expect(await statusOf(ana.token, "/tokens", { expires_in_seconds: 91 * 86_400 })).toBe(403);
  const second = await laptop(ana.token).json(["tokens", "create", "--label", "ci"]);
  expect(second).toMatchObject({ user_name: "ana", label: "ci", expires_at: first.expires_at });
  await ok(ana.token, "POST", `/api/tokens/${second.id}/revoke`);
  expect((await call(second.token, "GET", "/api/users")).status).toBe(401);

  for (const name of ["", "Ana", "a b", "a;b", "-a", "a-", "a.b", "é", "a\n", "a".repeat(33)])
    expect(await statusOf(adminToken, "/users", { name }), name).toBe(400);
  expect(await statusOf(adminToken, "/users", { name: "ana" })).toBe(409);
  expect(await statusOf(adminToken, "/users/ana", { monthly_budget: -1 })).toBe(400);
  const owner = (await ok(adminToken, "GET", "/api/users")).find((row) => row.is_owner);
  expect(await statusOf(adminToken, `/users/${owner.name}`, { role: "user" })).toBe(409);
  expect(await statusOf(adminToken, `/users/${owner.name}/remove`)).toBe(409);
  await server.ok(["users", "set", "ana", "--budget", "250"]);
  expect((await server.run(["tokens", "create", "--expires", "30"])).stderr).toContain("such as 12h");
  await ok(vic.token, "POST", "/api/logout");
  await call(adminToken, "POST", `/api/tokens/${ana.token}/revoke`);

  await server.killServer();
  expect((await server.ok(["users", "list"])).stdout).toMatch(/^ana +u-\w+ +user +\$250/m);
  expect((await call(ana.token, "GET", "/api/users")).status).toBe(200);
  for (const token of [second.token, vic.token])
    expect((await call(token, "GET", "/api/users")).status).toBe(401);
  const kept = filesUnder(server.home).map((path) => readFileSync(path, "latin1"));
  kept.push((await server.ok(["tokens", "list"])).stdout);
  expect(kept.join()).toContain(ana.tokenId);
  for (const token of [adminToken, ana.token, second.token]) expect(kept.join().includes(token)).toBe(false);
});

test("a stream ends with the right to it, and the audit log tells who did what", async () => {
  const { url, call, ok, user, adminToken, server } = await team(installation(), {
    settings: "limits: {open_requests: 3}",
  });
  await server.ok([
    "launch",
    "-ydc",
    "c",
    "--infra",
    "local",
    "--secret",
    "KEY=planted",
    "echo hi; sleep 600",
  ]);
  const follow = (token) => begin(url, "GET", "/api/clusters/c/jobs/1/log?follow=true", bearer(token));
  const [ana, bob, cy, dee] = [await user("ana"), await user("bob"), await user("cy"), await user("dee")];
  const kept = await follow(dee.token);

  const endings = [
    [ana.token, `/api/tokens/${ana.tokenId}/revoke`, {}],
    [bob.token, "/api/users/bob", { role: "viewer" }],
    [cy.token, "/api/users/cy/remove", {}],
  ];
  for (const [token, path, body] of endings) {
    const stream = await follow(token);
    expect([stream.statusCode, stream.destroyed]).toEqual([200, false]);
    await ok(adminToken, "POST", path, body);
    await until(() => stream.destroyed);
  }
  const brief = await ok(adminToken, "POST", "/api/tokens", { user: "bob", expires_in_seconds: 2 });
  const expiring = await follow(brief.token);
  await until(() => expiring.destroyed);
  expect((await call(brief.token, "GET", "/api/users")).body.error.message).toContain("expired");
  await ok(adminToken, "POST", "/api/users/dee", { role: "admin" });
  expect(kept.destroyed).toBe(false);

  await Promise.all([follow(dee.token), follow(dee.token)]);
  expect((await call(dee.token, "GET", "/api/users")).status).toBe(429);
  kept.destroy();
  await until(async () => (await call(dee.token, "GET", "/api/users")).status === 200);

  expect((await user("cy")).id).not.toBe(cy.id);
  expect((await call(cy.token, "GET", "/api/users")).status).toBe(401);
  await call(bob.token, "POST", "/api/clusters/c/down", {});
  const entries = await server.json(["audit", "--since", "1h", "--limit", "1000"]);
  const expected = [
    { address: "socket", path: "/api/clusters/c/launch", outcome: "ok", token_id: null },
    { address: "127.0.0.1", operation: "updateUser", subject: expect.objectContaining({ role: "viewer" }) },
    {
      user_name: "bob",
      token_id: bob.tokenId,
      path: "/api/clusters/c/down",
      status: 403,
      outcome: "forbidden",
    },
    { user_name: null, path: "/api/users", outcome: "unauthenticated" },
  ];
  for (const entry of expected) expect(entries).toContainEqual(expect.objectContaining(entry));
  expect(JSON.stringify(entries)).not.toMatch(/planted|aloft_|preview|listUsers/);
  expect((await server.ok(["audit", "--user", "bob"])).stdout).toMatch(
    /^TIME.*\n.* bob +127\.0\.0\.1 +\w+ +forbidden +clusters\/c\/down\n$/,
  );
  expect(await ok(adminToken, "GET", `/api/audit?until=${entries.at(-1).time - 1}`)).toEqual([]);
  expect(await ok(adminToken, "GET", "/api/audit?limit=1")).toEqual([entries[0]]);
  expect((await call(adminToken, "GET", "/api/audit?since=soon")).status).toBe(400);
  for (const path of ["/api/audit?usr=bob", "/api/users?name=bob"]) {
    expect((await call(adminToken, "GET", path)).body.error.detail, path).toContain("Unrecognized key");
  }
});

test("too much and too fast are refused, and one caller's excess shuts out no other", async () => {
  const { url, call, ok, user, adminToken } = await team(installation(), {
    settings: "limits: {requests_per_second: 1, body_mb: 0.25}\ntrusted_proxies: [127.0.0.0/8]",
  });
  const ana = await user("ana");
  const large = await call(ana.token, "POST", "/api/tokens", { label: "x".repeat(300_000) });
  expect([large.status, large.body.error.message]).toEqual([413, expect.stringContaining("0.25 MB")]);
  const chunked = await begin(url, "POST", "/api/tokens", bearer(ana.token), Buffer.alloc(300_000));
  expect(chunked.statusCode).toBe(413);

  const refused = await until(async () => {
    const reply = await call(ana.token, "GET", "/api/users");
    return reply.status !== 200 && reply;
  });
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([429, "1"]);

  const from = (hops, token) =>
    fetch(`${url}/api/users`, { headers: { ...bearer(token), "x-forwarded-for": hops } });
  const statusFrom = async (hops, token) => {
    const response = await from(hops, token);
    await response.text();
    return response.status;
  };
  await until(async () => (await statusFrom("192.0.2.9, 192.0.2.1", "aloft_wrong")) === 429, 60_000, 0);
  expect(await statusFrom("192.0.2.1", adminToken)).toBe(200);
  expect(await statusFrom("192.0.2.2", "aloft_wrong")).toBe(401);
  const entries = await ok(adminToken, "GET", "/api/audit?limit=1000");
  expect(entries.filter((entry) => entry.address === "192.0.2.1").length).toBeOneOf([20, 21]);
});
