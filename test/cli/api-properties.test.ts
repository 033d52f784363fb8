// Awkward paths, queries and bodies, sent to a real server. Only routes that make no machine and call no cloud are used.
import fc from "fast-check";
import { expect, test } from "vitest";
import { ROUTES } from "../../src/server/routes/index.ts";
import { cases, shapedLike } from "../support/properties.ts";
import { team } from "../support/team.ts";

const CHANGES =
  /^(addUser|updateUser|createToken|revokeToken|cancel\w+|retryJob|(start|stop|down|autostop)Cluster|downService|deleteVolume)$/;
const WORDS = [
  "a",
  "0",
  "1",
  "-1",
  "1.5",
  "1e300",
  "9".repeat(20),
  "true",
  "latest",
  "*",
  "[",
  "[z-a]",
  "__proto__",
];
const ESCAPED = ["%", "%00", "%ff", "%20", "a%2Fb", "%F0%9F%98%80"];
const word = fc.constantFrom(...WORDS, ...ESCAPED);

function callsTo({ method, path, query, body }) {
  const parts = fc.tuple(...path.split("/").map((part) => (part.startsWith(":") ? word : fc.constant(part))));
  const key = fc.constantFrom(
    "__proto__",
    ...Object.keys(query?.shape ?? {}).filter((name) => name !== "wait"),
  );
  const pairs = fc.array(
    fc.tuple(key, word).map((pair) => pair.join("=")),
    { maxLength: 2 },
  );
  const target = fc
    .tuple(parts, pairs)
    .map(([names, values]) => `/api${names.join("/")}?${values.join("&")}`);
  return fc.tuple(fc.constant(method), target, body ? shapedLike(body) : fc.constant(undefined));
}

test("any call gets an answer or a clear refusal, and never an internal error", async () => {
  const { call, adminToken } = await team(undefined, { settings: "limits: {requests_per_second: 100000}" });
  const isRead = ({ method, reply, access }) => method === "GET" && reply.json && access !== "socket";
  const routes = ROUTES.filter((route) => isRead(route) || CHANGES.test(route.id));
  const statuses = new Set();
  const property = fc.asyncProperty(fc.oneof(...routes.map(callsTo)), async (sent) => {
    const { status, body, text } = await call(adminToken, ...sent);
    statuses.add(status);
    expect(status, text).toBeLessThan(500);
    if (status >= 400) expect(body.error.message, text).toMatch(/\w/);
  });
  await fc.assert(property, cases(200));
  expect([...statuses]).toEqual(expect.arrayContaining([200, 400, 404]));
});
