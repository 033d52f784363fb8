import { errorMessage } from "../base/errors.ts";
import type { Client } from "../client/client.ts";
import type { Ui } from "./output/ui.ts";

/** Keeps `ssh CLUSTER` in step with a team's server. A home's own server does that itself. It never fails a command. */
export async function refreshAliases(ui: Ui, { connection }: Client, names: string[] = []): Promise<void> {
  if (!connection.isRemote) return;
  try {
    const { writeTeamAliases } = await import("./team-aliases.ts");
    ui.warn((await writeTeamAliases(connection, names)).warnings);
  } catch (error) {
    ui.warn([`The SSH aliases could not be updated: ${errorMessage(error)}`]);
  }
}
