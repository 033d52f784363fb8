import { Limiter } from "../base/async.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import { failure } from "../protocol/failure.ts";
import { isFinal, type JobCancelResult, type JobQueueReport } from "../protocol/managed-jobs.ts";
import type { JobRecord, JobSpec } from "../state/job-records.ts";
import { type JobChoice, type JobFilter, type StoredJob, statusOf } from "../state/job-store.ts";
import { isOwn, requestIdTaken } from "../state/owners.ts";
import type { ClusterRecord, Shutdown, User } from "../state/records.ts";
import { Announcer } from "./announcer.ts";
import { driveJob } from "./job-loop.ts";
import { type Commons, JobTurn, present } from "./job-turn.ts";
import { jobOfCluster, jobOfRequest } from "./names.ts";
import { type Obstacle, Scheduler } from "./scheduler.ts";
import { checkDeadlines, newJob, retriedJob, type Submission } from "./submission.ts";
import type { JobWorld } from "./world.ts";

const CONCURRENT_POLLS = 64;
const FIRST_TIDY_MS = 5000;
const TIDY_INTERVAL_MS = 3_600_000;

/** The way in to managed jobs: they are stored first, and a loop for each then drives it. */
export class Jobs {
  readonly #world: JobWorld;
  readonly #commons: Commons;
  readonly #turns = new Map<number, JobTurn>();
  /** Clusters that were in use, and are on their way out. */
  readonly #leaving = new Set<string>();
  /** A job is never stored without its loop being started before a cancellation looks for it. */
  readonly #entrance = new Limiter(1);

  constructor(world: JobWorld) {
    this.#world = world;
    this.#commons = {
      world,
      scheduler: new Scheduler(world.clock),
      announcer: new Announcer(world),
      attended: new Set(),
      polls: new Limiter(CONCURRENT_POLLS),
    };
  }

  /** Takes up whatever the last server left. */
  resume(): Promise<void> {
    const { jobStore } = this.#world;
    const { scheduler, announcer } = this.#commons;
    return this.#entrance.run(async () => {
      announcer.send(await jobStore.announcements());
      const stored = await jobStore.notDone();
      const specs = new Map<string, JobSpec | undefined>();
      for (const { job } of stored) {
        if (!specs.has(job.specId)) specs.set(job.specId, await jobStore.spec(job.specId));
        const hasBegun = job.tasks.some(({ counts }) => counts.launches > 0);
        if (hasBegun && job.array.maxParallel !== null) scheduler.joinArray(job.array.first, job.id);
      }
      for (const { job, cancellation } of stored.sort((a, b) => b.job.priority - a.job.priority)) {
        this.#drive(job, present(specs.get(job.specId)), cancellation);
      }
    });
  }

  /** Deletes the logs and files of jobs that are past their retention. */
  async keepTidy(signal: AbortSignal): Promise<void> {
    const { clock, jobStore, files, observer } = this.#world;
    for (let pauseMs = FIRST_TIDY_MS; !signal.aborted; pauseMs = TIDY_INTERVAL_MS) {
      try {
        await clock.sleep(pauseMs, signal);
        for (const id of await jobStore.dueToExpire(clock.now())) {
          await files.removeLogs(id);
          await jobStore.markExpired(id);
        }
        for (const spec of await jobStore.specIds()) {
          if (await this.#entrance.run(() => jobStore.dropSpecIfUnused(spec)))
            await files.removeSnapshot(spec);
        }
        await files.pruneSnapshots(await jobStore.specIds());
      } catch (error) {
        if (!signal.aborted) observer.bug(error);
      }
    }
  }

  /** Giving a request's id again returns the jobs that it made. */
  submit(submission: Submission, assertRoom?: () => Promise<void>): Promise<number[]> {
    const now = this.#world.clock.now();
    const build = (id: number, rank: number, first: number) => newJob(submission, { id, rank, first }, now);
    return this.#entrance.run(async () => {
      const known = await this.idsOfRequest(submission.requestId, submission.user);
      if (known.length > 0) return known;
      await assertRoom?.();
      return this.#add(submission.requestId, submission.spec, submission.count, build);
    });
  }

  /** The new job is its first user's, whoever asks, as it runs their work with their secrets. */
  retry(requestId: string, id: number): Promise<number[]> {
    const { jobStore, clock } = this.#world;
    return this.#entrance.run(async () => {
      const { job, isExpired } = await this.find({ ids: [id] });
      const known = await this.idsOfRequest(requestId, job.user, id);
      if (known.length > 0) return known;
      const status = statusOf(job);
      const spec = isExpired ? undefined : await jobStore.spec(job.specId);
      const refuse = (why: string, next: string) => failure("conflict", `Job ${id} ${why}.`, { next });
      const launchAgain = "Run `aloft jobs launch` again.";
      if (!isFinal(status)) throw refuse(`is ${status}`, `Let it end, or run \`aloft jobs cancel ${id}\`.`);
      if (status === "SUCCEEDED") throw refuse("has succeeded, so its files were not kept", launchAgain);
      if (!spec) throw refuse("is past its retention, and its files are gone", launchAgain);
      checkDeadlines(
        workLeft(job, spec).map(({ task }) => task),
        clock.now(),
      );
      return this.#add(requestId, spec, 1, (newId) => retriedJob(job, spec, newId, job.user, clock.now()));
    });
  }

  /** What a retry would run. Undefined once that has been dropped. */
  async workLeftOf(job: JobRecord): Promise<JobSpec | undefined> {
    const spec = await this.#world.jobStore.spec(job.specId);
    return spec && { ...spec, tasks: workLeft(job, spec) };
  }

  /** One write, however many jobs. With neither ids nor a name, all of them. */
  cancel(which: JobChoice, shutdown: Shutdown): Promise<JobCancelResult> {
    const { jobStore, jobChanged } = this.#world;
    return this.#entrance.run(async () => {
      const reached = await jobStore.cancel(which, shutdown);
      for (const { id } of reached) {
        const turn = this.#turns.get(id);
        if (turn) turn.cancellation = shutdown;
        turn?.wake();
        jobChanged(id);
      }
      const cancelled = new Set(reached.filter(({ hadEnded }) => !hadEnded).map(({ id }) => id));
      const others = [...new Set(which.ids)].filter((id) => !cancelled.has(id));
      const ended = others.length > 0 ? (await jobStore.find({ ids: others })).map(({ job }) => job.id) : [];
      return {
        cancelled: [...cancelled].sort((a, b) => a - b),
        already_finished: ended.reverse(),
        not_found: others.filter((id) => !ended.includes(id)),
        freed: reached.filter(({ hadEnded }) => hadEnded).map(({ id }) => id),
      };
    });
  }

  /** The newest that matches. */
  async find(which: JobChoice): Promise<StoredJob> {
    const [found] = await this.#world.jobStore.find({ ...which, limit: 1 });
    if (found) return found;
    const label = which.ids ? ` ${which.ids.join()}` : which.name === undefined ? "" : ` named ${which.name}`;
    throw failure("not_found", `There is no managed job${label}.`, {
      code: "job_not_found",
      next: "`aloft jobs queue` lists them.",
    });
  }

  list(query: JobFilter): Promise<StoredJob[]> {
    return this.#world.jobStore.find(query);
  }

  count(query: JobFilter): Promise<JobQueueReport["counts"]> {
    return this.#world.jobStore.count(query);
  }

  /** The jobs that this very request has made. Throws if its id was another's. */
  async idsOfRequest(requestId: string, user: User, retryOf: number | null = null): Promise<number[]> {
    const ids = await this.#world.jobStore.idsOfRequest(requestId);
    if (ids.length === 0) return ids;
    const { job } = await this.find({ ids: ids.slice(0, 1) });
    if (isOwn({ user }, job.user) && job.retryOf === retryOf) return ids;
    throw requestIdTaken(requestId);
  }

  timeline(id: number, afterEvent: number): Promise<TimelineEvent[]> {
    return this.#world.jobStore.timeline(id, afterEvent);
  }

  obstacleOf(id: number): Obstacle | undefined {
    return this.#commons.scheduler.obstacleOf(id);
  }

  requestChanged(requestId: string): void {
    this.#wake(jobOfRequest(requestId));
  }

  clusterChanged(name: string, cluster: ClusterRecord | undefined): void {
    // The cluster of a launch that failed frees nothing, and must not set off another try.
    if (cluster?.everUp && cluster.status === "TERMINATING") this.#leaving.add(name);
    const isReleased = cluster ? cluster.everUp && cluster.status === "STOPPED" : this.#leaving.delete(name);
    if (isReleased) this.#commons.scheduler.noteRelease();
    this.#wake(jobOfCluster(name));
  }

  #wake(id: number | undefined): void {
    if (id === undefined) return;
    this.#turns.get(id)?.wake();
    this.#world.jobChanged(id);
  }

  async #add(
    requestId: string,
    spec: JobSpec,
    count: number,
    build: Parameters<JobWorld["jobStore"]["add"]>[3],
  ) {
    const { jobStore } = this.#world;
    const added = await jobStore.add(requestId, spec, count, build);
    for (const job of added) this.#drive(job, spec, null);
    return added.length > 0 ? added.map(({ id }) => id) : jobStore.idsOfRequest(requestId);
  }

  #drive(job: JobRecord, spec: JobSpec, cancellation: Shutdown | null): void {
    const turn = new JobTurn(this.#commons, job, spec, cancellation);
    this.#turns.set(job.id, turn);
    void driveJob(turn).then(() => this.#turns.delete(job.id));
  }
}

function workLeft(job: JobRecord, spec: JobSpec): JobSpec["tasks"] {
  return spec.tasks.filter((_, index) => job.tasks[index]?.status !== "SUCCEEDED");
}
