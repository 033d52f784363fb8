// What becomes of a user's cluster and tunnels when the user goes.
import { once } from "node:events";
import { request } from "node:http";
import { expect, test } from "vitest";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import { host, labUser } from "./bed.ts";

test("removing a user names what they own and cuts their tunnel, and a namesake inherits nothing", async () => {
  const { url, call, ok, user, laptop, adminToken, server } = await team(labUser([await host()]));
  const ana = await user("ana");
  await laptop(ana.token).ok(["launch", "-y", "--infra", "ssh/lab", "-c", "c", "true"]);
  const path = "/api/clusters/c/nodes/0/ssh";
  const headers = { authorization: `Bearer ${ana.token}`, connection: "upgrade", upgrade: "aloft-tunnel" };
  const outgoing = request(url + path, { headers }).end();
  const [response, tunnel] = await Promise.race([once(outgoing, "upgrade"), once(outgoing, "response")]);
  expect(response.statusCode).toBe(101);
  tunnel.on("error", () => {}).resume();
  const opened = { user_name: "ana", path, status: 101, outcome: "ok" };
  await expect.poll(() => ok(adminToken, "GET", "/api/audit?limit=1")).toMatchObject([opened]);

  expect((await server.run(["users", "remove", "-y", "ana"])).stderr).toContain("ana still owns cluster c.");
  expect(tunnel.destroyed).toBe(false);
  expect((await server.json(["users", "remove", "-y", "--force", "ana"])).left_behind).toEqual(["cluster c"]);
  await until(() => tunnel.destroyed);

  const namesake = await user("ana");
  const down = await call(namesake.token, "POST", "/api/clusters/c/down", { request_id: "namesake" });
  expect(down.status).toBe(403);
  await laptop(adminToken).ok(["down", "-y", "c"]);
});

// Here, because a bed's network has no route out.
test("--deploy listens on every address, and warns of plain HTTP", async () => {
  const started = await labUser([]).ok(["api", "start", "--deploy", "--port", "0", "-o", "json"]);
  expect(JSON.parse(started.stdout).listener.host).toBe("0.0.0.0");
  expect(started.stderr).toContain("plain HTTP");
});
