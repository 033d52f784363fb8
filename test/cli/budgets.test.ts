import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { ROUTES } from "../../src/server/routes/index.ts";
import { assertWithinBudget } from "../../src/server/spend/budgets.ts";
import { monthStart, spendReport } from "../../src/server/spend/report.ts";
import { writeBill } from "../../src/state/bills.ts";
import { openDatabase } from "../../src/state/database.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";

const HOUR = 3_600_000;

test("a bill is shared out among UTC's days, and only this month's part counts against a budget", () => {
  const [ada, bo] = [
    { id: "a", name: "ada" },
    { id: "b", name: "bo" },
  ];
  const midnight = Date.UTC(2027, 0, 1);
  const bills = [
    { user: ada, hourlyCost: 100, since: midnight - 2 * HOUR, until: midnight + HOUR },
    { user: bo, hourlyCost: 10, since: midnight + 20 * HOUR, until: null },
  ];
  const accounts = [
    { ...ada, monthlyBudget: 500 },
    { id: "c", name: "idle", monthlyBudget: null },
  ];
  const report = spendReport(bills, accounts, midnight + 30 * HOUR, 4);
  expect(report.days.map(({ date, cost }) => [date, cost])).toEqual([
    ["2026-12-30", 0],
    ["2026-12-31", 200],
    ["2027-01-01", 140],
    ["2027-01-02", 60],
  ]);
  expect(report.users).toEqual([
    { user_name: "ada", month_cost: 100, hourly_cost: 0, monthly_budget: 500 },
    { user_name: "bo", month_cost: 100, hourly_cost: 10, monthly_budget: null },
  ]);
  expect(report.hourly_cost).toBe(10);
});

test("a spent budget refuses every way to new machines, and nothing else, until it is raised", async () => {
  const { server, call, user, laptop } = await team();
  const [ada, bo] = [await user("ada", "user", { budget: 50 }), await user("bo", "user", { budget: 50 })];
  const database = await openDatabase(homeLayout(server.home).database);
  const since = monthStart(Date.now());
  const bill = (who, start) => ({
    clusterId: randomUUID(),
    user: who,
    hourlyCost: 216_000,
    since: start,
    until: start + 1000,
  });
  await writeBill(database, bill({ id: ada.id, name: "ada" }, since));
  await writeBill(database, bill({ id: bo.id, name: "bo" }, since - HOUR));
  await database.destroy();

  const task = { command: "true", cwd: "/" };
  const work = () => ({ request_id: randomUUID(), task });
  const ways = {
    previewLaunch: ["/api/clusters/c/launch/preview", { task }],
    launchCluster: ["/api/clusters/c/launch", work()],
    startCluster: ["/api/clusters/c/start", { request_id: randomUUID() }],
    launchJobs: ["/api/jobs", work()],
    previewJob: ["/api/jobs/preview", { task }],
    retryJob: ["/api/jobs/1/retry", { request_id: randomUUID() }],
    previewServiceUp: ["/api/services/s/up/preview", { task }],
    upService: ["/api/services/s/up", work()],
    previewServiceUpdate: ["/api/services/s/update/preview", { task }],
    updateService: ["/api/services/s/update", work()],
  };
  expect(
    ROUTES.filter(({ spends }) => spends)
      .map(({ id }) => id)
      .sort(),
  ).toEqual(Object.keys(ways).sort());
  const codeOf = async (who, [path, body]) => (await call(who.token, "POST", path, body)).body.error?.code;
  for (const way of Object.values(ways)) {
    expect(await call(ada.token, "POST", ...way)).toMatchObject({
      status: 403,
      body: { error: { code: "budget_spent" } },
    });
  }
  expect(await codeOf(bo, ways.previewLaunch)).not.toBe("budget_spent");
  expect((await call(ada.token, "POST", "/api/clusters/c/down", { request_id: randomUUID() })).status).toBe(
    202,
  );

  const known = randomUUID();
  await call(ada.token, "POST", "/api/clusters/d/down", { request_id: known });
  for (const [path] of [ways.launchJobs, ways.upService]) {
    expect(await codeOf(ada, [path, { request_id: known, task }])).toBe("budget_spent");
  }
  expect(await codeOf(ada, ["/api/clusters/d/launch", { request_id: known, task }])).not.toBe("budget_spent");
  expect((await call(ada.token, "GET", "/api/clusters")).body.clusters).toEqual([]);

  const hers = laptop(ada.token);
  const refused = await hers.run(["launch", "-y", "true"]);
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("budget of ada, $50.00, is spent"),
  });
  expect((await hers.ok(["spend"])).stdout).toMatch(/ada +\$0\.00 +\$60\.00 +\$50\.00 +spent/);

  await server.ok(["users", "set", "ada", "--budget", "61"]);
  await until(async () => (await codeOf(ada, ways.previewLaunch)) !== "budget_spent");
});

test.for([
  { nodes: 2, status: "UP", queued: [], outcome: "allowed" },
  { nodes: 3, status: "UP", queued: [], outcome: "budget_spent" },
  { nodes: 2, status: "STOPPED", queued: [], outcome: "budget_spent" },
  { nodes: 2, status: "UP", queued: ["down"], outcome: "budget_spent" },
])(
  "over budget, three nodes that are $status to $nodes, after $queued: $outcome",
  async ({ nodes, status, queued, outcome }) => {
    const store = {
      cluster: async () => ({ status, demand: { numNodes: 3 } }),
      unfinishedRequests: async () => queued,
    };
    const budgets = {
      refusal: async () => ({ class: "permission", code: "budget_spent", message: "Spent." }),
    };
    const ask = { name: "c", resize: true, task: { overrides: { num_nodes: nodes } } };
    const asking = assertWithinBudget({ world: { store }, budgets, caller: {} }, "cluster", ask);
    expect(
      await asking.then(
        () => "allowed",
        (error) => error.failure.code,
      ),
    ).toBe(outcome);
  },
);
