import { join } from "node:path";
import * as z from "zod";
import { homeLayout } from "../../base/home.ts";
import type { StorageDeleteBody, StorageInfo } from "../../protocol/buckets.ts";
import { summarize } from "../../protocol/failure.ts";
import type { BucketRecord } from "../../state/records.ts";
import type { Users } from "../../state/users.ts";
import { bucketUrl } from "../../storage/storage.ts";
import { query } from "../input.ts";
import { route } from "../route.ts";
import { matchNames, noticeAutodowns } from "./clusters.ts";

const flag = z.boolean().optional();
const listQuery = z.object({ names: query.list });
const deleteBody: z.ZodType<StorageDeleteBody> = z.strictObject({
  url: z.string(),
  purge: flag,
  async: flag,
});

export const storageRoutes = [
  route({
    id: "listStorage",
    method: "GET",
    path: "/storage",
    summary: "List the buckets that tasks have named",
    access: "viewer",
    query: listQuery,
    reply: { json: "StorageReport" },
    async handle({ visit, query: { names } }) {
      const { buckets, world, home } = visit;
      const { chosen, unmatched } = matchNames(
        await world.store.buckets(),
        names,
        ({ bucket }) => bucket.name,
      );
      const usersOf = await buckets.users();
      const storage = chosen.map((record) => viewOf(record, usersOf(bucketUrl(record.bucket)), home));
      return { storage, unmatched };
    },
  }),
  route({
    id: "deleteStorage",
    method: "POST",
    path: "/storage/delete",
    summary: "Delete a bucket that Aloft made, or forget one that it did not",
    access: "user",
    body: deleteBody,
    reply: { json: "StorageDeleted" },
    async handle({ visit, body }) {
      await noticeAutodowns(visit, (cluster) => cluster.buckets !== undefined);
      return visit.buckets.delete(body);
    },
  }),
];

function viewOf(record: BucketRecord, users: Users, home: string): StorageInfo {
  const { bucket, problem } = record;
  return {
    name: bucket.name,
    store: bucket.store.toUpperCase(),
    url: bucketUrl(bucket),
    path: bucket.store === "local" ? join(homeLayout(home).buckets, bucket.name) : null,
    status: record.isCondemned ? "DELETING" : record.status,
    launched_at: record.usedAt / 1000,
    last_use: record.lastCommand,
    persistent: record.persistent,
    created_by_aloft: record.isOurs,
    usedby_clusters: users.clusters,
    usedby_jobs: users.jobs,
    usedby_services: users.services ?? [],
    failure_reason: problem && summarize(problem),
    failure: problem,
  };
}
