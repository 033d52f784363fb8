import { expect, onTestFinished } from "vitest";
import { installation } from "./installation.ts";
import { writeFiles } from "./scratch.ts";

/**
 * Deploys the server of `server`, an `installation()`, on a free loopback port. `server`'s own CLI uses the socket.
 * `settings` is the text of its server.yaml.
 */
export async function team(server = installation(), { settings = undefined } = {}) {
  if (settings) writeFiles(server.home, { "server.yaml": settings });
  const started = await server.json(["api", "start", "--deploy", "--host", "127.0.0.1", "--port", "0"]);
  const url = `http://127.0.0.1:${started.listener.port}`;
  const adminToken = (await server.json(["tokens", "create"])).token;

  /** `path` starts with /api. Gives `{ status, headers, text, body }`, where `body` is the JSON if it is that. */
  async function call(token, method, path, body = undefined) {
    const headers = { ...(token && { authorization: `Bearer ${token}` }) };
    if (body !== undefined) headers["content-type"] = "application/json";
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    const isJson = text !== "" && response.headers.get("content-type")?.startsWith("application/json");
    return {
      status: response.status,
      headers: response.headers,
      text,
      body: isJson ? JSON.parse(text) : null,
    };
  }

  /** A call that must succeed. Gives its JSON. */
  async function ok(token, method, path, body = undefined) {
    const reply = await call(token, method, path, body);
    expect(reply.status, `${method} ${path}\n${reply.text}`).toBeLessThan(300);
    return reply.body;
  }

  /** Adds a user, and gives `{ id, name, role, token, tokenId }`. */
  async function user(name, role = "user", { budget = undefined } = {}) {
    const added = await ok(adminToken, "POST", "/api/users", { name, role, monthly_budget: budget });
    const issued = await ok(adminToken, "POST", "/api/tokens", { user: name });
    return { ...added, token: issued.token, tokenId: issued.id };
  }

  /** Another machine: an `installation()` whose CLI calls this server with `token`. */
  function laptop(token, options = {}) {
    const env = { ALOFT_ENDPOINT: url, ALOFT_TOKEN: token, ...options.env };
    const machine = installation({ ...options, env });
    // Runs before the installation's own cleaning up, which must not reach the team's server.
    onTestFinished(() => void Object.assign(machine.env, { ALOFT_ENDPOINT: "local", ALOFT_TOKEN: "" }));
    return machine;
  }

  return { server, url, adminToken, call, ok, user, laptop };
}
