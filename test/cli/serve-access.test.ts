import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { writeCertificate } from "../support/certificate.ts";
import { serviceUser } from "../support/services.ts";
import { until } from "../support/until.ts";

const TOKEN = "a-token-of-some-length";

test("TLS and a token guard the endpoint, the key stays here, and an update that drops them says so", async () => {
  const web = serviceUser();
  const ca = writeCertificate(join(web.project, "app"));
  const tls = { keyfile: "app/key.pem", certfile: "app/cert.pem" };
  await web.up({ tls, load_balancer: { token_secret: "KEY" } }, "--secret", `KEY=${TOKEN}`);
  async function ask(token) {
    const headers = { authorization: `Bearer ${token}` };
    const [response] = await once(get(web.endpoint, { ca, headers }), "response");
    return { status: response.statusCode, ...JSON.parse(await text(response)) };
  }
  expect((await ask("wrong")).status).toBe(401);
  const { status, home } = await ask(TOKEN);
  expect(status).toBe(200);
  expect(readdirSync(join(home, "sky_workdir")).sort()).toEqual(["cert.pem", "replica.mjs"]);

  const [, keyLine] = readFileSync(join(web.project, tls.keyfile), "utf8").split("\n");
  const info = await web.info();
  const replies = JSON.stringify([
    info,
    await web.timeline(),
    await web.json(["status", "-v", info.replica_info[0].name]),
    await web.json(["api", "status", "-a", "-v"]),
    (await web.ok(["serve", "logs", "web", "--load-balancer", "--no-follow"])).stdout,
  ]);
  for (const secret of [TOKEN, keyLine]) expect(replies).not.toContain(secret);

  const { stderr } = await web.run(["serve", "update", "web", web.write({})], { input: "n\n" });
  expect(stderr).toMatch(/stops asking for a token.*from https to http.*Proceed\?/s);
  expect((await ask("wrong")).status).toBe(401);

  const open = web.write({ load_balancer: { host: "0.0.0.0" } });
  const declined = await web.run(["serve", "up", open], { input: "n\n" });
  expect(declined.stderr).toMatch(/Anyone who can reach 0\.0\.0\.0 .*Proceed\?/s);
});

test("an `up` that is interrupted names its service and leaves no copy, and `down` says what it spares", async () => {
  const web = serviceUser();
  const weights = join(web.project, "app/weights");
  writeFileSync(weights, "");
  truncateSync(weights, 2 ** 33);
  const snapshots = join(web.home, "services/snapshots");
  const command = web.start(["serve", "up", "-y", web.write({})]);
  await until(() => existsSync(snapshots) && readdirSync(snapshots).length > 0);
  command.child.kill("SIGINT");
  expect((await command.ended).stderr).toContain("aloft serve status sky-service-");
  expect(command.child.signalCode).toBe("SIGINT");
  await until(() => readdirSync(snapshots).length === 0);
  expect(await web.json(["serve", "status"])).toEqual([]);

  truncateSync(weights);
  await web.up({ replicas: 0 });
  for (const target of ["web", "--all"])
    expect((await web.ok(["down", "-y", target])).stderr).toContain("leaves services running: web.");
});
