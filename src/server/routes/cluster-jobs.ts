// A cluster's queue and logs. The head is their only keeper, so these ask it.

import { once } from "node:events";
import * as z from "zod";
import type { CancelBody } from "../../protocol/api.ts";
import { assertOwns, isOwn } from "../../state/owners.ts";
import { assertAdmin, assertOwnsCluster } from "../access/ownership.ts";
import { askHead, type HeadCall, withNodes } from "../head-access.ts";
import { cancelBody, query, wholeNumber } from "../http/input.ts";
import { route } from "../http/route.ts";

const whichLog = { file: query.text, rank: query.count };
const queueQuery = z.strictObject({ skip_finished: query.flag });
const jobQuery = z.strictObject({ ...whichLog, tail: query.count });
const logQuery = z.strictObject({ ...whichLog, offset: query.count, follow: query.flag });
const hookQuery = z.strictObject({
  event: query.text.pipe(z.enum(["stop", "preemption", "down"]).optional()),
});

const jobId = (text: string) => wholeNumber("A job's id", text);

function cancelJobs({ visit, params, body }: HeadCall & { body: CancelBody }) {
  const { caller, pool, world } = visit;
  const { request_id: requestId = world.clock.uuid(), job_ids: ids = [], all = false } = body;
  if (body.all_users) assertAdmin(caller, "cancel the jobs of all users");
  // A cancel goes on when its client leaves.
  const unstoppable = new AbortController().signal;
  return withNodes(visit, params.name, unstoppable, async (cluster, reach) => {
    assertOwnsCluster(caller, cluster);
    const unfinished = await pool.call(cluster, 0, "jobs", { skipFinished: true }, reach);
    const users = new Set([caller.user.id]);
    for (const job of unfinished) {
      const user = { id: job.user_hash, name: job.username };
      if (ids.includes(job.job_id)) assertOwns(caller, `Job ${job.job_id} on ${cluster.name}`, user);
      if (isOwn(caller, user)) users.add(user.id);
    }
    return pool.call(
      cluster,
      0,
      "cancel",
      { requestId, ids, all, users: body.all_users ? undefined : [...users] },
      reach,
    );
  });
}

export const clusterJobRoutes = [
  route({
    id: "listClusterJobs",
    method: "GET",
    path: "/clusters/:name/jobs",
    summary: "List the jobs on a cluster",
    access: "viewer",
    query: queueQuery,
    reply: { json: "Job[]" },
    handle: (call) => askHead(call, "jobs", { skipFinished: !!call.query.skip_finished }),
  }),
  route({
    id: "getClusterJob",
    method: "GET",
    path: "/clusters/:name/jobs/:id",
    summary: "Describe a job on a cluster, and its log. The id may be `latest`",
    access: "viewer",
    query: jobQuery,
    reply: { json: "JobLog" },
    handle(call) {
      const { id } = call.params;
      return askHead(call, "jobLog", { job: id === "latest" ? id : jobId(id), ...call.query });
    },
  }),
  route({
    id: "getHookLog",
    method: "GET",
    path: "/clusters/:name/hook-log",
    summary: "Give the output of a cluster's hook",
    access: "viewer",
    query: hookQuery,
    reply: { json: "HookLog" },
    handle: (call) => askHead(call, "hookLog", call.query),
  }),
  route({
    id: "cancelClusterJobs",
    method: "POST",
    path: "/clusters/:name/jobs/cancel",
    summary: "Cancel jobs on a cluster",
    access: "user",
    body: cancelBody,
    reply: { json: "CancelResult" },
    handle: cancelJobs,
  }),
  route({
    id: "readClusterJobLog",
    method: "GET",
    path: "/clusters/:name/jobs/:id/log",
    summary: "Read or follow the log of a job on a cluster, from a byte on",
    access: "viewer",
    query: logQuery,
    reply: "bytes",
    async handle({ visit, params, query: { offset = 0, follow = true, ...which }, signal, outgoing }) {
      const request = { job: jobId(params.id), offset, follow, ...which };
      const relay = async (chunks: AsyncIterable<Buffer>) => {
        for await (const chunk of chunks) {
          if (!outgoing.headersSent) outgoing.writeHead(200, { "content-type": "application/octet-stream" });
          if (!outgoing.write(chunk)) await once(outgoing, "drain", { signal });
        }
      };
      try {
        await withNodes(visit, params.name, signal, (cluster, reach) =>
          visit.pool.use(cluster, 0, reach, (head) => relay(head.open("log", request, signal).end())),
        );
        outgoing.end();
      } catch (error) {
        if (!outgoing.headersSent) throw error;
        // Cut off, not ended, so that no reader takes it for the whole log. It learns why when it resumes.
        outgoing.socket?.end();
      }
    },
  }),
];
