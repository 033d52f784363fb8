// `ssh CLUSTER` for the clusters of a team's server, which cannot write to this machine's SSH config itself.
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expandHome, readTextIfExists, writeAtomically } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import type { Connection } from "../client/connection.ts";
import { SshAliasFile } from "../config/ssh-alias-file.ts";
import { failure } from "../protocol/failure.ts";
import { type SshHosts, teamNodeAlias } from "../protocol/ssh-alias.ts";

const PUBLIC_KEY = /^ssh-ed25519 [\w+/=]+$/;

/** Lists the user's own clusters, and those that have been named, now or before, for as long as they are up. */
export async function writeTeamAliases(
  connection: Connection,
  wanted: string[],
): Promise<{ names: string[]; warnings: string[] }> {
  const { home, endpoint = "" } = connection;
  const folder = homeLayout(home).teamSsh;
  const namedFile = join(folder, "named");
  const namedBefore = readTextIfExists(namedFile) ?? "";
  const query = { names: [...wanted, ...namedBefore.split("\n")].filter(Boolean) };
  const { host_key, clusters } = await connection.json<SshHosts>({
    method: "GET",
    path: "/api/ssh-hosts",
    query,
  });
  if (clusters.length === 0 && !existsSync(folder)) return { names: [], warnings: [] };
  if (!PUBLIC_KEY.test(host_key)) throw failure("internal", "The server gave a host key that is not one.");

  const cli = join(__dirname, "..", "bin", "aloft");
  const file = new SshAliasFile({
    folder,
    userConfig: expandHome("~/.ssh/config"),
    nodeAlias: teamNodeAlias,
    proxyCommand: (cluster, node) => [
      process.execPath,
      cli,
      "ssh-proxy",
      home,
      cluster,
      String(node),
      endpoint,
    ],
  });
  const listed = () => readTextIfExists(join(folder, "config"));
  const listedBefore = listed();
  file.trust(host_key);
  const { warnings } = file.write(
    // Another user's choice of name must not decide where this user's `ssh NAME` leads.
    clusters.map(({ name, nodes, name_on_cloud, is_own }) => ({
      name,
      nodes,
      nameOnCloud: name_on_cloud,
      lacksShortName: !is_own,
    })),
    { include: clusters.some((cluster) => cluster.include_in_user_config), reservedNames: [] },
  );
  const named = clusters.flatMap(({ name, by_name }) => (by_name ? `${name}\n` : [])).join("");
  if (named !== namedBefore) writeAtomically(namedFile, named);
  // Every `status` comes here, and would repeat the same warnings for ever.
  return { names: clusters.map(({ name }) => name), warnings: listed() === listedBefore ? [] : warnings };
}

/** The config is emptied and not removed, since the user's `Include` is recognised by the file that it leads to. */
export function forgetTeamAliases(home: string): void {
  const folder = homeLayout(home).teamSsh;
  if (!existsSync(folder)) return;
  writeAtomically(join(folder, "config"), "");
  for (const name of ["named", "known_hosts"]) rmSync(join(folder, name), { force: true });
}
