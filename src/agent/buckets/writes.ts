// Whether what was written to a mount has reached its bucket, and the failure if it has not.
import { ignore, settlesWithin } from "../../base/async.ts";
import { plural } from "../../base/words.ts";
import { type Attachment, type UnsentWrites, unsentInWords } from "../../protocol/agent.ts";
import { type Failure, failure, toFailure } from "../../protocol/failure.ts";
import { describeUnsent, flushMount } from "./flush.ts";
import type { Mount } from "./mount.ts";
import { firstLostWrite, lastComplaint } from "./mount-log.ts";
import { isWritten } from "./mount-record.ts";
import type { Unsent } from "./unsent.ts";

const RECENT_COMPLAINT_MS = 60_000;

export async function unsentAfterFlush(mount: Mount, limitMs: number): Promise<UnsentWrites[]> {
  const complaintsSince = Date.now() - RECENT_COMPLAINT_MS;
  const left = limitMs === Infinity ? await flushPatiently(mount) : await flushWithin(mount, limitMs);
  for (const name of await mount.strays.names()) left.waiting.set(name, 0);
  const unsent = describeUnsent(mount.record, left);
  if (!unsent) return [];
  if (unsent.files === 0) return [unsent];
  const askStore = () =>
    mount.probe().then(ignore, (error) => toFailure(error).detail ?? toFailure(error).message);
  const reason =
    (await lastComplaint(mount.folder, complaintsSince)) ??
    (limitMs === Infinity ? await askStore() : undefined) ??
    (await firstLostWrite(mount.folder, complaintsSince));
  return [{ ...unsent, reason }];
}

/** The time that a dead rclone takes to come back is no stall of the store's, so the wait then begins anew. */
async function flushPatiently(mount: Mount): Promise<Unsent> {
  const uploader = mount.uploader;
  let left = await flushMount(mount.folder, mount.record);
  // This also puts on record a death that nobody has noticed yet.
  await mount.ensure().catch(ignore);
  if (mount.uploader && mount.uploader !== uploader) left = await flushMount(mount.folder, mount.record);
  await mount.strays.repair();
  return left;
}

async function flushWithin(mount: Mount, limitMs: number): Promise<Unsent> {
  const endsAt = performance.now() + limitMs;
  const left = await flushMount(mount.folder, mount.record, { limitMs });
  if (limitMs > 0) await settlesWithin(mount.strays.repair(), Math.max(0, endsAt - performance.now()));
  return left;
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
