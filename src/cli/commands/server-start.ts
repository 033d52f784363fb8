// api start and api stop. They are about this home's own server, wherever other commands are sent.
import { statSync } from "node:fs";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { MAX_PORT } from "../../base/ports.ts";
import { stopLocalServer } from "../../client/local-server.ts";
import { findLogin } from "../../client/login.ts";
import { serverFile } from "../../client/own-server.ts";
import {
  type Deployment,
  IN_FOREGROUND,
  MUST_LISTEN,
  readDeployment,
  removeDeployment,
  writeDeployment,
} from "../../protocol/deployment.ts";
import { AloftError, failure } from "../../protocol/failure.ts";
import { connectLocal } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { runInForeground } from "../foreground.ts";
import type { Ui } from "../output/ui.ts";
import { describe, runningServer } from "./server-info.ts";

type Wanted = Deployment["wanted"];

export async function start(ui: Ui, _args: string[], flags: Wanted & { foreground?: boolean }) {
  const home = aloftHome();
  const wanted = wantedBy(flags);
  const before = await runningServer();
  if (flags.foreground) {
    if (before) throw alreadyRunning(`Aloft's server is already running (pid ${before.pid}).`);
    return startInForeground(home, wanted);
  }
  if (wanted) await deploy(home, wanted, before !== undefined);
  const server = await connectLocal().info();
  const deployment = readDeployment(home);
  if (deployment?.failure) throw new AloftError(deployment.failure);
  const bound = deployment?.bound;
  const state = server.pid === before?.pid ? "is already running" : "has started";
  const listener = bound ? { url: bound.url, host: bound.host, port: bound.port } : null;
  ui.report({ ...describe(server), listener }, () => [
    `Aloft's server ${state} (pid ${server.pid})${bound ? `, at ${bound.url}` : ""}.`,
  ]);
  if (bound) sayHowToLogIn(ui, home, bound);
  return EXIT.success;
}

export async function stop(ui: Ui): Promise<number> {
  const earlier = readDeployment(aloftHome());
  // First, or a command that starts the server again meanwhile would deploy it.
  removeDeployment(aloftHome());
  const pid = await stopLocalServer(aloftHome());
  ui.report({ stopped: pid !== undefined, pid: pid ?? null }, () => [
    pid === undefined
      ? "Aloft's server is not running."
      : "Aloft's server has stopped. Jobs, autostop and endpoints go on, but nothing is recovered or scaled.",
  ]);
  // Many a failure's next step is this command, which on a laptop amounts to a restart.
  if (earlier?.bound) {
    const command = startCommand(earlier.wanted, earlier.bound.port);
    ui.warn([`It no longer listens at ${earlier.bound.url}. Only \`${command}\` opens that again.`]);
  }
  const endpoint = teamEndpoint();
  if (endpoint) ui.warn([`This is about this machine's own server. Only an admin can restart ${endpoint}.`]);
  return EXIT.success;
}

function startCommand({ deploy, host, port }: Wanted, boundPort: number): string {
  const flags = [deploy && "--deploy", host && `--host ${host}`, port !== undefined && `--port ${boundPort}`];
  return ["aloft api start", ...flags.filter(Boolean)].join(" ");
}

/** A login that cannot be read is no reason to fail a stop. */
function teamEndpoint(): string | undefined {
  try {
    return findLogin(aloftHome())?.endpoint;
  } catch {
    return undefined;
  }
}

function wantedBy({ deploy, host, port }: Wanted): Wanted | undefined {
  if (host === "") throw usageError("--host takes an address, such as 127.0.0.1.");
  if (port !== undefined && port > MAX_PORT) throw usageError("--port takes at most 65535.");
  return deploy || host !== undefined || port !== undefined ? { deploy, host, port } : undefined;
}

/** A server that has only its socket is replaced, so that it reads server.yaml afresh. No job is affected. */
async function deploy(home: string, wanted: Wanted, isRunning: boolean): Promise<void> {
  const present = readDeployment(home);
  if (isRunning && present?.bound && !present.failure) {
    const { host, port, url } = present.bound;
    const isSameHost = wanted.host ? wanted.host === host : !wanted.deploy || present.wanted.deploy;
    if (isSameHost && (wanted.port || port) === port) return;
    throw alreadyRunning(`Aloft's server already listens on port ${port} of ${host}, as ${url}.`);
  }
  writeDeployment(home, { wanted, bound: present?.bound });
  try {
    await stopLocalServer(home);
    await connectLocal().info();
    const cause = readDeployment(home)?.failure;
    if (cause) throw new AloftError(cause);
  } catch (error) {
    // The server goes on with its socket, and must not take the port later unawares.
    restoreDeployment(home, present);
    throw error;
  }
}

async function startInForeground(home: string, wanted: Wanted | undefined): Promise<number> {
  const present = readDeployment(home);
  if (wanted) writeDeployment(home, { wanted, bound: present?.bound });
  const startedAt = Date.now();
  const env = { ...process.env, ALOFT_HOME: home };
  const code = await runInForeground(process.execPath, [serverFile(), MUST_LISTEN, IN_FOREGROUND], env);
  const hasListened = (readDeployment(home)?.bound?.at ?? 0) >= startedAt;
  if (wanted && !hasListened) restoreDeployment(home, present);
  return code;
}

function restoreDeployment(home: string, earlier: Deployment | undefined): void {
  if (earlier) writeDeployment(home, earlier);
  else removeDeployment(home);
}

function sayHowToLogIn(ui: Ui, home: string, bound: NonNullable<Deployment["bound"]>): void {
  ui.warn(bound.warnings);
  const settings = statSync(homeLayout(home).serverSettings, { throwIfNoEntry: false });
  if (settings && settings.mtimeMs > bound.at) {
    ui.warn(["server.yaml has changed since it started. To apply that, stop it and start it again."]);
  }
  ui.hint({
    "To get an admin's token, here": "aloft tokens create",
    "To add a user": "aloft users add NAME && aloft tokens create --user NAME",
    "To log in from another machine": `aloft api login -e ${bound.url}`,
  });
}

function alreadyRunning(message: string): AloftError {
  return failure("conflict", message, { next: "Run `aloft api stop` first." });
}
