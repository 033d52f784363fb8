// The logs and snapshots of managed jobs, under ALOFT_HOME.
import { constants, readdirSync, statfsSync, statSync } from "node:fs";
import { mkdir, open, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { removeTree } from "../agent/host/remove-folder.ts";
import { ifExists } from "../base/errors.ts";
import { fileSize } from "../base/growing-file.ts";
import { failure } from "../protocol/failure.ts";
import type { JobFiles } from "./world.ts";

/** No submission takes this long to copy its files. */
const ABANDONED_AFTER_MS = 86_400_000;
/** Left for the records, without which no machine can be looked after. */
const RESERVED_BYTES = 256 * 2 ** 20;

export class JobFolders implements JobFiles {
  readonly #logs: string;
  readonly #snapshots: string;
  readonly #home: string;
  readonly #maxLogGb: number;

  constructor(home: string, maxLogGb = Number.POSITIVE_INFINITY) {
    this.#home = home;
    this.#maxLogGb = maxLogGb;
    this.#logs = join(home, "jobs", "logs");
    this.#snapshots = join(home, "jobs", "snapshots");
  }

  logPath(job: number, task: number): string {
    return join(this.#logs, String(job), `${task}.log`);
  }

  async makeSnapshotFolder(spec: string): Promise<string> {
    const folder = join(this.#snapshots, spec);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    return folder;
  }

  logSize(job: number, task: number): number {
    return fileSize(this.logPath(job, task));
  }

  assertRoomFor(size: number): void {
    if (size > this.#maxLogGb * 2 ** 30) {
      throw failure("system", `The server keeps at most ${this.#maxLogGb} GB of a task's output.`, {
        next: "Print less, or ask an admin to raise `limits.job_log_gb`.",
      });
    }
    const { bavail, bsize, blocks } = statfsSync(this.#home);
    // Some network file systems give no size at all.
    if (blocks > 0 && bavail * bsize < RESERVED_BYTES) {
      throw failure("system", "The server's disk is nearly full.", { next: "Free some space on it." });
    }
  }

  async writeLog(job: number, task: number, position: number, bytes: Buffer): Promise<void> {
    const path = this.logPath(job, task);
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    const file = await open(path, constants.O_WRONLY | constants.O_CREAT, 0o600);
    try {
      for (let written = 0; written < bytes.length; ) {
        written += (await file.write(bytes, written, bytes.length - written, position + written))
          .bytesWritten;
      }
    } finally {
      await file.close();
    }
  }

  removeLogs(job: number): Promise<void> {
    return rm(join(this.#logs, String(job)), { recursive: true, force: true });
  }

  removeSnapshot(spec: string): Promise<void> {
    return removeTree(join(this.#snapshots, spec));
  }

  async pruneSnapshots(keptSpecs: string[]): Promise<void> {
    const kept = new Set(keptSpecs);
    for (const spec of ifExists(() => readdirSync(this.#snapshots)) ?? []) {
      if (kept.has(spec)) continue;
      const ageMs = Date.now() - statSync(join(this.#snapshots, spec)).mtimeMs;
      if (ageMs > ABANDONED_AFTER_MS) await this.removeSnapshot(spec);
    }
  }
}
