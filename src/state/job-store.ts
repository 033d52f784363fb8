import { type Kysely, type SelectQueryBuilder, sql } from "kysely";
import type { TimelineEvent } from "../protocol/api.ts";
import {
  isFinal,
  type JobQueueQuery,
  MANAGED_JOB_STATUSES,
  type ManagedJobStatus,
} from "../protocol/managed-jobs.ts";
import type { Tables } from "./database.ts";
import type { Announcement, JobRecord, JobSpec } from "./job-records.ts";
import { ownerOf } from "./owners.ts";
import type { NewEvent, Shutdown } from "./records.ts";
import { eventRow, toEvent } from "./store.ts";
import { parse } from "./stored-json.ts";

export interface StoredJob {
  job: JobRecord;
  cancellation: Shutdown | null;
  isDone: boolean;
  /** Its logs and files have been deleted. */
  isExpired: boolean;
}

export type JobNote = Pick<NewEvent, "type" | "message" | "failure" | "at">;

export interface JobChange {
  job: JobRecord;
  note?: JobNote;
  announcements: Announcement[];
  done?: { at: number; expiresAt: number };
}

export type StoredAnnouncement = Announcement & { id: number };

export interface JobFilter extends Omit<JobQueueQuery, "all_users" | "infra" | "verbose"> {
  /** As `ownerOf` gives it. */
  owner?: string;
  /** Null stands for any. */
  place?: Record<(typeof PLACE_COLUMNS)[number], string | null>;
}
export type JobChoice = Pick<JobFilter, "ids" | "name" | "owner">;

const MAX_EVENTS = 2000;
const UNFINISHED = MANAGED_JOB_STATUSES.filter((status) => !isFinal(status));
const COLUMNS = ["data", "cancellation", "done_at", "expires_at"] as const;
const PLACE_COLUMNS = ["cloud", "region", "zone"] as const;

/** A cancellation shows at once, though the job's loop may not have seen it yet. */
const shownStatus = sql<ManagedJobStatus>`case
  when cancellation is not null and status in (${sql.join(UNFINISHED.map(sql.lit))}) then 'CANCELLING'
  else status end`;

/** That of the first task which has not succeeded. */
export function statusOf({ tasks }: JobRecord): ManagedJobStatus {
  return tasks.find((task) => task.status !== "SUCCEEDED")?.status ?? "SUCCEEDED";
}

/** Every query about managed jobs. Apart from its cancellation, a job's row is written only by its own loop. */
export class JobStore {
  /** Grows whenever a job may have changed. */
  edition = 0;
  readonly #db: Kysely<Tables>;
  readonly #changed = () => void this.edition++;

  constructor(db: Kysely<Tables>) {
    this.#db = db;
  }

  async idsOfRequest(requestId: string, db = this.#db): Promise<number[]> {
    const rows = await db.selectFrom("jobs").select("id").where("request_id", "=", requestId).execute();
    return rows.map(({ id }) => id).sort((a, b) => a - b);
  }

  /** All or none. Gives no jobs if the request has been seen before. */
  add(
    requestId: string,
    spec: JobSpec,
    count: number,
    build: (id: number, rank: number, firstId: number) => JobRecord,
  ): Promise<JobRecord[]> {
    return this.#db
      .transaction()
      .execute(async (db) => {
        if ((await this.idsOfRequest(requestId, db)).length > 0) return [];
        const addSpec = db.insertInto("job_specs").values({ id: spec.id, data: JSON.stringify(spec) });
        await addSpec.onConflict((conflict) => conflict.doNothing()).execute();
        const jobs: JobRecord[] = [];
        const blank = {
          spec_id: spec.id,
          request_id: requestId,
          name: "",
          status: "",
          submitted_at: 0,
          data: "",
        };
        for (let rank = 0; rank < count; rank++) {
          // A record holds its own id, which only the insert can tell.
          const { id } = await db.insertInto("jobs").values(blank).returning("id").executeTakeFirstOrThrow();
          const job = build(id, rank, jobs[0]?.id ?? id);
          const whose = { owner: ownerOf(job.user), user_name: job.user.name };
          const row = { ...rowOf(job), ...whose, name: job.name, submitted_at: job.submittedAt };
          await db.updateTable("jobs").set(row).where("id", "=", id).execute();
          jobs.push(job);
        }
        return jobs;
      })
      .finally(this.#changed);
  }

  /** Written together or not at all. */
  commit({ job, note, announcements, done }: JobChange): Promise<StoredAnnouncement[]> {
    return this.#db
      .transaction()
      .execute(async (db) => {
        const ending = done && { done_at: done.at, expires_at: done.expiresAt };
        const update = db.updateTable("jobs").set({ ...rowOf(job), ...ending });
        await update.where("id", "=", job.id).execute();
        if (note) await this.note(job.id, note, db);
        const stored: StoredAnnouncement[] = [];
        for (const announcement of announcements) {
          const insert = db
            .insertInto("announcements")
            .values({ job_id: job.id, data: JSON.stringify(announcement) });
          stored.push({ ...announcement, ...(await insert.returning("id").executeTakeFirstOrThrow()) });
        }
        return stored;
      })
      .finally(this.#changed);
  }

  async note(managedJob: number, note: JobNote, db = this.#db): Promise<void> {
    const event = { ...note, managedJob, clusterName: "", clusterId: null, requestId: null };
    await db.insertInto("events").values(eventRow(event)).execute();
  }

  /** Gives the jobs that it reached. Those that have ended but keep their machines are among them. */
  async cancel(which: JobChoice, shutdown: Shutdown) {
    const chosen = filtered(this.#db.selectFrom("jobs").select("id"), which).where("done_at", "is", null);
    const update = this.#db.updateTable("jobs").set({ cancellation: JSON.stringify(shutdown) });
    const rows = await update
      .where("id", "in", chosen)
      .returning(["id", "status"])
      .execute()
      .finally(this.#changed);
    rows.sort((a, b) => a.id - b.id);
    return rows.map(({ id, status }) => ({ id, hadEnded: isFinal(status as ManagedJobStatus) }));
  }

  /** Newest first. */
  async find(query: JobFilter): Promise<StoredJob[]> {
    let matching = filtered(this.#db.selectFrom("jobs").select(COLUMNS), query).orderBy("id", "desc");
    if (query.before_id !== undefined) matching = matching.where("id", "<", query.before_id);
    if (query.limit !== undefined) matching = matching.limit(query.limit);
    return (await matching.execute()).map(toStoredJob);
  }

  async count(query: JobFilter): Promise<Partial<Record<ManagedJobStatus, number>>> {
    const columns = [shownStatus.as("shown"), sql<number>`count(*)`.as("count")];
    const rows = await filtered(this.#db.selectFrom("jobs").select(columns), query)
      .groupBy("shown")
      .execute();
    return Object.fromEntries(rows.map(({ shown, count }) => [shown, Number(count)]));
  }

  async notDone(): Promise<StoredJob[]> {
    const query = this.#db.selectFrom("jobs").select(COLUMNS).where("done_at", "is", null);
    return (await query.orderBy("id").execute()).map(toStoredJob);
  }

  /** The jobs that have failed and hold on to their machines, by `keep_on_failure`. */
  async keepingMachines(owner?: string): Promise<number[]> {
    const failed = filtered(this.#db.selectFrom("jobs").select(COLUMNS), { owner }).where("status", "in", [
      "FAILED",
      "FAILED_SETUP",
    ]);
    const rows = await failed.where("done_at", "is", null).orderBy("id").execute();
    const jobs = rows.map((row) => toStoredJob(row).job);
    return jobs.filter(({ leftovers }) => leftovers.some(({ keepUntil }) => keepUntil)).map(({ id }) => id);
  }

  async spec(id: string): Promise<JobSpec | undefined> {
    const row = await this.#db.selectFrom("job_specs").select("data").where("id", "=", id).executeTakeFirst();
    return row && parse<JobSpec>(row);
  }

  async specIds(): Promise<string[]> {
    return (await this.#db.selectFrom("job_specs").select("id").orderBy("id").execute()).map(({ id }) => id);
  }

  /** Unless a job still runs from it, or could be retried. Tells whether it was dropped. */
  async dropSpecIfUnused(id: string): Promise<boolean> {
    const isNeeded = sql<boolean>`(done_at is null or (status <> 'SUCCEEDED' and expires_at is not null))`;
    const ofSpec = this.#db.selectFrom("jobs").select("id").where("spec_id", "=", id);
    const user = ofSpec.where(isNeeded).orderBy("id", "desc").limit(1);
    const drop = this.#db.deleteFrom("job_specs").where("id", "=", id);
    const result = await drop.where(sql<boolean>`${user} is null`).executeTakeFirst();
    return Number(result.numDeletedRows) > 0;
  }

  async dueToExpire(now: number): Promise<number[]> {
    const rows = await this.#db.selectFrom("jobs").select("id").where("expires_at", "<=", now).execute();
    return rows.map(({ id }) => id).sort((a, b) => a - b);
  }

  /** The job's own row stays, with its status and reason. */
  async markExpired(id: number): Promise<void> {
    await this.#db.deleteFrom("events").where("managed_job", "=", id).execute();
    await this.#db.updateTable("jobs").set({ expires_at: null }).where("id", "=", id).execute();
  }

  /** The job's events and those of its clusters, oldest first. */
  async timeline(id: number, afterEvent = 0): Promise<TimelineEvent[]> {
    const ofJob = this.#db.selectFrom("events").selectAll().where("managed_job", "=", id);
    const rows = await ofJob.where("id", ">", afterEvent).orderBy("id", "desc").limit(MAX_EVENTS).execute();
    // A cluster's number for the job would be taken for the job's own.
    return rows
      .reverse()
      .map(toEvent)
      .filter((event) => event.type !== "job");
  }

  async announcements(): Promise<StoredAnnouncement[]> {
    const rows = await this.#db.selectFrom("announcements").select(["id", "data"]).orderBy("id").execute();
    return rows.map((row) => ({ ...parse<Announcement>(row), id: row.id }));
  }

  async dropAnnouncement(id: number): Promise<void> {
    await this.#db.deleteFrom("announcements").where("id", "=", id).execute();
  }
}

function rowOf(job: JobRecord) {
  const places = job.tasks.map(({ attempt, previous }) => attempt?.machines ?? previous);
  const { cloud = null, region = null, zone = null } = places.findLast(Boolean)?.offer ?? {};
  return { status: statusOf(job), cloud, region, zone, data: JSON.stringify(job) };
}

function toStoredJob(row: Pick<Tables["jobs"], (typeof COLUMNS)[number]>): StoredJob {
  return {
    job: parse<JobRecord>(row),
    cancellation: row.cancellation === null ? null : parse<Shutdown>({ data: row.cancellation }),
    isDone: row.done_at !== null,
    isExpired: row.done_at !== null && row.expires_at === null,
  };
}

function filtered<Row>(all: SelectQueryBuilder<Tables, "jobs", Row>, filter: JobFilter) {
  const { ids, name, statuses, skip_finished: skipFinished, owner, user, search, place } = filter;
  const { submitted_after: after, submitted_before: before } = filter;
  let query = all;
  if (ids) query = query.where("id", "in", ids);
  if (name !== undefined) query = query.where("name", "=", name);
  if (owner !== undefined) query = query.where("owner", "=", owner);
  if (user !== undefined) query = query.where("user_name", "=", user);
  // Unlike `like`, this gives no character a meaning.
  if (search) {
    // Both databases fold a name's ASCII letters only, but PostgreSQL would fold a parameter by its locale.
    const folded = search.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    query = query.where(sql<boolean>`replace(lower(name), ${folded}, '') <> lower(name)`);
  }
  for (const column of PLACE_COLUMNS) if (place?.[column]) query = query.where(column, "=", place[column]);
  if (statuses) query = query.where(shownStatus, "in", statuses);
  if (skipFinished) query = query.where("status", "in", UNFINISHED);
  if (after !== undefined) query = query.where("submitted_at", ">=", Math.round(after * 1000));
  if (before !== undefined) query = query.where("submitted_at", "<=", Math.round(before * 1000));
  return query;
}
