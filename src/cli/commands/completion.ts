import { join } from "node:path";
import type { Command } from "commander";
import { settlesWithin } from "../../base/async.ts";
import { readTextIfExists } from "../../base/files.ts";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { nodeAlias, teamNodeAlias } from "../../protocol/ssh-alias.ts";
import { candidatesFor } from "../completion/candidates.ts";
import { SCRIPTS } from "../completion/scripts.ts";
import type { Shell } from "../definitions/options.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

const SERVER_TIMEOUT_MS = 2000;

export async function completion(ui: Ui, [shell]: string[]): Promise<number> {
  await ui.stdout.write(SCRIPTS[shell as Shell]);
  return EXIT.success;
}

/** What the scripts call at each tab, with the words up to the cursor. */
export async function complete(ui: Ui, words: string[], _flags: unknown, command: Command): Promise<number> {
  ui.stdout.writeLines(await candidatesFor(command.parent ?? command, words, clusterNames));
  return EXIT.success;
}

/** A tab never starts a server, and never waits long for one. */
async function clusterNames(): Promise<string[]> {
  const [{ Client }, { findLogin }] = await Promise.all([
    import("../../client/client.ts"),
    import("../../client/login.ts"),
  ]);
  const home = aloftHome();
  const login = findLogin(home);
  const remembered = () =>
    login ? headsIn(homeLayout(home).teamSsh, teamNodeAlias) : headsIn(homeLayout(home).ssh, nodeAlias);
  const names = new Client({ home, login, patienceMs: 0 })
    .status()
    .then(({ clusters }) => clusters.map(({ name }) => name))
    .catch(remembered);
  return (await settlesWithin(names, SERVER_TIMEOUT_MS)) ? names : remembered();
}

/** The clusters that a server last knew of, found by the aliases of their heads. */
function headsIn(sshFolder: string, aliasOf: typeof nodeAlias): string[] {
  const text = readTextIfExists(join(sshFolder, "config")) ?? "";
  const suffix = aliasOf("", 0);
  const aliases = text.split(/\s+/).filter((word) => word.endsWith(suffix));
  return aliases.map((alias) => alias.slice(0, -suffix.length));
}
