// The client against servers that misbehave as networks and proxies do.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Client } from "../../../src/client/client.ts";
import { findLogin, saveLogin } from "../../../src/client/login.ts";
import { explainNetworkError } from "../../../src/client/remote-failures.ts";
import { writeCertificate } from "../../support/certificate.ts";
import { scratch } from "../../support/scratch.ts";
import { listening, wire } from "../../support/wire.ts";

const INFO = { status: "healthy" };
const json =
  (status, body, headers = {}) =>
  (_request, response) =>
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
const page = (status, title) => (_request, response) =>
  response.writeHead(status, { "content-type": "text/html" }).end(`<html><title>${title}</title></html>`);
const refusal = (status, failure, headers = {}) =>
  json(status, { error: { message: "No.", ...failure } }, headers);
const hangUp = (request) => request.socket.destroy();
const failureOf = (call) =>
  call.then(
    () => "no failure",
    (error) => error.failure ?? error,
  );

function clientOf(endpoint, { ca = undefined, ...options } = {}) {
  const startServer = () => Promise.reject(new Error("A local server was asked for."));
  return new Client({ home: scratch(), login: { endpoint, token: "aloft_t", ca }, startServer, ...options });
}

/** Gives each answer in turn, and the last one from then on. */
async function scripted(...answers) {
  const seen = [];
  const server = createServer((request, response) => {
    seen.push({ url: request.url, headers: request.headers, at: performance.now() });
    answers[Math.min(seen.length, answers.length) - 1](request, response);
  });
  const port = await listening(server);
  return { seen, port, url: `http://127.0.0.1:${port}` };
}

test("sends the token below the base path, and nothing that is meant for a home's own server", async () => {
  vi.stubEnv("SSH_AUTH_SOCK", "/tmp/agent");
  onTestFinished(() => void vi.unstubAllEnvs());
  const { url, seen } = await scripted(json(200, INFO));
  expect(await clientOf(`${url}/base`).info()).toEqual(INFO);
  expect(seen[0].url).toBe("/base/api/info");
  expect(seen[0].headers.authorization).toBe("Bearer aloft_t");
  expect(Object.keys(seen[0].headers).filter((name) => name.startsWith("aloft"))).toEqual([
    "aloft-api-version",
  ]);
});

test("waits out a proxy's 502, a takeover, a dropped connection and a rate limit", async () => {
  const { url, seen } = await scripted(
    page(502, "Bad Gateway"),
    refusal(503, { class: "transient" }),
    hangUp,
    refusal(429, { class: "transient", code: "rate_limited" }, { "retry-after": "1" }),
    json(200, INFO),
  );
  expect(await clientOf(url).info()).toEqual(INFO);
  expect(seen).toHaveLength(5);
  expect(seen[4].at - seen[3].at).toBeGreaterThan(990);
});

test.each([
  ["a provider's failure", refusal(502, { class: "quota" }), { class: "quota" }],
  [
    "an expired token",
    refusal(401, { class: "auth", message: "It expired." }),
    { message: "It expired.", next: expect.stringContaining("aloft api login") },
  ],
  ["a sign-in page", page(200, "Sign \x1b in"), { code: "not_aloft", detail: "status 200: Sign in" }],
  ["another site", page(404, "Not Found"), { code: "not_aloft", detail: "status 404: Not Found" }],
  ["plain text", (_request, response) => response.end("hello"), { code: "not_aloft" }],
  [
    "a proxy's limit",
    page(413, "Too Large"),
    { message: expect.stringContaining("too large for the proxy") },
  ],
  [
    "a newer API",
    json(200, INFO, { "aloft-api-version": "99" }),
    { code: "api_version", next: "Upgrade Aloft on this machine." },
  ],
])("says what is wrong with %s, and does not ask again", async (_what, answer, expected) => {
  const { url, seen } = await scripted(answer);
  expect(await failureOf(clientOf(url).info())).toMatchObject(expected);
  expect(seen).toHaveLength(1);
});

test("follows no redirect, for a call or a tunnel", async () => {
  const other = await scripted(json(200, INFO));
  const { url } = await scripted(json(307, {}, { location: `${other.url}/api/info` }));
  const redirected = { code: "redirected", message: expect.stringContaining(other.url) };
  expect(await failureOf(clientOf(url).info())).toMatchObject(redirected);
  expect(await failureOf(clientOf(url).sshTunnel("c", 0))).toMatchObject(redirected);
  expect(other.seen).toEqual([]);
});

test("gives up on a server that stays away, and never turns to a local one", async () => {
  const { url } = await scripted(page(502, "502 Bad Gateway"));
  const lost = await failureOf(clientOf(url, { patienceMs: 200 }).info());
  expect(lost).toMatchObject({ code: "no_server", detail: "status 502: 502 Bad Gateway" });

  const closed = createServer();
  const port = await listening(closed);
  await once(closed.close(), "close");
  const refused = await failureOf(clientOf(`http://127.0.0.1:${port}`, { patienceMs: 200 }).info());
  expect(refused).toMatchObject({
    code: "no_server",
    message: expect.stringContaining("refuses connections"),
  });
  expect(explainNetworkError("https://a.test", { code: "ENOTFOUND" }).message).toContain(
    "cannot be looked up",
  );
});

test("a signal ends the waiting with its own reason", async () => {
  const stop = new AbortController();
  const { url } = await scripted((request, response) => {
    response.once("finish", () => stop.abort(new Error("enough")));
    refusal(429, { class: "transient" }, { "retry-after": "60" })(request, response);
  });
  await expect(new Client(clientOf(url).connection.until(stop.signal)).info()).rejects.toThrow("enough");
});

test("what is not safe to repeat is sent again only if the server turned it away", async () => {
  const { url, seen } = await scripted(refusal(429, { class: "transient" }), hangUp, json(200, {}));
  expect(await failureOf(clientOf(url).accounts.createToken())).toMatchObject({ class: "unknown_outcome" });
  expect(seen).toHaveLength(2);

  const byStandby = (code) => refusal(503, { class: "transient", code });
  const standby = await scripted(byStandby("no_active_server"), byStandby("answer_lost"), json(200, {}));
  const cut = await failureOf(clientOf(standby.url).accounts.createToken());
  expect([cut.class, standby.seen.length]).toEqual(["unknown_outcome", 2]);
});

test("verifies certificates, directly and through HTTPS_PROXY", async () => {
  const folder = scratch();
  const ca = writeCertificate(folder);
  const answer = vi.fn(json(200, INFO));
  const port = await listening(
    createTlsServer({ cert: ca, key: readFileSync(join(folder, "key.pem")) }, answer),
  );
  const untrusted = await failureOf(clientOf(`https://127.0.0.1:${port}`).info());
  expect(untrusted).toMatchObject({ code: "bad_certificate", next: expect.stringContaining("--ca-file") });

  const asked = [];
  const proxy = createServer().on("connect", (request, near) => {
    asked.push([request.url, request.headers.authorization]);
    near.write("HTTP/1.1 200 OK\r\n\r\n");
    near
      .on("error", () => {})
      .pipe(connect(port, "127.0.0.1").on("error", () => {}))
      .pipe(near);
  });
  vi.stubEnv("HTTPS_PROXY", `http://127.0.0.1:${await listening(proxy)}`);
  vi.stubEnv("NO_PROXY", "other.test");
  onTestFinished(() => void vi.unstubAllEnvs());
  const misnamed = await failureOf(clientOf("https://aloft.test", { ca }).info());
  expect(misnamed).toMatchObject({ code: "bad_certificate", next: expect.stringContaining("by a name") });
  expect(asked).toEqual([["aloft.test:443", undefined]]);
  expect(answer).not.toHaveBeenCalled();

  expect(await clientOf(`https://127.0.0.1:${port}`, { ca }).info()).toEqual(INFO);
  const plain = await scripted(json(200, INFO));
  expect((await failureOf(clientOf(`https://127.0.0.1:${plain.port}`).info())).message).toContain(
    "does not speak TLS",
  );
});

test("a log comes exactly once across a cut, a dead link, a proxy's timeout and an early end", async () => {
  const text = "abcdef";
  const offsets = [];
  const { port } = await scripted((request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://server");
    const state = { job: { job_id: 1 }, start: 0, size: text.length, complete: true };
    if (!pathname.endsWith("/log")) return json(200, state)(request, response);
    const offset = Number(searchParams.get("offset"));
    const count = offsets.push(offset);
    if (count === 3) return page(504, "Gateway Time-out")(request, response);
    if (count === 4) return;
    if (count === 5) return response.end(text[offset]);
    return count === 6 ? response.end(text.slice(offset)) : response.write(text[offset]);
  });
  const network = await wire(port);
  const mishaps = [network.cut, network.deaden];
  let read = "";
  for await (const chunk of clientOf(`http://127.0.0.1:${network.port}`, { silenceMs: 400 }).logs("c", 1)) {
    read += chunk;
    mishaps.shift()?.();
  }
  expect(read).toBe(text);
  expect(offsets.slice(0, 6)).toEqual([0, 1, 2, 2, 2, 3]);
});

test("a token goes only to the endpoint that it was saved or set for", () => {
  const home = scratch();
  const [a, b] = ["https://a.test/team", "https://b.test"];
  expect(findLogin(home, {}, {})).toBeUndefined();
  expect(() => findLogin(home, {}, { ALOFT_TOKEN: "t" })).toThrow("no server to use it with");

  saveLogin(home, { endpoint: a, token: "saved", ca: "pem" });
  const saved = { endpoint: a, token: "saved", ca: "pem" };
  expect(findLogin(home, {}, {})).toEqual(saved);
  expect(findLogin(home, {}, { ALOFT_ENDPOINT: "HTTPS://A.test:443/team/" })).toEqual(saved);
  for (const endpoint of [b, "http://a.test/team", "https://a.test", "https://a.test:8443/team"]) {
    expect(findLogin(home, {}, { ALOFT_ENDPOINT: endpoint })).toEqual({ endpoint });
  }
  expect(findLogin(home, { endpoint: a }, { ALOFT_ENDPOINT: b, ALOFT_TOKEN: "for-b" })).toEqual(saved);
  expect(findLogin(home, {}, { ALOFT_TOKEN: "set\n" }).token).toBe("set");
  expect(findLogin(home, {}, { ALOFT_ENDPOINT: "local", ALOFT_TOKEN: "t" })).toBeUndefined();
  for (const endpoint of ["", "a.test", "ftp://a.test", "https://me:pw@a.test", "https://a.test?token=t"]) {
    expect(() => findLogin(home, { endpoint }, {})).toThrow(/URL/);
  }
  expect(() => findLogin(home, { token: "a\r\nb" }, {})).toThrow("no token has");
});
