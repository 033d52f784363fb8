// The server's own disk, which keeps the logs of managed jobs through its crashes.
import { codedError } from "../../../src/base/errors.ts";
import type { JobFiles } from "../../../src/jobs/world.ts";

export class JobDisk implements Omit<JobFiles, "logSize"> {
  readonly #logs = new Map<number, string[]>();
  isFull = false;

  logOf(job: number, task = 0): string {
    return this.#logs.get(job)?.[task] ?? "";
  }

  async writeLog(job: number, task: number, position: number, bytes: Buffer): Promise<void> {
    if (this.isFull) throw codedError("ENOSPC", "no space left on device");
    const before = this.logOf(job, task).padEnd(position, "\0");
    const logs = this.#logs.get(job) ?? [];
    logs[task] = before.slice(0, position) + bytes.toString("latin1") + before.slice(position + bytes.length);
    this.#logs.set(job, logs);
  }

  async removeLogs(job: number): Promise<void> {
    this.#logs.delete(job);
  }

  async removeSnapshot(): Promise<void> {}

  async pruneSnapshots(): Promise<void> {}
}
