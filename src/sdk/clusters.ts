import { ifExists } from "../base/errors.ts";
import type { Client } from "../client/client.ts";
import { failureOf } from "../client/follow-request.ts";
import { collectConfig } from "../config/collect.ts";
import type { Job, RequestBodies, RequestKind } from "../protocol/api.ts";
import { AloftError, failure, isFailure } from "../protocol/failure.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import { type Caller, warn } from "./caller.ts";
import { TASK_OPTIONS } from "./options.ts";
import { taskBody } from "./task-body.ts";
import type { ChangeOptions, Clusters, Launched } from "./types.ts";

const LAUNCH_OPTIONS = [...TASK_OPTIONS, "retryUntilUp", "idleMinutesToAutostop", "down"] as const;

export function clustersOf(caller: Caller): Clusters {
  async function change(kind: "start" | "stop" | "down", cluster: string, options: ChangeOptions = {}) {
    await caller.call(options, [], (client) => {
      const config = collectConfig([], process.env, ifExists(() => process.cwd()) ?? "/");
      return carryOut(client, kind, cluster, { config }, options);
    });
  }

  return {
    list: (options = {}) =>
      caller.call(options, ["names", "refresh", "allUsers"], async (client) => {
        const { names, refresh, allUsers } = options;
        // To the server, no names means all of them.
        if (names?.length === 0) return [];
        return (await client.status({ names, refresh, all_users: allUsers })).clusters;
      }),
    launch: (cluster, task, options = {}) =>
      caller.call(options, LAUNCH_OPTIONS, (client) => {
        const autostop = { idle_minutes_to_autostop: options.idleMinutesToAutostop, down: options.down };
        const body = { ...taskBody(task, options, autostop), retry_until_up: options.retryUntilUp };
        return carryOut(client, "launch", cluster, body, options);
      }),
    exec: (cluster, task, options = {}) =>
      caller.call(options, TASK_OPTIONS, (client) =>
        carryOut(client, "exec", cluster, taskBody(task, options), options),
      ),
    start: (cluster, options) => change("start", cluster, options),
    stop: (cluster, options) => change("stop", cluster, options),
    down: (cluster, options) =>
      change("down", cluster, options).catch((error) => {
        if (!isFailure(error, "not_found") || error.failure.code !== "cluster_not_found") throw error;
      }),
    queue: (cluster, options) => caller.call(options, [], (client) => client.queue(cluster)),
    logs: (cluster, job, options = {}) =>
      caller.text(options, ["follow", "tail"], (client) => client.logs(cluster, started(job), options)),
    wait: (cluster, job, options) =>
      caller.call(options, [], (client) => untilEnded(client, cluster, started(job))),
    cancel: (cluster, jobs, options) =>
      caller.call(options, [], async (client) => {
        // To the server, no ids means the latest job.
        if (jobs.length === 0) return { cancelled: [], already_finished: [], not_found: [] };
        return client.cancel(cluster, { job_ids: jobs });
      }),
    why: (cluster, options) => caller.call(options, [], (client) => client.why(cluster)),
  };
}

async function carryOut<Kind extends RequestKind>(
  client: Client,
  kind: Kind,
  cluster: string,
  body: Omit<RequestBodies[Kind], "request_id">,
  options: ChangeOptions,
): Promise<Launched> {
  const { request_id, warnings } = await client.submit(kind, cluster, body, { onProgress: options.onEvent });
  warn(options, warnings);
  const request = await client.follow(request_id, (news) => options.onEvent?.(news));
  const cause = failureOf(request);
  if (cause) throw new AloftError(cause);
  return { job_id: request.job_id, request_id };
}

function started(job: number | null): number {
  if (job !== null) return job;
  throw failure("not_found", "The task started no job, as it has nothing to run.", { code: "job_not_found" });
}

/** Following the log is what keeps a cluster that removes itself there until its job's end has been seen. */
async function untilEnded(client: Client, cluster: string, id: number): Promise<Job> {
  for (;;) {
    const chunks = client.logs(cluster, id, { tail: 1 });
    let next = await chunks.next();
    while (!next.done) next = await chunks.next();
    if (isJobFinished(next.value.status)) return next.value;
  }
}
