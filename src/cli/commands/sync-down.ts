import { join, sep } from "node:path";
import type { Client } from "../../client/client.ts";
import { failure } from "../../protocol/failure.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";
import { asFileName, logsFolder, saveLog } from "../saved-logs.ts";

/** `logs --sync-down`. With no ids, it saves the latest job's. */
export async function syncDown(ui: Ui, aloft: Client, cluster: string, ids: number[]): Promise<number> {
  const folders: Record<number, string> = {};
  for (const id of ids.length > 0 ? ids : (["latest"] as const)) {
    const { job, files } = await aloft.job(cluster, id);
    const folder = within(logsFolder(), join(cluster, asFileName(`${job.job_id}-${job.job_name ?? "job"}`)));
    for (const file of [undefined, ...files]) {
      const path = within(folder, file ?? "run.log");
      await saveLog(ui, path, aloft.logs(cluster, job.job_id, { file, follow: false }));
    }
    folders[job.job_id] = folder;
  }
  ui.report(folders, () => Object.entries(folders).map(([id, folder]) => `Job ${id} logs: ${folder}`));
  return EXIT.success;
}

/** The names come from a node, which must not choose where on this machine they land. */
function within(folder: string, name: string): string {
  const path = join(folder, name);
  if (path.startsWith(folder + sep)) return path;
  throw failure("invalid_request", `The log file ${name} would lie outside ${folder}, so it was not saved.`);
}
