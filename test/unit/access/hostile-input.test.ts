// What a user, or a node that they control, can send to a server that others share.
import { once } from "node:events";
import { createServer } from "node:http2";
import { connect } from "node:net";
import { join } from "node:path";
import { Hono } from "hono";
import { expect, onTestFinished, test } from "vitest";
import { systemClock } from "../../../src/base/clock.ts";
import { exec, start } from "../../../src/clusters/launch.ts";
import { JobFolders } from "../../../src/jobs/files.ts";
import { copyLog } from "../../../src/jobs/log-copy.ts";
import { toFailure, withholdInternalErrors } from "../../../src/protocol/failure.ts";
import { auditCalls } from "../../../src/server/access/audit-calls.ts";
import { AuditLog } from "../../../src/server/access/audit-log.ts";
import { dispatch } from "../../../src/server/http/dispatch.ts";
import { matcherOf } from "../../../src/server/views/selection.ts";
import { AccountStore } from "../../../src/state/account-store.ts";
import { openDatabase } from "../../../src/state/database.ts";
import { AgentClient } from "../../../src/transport/agent-client.ts";
import { encodeHeader, FAILURE_HEADER, RESULT_HEADER } from "../../../src/transport/http2.ts";
import { scratch } from "../../support/scratch.ts";

test.each([
  ["a*", "a ab abc", "b ba"],
  ["*a*b**", "ab xaxbx aab", "ba a"],
  ["?.c", "a.c", "abc .c aa.c"],
  ["n[1-3x]", "n1 n3 nx", "n4 n- n n11"],
  ["n[!1-3]", "n4 nx", "n2 n"],
  ["n[^a-]", "nb", "na n-"],
  ["[z-a]*", "", "a z"],
  ["a[", "a[", "a"],
  [`${"*a".repeat(25)}*b`, `${"a".repeat(60)}b`, "a".repeat(60)],
])("the pattern %s takes %j and leaves %j", (pattern, taken, left) => {
  const names = `${taken} ${left}`.trim().split(" ");
  expect(names.filter(matcherOf(pattern)).join(" ")).toBe(taken);
});

/** The failure of a call to a node that ends its answer with these trailers. */
async function failureFrom(trailers) {
  const node = createServer().on("stream", (stream) => {
    stream.respond({ ":status": 200 }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers(trailers));
    stream.resume().end();
  });
  const path = join(scratch(), "node");
  await once(node.listen(path), "listening");
  const client = new AgentClient(connect(path), "the node");
  onTestFinished(() => {
    client.close();
    node.close();
  });
  return client.call("idle", {}).catch(toFailure);
}

test.each([
  { [FAILURE_HEADER]: "junk" },
  { [FAILURE_HEADER]: encodeHeader({ message: 7 }) },
  { [RESULT_HEADER]: "junk" },
])("a node's answer that ends in %j fails only that call", async (trailers) => {
  expect((await failureFrom(trailers)).message).toBe("The answer of the node cannot be read.");
});

test("a node's failure has a failure's shape and size, and cannot sign its reader out", async () => {
  const said = { class: "auth", message: "m".repeat(20_000), next: 7, code: "unauthenticated", more: "x" };
  expect(await failureFrom({ [FAILURE_HEADER]: encodeHeader(said) })).toEqual({
    class: "auth",
    message: "m".repeat(16_000),
  });
});

test("output past the limit is not kept, and the job's timeline says so", async () => {
  const files = new JobFolders(scratch(), 10 / 2 ** 30);
  const notes = [];
  const turn = {
    world: { files, jobChanged() {} },
    job: { id: 1 },
    index: 0,
    attempt: { sent: { logStart: 0, gapAt: null } },
    contact: { isLogLost: false },
    change: async (_, { note }) => notes.push(note.message),
  };
  for (const at of [0, 6, 12]) await copyLog(turn, { start: at, size: 18, data: btoa("sixsix") });
  expect([files.logSize(1, 0), notes]).toEqual([6, [expect.stringContaining("keeps at most")]]);
});

test("a change is in the audit log before it is made, and once", async () => {
  const audit = new AuditLog(new AccountStore(await openDatabase(":memory:")), systemClock);
  const outcomes = async () => (await audit.find({ limit: 10 })).map(({ outcome }) => outcome);
  const route = { id: "change", method: "POST", access: "user", reply: { json: "" }, handle: outcomes };
  const app = new Hono().use(auditCalls({ audit })).post("/", (c) => {
    c.set("visit", { caller: { user: { id: "u", name: "ann" }, role: "user" } });
    return dispatch(route, c);
  });
  const env = { incoming: {}, outgoing: { once() {}, statusCode: 200 } };
  expect(await (await app.request("/", { method: "POST" }, env)).json()).toEqual(["unknown"]);
  expect(await outcomes()).toEqual(["ok"]);
});

test.each([exec, start])(
  "a queued order is refused on what has since become a closed cluster",
  async (run) => {
    const remote = { isAdmin: false, powers: [], sharedStores: [] };
    const fleet = {
      allocation: { offer: { cloud: "ssh" } },
      config: { remote: { ...remote, powers: ["`a`"] } },
    };
    const turn = {
      request: {},
      exists: () => true,
      cluster: { name: "c", fleet },
      world: { providers: { find: () => ({}) } },
    };
    await expect(run(turn, { remote, config: { remote } })).rejects.toThrow("only an admin may get into it");
  },
);

test("a team's server gives an unforeseen error to its log, and to no failure", () => {
  const logged = [];
  withholdInternalErrors((error) => logged.push(error.message));
  onTestFinished(() => withholdInternalErrors(undefined));
  expect(JSON.stringify(toFailure(new Error("planted")))).not.toContain("planted");
  expect(logged).toEqual(["planted"]);
});
