import { useState } from "preact/hooks";
import type { Cluster, Explanation, Job, StatusReport } from "../../protocol/api.ts";
import { clusterActions, clusterJobActions } from "../actions.ts";
import { path } from "../data/api.ts";
import { useQuery } from "../data/use-query.ts";
import { money } from "../format.ts";
import { LogView } from "../logs/log-view.tsx";
import { Actions } from "../parts/confirm.tsx";
import { Facts, Page, Section } from "../parts/page.tsx";
import { Empty, Loaded, Prose } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Address, Ago, Elapsed } from "../parts/values.tsx";
import { Events, Why } from "../parts/why.tsx";
import { setParams, usePlace } from "../router.ts";
import { autostopOf, burnOf, statusOf } from "./clusters.tsx";

/** The head keeps the queue, so the server does not hear of its changes. */
const QUEUE_MS = 3000;

export function ClusterPage({ name }: { name: string }) {
  const listed = useQuery<StatusReport>(
    { path: "/clusters", query: { names: name, all_users: true } },
    { topic: "clusters" },
  );
  const why = useQuery<Explanation>(
    { path: path`/clusters/${name}/why` },
    { topic: "clusters", everyMs: 10_000 },
  );
  const cluster = listed.data?.clusters.find((one) => one.name === name);
  const status = cluster ? statusOf(cluster) : why.data?.status;
  return (
    <Page
      title={name}
      under="clusters"
      aside={status && <Status value={status} />}
      tools={cluster && <Actions actions={clusterActions(cluster)} />}
    >
      {cluster && <Facts facts={factsOf(cluster, why.data)} />}
      <Loaded query={why} what="the cluster">
        {(explanation) => <Why why={explanation} />}
      </Loaded>
      {cluster?.status === "UP" && <Queue key={cluster.cluster_hash} cluster={cluster} />}
      <Events events={why.data?.events ?? []} />
    </Page>
  );
}

function factsOf(cluster: Cluster, why?: Explanation) {
  const burn = burnOf(cluster);
  const ports = Object.entries(cluster.endpoints).slice(0, 8);
  return {
    Resources: cluster.infra && cluster.resources_str,
    Where: cluster.infra,
    User: cluster.user_name,
    Launched: <Ago time={cluster.launched_at} />,
    "Per hour": burn ? money(burn) : null,
    Head: cluster.head_ip && <Address text={cluster.head_ip} />,
    Autostop: why?.autostop ? <Prose text={why.autostop} /> : (autostopOf(cluster) ?? "Off"),
    ...Object.fromEntries(
      ports.map(([port, address]) => [`Port ${port}`, address && <Address text={address} />]),
    ),
  };
}

function Queue({ cluster }: { cluster: Cluster }) {
  const { name } = cluster;
  const query = useQuery<Job[]>(
    { path: path`/clusters/${name}/jobs` },
    { topic: "clusters", everyMs: QUEUE_MS },
  );
  const wanted = Number(usePlace().params.get("job"));
  // A newer job must not take away the log that is being read.
  const [firstSeen, setFirstSeen] = useState<number>();
  if (firstSeen === undefined && query.data?.[0]) setFirstSeen(query.data[0].job_id);
  const chosen = query.data?.find(({ job_id: id }) => id === (wanted || firstSeen));
  const log = chosen && path`/clusters/${name}/jobs/${chosen.job_id}`;

  const columns: Column<Job>[] = [
    { title: "ID", kind: ["number", "dim"], cell: (job) => job.job_id },
    {
      title: "Name",
      kind: ["name"],
      cell: (job) => (
        <button
          type="button"
          class="link"
          title="Show its log"
          onClick={() => setParams({ job: job.job_id })}
        >
          {job.job_name ?? `Job ${job.job_id}`}
        </button>
      ),
    },
    { title: "Status", cell: (job) => <Status value={job.status} /> },
    { title: "Resources", kind: ["wide"], cell: (job) => job.resources },
    { title: "Submitted", kind: ["wide"], cell: (job) => <Ago time={job.submitted_at} /> },
    {
      title: "Duration",
      kind: ["number", "wide"],
      cell: (job) => job.start_at && <Elapsed start={job.start_at} end={job.end_at} />,
    },
    { title: "Details", kind: ["fill", "wide", "dim"], cell: (job) => job.failure_reason ?? job.waiting_for },
    {
      title: "Actions",
      kind: ["actions"],
      cell: (job) => <Actions actions={clusterJobActions(cluster, job)} />,
    },
  ];
  return (
    <>
      <Section title="Jobs">
        <Loaded query={query} what="its jobs">
          {(jobs) =>
            jobs.length > 0 ? (
              <Table
                label="Jobs"
                columns={columns}
                rows={jobs}
                keyOf={(job) => job.job_id}
                isChosen={(job) => job === chosen}
                pageRows={10}
              />
            ) : (
              <Empty title="Nothing has run here yet" command={`aloft exec ${name} 'nvidia-smi'`} />
            )
          }
        </Loaded>
        {chosen?.failure && (
          <Why why={{ failure: chosen.failure, next: chosen.failure.next ?? null, waiting_for: null }} />
        )}
      </Section>
      {chosen && log && (
        <LogView
          key={log}
          title={`Log of job ${chosen.job_id}`}
          path={log}
          command={`aloft logs ${name} ${chosen.job_id}`}
        />
      )}
    </>
  );
}
