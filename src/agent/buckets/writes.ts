// Whether what was written to a mount has reached its bucket, and the failure if it has not.
import { ignore, settlesWithin } from "../../base/async.ts";
import { plural } from "../../base/words.ts";
import { type Attachment, type UnsentWrites, unsentInWords } from "../../protocol/agent.ts";
import { type Failure, failure, toFailure } from "../../protocol/failure.ts";
import { describeUnsent, flushMount } from "./flush.ts";
import type { Mount } from "./mount.ts";
import { lastComplaint } from "./mount-log.ts";
import { isWritten } from "./mount-record.ts";

const RECENT_COMPLAINT_MS = 60_000;

export async function unsentAfterFlush(mount: Mount, limitMs: number): Promise<UnsentWrites[]> {
  const startedAt = Date.now();
  const { folder, record } = mount;
  const left = await flushMount(folder, record, { limitMs });
  if (limitMs === Infinity) await mount.strays.repair();
  else if (limitMs > 0)
    await settlesWithin(mount.strays.repair(), Math.max(0, startedAt + limitMs - Date.now()));
  for (const name of await mount.strays.names()) left.waiting.set(name, 0);
  const unsent = describeUnsent(record, left);
  if (!unsent) return [];
  if (unsent.files === 0) return [unsent];
  const askStore = () =>
    mount.probe().then(ignore, (error) => toFailure(error).detail ?? toFailure(error).message);
  const complaint = await lastComplaint(folder, startedAt - RECENT_COMPLAINT_MS);
  const reason = complaint ?? (limitMs === Infinity ? await askStore() : undefined);
  return [{ ...unsent, reason: reason ?? undefined }];
}

export async function assertAllSent(mount: Mount): Promise<void> {
  const [unsent] = isWritten(mount.record) ? await unsentAfterFlush(mount, Infinity) : [];
  if (!unsent) return;
  throw failure("conflict", `${unsentInWords(unsent)}, so that mount stays as it is.`, {
    code: "upload_failed",
    detail: unsent.reason,
    next: "Launch again when the store is back, and no process has files open there.",
  });
}

export function stuckFailure({ files, example, destination, url, reason }: UnsentWrites): Failure {
  return {
    class: "system",
    code: "upload_failed",
    message: `${plural(files, "file")} in ${destination}, such as ${example}, could not be uploaded to ${url}.`,
    detail: reason ?? "the upload made no progress",
    next: "The node keeps the files and goes on trying. Restore its access to the store before you remove the cluster.",
  };
}

export function lostFailure({ destination, access }: Attachment, detail: string): Failure {
  return {
    class: "system",
    code: "write_failed",
    message: `A write to ${destination} did not reach ${access.url}.`,
    detail,
    next: "Check what the bucket holds before you rely on the job's results.",
  };
}
