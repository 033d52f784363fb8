import { once } from "node:events";
import { chmodSync, existsSync, readFileSync, statSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { sql } from "kysely";
import { expect, onTestFinished, test } from "vitest";
import { gate } from "../support/gates.ts";
import { installation } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { SMALL_CATALOG } from "../support/prices.ts";
import { writeFiles } from "../support/scratch.ts";
import { serviceUser } from "../support/services.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import {
  addBills,
  eventually,
  focused,
  go,
  inDatabase,
  inspect,
  jobsOn,
  row,
  signedIn,
  useBrowser,
  visit,
} from "./dashboard-bed.ts";

useBrowser();

const MARKUP = "<img src=x onerror=alert(1)>";
const heading = (page, name) => page.getByRole("heading", { level: 1, name, exact: true }).waitFor();
const button = (page, name) => page.getByRole("button", { name, exact: true });
const logLines = (page) =>
  page
    .locator(".line")
    .allTextContents()
    .then((lines) => lines.map((line) => line.replace(/^\(.*?pid=\d+\) /, "")));

async function serve(handler) {
  const server = createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

test("a laptop's link opens a browser privately, works once, and is of no use to another site", async () => {
  const user = installation();
  const opened = join(user.root, "opened");
  const browser = join(user.root, "browser");
  writeFiles(user.root, { browser: `#!/bin/sh\necho "$@" > ${opened}.part; mv ${opened}.part ${opened}\n` });
  chmodSync(browser, 0o755);
  const link = (await user.ok(["jobs", "dashboard"], { env: { BROWSER: browser } })).stdout.trim();
  const [base, code] = /^(http:\/\/127\.0\.0\.1:\d+)\/dashboard\/#code=([^&]+)/.exec(link).slice(1);
  await until(() => existsSync(opened));
  const file = readFileSync(opened, "utf8").trim();
  expect(file).not.toContain(code);
  expect(statSync(fileURLToPath(file)).mode & 0o777).toBe(0o600);

  const page = await visit(file);
  await page.getByText("No jobs", { exact: true }).waitFor();
  expect(page.url()).toBe(`${base}/dashboard/#/jobs`);
  expect(await page.context().cookies()).toEqual([]);
  await inspect(page, "empty");
  await page.reload();
  await heading(page, "Jobs");
  const tab = await page.context().newPage();
  await tab.goto(`${base}/`);
  await tab.getByText("No clusters").waitFor();

  const late = await visit(link);
  await late.getByText("That link has been used").waitFor();
  await inspect(late, "signed-out");

  const site = await serve((_, reply) =>
    reply.setHeader("content-type", "text/html").end(`<iframe src="${base}/dashboard/"></iframe>`),
  );
  await tab.goto(site.url);
  expect(tab.frames().map((frame) => frame.url())).toEqual([`${site.url}/`, "chrome-error://chromewebdata/"]);
  const { token } = JSON.parse(await page.evaluate(() => sessionStorage.getItem("aloft.login")));
  const read = (headers) =>
    tab.evaluate(
      ([url, headers]) =>
        fetch(url, { headers }).then(
          () => "read",
          () => "refused",
        ),
      [`${base}/api/clusters`, headers],
    );
  expect([await read({}), await read({ authorization: `Bearer ${token}` })]).toEqual(["refused", "refused"]);
  const form = `<form method="post" enctype="text/plain" action="${base}/api/jobs/cancel"><button>Go</button></form>`;
  await tab.setContent(form);
  const [posted] = await Promise.all([tab.waitForResponse(/cancel/), tab.click("button")]);
  expect(posted.status()).toBe(401);

  const status = async () =>
    (await fetch(`${base}/api/info`, { headers: { authorization: `Bearer ${token}` } })).status;
  expect(await status()).toBe(200);
  await button(page, "Sign out").click();
  await eventually(status).toBe(401);

  await page.goto((await user.json(["dashboard"])).url);
  await heading(page, "Clusters");
  const sessions = async () => (await user.json(["tokens", "list"])).filter(({ kind }) => kind === "session");
  expect(await sessions()).toHaveLength(1);
  await user.killServer();
  expect(await sessions()).toEqual([]);
});

test("jobs appear and recover live, show names and logs as text, and are cancelled by keyboard", async () => {
  const shared = await team();
  const { server } = shared;
  const jobs = jobsOn(server);
  const [more, afterDrop] = [gate(server, "more"), gate(server, "after-drop")];
  const page = await signedIn(shared);
  await page.keyboard.type("gj");
  await page.getByText("No jobs", { exact: true }).waitFor();

  const failed = await jobs.submit("broken", `echo '${MARKUP}<script>alert(2)</script>'; exit 3`);
  await jobs.when(failed, (job) => job.schedule_state === "DONE");
  // The server takes no such name, but the page must not count on that.
  await inDatabase(server, (database) =>
    sql`update jobs set data = json_set(data, '$.name', ${MARKUP})`.execute(database),
  );
  const output = String.raw`printf '\033[32mloaded\033[0m weights\n 10%%\r 60%%\r100%%\n'`;
  const id = await jobs.submit(
    "train",
    `${output}; ${more.wait}; echo step 1; ${afterDrop.wait}; echo step 2; sleep 600`,
  );
  await row(page, "train").getByText("Running").waitFor();
  await row(page, MARKUP).getByText("Failed", { exact: true }).waitFor();
  await inspect(page, "jobs");

  await page.keyboard.type("j");
  expect(await focused(page)).toBe("train");
  await page.keyboard.press("Enter");
  await eventually(() => logLines(page)).toEqual(["loaded weights", "100%"]);
  expect(await page.locator(".log .green").textContent()).toBe("loaded");

  managed(server).lose(await jobs.headOf(id));
  const outcomes = () => page.locator(".attempts .status").allTextContents();
  await eventually(outcomes).toEqual(["Lost", "Running"]);
  const [lost, second] = await jobs.get(`/jobs/${id}/attempts`);
  expect(second.waiting_since).toBe(lost.end_at);
  expect(await page.locator(".attempts .reason").textContent()).toContain(
    lost.failure.message.replaceAll("`", ""),
  );
  more.open();
  await eventually(() => logLines(page)).toContain("step 1");
  await inspect(page, "job");

  const before = await logLines(page);
  await server.killServer();
  await page.getByText("What you see may be out of date").waitFor();
  await inspect(page, "disconnected");
  afterDrop.open();
  await server.ok(["api", "start"]);
  await eventually(() => logLines(page)).toEqual([...before, "step 2"]);
  await page.getByText("Live", { exact: true }).waitFor();

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page
    .getByRole("dialog", { name: `Cancel job ${id} (train)?` })
    .getByText("will not recover")
    .waitFor();
  await inspect(page, "confirmation");
  expect(await focused(page)).toBe("Keep it");
  await page.keyboard.press("Escape");
  await eventually(() => focused(page)).toBe("Cancel");
  expect((await jobs.get(`/jobs/${id}/why`)).status).toBe("RUNNING");
  await page.keyboard.press("Enter");
  await eventually(() => focused(page)).toBe("Keep it");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await eventually(outcomes).toEqual(["Lost", "Cancelled"]);

  await go(page, `jobs/${failed}`);
  await heading(page, MARKUP);
  await eventually(() => logLines(page)).toEqual([`${MARKUP}<script>alert(2)</script>`]);
  await eventually(outcomes).toEqual(["Failed"]);
  expect(await page.locator("main img, main script").count()).toBe(0);
  await inspect(page, "failed-job");
  await go(page, "jobs/999");
  await page.getByRole("alert").getByText("999").waitFor();
});

test("under a proxy's path, a viewer sees every page and no button, and an admin stops and removes", async () => {
  const web = serviceUser();
  const catalog = join(web.root, "catalog");
  writeFiles(catalog, SMALL_CATALOG);
  web.env.ALOFT_CATALOG_DIR = "../catalog";
  const shared = await team(web);
  const proxy = await serve((incoming, outgoing) => {
    if (!incoming.url.startsWith("/ml/")) return outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const onward = request(shared.url + incoming.url.slice(3), { method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    outgoing.on("close", () => onward.destroy());
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  const [vera, ada, bo] = [
    await shared.user("vera", "viewer"),
    await shared.user("ada", "user", { budget: 1e6 }),
    await shared.user("bo", "user", { budget: 0 }),
  ];
  writeFiles(web.project, {
    "dev.yaml":
      "name: notebook\nfile_mounts: {~/data: {name: samples}}\nrun: echo serving notebooks; sleep 600",
  });
  await Promise.all([
    addBills(web, [ada, bo]),
    web.up({ replicas: 1 }),
    web.ok(["launch", "-ydc", "dev", "--infra", "local", "dev.yaml"]),
  ]);

  const page = await visit(`${proxy.url}/ml/dashboard`);
  await page.getByLabel("Or paste a token").fill("aloft_wrong");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  await page.getByLabel("Or paste a token").fill(vera.token);
  await page.keyboard.press("Enter");
  await row(page, "dev").getByText("Up", { exact: true }).waitFor();
  expect(await page.locator(".actions button").count()).toBe(0);

  await go(page, "services");
  await row(page, "web").getByText("1 of 1 ready").waitFor();
  expect(await row(page, "web").locator("a[target]").getAttribute("href")).toBe(web.endpoint);
  await inspect(page, "services");
  await go(page, "infra");
  await page.locator(".places li", { hasText: "AWS" }).getByText("Not enabled").waitFor();
  await row(page, "samples").getByText("dev", { exact: true }).waitFor();
  await inspect(page, "infra");

  await go(page, "spend");
  await row(page, "bo").getByText("new launches are refused").waitFor();
  expect(await page.locator(".facts dd").first().textContent()).toBe("$12.00");
  await page.getByRole("slider").press("ArrowLeft");
  // Yesterday, ada had 12 hours at $17 and bo 8 at $18.
  await eventually(() => page.getByRole("slider").getAttribute("aria-valuetext")).toMatch(/\$348\.00$/);
  await inspect(page, "spend");

  await go(page, "gpus");
  await row(page, "H100").getByText("$6.88").waitFor();
  await page.getByText("The prices of 5 places are missing").waitFor();
  await inspect(page, "gpus");
  await page.getByRole("link", { name: "L4" }).click();
  const regions = () => page.locator("tbody td:nth-child(2)").allTextContents();
  await eventually(regions).toEqual(["us-central1", "us-east-1", "eu-west-1"]);
  await inspect(page, "offers");
  await page.getByLabel("Cloud", { exact: true }).selectOption("AWS");
  await eventually(regions).toEqual(["us-east-1", "eu-west-1"]);
  await button(page, "Region").click();
  await eventually(regions).toEqual(["eu-west-1", "us-east-1"]);
  await button(page, "Sign out").click();
  await shared.ok(vera.token, "GET", "/api/info");

  const remote = shared.laptop(ada.token, { env: { ALOFT_ENDPOINT: `${proxy.url}/ml` } });
  const { url } = await remote.json(["ui"]);
  expect(url).toContain(`${proxy.url}/ml/dashboard/#code=`);
  await page.goto(url);
  await row(page, "dev").waitFor();
  expect(await page.locator(".actions button").count()).toBe(0);
  await shared.ok(shared.adminToken, "POST", `/api/tokens/${ada.tokenId}/revoke`, {});
  await page.getByText("Your session has ended.").waitFor();

  const admin = await signedIn(shared);
  await row(admin, "dev").waitFor();
  await inspect(admin, "clusters");
  await admin.getByRole("link", { name: "dev" }).click();
  await eventually(() => logLines(admin)).toEqual(["serving notebooks"]);
  await inspect(admin, "cluster");
  const confirm = async (action, choice) => {
    await button(admin, action).click();
    await admin
      .getByRole("dialog", { name: `${action}?` })
      .getByRole("button", { name: choice })
      .click();
  };
  await confirm("Cancel job 1 (notebook) on dev", "Cancel job");
  await row(admin, "notebook").getByText("Cancelled", { exact: true }).waitFor();
  await confirm("Stop cluster dev", "Stop cluster");
  await admin.locator(".title").getByText("Stopped").waitFor();
  await confirm("Take down cluster dev", "Take down cluster");
  await admin.getByText("Cluster dev is gone.").waitFor();
  expect((await jobsOn(web).get("/clusters")).clusters).toEqual([]);

  await go(admin, "services/web");
  await admin.getByRole("log", { name: "Log of replica 1" }).waitFor();
  await inspect(admin, "service");
  await confirm("Take down service web", "Take down service");
  await eventually(web.info).toBeUndefined();
});

test("20,000 jobs and a log of 300,000 lines keep the page small", async () => {
  const shared = await team();
  const jobs = jobsOn(shared.server);
  await jobs.when(await jobs.submit("sweep-1", "seq 300000"), (job) => job.schedule_state === "DONE");
  await inDatabase(shared.server, async (database) => {
    const { rows } =
      await sql`select name from pragma_table_info('jobs') where name not in ('id', 'name', 'data')`.execute(
        database,
      );
    const others = sql.join(rows.map(({ name }) => sql.ref(name)));
    await sql`with recursive ids(n) as (select 2 union all select n + 1 from ids where n < 20000)
      insert into jobs (id, name, data, ${others})
      select n, 'sweep-' || n, json_set(data, '$.id', n, '$.name', 'sweep-' || n), ${others} from ids, jobs where id = 1`.execute(
      database,
    );
  });
  const page = await signedIn(shared);
  const elements = () => page.evaluate(() => document.querySelectorAll("*").length);
  const names = () => page.locator("tbody th").allTextContents();
  await go(page, "jobs");
  await button(page, "Succeeded 20,000").waitFor();
  await page.getByText("Page 1 of 400").waitFor();
  expect(await elements()).toBeLessThan(1500);
  await button(page, "Next").click();
  await eventually(async () => (await names())[0]).toBe("sweep-19950");
  await page.keyboard.type("/EEP-1234");
  await eventually(names).toEqual([
    ...Array.from({ length: 10 }, (_, index) => `sweep-${12349 - index}`),
    "sweep-1234",
  ]);
  await page.getByRole("searchbox").fill("#1");
  await page.getByRole("link", { name: "sweep-1", exact: true }).click();

  await page.getByText("These are the last 5,000 lines").waitFor();
  await eventually(async () => (await logLines(page)).at(-1)).toBe("300000");
  expect(await elements()).toBeLessThan(11_000);
  const log = page.getByRole("log");
  const belowTheFold = () => log.evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight);
  await log.press("Home");
  await eventually(() => log.evaluate((box) => box.scrollTop)).toBe(0);
  await button(page, "Jump to the end").click();
  await eventually(belowTheFold).toBeLessThan(2);
  await page.keyboard.type("/) 299999");
  await eventually(() => logLines(page)).toEqual(["299999"]);
});
