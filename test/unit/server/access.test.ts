import { expect, onTestFinished, test } from "vitest";
import { toFailure } from "../../../src/protocol/failure.ts";
import { Accounts } from "../../../src/server/access/accounts.ts";
import { AuditLog } from "../../../src/server/access/audit-log.ts";
import { clientAddressBehind } from "../../../src/server/access/proxies.ts";
import { RateLimit } from "../../../src/server/access/rate-limit.ts";
import { withoutInternals } from "../../../src/server/app.ts";
import { createHandler, openListeners } from "../../../src/server/listen.ts";
import { AccountStore } from "../../../src/state/account-store.ts";
import { openDatabase } from "../../../src/state/database.ts";
import { scratch } from "../../support/scratch.ts";
import { until } from "../../support/until.ts";

const OWNER = { user: { id: "0123abcd", name: "owner" }, role: "admin", isRemote: false };

async function world() {
  const store = new AccountStore(await openDatabase(":memory:"));
  const sleepers = [];
  const clock = {
    time: 1e12,
    now: () => clock.time,
    sleep: () => new Promise((resolve) => sleepers.push(resolve)),
    wake: () => sleepers.shift()(),
  };
  return { store, clock, accounts: await Accounts.load(store, clock, OWNER.user) };
}

test("a code opens one session, within a minute, and the session ends with the token behind it", async () => {
  const { accounts, clock } = await world();
  await accounts.add(OWNER, "ana", {});
  const token = await accounts.issue(OWNER, "ana", { lifetimeMs: 3_600_000 });
  const ana = accounts.authenticate(token.secret);
  await expect(accounts.openSession(ana)).rejects.toThrow("one-time code");
  const stale = await accounts.issueCode(ana);
  clock.time += 60_000;
  expect(() => accounts.authenticate(stale)).toThrow("expired");

  const code = await accounts.issueCode(ana);
  const racers = [1, 2].map(() => accounts.authenticate(code)).map((caller) => accounts.openSession(caller));
  await expect(racers[1]).rejects.toThrow("no longer good");
  const session = await racers[0];
  expect(session.record.expiresAt).toBe(token.record.expiresAt);
  const browser = accounts.authenticate(session.secret);
  expect(browser).toMatchObject({ user: ana.user, role: "user", isRemote: true });
  await expect(accounts.issue(browser, "ana", {})).rejects.toThrow("cannot issue");

  await accounts.revoke(OWNER, token.record.id);
  expect(() => accounts.authenticate(session.secret)).toThrow("not known");
});

test("a laptop opens one loopback port on demand, where a code does nothing but open a session", async () => {
  const { accounts, store, clock } = await world();
  const parts = { accounts, settings: {}, audit: new AuditLog(store, clock) };
  const listeners = await openListeners(
    scratch({ "server/lock": "" }),
    {},
    createHandler(parts, () => {}),
  );
  onTestFinished(() => listeners.close());
  const url = await listeners.baseUrl();
  expect([url, await listeners.baseUrl()]).toEqual([expect.stringMatching(/^http:..127.0.0.1:\d+$/), url]);
  const call = (token, method, path) =>
    fetch(url + path, { method, headers: { authorization: `Bearer ${token}` } });

  const code = await accounts.issueCode(OWNER);
  expect((await call(code, "GET", "/api/users")).status).toBe(401);
  const session = await (await call(code, "POST", "/api/sessions")).json();
  expect(session).toMatchObject({ user: OWNER.user, role: "admin", expires_at: clock.time / 1000 + 43_200 });
  expect((await call(code, "POST", "/api/sessions")).status).toBe(401);
  expect((await call(session.token, "POST", "/api/logout")).status).toBe(200);
  expect((await call(session.token, "GET", "/api/users")).status).toBe(401);
});

test("a change is refused if its caller lost the right while it waited", async () => {
  const { accounts } = await world();
  await accounts.add(OWNER, "boss", { role: "admin" });
  const boss = accounts.authenticate((await accounts.issue(OWNER, "boss", {})).secret);
  void accounts.update(OWNER, "boss", { role: "user" });
  await expect(accounts.update(boss, "boss", { role: "admin" })).rejects.toThrow("no longer good");
});

test("the owner keeps their id and tokens on a machine of another name, and tokens are limited", async () => {
  const { accounts, store, clock } = await world();
  const { secret } = await accounts.issue(OWNER, "owner", {});
  const moved = await Accounts.load(store, clock, { id: "ffffffff", name: "node" });
  expect([moved.owner, moved.authenticate(secret).user]).toEqual([OWNER.user, OWNER.user]);

  for (let count = 1; count < 100; count++) await moved.issue(OWNER, "owner", { lifetimeMs: 1000 });
  await expect(moved.issue(OWNER, "owner", {})).rejects.toThrow("the limit");
  clock.time += 1000;
  await moved.issue(OWNER, "owner", {});
  expect(await store.tokens()).toHaveLength(2);
});

test("a flood of refusals from many addresses is counted, and old entries go", async () => {
  const { store, clock } = await world();
  const audit = new AuditLog(store, clock, 1);
  const entry = (address, user = null) => ({ at: clock.time, address, user, user_id: user, count: 1 });
  const stored = () => store.audit({ limit: 10_000 });
  for (let count = 0; count < 5000; count++) audit.addRefusal(entry(`2001:db8::${count}`));
  audit.addRefusal(entry("192.0.2.1", "ana"));
  clock.wake();
  await until(async () => (await stored()).length === 102);
  expect((await stored())[0].count).toBe(4900);

  await store.pruneAudit(0, 10);
  expect((await stored()).map(({ user }) => user).sort()).toEqual(["ana", ...Array(10).fill(null)]);
  clock.time += 86_400_001;
  await audit.add(entry("socket", "owner"));
  expect(await stored()).toMatchObject([{ user: "owner" }]);
});

test("a rate limit refills, and remembers only so many keys", () => {
  const limit = new RateLimit({ perSecond: 0.5, burst: 2, maxKeys: 2 });
  expect([0, 0, 0, 1000, 2000, 2000].map((now) => limit.take("a", now))).toEqual([0, 0, 2, 1, 0, 2]);
  expect(["b", "c", "a"].map((key) => limit.take(key, 2000))).toEqual([0, 0, 0]);
});

test.each([
  [[], "10.0.0.1", "192.0.2.1", "10.0.0.1"],
  [["10.0.0.0/8"], "192.0.2.7", "192.0.2.1", "192.0.2.7"],
  [["10.0.0.0/8"], "::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1, 10.0.0.2", "192.0.2.1"],
  [["::1"], "::1", "2001:db8::1", "2001:db8::1"],
  [["10.0.0.1"], "10.0.0.1", "socket", "10.0.0.1"],
])("behind %j, a call from %s that claims %s is from %s", (proxies, remoteAddress, claimed, address) => {
  const incoming = { socket: { remoteAddress }, headers: { "x-forwarded-for": claimed } };
  expect(clientAddressBehind(proxies)(incoming)).toBe(address);
});

test.each(["proxy.example", "10.0.0.0/33", "10.0.0.0/"])("%s is refused as a proxy", (proxy) => {
  expect(() => clientAddressBehind([proxy])).toThrow("not an IP address");
});

test("an unforeseen error's text is kept from remote callers", () => {
  const refusal = toFailure(new Error("bad key: planted"));
  expect(JSON.stringify(refusal)).toContain("planted");
  expect(JSON.stringify(withoutInternals(refusal))).not.toContain("planted");
});
