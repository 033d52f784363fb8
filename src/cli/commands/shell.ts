import { join } from "node:path";
import { isatty } from "node:tty";
import { errorCode } from "../../base/errors.ts";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { plural } from "../../base/words.ts";
import type { Client } from "../../client/client.ts";
import { failure } from "../../protocol/failure.ts";
import { nodeAlias, teamNodeAlias } from "../../protocol/ssh-alias.ts";
import { connect } from "../connect.ts";
import { runInForeground } from "../foreground.ts";
import type { Ui } from "../output/ui.ts";
import { findUpCluster } from "../selection.ts";

export async function shell(ui: Ui, [name = "", ...command]: string[], { worker = 0 }): Promise<number> {
  const aloft = connect();
  const cluster = await findUpCluster(ui, aloft, name);
  if (worker >= cluster.nodes) {
    throw failure("not_found", `Cluster ${cluster.name} has ${plural(cluster.nodes - 1, "worker")}.`, {
      next: "Workers are numbered from 1. Leave out --worker for the head.",
    });
  }
  const { folder, alias } = await aliasOf(aloft, cluster.name, worker);
  const args = ["-F", join(folder, "config"), isatty(0) ? "-t" : "-T", "--", alias, ...command];
  try {
    return await runInForeground("ssh", args);
  } catch (error) {
    if (errorCode(error) !== "ENOENT") throw error;
    throw failure("system", "There is no `ssh` on this machine.", { next: "Install the OpenSSH client." });
  }
}

async function aliasOf({ connection }: Client, cluster: string, node: number) {
  const layout = homeLayout(aloftHome());
  if (!connection.isRemote) return { folder: layout.ssh, alias: nodeAlias(cluster, node) };
  const { writeTeamAliases } = await import("../team-aliases.ts");
  const { names } = await writeTeamAliases(connection, [cluster]);
  // With no alias, ssh would look the name up on the network.
  if (!names.includes(cluster)) {
    throw failure("permission", `Only its owner or an admin may log in to cluster ${cluster}.`, {
      code: "forbidden",
      next: "`aloft api info` shows who you are, and `aloft status -u` whose it is.",
    });
  }
  return { folder: layout.teamSsh, alias: teamNodeAlias(cluster, node) };
}
