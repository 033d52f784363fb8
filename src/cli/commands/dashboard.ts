import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Command } from "commander";
import { errorMessage } from "../../base/errors.ts";
import { writeAtomically } from "../../base/files.ts";
import { aloftHome } from "../../base/home.ts";
import type { DashboardLink } from "../../protocol/dashboard.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

export async function dashboard(ui: Ui, _: string[], flags: { browser: boolean }, command: Command) {
  const { connection } = connect();
  const link = await connection.json<DashboardLink>({
    method: "POST",
    path: "/api/dashboard/links",
    body: {},
  });
  const given = new URL(link.url);
  // A team's server may not know by which address this machine reaches it.
  const url = connection.isRemote ? new URL(`${connection.endpoint}/dashboard/${given.hash}`) : given;
  if (command.parent?.name() === "jobs") url.hash += "&page=jobs";

  ui.report({ url: url.href }, () => [url.href]);
  const browser = flags.browser && !ui.wantsJson ? findBrowser(process.env) : undefined;
  if (browser)
    await open(browser, url).catch((error) => ui.warn([`No browser was opened: ${errorMessage(error)}.`]));
  ui.say("The link signs one browser in as you, and works for a minute.");
  if (!connection.isRemote && url.hostname === "127.0.0.1" && process.env.SSH_CONNECTION) {
    ui.say(`To reach it from your own machine, add \`-L ${url.port}:${url.host}\` to your ssh command.`);
  }
  return EXIT.success;
}

function findBrowser(env: NodeJS.ProcessEnv): string | undefined {
  if (env.BROWSER) return env.BROWSER.split(":")[0];
  if (process.platform === "darwin") return env.SSH_CONNECTION ? undefined : "open";
  return env.DISPLAY || env.WAYLAND_DISPLAY ? "xdg-open" : undefined;
}

/** Every user of the machine can read a command line, so the browser is given a private file that leads to the link. */
async function open(browser: string, url: URL): Promise<void> {
  const page = join(aloftHome(), "open-dashboard.html");
  const address = url.href.replace(/[&"<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  mkdirSync(aloftHome(), { recursive: true, mode: 0o700 });
  writeAtomically(page, `<!doctype html><meta http-equiv="refresh" content="0; url=${address}">\n`);
  const child = spawn(browser, [pathToFileURL(page).href], { detached: true, stdio: "ignore" });
  child.unref();
  await once(child, "spawn");
}
