// Starting a server that listens on TCP, and keeping it so.
import { once } from "node:events";
import { existsSync } from "node:fs";
import { get as getPlainly } from "node:http";
import { get } from "node:https";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { BUILD_HEADER } from "../../src/protocol/api.ts";
import { readDeployment } from "../../src/protocol/deployment.ts";
import { writeCertificate } from "../support/certificate.ts";
import { installation } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";

async function occupy(port = 0) {
  const occupant = createServer((socket) => socket.destroy()).listen(port, "127.0.0.1");
  onTestFinished(() => void occupant.close());
  await once(occupant, "listening");
  return occupant;
}

const isHealthy = (url) =>
  fetch(`${url}/api/health`).then(
    (response) => response.ok,
    () => false,
  );

test("a server stays on its port until `api stop`, and a port in use leaves it its socket", async () => {
  const user = installation();
  const occupant = await occupy();
  const { port } = occupant.address();
  const url = `http://127.0.0.1:${port}`;
  const start = ["api", "start", "--port", String(port)];
  for (const flags of [["--foreground"], []]) {
    const refused = await user.run([...start, ...flags]);
    expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("is in use")]);
    expect(existsSync(homeLayout(user.home).deployment)).toBe(false);
  }
  expect((await user.json(["api", "start"])).listener).toBeNull();

  occupant.close();
  const started = await user.ok(start);
  expect(started.stdout).toContain(`at ${url}.`);
  expect(started.stderr).toContain("aloft tokens create");
  expect(started.stderr).not.toContain("plain HTTP");
  expect((await user.ok(start)).stdout).toContain("already running");
  expect((await user.run(["api", "start", "--port", "1"])).stderr).toContain("already listens");

  await user.killServer();
  const intruder = await occupy(port);
  await user.ok(["status"]);
  expect((await user.run(["api", "start"])).stderr).toContain("is in use");
  intruder.close();
  await until(() => isHealthy(url));

  const stopped = await user.ok(["api", "stop"], { env: { ALOFT_ENDPOINT: url } });
  expect(stopped.stderr).toContain(`\`aloft ${start.join(" ")}\` opens that again`);
  expect(stopped.stderr).toContain("this machine's own server");
  await user.ok(["status"]);
  expect(await isHealthy(url)).toBe(false);
});

test("in the foreground it serves TLS as server.yaml says, and picks up a renewed certificate", async () => {
  const user = installation();
  const tls = "tls: {cert_file: cert.pem, key_file: key.pem}";
  writeFiles(user.home, { "server.yaml": `host: 127.0.0.1\nport: 0\n${tls}` });
  const start = ["api", "start", "--deploy", "--foreground"];
  expect((await user.run(start)).stderr).toContain("cannot be used for TLS");

  const first = writeCertificate(user.home);
  const server = user.start(start);
  const url = await until(() => readDeployment(user.home)?.bound?.url);
  const statusTrusting = (ca) =>
    new Promise((resolve) => {
      const outgoing = get(`${url}/api/users`, { ca, agent: false });
      outgoing.on("response", (response) => resolve(response.resume().statusCode));
      outgoing.on("error", () => resolve(undefined));
    });
  expect(await statusTrusting(first)).toBe(401);

  writeFiles(user.home, { "key.pem": "half written" });
  await until(() => server.stderr.includes("Keeping the present certificate"));
  expect(await statusTrusting(first)).toBe(401);
  const renewed = writeCertificate(user.home);
  await until(() => statusTrusting(renewed));
  expect(await statusTrusting(first)).toBeUndefined();

  const newer = JSON.stringify({ version: "999.0.0", id: "newer", builtAt: Date.now() });
  const call = { socketPath: homeLayout(user.home).socket, path: "/api/info", agent: false };
  const [reply] = await once(getPlainly({ ...call, headers: { [BUILD_HEADER]: newer } }), "response");
  expect(reply.resume().statusCode, "It makes way for no newer client").toBe(200);

  server.child.kill("SIGTERM");
  expect((await server.ended).code).toBe(0);
});
