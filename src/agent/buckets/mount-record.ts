// Each mounted bucket has a private folder with its record, login, cache and log. Any process can take it up.
import { createHash } from "node:crypto";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { ifExists } from "../../base/errors.ts";
import { type Attachment, attachmentSchema } from "../../protocol/agent.ts";
import type { NodeLayout } from "../node-folder.ts";
import { readState, writeState } from "../state-file.ts";

const RECORD_FILE = "mount.json";
/** The role in the mark of every rclone. */
export const BUCKET_ROLE = "bucket";

const recordSchema = z.object({
  attachment: attachmentSchema,
  path: z.string(),
  inView: z.string().nullable(),
  patienceSeconds: z.number(),
  /** Where rclone answers questions. */
  socket: z.string(),
  /** The rclone that was last started. */
  run: z.object({ process: z.string(), epoch: z.string(), settings: z.string() }).nullable(),
});
export type MountRecord = z.infer<typeof recordSchema>;

export const digest = (value: unknown) =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 16);

/** A cache belongs to one part of one bucket, whatever the login and the options. */
export function mountId({ access: { store, bucket }, subPath }: Attachment, path: string): string {
  return digest([path, store.api, store.api === "folder" ? store.root : store.endpoint, bucket, subPath]);
}

/** How the mount table names a node's mounts. */
export const deviceName = (nodeId: string) => `aloft-${nodeId}`;

export function readRecords({ buckets }: NodeLayout): { folder: string; record: MountRecord }[] {
  return (ifExists(() => readdirSync(buckets)) ?? []).flatMap((name) => {
    const folder = join(buckets, name);
    const record = readState(join(folder, RECORD_FILE), recordSchema);
    return record ? [{ folder, record }] : [];
  });
}

export function writeRecord(folder: string, record: MountRecord): void {
  writeState(join(folder, RECORD_FILE), record);
}

export function removeRecord(folder: string): void {
  rmSync(join(folder, RECORD_FILE), { force: true });
}

export function isWritten({ attachment }: MountRecord): boolean {
  return !attachment.readOnly && attachment.access.store.api !== "folder";
}
