import { createWriteStream, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, sep } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Client } from "../../client/client.ts";
import { failure } from "../../protocol/failure.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

/** `logs --sync-down`. With no ids, it saves the latest job's. */
export async function syncDown(ui: Ui, aloft: Client, cluster: string, ids: number[]): Promise<number> {
  const folders: Record<number, string> = {};
  for (const id of ids.length > 0 ? ids : (["latest"] as const)) {
    const { job, files } = await aloft.job(cluster, id);
    const name = `${job.job_id}-${job.job_name ?? "job"}`.replace(/[^\p{L}\p{N}._-]/gu, "_").slice(0, 80);
    const folder = within(join(homedir(), "sky_logs"), join(cluster, name));
    for (const file of [undefined, ...files]) {
      const path = within(folder, file ?? "run.log");
      mkdirSync(dirname(path), { recursive: true });
      const bytes = aloft.logs(cluster, job.job_id, { file, follow: false });
      await ui.progress.during(`Saving ${path}`, pipeline(bytes, createWriteStream(path, { mode: 0o600 })));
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
