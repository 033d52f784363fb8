import type { Client } from "../client/client.ts";
import { isFinal, type JobExplanation } from "../protocol/managed-jobs.ts";
import { type Caller, warn } from "./caller.ts";
import { TASK_OPTIONS } from "./options.ts";
import { taskBody } from "./task-body.ts";
import type { ChangeOptions, Jobs } from "./types.ts";

export function jobsOf(caller: Caller): Jobs {
  return {
    list: (options = {}) =>
      caller.call(options, ["ids", "statuses", "limit", "allUsers"], async ({ jobs }) => {
        const { ids, statuses, limit, allUsers } = options;
        return (await jobs.queue({ ids, statuses, limit, all_users: allUsers })).tasks;
      }),
    launch: (task, options = {}) =>
      caller.call(options, [...TASK_OPTIONS, "numJobs", "maxParallel"], async ({ jobs }) => {
        const body = {
          ...taskBody(task, options),
          num_jobs: options.numJobs,
          max_parallel: options.maxParallel,
        };
        const { job_ids, warnings } = await jobs.launch(body, options.onEvent);
        warn(options, warnings);
        const [job_id] = job_ids;
        if (job_id === undefined) throw new Error("The server accepted a job, and gave it no id.");
        return { job_id, job_ids };
      }),
    logs: (job, options = {}) =>
      caller.text(options, ["task", "follow", "tail"], ({ jobs }) => jobs.logs(job, options.task, options)),
    wait: (job, options = {}) => caller.call(options, [], (client) => untilEnded(client, job, options)),
    cancel: (ids, options) =>
      caller.call(options, [], async ({ jobs }) =>
        ids.length === 0
          ? { cancelled: [], already_finished: [], not_found: [] }
          : jobs.cancel({ job_ids: ids }),
      ),
    why: (job, options) => caller.call(options, [], ({ jobs }) => jobs.why(job)),
  };
}

async function untilEnded(
  { jobs }: Client,
  job: number,
  { onEvent }: ChangeOptions,
): Promise<JobExplanation> {
  const events: JobExplanation["events"] = [];
  for (let wait = false; ; wait = true) {
    const news = await jobs.why(job, { after: events.at(-1)?.id, wait });
    for (const event of news.events) {
      events.push(event);
      onEvent?.(event);
    }
    if (isFinal(news.status)) return { ...news, events };
  }
}
