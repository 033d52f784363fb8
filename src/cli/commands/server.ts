// api info.
import { BUILD } from "../../base/build.ts";
import { aloftHome, homeLayout } from "../../base/home.ts";
import type { ServerInfo } from "../../protocol/api.ts";
import { isFailure } from "../../protocol/failure.ts";
import { connectIfRunning } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

export async function info(ui: Ui): Promise<number> {
  const server = await runningServer();
  const description = describe(server);
  ui.report(description, () => {
    const client = `Client: version ${BUILD.version}, commit ${BUILD.id}`;
    if (!server) return [client, "Server: not running. It starts when a command needs it."];
    return [
      client,
      `Server: version ${server.version}, commit ${server.commit}, ${server.status}, pid ${server.pid}`,
      `URL:    ${description.server.url}`,
      `User:   ${server.user.name} (${server.user.id})`,
    ];
  });
  return EXIT.success;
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
