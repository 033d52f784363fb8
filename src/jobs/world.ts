// Everything that the job loops touch outside themselves. A simulation supplies its own.
import type { Clusters } from "../clusters/clusters.ts";
import type { World } from "../clusters/world.ts";
import type { Failure } from "../protocol/failure.ts";
import type { Announcement } from "../state/job-records.ts";
import type { JobStore } from "../state/job-store.ts";
import type { User } from "../state/records.ts";

export interface JobFiles {
  logSize(job: number, task: number): number;
  /** Writing the same bytes at the same position again changes nothing, so a crash never doubles a line. */
  writeLog(job: number, task: number, position: number, bytes: Buffer): Promise<void>;
  /** Throws if a task's output may not grow to `size` bytes. */
  assertRoomFor?(size: number): void;
  removeLogs(job: number): Promise<void>;
  removeSnapshot(spec: string): Promise<void>;
  /** Removes what a submission that was cut short left behind. */
  pruneSnapshots(keptSpecs: string[]): Promise<void>;
}

export interface JobWorld extends World {
  clusters: Clusters;
  jobStore: JobStore;
  files: JobFiles;
  /** One try. It throws a failure of the class `transient` if another could help. */
  deliver(announcement: Announcement): Promise<void>;
  /** Why no job of this user may begin now, if that is so. */
  budgetRefusal(user: User): Promise<Failure | null>;
  /** Its record, timeline or log has grown. Must not throw. */
  jobChanged(id: number, only?: "log"): void;
  /** A job is to be begun again. Must not throw. */
  recovering?(): void;
}
