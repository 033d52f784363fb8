// A real browser, and what the dashboard's tests do with it.
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import axe from "axe-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { homeLayout } from "../../src/base/home.ts";
import { Client } from "../../src/client/client.ts";
import { writeBill } from "../../src/state/bills.ts";
import { openDatabase } from "../../src/state/database.ts";
import { launchChromium } from "../support/chromium.mjs";
import { until } from "../support/until.ts";

const DAY = 86_400_000;
const LAPTOP = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 800 };

let browser;

export function useBrowser() {
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());
}

/** A browser that has seen nothing yet. A script's error or a breach of the page's policy fails the test. */
export async function visit(url) {
  const context = await browser.newContext({ viewport: LAPTOP, locale: "en-US" });
  context.setDefaultTimeout(45_000);
  const page = await context.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on(
    "console",
    (message) => /Content Security|Trusted/.test(message.text()) && errors.push(message.text()),
  );
  onTestFinished(async () => {
    await context.close();
    expect(errors).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export async function signedIn({ ok, adminToken }, token = adminToken) {
  const page = await visit((await ok(token, "POST", "/api/dashboard/links", {})).url);
  await page.getByText("Live", { exact: true }).waitFor();
  return page;
}

export const go = (page, place) => page.goto(`${page.url().split("#")[0]}#/${place}`);
export const row = (page, name) => page.locator("tbody tr").filter({ hasText: name });
export const eventually = (read) => expect.poll(read, { timeout: 45_000, interval: 100 });
export const focused = (page) => page.evaluate(() => document.activeElement.textContent);

/** Managed jobs on `local`, through the private socket. */
export function jobsOn(user) {
  const { connection } = new Client({ home: user.home });
  const get = (path, query) => connection.json({ method: "GET", path: `/api${path}`, query });
  const when = (id, condition) =>
    until(async () => {
      const { tasks } = await get("/jobs", { ids: [id] });
      return condition(tasks[0]) && tasks[0];
    });
  return {
    get,
    when,
    async submit(name, run) {
      const task = { command: run, overrides: { name, infra: "local" }, cwd: user.project };
      const body = { request_id: randomUUID(), task };
      return (await connection.json({ method: "POST", path: "/api/jobs", body })).job_ids[0];
    },
    async headOf(id) {
      const { current_cluster_name: name } = await when(id, ({ status }) => status === "RUNNING");
      return (await get("/clusters", { names: [name] })).clusters[0].node_info[0];
    },
  };
}

export async function inDatabase(user, work) {
  const database = await openDatabase(homeLayout(user.home).database);
  try {
    await work(database);
  } finally {
    await database.destroy();
  }
}

/** `local` is free, so these stand for a month on a cloud. The first user still pays $12 an hour. */
export function addBills(server, users) {
  const today = Math.floor(Date.now() / DAY) * DAY;
  return inDatabase(server, async (database) => {
    for (const [rank, { id, name }] of users.entries()) {
      const bill = (hourlyCost, since, until) =>
        writeBill(database, { clusterId: randomUUID(), user: { id, name }, hourlyCost, since, until });
      for (let back = 1; back < 30; back++) {
        const since = today - back * DAY;
        await bill(10 + ((back * (7 + rank)) % 23), since, since + DAY / (2 + rank));
      }
      if (rank === 0) await bill(12, today, null);
    }
  });
}

/**
 * Checks what is on show in both themes, and that it fits a phone.
 * With ALOFT_SCREENSHOTS set to a folder, it leaves pictures there for a person to look at.
 */
export async function inspect(page, name) {
  const folder = process.env.ALOFT_SCREENSHOTS;
  const picture = (suffix) =>
    folder && page.screenshot({ path: join(folder, `${name}-${suffix}.png`), fullPage: true });
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await eventually(() => page.evaluate(() => document.documentElement.style.colorScheme)).toBe(colorScheme);
    // Only colours differ between the themes. Its preloading would fetch the style sheet, which is of no use here.
    const options = {
      preload: false,
      ...(colorScheme === "dark" && { runOnly: ["color-contrast", "link-in-text-block"] }),
    };
    const { violations } = await page.evaluate((given) => window.axe.run(given), options);
    const problems = violations.flatMap(({ id, nodes }) =>
      nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`),
    );
    expect.soft(problems, `${name}, ${colorScheme}`).toEqual([]);
    await picture(colorScheme);
  }
  await page.setViewportSize(PHONE);
  expect
    .soft(await page.evaluate(() => document.documentElement.scrollWidth), `${name} on a phone`)
    .toBeLessThanOrEqual(PHONE.width);
  await picture("phone");
  await page.setViewportSize(LAPTOP);
}
