import { once } from "node:events";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import * as z from "zod";
import { Notifier } from "../../base/async.ts";
import { readGrowingFile, tailOffset } from "../../base/growing-file.ts";
import { failure } from "../../protocol/failure.ts";
import {
  isFinal,
  type JobCancelBody,
  type JobLaunchBody,
  type JobQueueReport,
  MANAGED_JOB_STATUSES,
  MAX_ARRAY_SIZE,
  type ManagedTaskLog,
} from "../../protocol/managed-jobs.ts";
import { statusOf } from "../../state/job-store.ts";
import type { ApiEnv } from "../dispatch.ts";
import { checked, previewBody, query, readBody, readQuery, requestId, workFields } from "../input.ts";
import { withJobStorage } from "../job-buckets.ts";
import { previewJob, submitJobs } from "../job-submission.ts";
import { explainJob, taskViews } from "../job-views.ts";
import { shutdownOf } from "../orders.ts";
import { whenClientLeaves } from "../responses.ts";
import type { Services } from "../services.ts";
import { streamProgress } from "./requests.ts";

type JobContext = Context<ApiEnv>;

const LONG_POLL_MS = 20_000;
const wholeNumber = z
  .string()
  .regex(/^\d{1,15}$/, "expected a whole number")
  .transform(Number);
const time = query.text.pipe(z.coerce.number<string>().optional());

const launchBody: z.ZodType<JobLaunchBody> = z.strictObject({
  ...workFields,
  num_jobs: z.int().min(1).max(MAX_ARRAY_SIZE).optional(),
  max_parallel: z.int().min(1).optional(),
  webhook: z.url({ protocol: /^https?$/, error: "expected an http:// or https:// URL" }).optional(),
});
const cancelBody: z.ZodType<JobCancelBody> = z
  .strictObject({
    job_ids: z.array(z.int()).min(1).max(MAX_ARRAY_SIZE).optional(),
    name: z.string().optional(),
    all: z.boolean().optional(),
    graceful: z.boolean().optional(),
    graceful_timeout: z.number().min(0).optional(),
  })
  .refine(
    ({ job_ids: ids, name, all }) => [ids, name !== undefined, all].filter(Boolean).length === 1,
    "expected exactly one of job_ids, name and all",
  );
const retryBody = z.strictObject({ request_id: requestId });
const queueQuery = z.object({
  statuses: z.array(z.enum(MANAGED_JOB_STATUSES)).optional(),
  ids: z.array(wholeNumber).optional(),
  skip_finished: query.flag,
  after: time,
  before: time,
  name: query.text,
  limit: query.count,
});
const whyQuery = z.object({ after: query.count, wait: query.flag });
const taskQuery = z.object({ tail: query.count });
const logQuery = z.object({ offset: query.count, follow: query.flag });

export function managedJobRoutes(services: Services) {
  const { jobs, jobFolders, jobUpdates } = services;
  const jobOf = (c: JobContext) => {
    const id = c.req.param("id");
    return jobs.find(id === "latest" ? {} : { ids: [checked(wholeNumber, id)] });
  };

  async function taskOf(c: JobContext) {
    const stored = await jobOf(c);
    const index = checked(wholeNumber, c.req.param("task"));
    const task = (await taskViews(services, stored))[index];
    if (!task)
      throw failure("not_found", `Job ${stored.job.id} has no task ${index}.`, { code: "job_not_found" });
    if (stored.isExpired) {
      throw failure(
        "not_found",
        `The logs of job ${task.job_id} are past their retention, and have been deleted.`,
        {
          next: "`jobs.retention_days` in the config sets how long they are kept.",
        },
      );
    }
    return task;
  }

  /** `changed` resolves once the job has changed since it last did. */
  function following(id: number, signal: AbortSignal) {
    const changes = new Notifier();
    let hasChanged = true;
    const onChange = () => {
      hasChanged = true;
      changes.notify();
    };
    jobUpdates.on(String(id), onChange);
    signal.addEventListener("abort", () => jobUpdates.off(String(id), onChange));
    return async () => {
      if (!hasChanged) await changes.next({ signal, timeoutMs: LONG_POLL_MS });
      hasChanged = false;
    };
  }

  return new Hono<ApiEnv>()
    .get("/jobs", async (c) => {
      const filter = readQuery(c, queueQuery);
      const tasks: JobQueueReport["tasks"] = [];
      for (const stored of await jobs.list(filter)) tasks.push(...(await taskViews(services, stored)));
      return c.json({ tasks, counts: await jobs.count(filter) } satisfies JobQueueReport);
    })
    .post("/jobs", async (c) => {
      const body = await readBody(c, launchBody);
      return c.json(await submitJobs(c.var.visit, body, whenClientLeaves(c.env.outgoing)), 202);
    })
    .post("/jobs/preview", async (c) => c.json(await previewJob(c.var.visit, await readBody(c, previewBody))))
    .post("/jobs/cancel", async (c) => {
      const body = await readBody(c, cancelBody);
      return c.json(await jobs.cancel({ ids: body.job_ids, name: body.name }, shutdownOf(body)));
    })
    .post("/jobs/:id/retry", async (c) => {
      const { request_id: id } = await readBody(c, retryBody);
      const { job } = await jobOf(c);
      const retry = () => jobs.retry(id, job.id, c.var.visit.caller.user);
      const submission = {
        requestId: id,
        // A retry that is bound to be refused must make no bucket.
        tasks: isFinal(statusOf(job)) ? await jobs.workLeftOf(job) : [],
        command: `aloft jobs retry ${job.id}`,
        signal: whenClientLeaves(c.env.outgoing),
        isRetry: true,
      };
      return c.json(await withJobStorage(services, submission, retry), 202);
    })
    .get("/jobs/submissions/:request/progress", (c) => {
      streamProgress(services, checked(requestId, c.req.param("request")), c.env.outgoing);
      return RESPONSE_ALREADY_SENT;
    })
    .get("/jobs/:id/why", async (c) => {
      const { after, wait } = readQuery(c, whyQuery);
      const signal = whenClientLeaves(c.env.outgoing);
      const { id } = (await jobOf(c)).job;
      const changed = following(id, signal);
      for (;;) {
        await changed();
        const explanation = await explainJob(services, await jobs.find({ ids: [id] }), after);
        const hasNews = explanation.events.length > 0 || isFinal(explanation.status);
        if (!wait || hasNews || signal.aborted) return c.json(explanation);
      }
    })
    .get("/jobs/:id/tasks/:task", async (c) => {
      // Read before the size, so that a complete log is never given with an earlier size.
      const task = await taskOf(c);
      const size = jobFolders.logSize(task.job_id, task.task_id);
      const start = await tailOffset(
        jobFolders.logPath(task.job_id, task.task_id),
        size,
        readQuery(c, taskQuery).tail,
      );
      return c.json({ job: task, start, size, complete: isFinal(task.status) } satisfies ManagedTaskLog);
    })
    .get("/jobs/:id/tasks/:task/log", async (c) => {
      const { offset = 0, follow = true } = readQuery(c, logQuery);
      const { job_id: id, task_id: index } = await taskOf(c);
      const { outgoing } = c.env;
      const signal = whenClientLeaves(outgoing);
      const changed = following(id, signal);
      let isComplete = false;
      const file = {
        path: jobFolders.logPath(id, index),
        size: () => jobFolders.logSize(id, index),
        isComplete: () => isComplete,
        async changed() {
          await changed();
          isComplete = (await jobs.find({ ids: [id] })).job.tasks[index]?.endedAt !== null;
        },
      };
      while (follow && file.size() === 0 && !isComplete && !signal.aborted) await file.changed();
      outgoing.writeHead(200, { "content-type": "application/octet-stream" });
      try {
        for await (const chunk of file.size() > 0 ? readGrowingFile(file, { offset, follow, signal }) : []) {
          if (!outgoing.write(chunk)) await once(outgoing, "drain", { signal });
        }
      } catch (error) {
        if (!signal.aborted) services.world.observer.bug(error);
      }
      outgoing.end();
      return RESPONSE_ALREADY_SENT;
    });
}
