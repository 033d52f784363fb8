// SQLite writes each change to its log first, and uses that file again from its start once it has been copied.
import { appendFileSync } from "node:fs";
import { type Kysely, sql } from "kysely";
import { isOutOfRoom } from "../base/disk-room.ts";
import { codedError, isDiskFull } from "../base/errors.ts";
import { fileSize } from "../base/growing-file.ts";
import { type Failure, toFailure } from "../protocol/failure.ts";
import type { Tables } from "./database.ts";

/** Enough for dozens of teardowns. */
const RESERVED_BYTES = 8 * 2 ** 20;
const INTERVAL_MS = 5000;

/**
 * Keeps the log long, so that a change needs no new room on a full disk, and nearly unused, so that damage
 * to it loses only the last few seconds.
 */
export function tendLog(db: Kysely<Tables>, path: string, onError: (error: unknown) => void): void {
  let copiedChanges: number | undefined;
  let wasWell = true;
  async function tend(): Promise<void> {
    reserve(`${path}-wal`);
    const { rows } = await sql<{ changes: number }>`select total_changes() as changes`.execute(db);
    if (rows[0]?.changes === copiedChanges) return;
    await sql`pragma wal_checkpoint`.execute(db);
    // A write voids the old entries. A damaged log would else lay the first of them over the later ones.
    await sql`pragma user_version = 0`.execute(db);
    copiedChanges = rows[0]?.changes;
    wasWell = true;
  }
  const tendNow = () =>
    tend().catch((error) => {
      if (wasWell) onError(error);
      wasWell = false;
    });
  reserve(`${path}-wal`);
  setInterval(tendNow, INTERVAL_MS).unref();
}

/** SQLite reads a log only as far as its entries are valid, which zeros are not. */
function reserve(log: string): void {
  const size = fileSize(log);
  try {
    if (size > 0 && size < RESERVED_BYTES) appendFileSync(log, Buffer.alloc(RESERVED_BYTES - size));
  } catch (error) {
    if (!isDiskFull(error)) throw error;
  }
}

/** What is reserved is for getting rid of machines, so it must not be spent on getting more. */
export function refusalForRoom(home: string): Failure | undefined {
  if (!isOutOfRoom(home)) return undefined;
  return toFailure(
    codedError("FULL_DATABASE", `${home} has less than 1 MB free, so nothing new is launched`),
  );
}
