import { plural } from "../../base/words.ts";
import type { Cluster, StatusReport } from "../../protocol/api.ts";
import { clusterActions } from "../actions.ts";
import { useQuery } from "../data/use-query.ts";
import { money, span } from "../format.ts";
import { Actions } from "../parts/confirm.tsx";
import { Filters, NoMatch, useFilters } from "../parts/filters.tsx";
import { Page } from "../parts/page.tsx";
import { Empty, Loaded, Warnings } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Ago } from "../parts/values.tsx";
import { href } from "../router.ts";

export const statusOf = (cluster: Cluster) => cluster.init_kind ?? cluster.status;
export const burnOf = (cluster: Cluster) => (cluster.status === "STOPPED" ? null : cluster.hourly_cost);

export function autostopOf({ autostop, to_down: isDown }: Cluster): string | null {
  if (autostop < 0) return null;
  return `${isDown ? "Down" : "Stop"} ${autostop === 0 ? "when idle" : `after ${span(autostop * 60)} idle`}`;
}

const COLUMNS: Column<Cluster>[] = [
  {
    title: "Name",
    kind: ["name"],
    cell: ({ name }) => <a href={href("clusters", name)}>{name}</a>,
    sortBy: ({ name }) => name,
  },
  { title: "Status", cell: (cluster) => <Status value={statusOf(cluster)} />, sortBy: statusOf },
  { title: "Resources", kind: ["wide"], cell: (cluster) => (cluster.infra ? cluster.resources_str : null) },
  { title: "Where", kind: ["wide"], cell: ({ infra }) => infra, sortBy: ({ infra }) => infra },
  {
    title: "User",
    kind: ["wide"],
    cell: (cluster) => cluster.user_name,
    sortBy: (cluster) => cluster.user_name,
  },
  {
    title: "Launched",
    kind: ["wide"],
    cell: (cluster) => <Ago time={cluster.launched_at} />,
    sortBy: (cluster) => -cluster.launched_at,
  },
  {
    title: "Per hour",
    kind: ["number", "wide"],
    cell: (cluster) => (burnOf(cluster) ? money(burnOf(cluster) ?? 0) : null),
    sortBy: burnOf,
  },
  {
    title: "Details",
    kind: ["fill", "wide", "dim"],
    cell: (cluster) => cluster.launch_status_reason ?? cluster.failure_reason ?? autostopOf(cluster),
  },
  { title: "Actions", kind: ["actions"], cell: (cluster) => <Actions actions={clusterActions(cluster)} /> },
];

export function ClustersPage() {
  const { isMine, isNarrowed, matches } = useFilters();
  const query = useQuery<StatusReport>(
    { path: "/clusters", query: { all_users: !isMine } },
    { topic: "clusters" },
  );
  return (
    <Page title="Clusters" tools={<Filters noun="clusters" />}>
      <Loaded query={query} what="the clusters">
        {(report) => {
          const rows = report.clusters.filter(({ name }) => matches(name));
          return (
            <>
              <Warnings warnings={report.warnings} />
              {rows.length > 0 && (
                <Table label="Clusters" columns={COLUMNS} rows={rows} keyOf={({ name }) => name} />
              )}
              {rows.length === 0 && isNarrowed && <NoMatch noun="clusters" />}
              {rows.length === 0 && !isNarrowed && (
                <Empty title="No clusters" command="aloft launch -c dev 'echo hello'">
                  A cluster is a set of machines that stays until you take it down. It appears here as it
                  launches.
                </Empty>
              )}
              <Elsewhere report={report} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

/** An empty list must not be taken to mean that nothing is being paid for. */
function Elsewhere({ report }: { report: StatusReport }) {
  const jobs = Object.values(report.managed_jobs).reduce((sum, some) => sum + some, 0);
  const services = Object.keys(report.services).length;
  if (jobs + services === 0) return null;
  return (
    <p class="footnote">
      Not listed here: the machines of{" "}
      {jobs > 0 && <a href={`${href("jobs")}?show=active`}>{plural(jobs, "active job")}</a>}
      {jobs > 0 && services > 0 && " and "}
      {services > 0 && <a href={href("services")}>{plural(services, "service")}</a>}.
    </p>
  );
}
