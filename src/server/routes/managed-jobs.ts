import { addAbortListener, once } from "node:events";
import * as z from "zod";
import { readGrowingFile, tailOffset } from "../../base/growing-file.ts";
import { failure } from "../../protocol/failure.ts";
import {
  isFinal,
  type JobCancelBody,
  type JobLaunchBody,
  MANAGED_JOB_STATUSES,
  MAX_ARRAY_SIZE,
} from "../../protocol/managed-jobs.ts";
import { statusOf } from "../../state/job-store.ts";
import { assertOwns, ownerOf } from "../../state/owners.ts";
import { assertMayRetry } from "../access/confine.ts";
import { assertAdmin, listedOwner } from "../access/ownership.ts";
import { changeWaiter } from "../http/change-waiter.ts";
import { checked, previewBody, query, requestId, wholeNumber, workFields } from "../http/input.ts";
import { streamProgress } from "../http/request-streams.ts";
import { route } from "../http/route.ts";
import { withJobStorage } from "../submissions/job-buckets.ts";
import { previewJob, submitJobs } from "../submissions/managed-jobs.ts";
import { shutdownOf } from "../submissions/orders.ts";
import { readInfra } from "../typed-infra.ts";
import { attemptViews } from "../views/job-attempts.ts";
import { explainJob, queueRows, taskViews } from "../views/managed-jobs.ts";
import type { Visit } from "../visit.ts";

const LONG_POLL_MS = 20_000;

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
    all_users: z.boolean().optional(),
    graceful: z.boolean().optional(),
    graceful_timeout: z.number().min(0).optional(),
  })
  .refine(
    ({ job_ids: ids, name, all }) => [ids, name !== undefined, all].filter(Boolean).length === 1,
    "expected exactly one of job_ids, name and all",
  );
const retryBody = z.strictObject({ request_id: requestId });
const queueQuery = z.strictObject({
  statuses: z.array(z.enum(MANAGED_JOB_STATUSES)).optional(),
  ids: z
    .array(
      z
        .string()
        .regex(/^\d{1,15}$/, "expected a whole number")
        .transform(Number)
        .pipe(z.int().min(0)),
    )
    .optional(),
  skip_finished: query.flag,
  submitted_after: query.time,
  submitted_before: query.time,
  infra: query.text,
  name: query.text,
  search: query.text,
  user: query.text,
  all_users: query.flag,
  before_id: query.count,
  limit: query.count,
  verbose: query.flag,
});
const whyQuery = z.strictObject({ after: query.count, wait: query.flag });
const taskQuery = z.strictObject({ tail: query.count });
const logQuery = z.strictObject({ offset: query.count, follow: query.flag });

function jobOf({ jobs, caller }: Visit, id: string) {
  return jobs.find(
    id === "latest" ? { owner: listedOwner(caller, false) } : { ids: [wholeNumber("A job's id", id)] },
  );
}

async function taskOf(visit: Visit, params: { id: string; task: string }) {
  const stored = await jobOf(visit, params.id);
  const index = wholeNumber("A task's index", params.task);
  const task = (await taskViews(visit, stored))[index];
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

function following({ jobUpdates }: Visit, id: number, signal: AbortSignal) {
  const { note, next } = changeWaiter(signal, LONG_POLL_MS);
  jobUpdates.on(String(id), note);
  addAbortListener(signal, () => jobUpdates.off(String(id), note));
  return next;
}

export const managedJobRoutes = [
  route({
    id: "listJobs",
    method: "GET",
    path: "/jobs",
    summary: "List managed jobs, newest first",
    access: "viewer",
    query: queueQuery,
    reply: { json: "JobQueueReport" },
    async handle({ visit, query: { all_users: allUsers, infra, verbose, ...asked } }) {
      const reachesOthers = allUsers || asked.ids !== undefined || asked.user !== undefined;
      const place = infra === undefined ? undefined : readInfra(visit.world.providers, infra);
      const filter = { ...asked, place, owner: listedOwner(visit.caller, reachesOthers) };
      const tasks = await queueRows(visit, await visit.jobs.list(filter), verbose);
      return { tasks, counts: await visit.jobs.count(filter) };
    },
  }),
  route({
    id: "launchJobs",
    method: "POST",
    path: "/jobs",
    summary: "Submit a managed job, or an array of them",
    access: "user",
    spends: "job",
    body: launchBody,
    reply: { json: "AcceptedJobs", status: 202 },
    handle: ({ visit, body, signal }) => submitJobs(visit, body, signal),
  }),
  route({
    id: "previewJob",
    method: "POST",
    path: "/jobs/preview",
    summary: "Say what submitting a managed job would do",
    access: "user",
    isQuiet: true,
    spends: "job",
    body: previewBody,
    reply: { json: "JobPreview" },
    handle: ({ visit, body }) => previewJob(visit, body),
  }),
  route({
    id: "cancelJobs",
    method: "POST",
    path: "/jobs/cancel",
    summary: "Cancel managed jobs",
    access: "user",
    body: cancelBody,
    reply: { json: "JobCancelResult" },
    async handle({ visit: { jobs, caller }, body }) {
      const { job_ids: ids, name } = body;
      if (body.all_users) assertAdmin(caller, "cancel the jobs of all users");
      if (ids && caller.role !== "admin") {
        for (const { job } of await jobs.list({ ids })) assertOwns(caller, `Managed job ${job.id}`, job.user);
      }
      // A job that is named before it exists may turn out to be another's, so the write keeps to the owner too.
      const reachesOthers = caller.role === "admin" && (ids || body.all_users);
      return jobs.cancel(
        { ids, name, owner: reachesOthers ? undefined : ownerOf(caller.user) },
        shutdownOf(body),
      );
    },
  }),
  route({
    id: "retryJob",
    method: "POST",
    path: "/jobs/:id/retry",
    summary: "Run a managed job that has failed or was cancelled again, as a new job",
    access: "user",
    spends: "job",
    body: retryBody,
    reply: { json: "AcceptedJobs", status: 202 },
    async handle({ visit, params, body: { request_id: requestId }, signal }) {
      const { jobs, caller } = visit;
      const { job } = await jobOf(visit, params.id);
      assertOwns(caller, `Managed job ${job.id}`, job.user);
      const left = await jobs.workLeftOf(job);
      if (left) assertMayRetry(visit, left);
      // A retry that is bound to be refused must make no bucket.
      const tasks = left && isFinal(statusOf(job)) ? left.tasks : [];
      const submission = { requestId, tasks, command: `aloft jobs retry ${job.id}`, signal, isRetry: true };
      return withJobStorage(visit, submission, () => jobs.retry(requestId, job.id));
    },
  }),
  route({
    id: "followSubmission",
    method: "GET",
    path: "/jobs/submissions/:request/progress",
    summary: "Follow the uploads to buckets of a submission that is under way",
    access: "user",
    reply: { lines: "Progress" },
    handle: ({ visit, params, outgoing }) =>
      streamProgress(visit, checked(requestId, params.request), outgoing),
  }),
  route({
    id: "explainJob",
    method: "GET",
    path: "/jobs/:id/why",
    summary: "Give a managed job's tasks and timeline. The id may be `latest`",
    access: "viewer",
    query: whyQuery,
    reply: { json: "JobExplanation" },
    async handle({ visit, params, query: { after, wait }, signal }) {
      const { id } = (await jobOf(visit, params.id)).job;
      const changed = following(visit, id, signal);
      for (;;) {
        await changed();
        const explanation = await explainJob(visit, await visit.jobs.find({ ids: [id] }), after);
        const hasNews = explanation.events.length > 0 || isFinal(explanation.status);
        if (!wait || hasNews || signal.aborted) return explanation;
      }
    },
  }),
  route({
    id: "getJobTask",
    method: "GET",
    path: "/jobs/:id/tasks/:task",
    summary: "Describe a task of a managed job, and its log",
    access: "viewer",
    query: taskQuery,
    reply: { json: "ManagedTaskLog" },
    async handle({ visit, params, query: { tail } }) {
      const { jobFolders } = visit;
      // Read before the size, so that a complete log is never given with an earlier size.
      const task = await taskOf(visit, params);
      const size = jobFolders.logSize(task.job_id, task.task_id);
      const start = await tailOffset(jobFolders.logPath(task.job_id, task.task_id), size, tail);
      return { job: task, start, size, complete: isFinal(task.status) };
    },
  }),
  route({
    id: "readJobTaskLog",
    method: "GET",
    path: "/jobs/:id/tasks/:task/log",
    summary: "Read or follow the log of a managed job's task, from a byte on",
    access: "viewer",
    query: logQuery,
    reply: "bytes",
    async handle({ visit, params, query: { offset = 0, follow = true }, signal, outgoing }) {
      const { jobs, jobFolders } = visit;
      const { job_id: id, task_id: index } = await taskOf(visit, params);
      const changed = following(visit, id, signal);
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
        if (!signal.aborted) visit.world.observer.bug(error);
      }
      outgoing.end();
    },
  }),
  route({
    id: "listJobAttempts",
    method: "GET",
    path: "/jobs/:id/attempts",
    summary: "List a managed job's attempts, with where each ran and what ended it",
    access: "viewer",
    reply: { json: "JobAttempt[]" },
    async handle({ visit, params }) {
      const { job } = await jobOf(visit, params.id);
      return attemptViews(visit.world, job);
    },
  }),
];
