import { OWN_SERVER } from "../../client/login.ts";
import { connect } from "../connect.ts";
import { parseInteger } from "../definitions/options.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

/** The ProxyCommand of every node. Editors run it without the user's environment, hence `home` and `endpoint`. */
export async function sshProxy(
  ui: Ui,
  [home = "", cluster = "", node = "", endpoint]: string[],
): Promise<number> {
  const tunnel = await connect(home, endpoint ?? OWN_SERVER).sshTunnel(cluster, parseInteger(node, 0));
  process.stdin.on("error", () => tunnel.destroy()).pipe(tunnel);
  try {
    for await (const chunk of tunnel) {
      await ui.stdout.write(chunk);
      if (ui.stdout.isClosed) break;
    }
    return EXIT.success;
  } catch {
    // ssh tells the user that the connection was lost.
    return EXIT.failure;
  }
}
