import { join } from "node:path";
import * as z from "zod";
import { homeLayout } from "../../base/home.ts";
import type { StorageDeleteBody, StorageInfo } from "../../protocol/buckets.ts";
import { summarize } from "../../protocol/failure.ts";
import type { Dependents } from "../../state/dependents.ts";
import type { BucketRecord } from "../../state/records.ts";
import { bucketUrl } from "../../storage/storage.ts";
import { noticeAutodowns } from "../autodowns.ts";
import { flag, query } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Parts } from "../parts.ts";
import { select } from "../views/selection.ts";

const listQuery = z.strictObject({ names: query.list, all_users: query.flag });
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
    async handle({ visit, query }) {
      const { buckets, world, caller } = visit;
      const describe = ({ bucket, user }: BucketRecord) => ({ name: bucket.name, user });
      const { chosen, unmatched } = select(caller, await world.store.buckets(), query, describe);
      const usersOf = await buckets.users();
      const storage = chosen.map((record) => viewOf(record, usersOf(bucketUrl(record.bucket)), visit));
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
      return visit.buckets.delete(body, visit.caller);
    },
  }),
];

function viewOf(record: BucketRecord, users: Dependents, { home, owner }: Parts): StorageInfo {
  const { bucket, problem, user = owner } = record;
  return {
    name: bucket.name,
    store: bucket.store.toUpperCase(),
    url: bucketUrl(bucket),
    path: bucket.store === "local" ? join(homeLayout(home).buckets, bucket.name) : null,
    status: record.isCondemned ? "DELETING" : record.status,
    user_hash: user.id,
    user_name: user.name,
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
