import { type Kysely, sql } from "kysely";
import { DAY_MS } from "../base/times.ts";
import type { TimelineEvent } from "../protocol/api.ts";
import { type Bill, writeBill } from "./bills.ts";
import type { Tables } from "./database.ts";
import { ownerOf } from "./owners.ts";
import type {
  BucketRecord,
  ClusterRecord,
  NewEvent,
  PastCluster,
  QueuedRequest,
  RequestRecord,
  VolumeRecord,
} from "./records.ts";
import type { ServiceRecord } from "./service-records.ts";
import { parse } from "./stored-json.ts";

/** Written together or not at all. */
export interface Change {
  cluster?: ClusterRecord;
  /** `past` is null if the cluster never had machines. */
  removal?: { name: string; past: PastCluster | null };
  request?: RequestRecord;
  event?: NewEvent;
  bills?: Bill[];
}

const REQUEST_RETENTION_MS = DAY_MS;
const EVENT_RETENTION_MS = 30 * DAY_MS;
const MAX_EVENTS_PER_CLUSTER = 2000;

/** The queries about clusters, requests, services, volumes and buckets. A cluster's rows are written only by that cluster's loop. */
export class Store {
  /** Grows whenever what `clusters({ managed: false })` gives may have changed. */
  clustersEdition = 0;
  readonly #db: Kysely<Tables>;

  constructor(db: Kysely<Tables>) {
    this.#db = db;
  }

  async installation(): Promise<string> {
    const query = this.#db.selectFrom("facts").select("value").where("key", "=", "installation");
    return (await query.executeTakeFirstOrThrow()).value;
  }

  /** Gives the first value that was ever offered for `key`. */
  async firstValue(key: string, offered: string): Promise<string> {
    const insert = this.#db.insertInto("facts").values({ key, value: offered });
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
    const query = this.#db.selectFrom("facts").select("value").where("key", "=", key);
    return (await query.executeTakeFirstOrThrow()).value;
  }

  /** True the first time that it is given `key`, and never again. */
  async isFirstTime(key: string): Promise<boolean> {
    const insert = this.#db.insertInto("facts").values({ key: `seen ${key}`, value: "" });
    const result = await insert.onConflict((conflict) => conflict.doNothing()).executeTakeFirst();
    return Number(result.numInsertedOrUpdatedRows) > 0;
  }

  commit(change: Change): Promise<void> {
    const { cluster, removal } = change;
    const isListed = cluster && cluster.managedJob === undefined && cluster.service === undefined;
    return this.#commit(change).finally(() => {
      if (isListed || removal) this.clustersEdition++;
    });
  }

  async #commit({ cluster, removal, request, event, bills = [] }: Change): Promise<void> {
    await this.#db.transaction().execute(async (db) => {
      if (cluster) {
        const data = JSON.stringify(cluster);
        const insert = db.insertInto("clusters").values({
          name: cluster.name,
          managed_job: cluster.managedJob ?? null,
          service: cluster.service ?? null,
          data,
        });
        await insert.onConflict((conflict) => conflict.column("name").doUpdateSet({ data })).execute();
      }
      if (removal) await db.deleteFrom("clusters").where("name", "=", removal.name).execute();
      if (removal?.past) {
        const { past } = removal;
        await db
          .insertInto("past_clusters")
          .values({ id: past.id, removed_at: past.removedAt, data: JSON.stringify(past) })
          .execute();
      }
      if (request) {
        const row = { finished_at: request.finishedAt, data: JSON.stringify(request) };
        await db.updateTable("requests").set(row).where("id", "=", request.id).execute();
      }
      for (const bill of bills) await writeBill(db, bill);
      if (event) await db.insertInto("events").values(eventRow(event)).execute();
    });
  }

  async cluster(name: string): Promise<ClusterRecord | undefined> {
    const row = await this.#db
      .selectFrom("clusters")
      .select("data")
      .where("name", "=", name)
      .executeTakeFirst();
    return row && parse<ClusterRecord>(row);
  }

  async clusters({ managed = true } = {}): Promise<ClusterRecord[]> {
    const all = this.#db.selectFrom("clusters").select("data").orderBy("name");
    const rows = await (managed
      ? all
      : all.where("managed_job", "is", null).where("service", "is", null)
    ).execute();
    return rows.map(parse<ClusterRecord>);
  }

  async hasClusterUp(): Promise<boolean> {
    // A shortcut past parsing every record: no text inside one can hold these bare quotes.
    const query = this.#db.selectFrom("clusters").select("name").where("data", "like", '%"everUp":true%');
    return (await query.limit(1).executeTakeFirst()) !== undefined;
  }

  async clustersWithBuckets(): Promise<ClusterRecord[]> {
    const query = this.#db.selectFrom("clusters").select("data").where("data", "like", '%"isAttached":%');
    return (await query.orderBy("name").execute()).map(parse<ClusterRecord>);
  }

  async pastClusters(removedSince: number): Promise<PastCluster[]> {
    const rows = await this.#db
      .selectFrom("past_clusters")
      .select("data")
      .where("removed_at", ">=", removedSince)
      .orderBy("removed_at")
      .orderBy("id")
      .execute();
    return rows.map(parse<PastCluster>);
  }

  async services(): Promise<ServiceRecord[]> {
    const rows = await this.#db.selectFrom("services").select("data").orderBy("name").execute();
    return rows.map(parse<ServiceRecord>);
  }

  async saveService(service: ServiceRecord, events: NewEvent[]): Promise<void> {
    const data = JSON.stringify(service);
    await this.#db.transaction().execute(async (db) => {
      const insert = db.insertInto("services").values({ name: service.name, data });
      await insert.onConflict((conflict) => conflict.column("name").doUpdateSet({ data })).execute();
      for (const event of events) await db.insertInto("events").values(eventRow(event)).execute();
    });
  }

  async removeService(name: string, events: NewEvent[]): Promise<void> {
    await this.#db.transaction().execute(async (db) => {
      await db.deleteFrom("services").where("name", "=", name).execute();
      for (const event of events) await db.insertInto("events").values(eventRow(event)).execute();
    });
  }

  async volume(name: string): Promise<VolumeRecord | undefined> {
    const row = await this.#db
      .selectFrom("volumes")
      .select("data")
      .where("name", "=", name)
      .executeTakeFirst();
    return row && parse<VolumeRecord>(row);
  }

  async volumes(): Promise<VolumeRecord[]> {
    const rows = await this.#db.selectFrom("volumes").select("data").orderBy("name").execute();
    return rows.map(parse<VolumeRecord>);
  }

  async saveVolume(record: VolumeRecord): Promise<void> {
    const data = JSON.stringify(record);
    const insert = this.#db.insertInto("volumes").values({ name: record.volume.name, data });
    await insert.onConflict((conflict) => conflict.column("name").doUpdateSet({ data })).execute();
  }

  async removeVolume(name: string): Promise<void> {
    await this.#db.deleteFrom("volumes").where("name", "=", name).execute();
  }

  async bucket(url: string): Promise<BucketRecord | undefined> {
    const row = await this.#db.selectFrom("buckets").select("data").where("url", "=", url).executeTakeFirst();
    return row && parse<BucketRecord>(row);
  }

  /** Oldest first. */
  async buckets(): Promise<BucketRecord[]> {
    const rows = await this.#db.selectFrom("buckets").select("data").orderBy("url").execute();
    return rows.map(parse<BucketRecord>).sort((a, b) => a.createdAt - b.createdAt);
  }

  async addBucket(url: string, record: BucketRecord): Promise<void> {
    await this.#db
      .insertInto("buckets")
      .values({ url, data: JSON.stringify(record) })
      .execute();
  }

  /** Several launches may share a bucket, so each changes only its own fields. Does nothing if it has gone. */
  async updateBucket(url: string, fields: Partial<BucketRecord>): Promise<void> {
    await this.#db.transaction().execute(async (db) => {
      const row = await db.selectFrom("buckets").select("data").where("url", "=", url).executeTakeFirst();
      if (!row) return;
      const data = JSON.stringify({ ...parse<BucketRecord>(row), ...fields });
      await db.updateTable("buckets").set({ data }).where("url", "=", url).execute();
    });
  }

  async removeBucket(url: string): Promise<void> {
    await this.#db.deleteFrom("buckets").where("url", "=", url).execute();
  }

  /** Does nothing if the id is known. */
  async addRequest(request: RequestRecord): Promise<void> {
    const { id, clusterName } = request;
    const row = {
      id,
      cluster_name: clusterName,
      finished_at: null,
      cancelled: 0,
      owner: ownerOf(request.user),
      data: JSON.stringify(request),
    };
    await this.#db
      .insertInto("requests")
      .values(row)
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  async markCancelled(id: string): Promise<void> {
    await this.#db.updateTable("requests").set({ cancelled: 1 }).where("id", "=", id).execute();
  }

  async request(id: string): Promise<RequestRecord | undefined> {
    const row = await this.#db.selectFrom("requests").select("data").where("id", "=", id).executeTakeFirst();
    return row && parse<RequestRecord>(row);
  }

  /** Oldest first. */
  async unfinishedRequests(clusterName?: string): Promise<QueuedRequest[]> {
    let query = this.#db
      .selectFrom("requests")
      .select(["data", "cancelled"])
      .where("finished_at", "is", null);
    if (clusterName !== undefined) query = query.where("cluster_name", "=", clusterName);
    const rows = await query.orderBy("position").execute();
    return rows.map((row) => ({ ...parse<RequestRecord>(row), isCancelled: row.cancelled === 1 }));
  }

  /** Newest first. */
  async findRequests(filter: {
    prefixes: string[];
    cluster?: string;
    owner?: string;
    unfinished: boolean;
    limit?: number;
  }) {
    let query = this.#db.selectFrom("requests").select("data").orderBy("position", "desc");
    if (filter.unfinished) query = query.where("finished_at", "is", null);
    if (filter.cluster !== undefined) query = query.where("cluster_name", "=", filter.cluster);
    if (filter.owner !== undefined) query = query.where("owner", "=", filter.owner);
    if (filter.limit !== undefined) query = query.limit(filter.limit);
    if (filter.prefixes.length > 0) {
      const startsWith = (prefix: string) => sql<boolean>`substr(id, 1, ${prefix.length}) = ${prefix}`;
      query = query.where((where) => where.or(filter.prefixes.map(startsWith)));
    }
    return (await query.execute()).map(parse<RequestRecord>);
  }

  async requestEvents(requestId: string, afterId: number): Promise<TimelineEvent[]> {
    const query = this.#db
      .selectFrom("events")
      .selectAll()
      .where("request_id", "=", requestId)
      .where("id", ">", afterId);
    return (await query.orderBy("id").execute()).map(toEvent);
  }

  /** The events of the last cluster that had this name, oldest first. */
  async timeline(clusterName: string): Promise<TimelineEvent[]> {
    const query = this.#db.selectFrom("events").selectAll().where("cluster_name", "=", clusterName);
    const rows = await query
      .where("cluster_id", "is not", null)
      .orderBy("id", "desc")
      .limit(MAX_EVENTS_PER_CLUSTER)
      .execute();
    return rows
      .filter((row) => row.cluster_id === rows[0]?.cluster_id)
      .reverse()
      .map(toEvent);
  }

  /** Keeps the database from growing for ever. A live cluster keeps its latest events whatever their age. */
  async prune(now: number): Promise<void> {
    const db = this.#db;
    await db
      .deleteFrom("requests")
      .where("finished_at", "<", now - REQUEST_RETENTION_MS)
      .execute();
    const live = db.selectFrom("clusters").select("name");
    await db
      .deleteFrom("events")
      .where("at", "<", now - EVENT_RETENTION_MS)
      .where("cluster_name", "not in", live)
      .where("managed_job", "is", null)
      .execute();
    await sql`delete from events where id in (
      select id from (
        select id, row_number() over (
          partition by managed_job, case when managed_job is null then cluster_name end order by id desc
        ) as age from events
      ) ranked
      where age > ${MAX_EVENTS_PER_CLUSTER})`.execute(db);
  }
}

export function eventRow({ clusterName, clusterId, requestId, managedJob, at, ...rest }: NewEvent) {
  const about = { cluster_name: clusterName, cluster_id: clusterId, request_id: requestId };
  return { ...about, managed_job: managedJob ?? null, at, data: JSON.stringify(rest) };
}

export function toEvent(row: {
  id: number;
  at: number;
  request_id: string | null;
  data: string;
}): TimelineEvent {
  const content = parse<Pick<TimelineEvent, "type" | "message" | "failure">>(row);
  return { id: row.id, time: row.at / 1000, request_id: row.request_id, ...content };
}
