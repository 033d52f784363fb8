// api login and api logout.
import { existsSync } from "node:fs";
import { errorMessage } from "../../base/errors.ts";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { isLoopback } from "../../base/hosts.ts";
import { plural } from "../../base/words.ts";
import { stopLocalServer } from "../../client/local-server.ts";
import {
  findLogin,
  forgetLogin,
  type Login,
  normalEndpoint,
  OWN_SERVER,
  savedLogin,
  saveLogin,
} from "../../client/login.ts";
import { failure, isFailure } from "../../protocol/failure.ts";
import { connectLocal, connectTo } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";
import { ask, askSecret } from "../prompt.ts";
import { refreshAliases } from "../refresh-aliases.ts";
import { describeRemote, runningServer } from "./server-info.ts";

interface LoginFlags {
  endpoint?: string;
  token?: string;
  serviceAccountToken?: string;
  caFile?: string;
}

export async function login(ui: Ui, _args: string[], flags: LoginFlags): Promise<number> {
  const home = aloftHome();
  const before = savedLogin(home);
  const endpoint = await chooseEndpoint(ui, flags, before);
  if (endpoint.startsWith("http:") && !isLoopback(new URL(endpoint))) {
    ui.warn([
      `${endpoint} is plain HTTP, so anyone on the way can read your token and your files. Prefer https.`,
    ]);
  }
  const token = flags.token ?? flags.serviceAccountToken ?? (await askForToken(ui, endpoint));
  if (token.startsWith("sky_")) {
    throw usageError(
      "That is a token of SkyPilot's.",
      "An admin issues one of Aloft's with `aloft tokens create`.",
    );
  }
  const candidate = { endpoint, ...findLogin(home, { endpoint, token, caFile: flags.caFile }) };
  const aloft = connectTo(candidate);
  const info = await ui.progress.during(`Logging in to ${endpoint}`, aloft.info());

  saveLogin(home, { ...candidate, token: token.trim() });
  if (before?.endpoint !== endpoint) (await import("../team-aliases.ts")).forgetTeamAliases(home);
  await refreshAliases(ui, aloft);
  ui.warn([...overridingVariables(endpoint, token), ...(await leftOnOwnServer(home))]);
  ui.report(describeRemote(candidate, info), () => [
    `Logged in to ${endpoint} as ${info.user.name} (${info.role}).`,
  ]);
  return EXIT.success;
}

async function chooseEndpoint(ui: Ui, flags: LoginFlags, before: Login | undefined): Promise<string> {
  const named = flags.endpoint ?? variableEndpoint() ?? before?.endpoint;
  if (named === OWN_SERVER) {
    throw usageError("This machine's own server needs no login.", "`aloft api logout` goes back to it.");
  }
  return normalEndpoint(named ?? (await ask(ui, "The server's URL:", "Give it with --endpoint.")));
}

function variableEndpoint(): string | undefined {
  const named = process.env.ALOFT_ENDPOINT;
  return named && named !== OWN_SERVER ? normalEndpoint(named) : undefined;
}

/** ALOFT_TOKEN is not for this server if ALOFT_ENDPOINT names another. */
async function askForToken(ui: Ui, endpoint: string): Promise<string> {
  const { ALOFT_TOKEN: token } = process.env;
  if (token && (variableEndpoint() ?? endpoint) === endpoint) return token;
  return askSecret(
    ui,
    "Token:",
    "Give the token on stdin, or in ALOFT_TOKEN. An admin issues it with `aloft tokens create`.",
  );
}

function overridingVariables(endpoint: string, token: string): string[] {
  const { ALOFT_ENDPOINT, ALOFT_TOKEN } = process.env;
  const overrides = (name: string) => [`${name} is set, and overrides this login until you unset it.`];
  if (ALOFT_ENDPOINT && variableEndpoint() !== endpoint) return overrides("ALOFT_ENDPOINT");
  return ALOFT_TOKEN && ALOFT_TOKEN !== token ? overrides("ALOFT_TOKEN") : [];
}

/** What goes on billing where `status` no longer looks. A server that is started only to ask is stopped again. */
async function leftOnOwnServer(home: string): Promise<string[]> {
  const toSee = "To see them, run `ALOFT_ENDPOINT=local aloft status`.";
  try {
    const wasRunning = (await runningServer()) !== undefined;
    if (!wasRunning && !existsSync(homeLayout(home).database)) return [];
    const { clusters, managed_jobs, services } = await connectLocal(home).status();
    const counts = {
      cluster: clusters.length,
      "managed job": Object.values(managed_jobs).reduce((sum, count) => sum + count, 0),
      service: Object.keys(services).length,
    };
    const left = Object.entries(counts).flatMap(([what, count]) => (count > 0 ? plural(count, what) : []));
    if (left.length > 0) {
      return [
        `This machine's own server still has ${left.join(" and ")}, now out of sight and perhaps billing. ${toSee}`,
      ];
    }
    if (!wasRunning) await stopLocalServer(home);
    return [];
  } catch (error) {
    return [`This machine's own server may still have clusters (${errorMessage(error)}). ${toSee}`];
  }
}

export async function logout(ui: Ui, _args: string[], { revoke = false }): Promise<number> {
  const home = aloftHome();
  const wasLoggedIn = existsSync(homeLayout(home).login);
  const saved = readableLogin(home);
  if (revoke) await revokeToken(saved);
  forgetLogin(home);
  (await import("../team-aliases.ts")).forgetTeamAliases(home);
  const { ALOFT_ENDPOINT: named } = process.env;
  if (named && named !== OWN_SERVER) ui.warn(["ALOFT_ENDPOINT is set, so commands still go to that server."]);
  ui.report({ logged_out: wasLoggedIn, url: saved?.endpoint ?? null, revoked: revoke }, () => [
    wasLoggedIn
      ? `Logged out${saved ? ` of ${saved.endpoint}` : ""}. Your clusters and jobs there go on.`
      : "There was no login.",
  ]);
  return EXIT.success;
}

/** Logging out is also the cure for a damaged login. */
function readableLogin(home: string): Login | undefined {
  try {
    return savedLogin(home);
  } catch {
    return undefined;
  }
}

async function revokeToken(saved: Login | undefined): Promise<void> {
  if (!saved)
    throw failure("not_found", "There is no saved token to revoke.", { next: "Leave out --revoke." });
  try {
    await connectTo(saved).connection.json({ method: "POST", path: "/api/logout", body: {} });
  } catch (error) {
    const isDeadAlready = isFailure(error, "auth") && error.failure.code === "unauthenticated";
    if (!isDeadAlready) throw error;
  }
}
