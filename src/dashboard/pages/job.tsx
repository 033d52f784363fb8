import type { JobAttempt } from "../../protocol/dashboard.ts";
import type { JobExplanation, ManagedTask } from "../../protocol/managed-jobs.ts";
import { jobActions } from "../actions.ts";
import { path } from "../data/api.ts";
import { useQuery } from "../data/use-query.ts";
import { moment, money, span } from "../format.ts";
import { LogView } from "../logs/log-view.tsx";
import { Attempts } from "../parts/attempts.tsx";
import { Actions } from "../parts/confirm.tsx";
import { Facts, Page, Section } from "../parts/page.tsx";
import { FailureNotice, Loaded } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Ago } from "../parts/values.tsx";
import { Events, Why } from "../parts/why.tsx";
import { href, setParams, usePlace } from "../router.ts";
import { summaryOf } from "./jobs.tsx";

const TASK_COLUMNS: Column<ManagedTask>[] = [
  {
    title: "Task",
    kind: ["name"],
    cell: (task) => (
      <button
        type="button"
        class="link"
        title="Show its log"
        onClick={() => setParams({ task: String(task.task_id) })}
      >
        {task.task_name}
      </button>
    ),
  },
  { title: "Status", cell: (task) => <Status value={task.status} /> },
  { title: "Resources", kind: ["wide"], cell: (task) => task.resources },
  {
    title: "Ran",
    kind: ["number"],
    cell: (task) => (task.job_duration > 0 ? span(task.job_duration) : null),
  },
  { title: "Details", kind: ["fill", "wide", "dim"], cell: (task) => task.details },
];

export function JobPage({ id }: { id: number }) {
  const freshness = { topic: "jobs", jobId: id, everyMs: 5000 } as const;
  const why = useQuery<JobExplanation>({ path: path`/jobs/${id}/why` }, freshness);
  const attempts = useQuery<JobAttempt[]>({ path: path`/jobs/${id}/attempts` }, freshness);
  const { tasks = [], events = [] } = why.data ?? {};
  const job = summaryOf(tasks);
  const wanted = usePlace().params.get("task");
  const chosen = tasks.find((task) => String(task.task_id) === wanted) ?? job;
  const log = chosen && path`/jobs/${id}/tasks/${chosen.task_id}`;
  const isPipeline = tasks.length > 1;

  return (
    <Page
      title={job?.job_name ?? `Job ${id}`}
      under="jobs"
      aside={job && <Status value={job.job_status} />}
      tools={job && <Actions actions={jobActions(job)} />}
    >
      {job && <Facts facts={factsOf(job)} />}
      <Loaded query={why} what="the job">
        {(explanation) => <Why why={explanation} />}
      </Loaded>
      {job?.cleanup_failure && <FailureNotice failure={job.cleanup_failure} tone="warn" />}
      {isPipeline && (
        <Section title="Tasks">
          <Table
            label="Tasks"
            columns={TASK_COLUMNS}
            rows={tasks}
            keyOf={(task) => task.task_id}
            isChosen={(task) => task.task_id === chosen?.task_id}
          />
        </Section>
      )}
      {job && attempts.data?.length !== 0 && (
        <Section title="Attempts">
          <Loaded query={attempts} what="its attempts">
            {(all) => <Attempts attempts={all} tasks={tasks} />}
          </Loaded>
        </Section>
      )}
      {chosen && log && (
        <LogView
          key={log}
          title={isPipeline ? `Log of ${chosen.task_name}` : "Log"}
          path={log}
          command={`aloft jobs logs ${id}${isPipeline ? ` ${chosen.task_id}` : ""}`}
        />
      )}
      <Events events={events} />
    </Page>
  );
}

function factsOf(job: ManagedTask) {
  const { current_cluster_name: cluster, deadline, retry_of: original } = job;
  const slack =
    deadline && (deadline.slack < 0 ? `${span(-deadline.slack)} behind` : `${span(deadline.slack)} of slack`);
  return {
    ID: job.job_id,
    User: job.user_name,
    Resources: job.resources,
    Where: job.infra,
    Cluster: cluster && <a href={href("clusters", cluster)}>{cluster}</a>,
    Submitted: <Ago time={job.submitted_at} />,
    Ran: job.job_duration > 0 && span(job.job_duration),
    Recoveries: job.recovery_count,
    Cost: money(job.cost),
    Deadline: deadline && `${moment(deadline.due_at)}, ${slack}`,
    Array: job.num_jobs > 1 && `Rank ${job.job_rank} of ${job.num_jobs}`,
    "Retry of": original !== null && <a href={href("jobs", original)}>Job {original}</a>,
    Commit: job.metadata.git_commit && <span class="mono">{job.metadata.git_commit.slice(0, 10)}</span>,
    "Machines kept until": job.kept_until && moment(job.kept_until),
  };
}
