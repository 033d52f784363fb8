import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import * as z from "zod";
import { Notifier } from "../../base/async.ts";
import { makeFolderIn } from "../../base/folders.ts";
import { failureSchema, jobHeaderSchema, jobScriptsSchema } from "../../protocol/agent.ts";
import { JOB_STATUSES } from "../../protocol/statuses.ts";
import { readState, writeState } from "../state-file.ts";

const jobRecordSchema = z.object({
  id: z.int(),
  header: jobHeaderSchema,
  /** Dropped when the job ends, since it holds secrets. */
  scripts: jobScriptsSchema.nullable(),
  hasSetup: z.boolean(),
  status: z.enum(JOB_STATUSES),
  /** The run of the node in which it was submitted. A job does not outlive that. */
  epoch: z.string(),
  submittedAt: z.number(),
  startedAt: z.number().nullable(),
  endedAt: z.number().nullable(),
  /** The last phase that was begun. */
  phase: z.enum(["setup", "run"]).nullable(),
  /** By rank. */
  slots: z.array(z.object({ node: z.int(), devices: z.array(z.int()), share: z.number() })),
  /** Set once the cluster has been resized: how many of its nodes the job knows. */
  clusterNodes: z.int().optional(),
  exitCodes: z.array(z.int().nullable()).nullable(),
  failure: failureSchema.nullable(),
  cancelRequest: z.string().nullable(),
  isLogComplete: z.boolean(),
  /** Why output may be missing, which a log on a full disk cannot say itself. */
  logWarning: z.string().optional(),
  /** Its processes are gone from every node. */
  isSettled: z.boolean(),
});
export type JobRecord = z.infer<typeof jobRecordSchema>;

/** The queue on disk: a file for each job, replaced whole at every change. */
export class JobStore {
  readonly changes = new Notifier();
  readonly #folder: string;
  readonly #jobs = new Map<number, JobRecord>();
  #lastId = 0;
  #isFrozen = false;

  constructor(folder: string) {
    this.#folder = folder;
    makeFolderIn(dirname(folder), folder);
    const ids = readdirSync(folder).flatMap((name) =>
      /^\d+\.json$/.test(name) ? [Number.parseInt(name, 10)] : [],
    );
    for (const id of ids.sort((a, b) => a - b)) {
      this.#lastId = id;
      try {
        const record = readState(this.file(id, "json"), jobRecordSchema);
        if (record) this.#jobs.set(id, record);
      } catch (error) {
        // One damaged record must not take the queue with it. Its id stays used.
        console.error(new Date(), `The record of job ${id} is unreadable:`, error);
      }
    }
  }

  /** Oldest first. The records are live: `update` changes them in place. */
  all(): Readonly<JobRecord>[] {
    return [...this.#jobs.values()];
  }

  get(id: number): Readonly<JobRecord> | undefined {
    return this.#jobs.get(id);
  }

  add(job: Omit<JobRecord, "id">): Readonly<JobRecord> {
    const record = { id: this.#lastId + 1, ...job };
    writeState(this.file(record.id, "json"), record);
    this.#lastId = record.id;
    this.#jobs.set(record.id, record);
    this.changes.notify();
    return record;
  }

  /** Takes effect even on a full disk: a job that could never end would keep its cluster from stopping. */
  update(job: Readonly<JobRecord>, change: Partial<JobRecord>): void {
    if (this.#isFrozen) return;
    Object.assign(job, change);
    try {
      writeState(this.file(job.id, "json"), job);
    } catch (error) {
      console.error(new Date(), `The record of job ${job.id} could not be saved:`, error);
    }
    this.changes.notify();
  }

  /** After the clock has been set, so that how long ago each thing happened stays true. */
  shiftTimes(byMs: number): void {
    const shifted = (time: number | null) => time && time + byMs;
    for (const job of this.all()) {
      const { submittedAt, startedAt, endedAt } = job;
      this.update(job, {
        submittedAt: submittedAt + byMs,
        startedAt: shifted(startedAt),
        endedAt: shifted(endedAt),
      });
    }
  }

  /** Leaves every record as it is from now on. */
  freeze(): void {
    this.#isFrozen = true;
  }

  file(id: number, extension: string): string {
    return join(this.#folder, `${id}.${extension}`);
  }
}
