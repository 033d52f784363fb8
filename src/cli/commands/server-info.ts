// api info.
import { BUILD } from "../../base/build.ts";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { Client } from "../../client/client.ts";
import { findLogin, type Login } from "../../client/login.ts";
import type { ServerInfo } from "../../protocol/api.ts";
import { AloftError, isFailure } from "../../protocol/failure.ts";
import { connectIfRunning } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

const STATUSES_BY_CODE: Record<string, string> = {
  unauthenticated: "needs_auth",
  api_version: "version_mismatch",
};
const CLIENT_LINE = `Client: version ${BUILD.version}, commit ${BUILD.id}`;

export async function info(ui: Ui): Promise<number> {
  const login = findLogin(aloftHome());
  if (login) return remoteInfo(ui, login);
  const server = await runningServer();
  const description = describe(server);
  ui.report(description, () => {
    if (!server) return [CLIENT_LINE, "Server: not running. It starts when a command needs it."];
    return [
      CLIENT_LINE,
      `Server: version ${server.version}, commit ${server.commit}, ${server.status}, pid ${server.pid}`,
      `URL:    ${description.server.url}`,
      `User:   ${server.user.name} (${server.user.id})`,
    ];
  });
  return EXIT.success;
}

/** A server that cannot be used is what this is for finding out, and so is no failure of the command. */
async function remoteInfo(ui: Ui, login: Login): Promise<number> {
  const url = `URL:    ${login.endpoint} (${process.env.ALOFT_ENDPOINT ? "from ALOFT_ENDPOINT" : "saved by `aloft api login`"})`;
  try {
    const server = await new Client({ home: aloftHome(), login, patienceMs: 0 }).info();
    ui.report(describeRemote(login, server), () => [
      CLIENT_LINE,
      `Server: version ${server.version}, commit ${server.commit}, ${server.status}`,
      url,
      `User:   ${server.user.name} (${server.user.id}), ${server.role}`,
    ]);
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    const status = STATUSES_BY_CODE[error.failure.code ?? ""] ?? "unreachable";
    const { client, server } = describeRemote(login, undefined);
    const description = {
      client,
      server: { ...server, status },
      user: null,
      role: null,
      failure: error.failure,
    };
    ui.report(description, () => [CLIENT_LINE, `Server: ${status}`, url]);
    ui.showFailure(error.failure, "Problem");
  }
  return EXIT.success;
}

export function describeRemote({ endpoint }: Login, info: ServerInfo | undefined) {
  const description = describe(info);
  // A script may signal the pid that it finds here, and this one is another machine's.
  return {
    ...description,
    server: { ...description.server, url: endpoint, pid: null },
    role: info?.role ?? null,
  };
}

export async function runningServer(): Promise<ServerInfo | undefined> {
  try {
    return await connectIfRunning().info();
  } catch (error) {
    if (isFailure(error, "unreachable")) return undefined;
    throw error;
  }
}

export function describe(server: ServerInfo | undefined) {
  return {
    client: { version: BUILD.version, commit: BUILD.id },
    server: {
      url: `unix://${homeLayout(aloftHome()).socket}`,
      status: server?.status ?? "stopped",
      version: server?.version ?? null,
      commit: server?.commit ?? null,
      api_version: server?.api_version ?? null,
      pid: server?.pid ?? null,
    },
    user: server?.user ?? null,
  };
}
