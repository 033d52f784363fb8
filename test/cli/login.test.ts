import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { quoteAll } from "../../src/base/shell.ts";
import { Client } from "../../src/client/client.ts";
import { CLI, installation } from "../support/installation.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";

/** Types `text` on a terminal once the command asks for a token, and gives all that the terminal showed. */
async function typeToken(user, args, text) {
  const command = [process.execPath, CLI, ...args];
  const words =
    process.platform === "darwin"
      ? ["-q", "/dev/null", ...command]
      : ["-qec", quoteAll(command), "/dev/null"];
  const terminal = spawn("script", words, { env: user.env, cwd: user.project });
  onTestFinished(() => void terminal.kill());
  let shown = "";
  terminal.stdout.on("data", (chunk) => {
    shown += chunk;
  });
  await until(() => shown.includes("Token:"));
  terminal.stdin.write(`${text}\r`);
  await once(terminal, "close");
  return shown;
}

test("a login is checked, kept private, used from then on, and forgotten", async () => {
  const { url, user: addUser, call, server, adminToken } = await team();
  const ann = await addUser("ann");
  const laptop = installation();
  onTestFinished(() => void Object.assign(laptop.env, { ALOFT_ENDPOINT: "local" }));
  const file = join(laptop.home, "login.json");
  const LOGIN = ["api", "login", "-e", url];
  await laptop.ok(["launch", "-y", "-d", "--infra", "local", "-c", "mine", "true"]);

  const wrong = await laptop.run([...LOGIN, "-o", "json"], { input: "aloft_wrong\n" });
  expect(JSON.parse(wrong.stdout).error.code).toBe("unauthenticated");
  expect((await laptop.run([...LOGIN, "-t", "sky_abc"])).stderr).toContain("SkyPilot's");
  // With no token to send, this contacts nobody.
  const inTheClear = await laptop.run(["api", "login", "-e", "http://aloft.test"]);
  expect(inTheClear.stderr).toMatch(/is plain HTTP[\s\S]*ALOFT_TOKEN/);
  expect(existsSync(file)).toBe(false);

  const shown = await typeToken(laptop, [...LOGIN, "--relogin", "--no-browser"], ann.token);
  expect(shown).toContain(`Logged in to ${url} as ann (user).`);
  expect(shown).toContain("still has 1 cluster");
  expect(shown).not.toContain(ann.token);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(await laptop.json(["api", "info"])).toMatchObject({
    server: { url, pid: null },
    user: { name: "ann" },
    role: "user",
  });
  expect(await laptop.json(["status"])).toEqual([]);
  expect(await laptop.json(["status"], { env: { ALOFT_ENDPOINT: "local" } })).toMatchObject([
    { name: "mine" },
  ]);
  // The aliases of the home's own clusters still lead to them.
  await promisify(execFile)("ssh", ["-F", join(laptop.home, "ssh/config"), "mine", "true"], {
    env: laptop.env,
  });

  // Not even an admin gets into the server's own machine, and a plain request is told what it lacks.
  await server.ok(["launch", "-y", "-d", "--infra", "local", "-c", "own", "true"]);
  const admin = new Client({ home: laptop.home, login: { endpoint: url, token: adminToken } });
  await expect(admin.sshTunnel("own", 0)).rejects.toMatchObject({ failure: { code: "forbidden" } });
  const nobody = new Client({ home: laptop.home, login: { endpoint: url } });
  await expect(nobody.portTunnel("own", 22)).rejects.toMatchObject({ failure: { code: "unauthenticated" } });
  const headers = { authorization: `Bearer ${ann.token}`, "aloft-api-version": "0" };
  expect((await (await fetch(`${url}/api/info`, { headers })).json()).error.code).toBe("api_version");

  expect(await laptop.json(["api", "logout", "--revoke"])).toEqual({ logged_out: true, url, revoked: true });
  expect((await call(ann.token, "GET", "/api/info")).status).toBe(401);
  const stale = { env: { ALOFT_ENDPOINT: url, ALOFT_TOKEN: ann.token } };
  expect((await laptop.json(["api", "info"], stale)).server.status).toBe("needs_auth");

  writeFileSync(file, `{"token": "${ann.token}`);
  const damaged = await laptop.run(["status"]);
  expect(damaged.stderr).toContain("is damaged");
  expect(damaged.stderr).not.toContain(ann.token);
  await laptop.ok(["api", "logout"]);
  expect(await laptop.json(["status"])).toMatchObject([{ name: "mine" }]);
});
