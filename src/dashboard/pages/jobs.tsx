import { useState } from "preact/hooks";
import { groupBy } from "../../base/group-by.ts";
import {
  isFinal,
  type JobQueueReport,
  MANAGED_JOB_STATUSES,
  type ManagedJobStatus,
  type ManagedTask,
} from "../../protocol/managed-jobs.ts";
import { jobActions } from "../actions.ts";
import { useQuery } from "../data/use-query.ts";
import { count, money, span } from "../format.ts";
import { Actions } from "../parts/confirm.tsx";
import { Pager, Segments } from "../parts/controls.tsx";
import { Filters, NoMatch, useFilters } from "../parts/filters.tsx";
import { Page } from "../parts/page.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, PAGE_ROWS, Table } from "../parts/table.tsx";
import { Ago } from "../parts/values.tsx";
import { href, setParams, usePlace } from "../router.ts";

const group = (value: string, title: string, has: (status: ManagedJobStatus) => boolean) => ({
  value,
  title,
  statuses: MANAGED_JOB_STATUSES.filter(has),
});
const ALL = group("", "All", () => true);
const GROUPS = [
  ALL,
  group("active", "Active", (status) => !isFinal(status)),
  group("failed", "Failed", (status) => status.startsWith("FAILED")),
  group("succeeded", "Succeeded", (status) => status === "SUCCEEDED"),
  group("cancelled", "Cancelled", (status) => status === "CANCELLED"),
];

/** A whole job as one row: the task that it has come to, with the sums of all its tasks. */
export function summaryOf(tasks: ManagedTask[]): ManagedTask | undefined {
  const current = tasks.find(({ status }) => status !== "SUCCEEDED") ?? tasks.at(-1);
  const sum = (key: "cost" | "job_duration" | "recovery_count") =>
    tasks.reduce((total, task) => total + task[key], 0);
  return (
    current && {
      ...current,
      cost: sum("cost"),
      job_duration: sum("job_duration"),
      recovery_count: sum("recovery_count"),
    }
  );
}

const COLUMNS: Column<ManagedTask>[] = [
  { title: "ID", kind: ["number", "dim"], cell: (job) => job.job_id },
  { title: "Name", kind: ["name"], cell: (job) => <a href={href("jobs", job.job_id)}>{job.job_name}</a> },
  { title: "Status", cell: (job) => <Status value={job.job_status} /> },
  { title: "Resources", kind: ["wide"], cell: (job) => job.resources },
  { title: "Where", kind: ["wide"], cell: (job) => job.infra },
  { title: "User", kind: ["wide"], cell: (job) => job.user_name },
  { title: "Submitted", kind: ["wide"], cell: (job) => <Ago time={job.submitted_at} /> },
  {
    title: "Ran",
    kind: ["number", "wide"],
    cell: (job) => (job.job_duration > 0 ? span(job.job_duration) : null),
  },
  { title: "Recoveries", kind: ["number", "wide"], cell: (job) => job.recovery_count || null },
  { title: "Cost", kind: ["number", "wide"], cell: (job) => (job.cost > 0 ? money(job.cost) : null) },
  { title: "Details", kind: ["fill", "wide", "dim"], cell: (job) => job.details },
  { title: "Actions", kind: ["actions"], cell: (job) => <Actions actions={jobActions(job)} /> },
];

export function JobsPage() {
  const { search, isMine, isNarrowed } = useFilters();
  const { params } = usePlace();
  const shown = GROUPS.find(({ value }) => value === params.get("show")) ?? ALL;
  // Each page begins below an id, so that new jobs do not shift the later pages.
  const [trail, setTrail] = useState({ filters: "", cursors: [] as number[] });
  const filters = params.toString();
  const cursors = trail.filters === filters ? trail.cursors : [];
  const goTo = (next: number[]) => setTrail({ filters, cursors: next });

  const id = /^#(\d{1,15})$/.exec(search)?.[1];
  const common = { all_users: !isMine, ...(id ? { ids: id } : { search: search || undefined }) };
  const page = {
    statuses: shown === ALL ? undefined : shown.statuses,
    before_id: cursors.at(-1),
    limit: PAGE_ROWS + 1,
  };
  const query = useQuery<JobQueueReport>(
    { path: "/jobs", query: { ...common, ...page } },
    { topic: "jobs", everyMs: 10_000 },
  );
  const totals = useQuery<JobQueueReport>(
    { path: "/jobs", query: { ...common, limit: 1 } },
    { topic: "jobs" },
  );
  const countOf = ({ statuses }: typeof ALL, report?: JobQueueReport) =>
    report && statuses.reduce((sum, status) => sum + (report.counts[status] ?? 0), 0);

  return (
    <Page title="Jobs" tools={<Filters noun="by name or #id" />}>
      <Segments
        label="Status"
        value={shown.value}
        options={GROUPS.map((one) => ({ ...one, count: countOf(one, totals.data) }))}
        onChoose={(show) => setParams({ show })}
      />
      <Loaded query={query} what="the jobs">
        {(report) => {
          const jobs = jobsIn(report);
          const rows = jobs.slice(0, PAGE_ROWS);
          const nextCursor = jobs.length > PAGE_ROWS && !query.isStale ? rows.at(-1)?.job_id : undefined;
          const pages = Math.max(cursors.length + 1, Math.ceil((countOf(shown, report) ?? 0) / PAGE_ROWS));
          const isFiltered = isNarrowed || shown !== ALL;
          return (
            <>
              {rows.length > 0 && (
                <Table label="Jobs" columns={COLUMNS} rows={rows} keyOf={(job) => job.job_id} />
              )}
              {rows.length === 0 && isFiltered && <NoMatch noun="jobs" />}
              {rows.length === 0 && !isFiltered && (
                <Empty title="No jobs" command="aloft jobs launch -n hello 'echo hello'">
                  A managed job finds its own machines, recovers when it loses them, and cleans up after
                  itself.
                </Empty>
              )}
              <Pager
                summary={`Page ${count(cursors.length + 1)} of ${count(pages)}`}
                onPrevious={cursors.length > 0 ? () => goTo(cursors.slice(0, -1)) : undefined}
                onNext={nextCursor ? () => goTo([...cursors, nextCursor]) : undefined}
              />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

function jobsIn({ tasks }: JobQueueReport): ManagedTask[] {
  return [...groupBy(tasks, (task) => `${task.job_id}`).values()].flatMap((job) => summaryOf(job) ?? []);
}
