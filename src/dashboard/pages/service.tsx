import {
  REPLICA_JOB,
  type ReplicaInfo,
  type ServiceExplanation,
  type ServiceInfo,
  type ServiceReport,
} from "../../protocol/services.ts";
import { serviceActions } from "../actions.ts";
import { path } from "../data/api.ts";
import { useQuery } from "../data/use-query.ts";
import { LogView } from "../logs/log-view.tsx";
import { Actions } from "../parts/confirm.tsx";
import { Facts, Page, Section } from "../parts/page.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Address, Ago } from "../parts/values.tsx";
import { Events, Why } from "../parts/why.tsx";
import { setParams, usePlace } from "../router.ts";
import { readinessOf } from "./services.tsx";

const COLUMNS: Column<ReplicaInfo>[] = [
  {
    title: "Replica",
    kind: ["name"],
    cell: ({ replica_id: id }) => (
      <button type="button" class="link" title="Show its log" onClick={() => setParams({ replica: id })}>
        Replica {id}
      </button>
    ),
  },
  { title: "Status", cell: ({ status }) => <Status value={status} /> },
  { title: "Version", kind: ["number"], cell: ({ version }) => version },
  { title: "Resources", kind: ["wide"], cell: (replica) => replica.resources_str },
  { title: "Where", kind: ["wide"], cell: ({ infra }) => infra },
  { title: "Market", kind: ["wide"], cell: (replica) => (replica.is_spot ? "Spot" : "On-demand") },
  { title: "Launched", kind: ["wide"], cell: (replica) => <Ago time={replica.launched_at} /> },
  { title: "Details", kind: ["fill", "wide", "dim"], cell: (replica) => replica.failure_reason },
];

export function ServicePage({ name }: { name: string }) {
  const listed = useQuery<ServiceReport>(
    { path: "/services", query: { names: name, all_users: true } },
    { topic: "services" },
  );
  const why = useQuery<ServiceExplanation>(
    { path: path`/services/${name}/why` },
    { topic: "services", everyMs: 10_000 },
  );
  const service = listed.data?.services.find((one) => one.name === name);
  const status = service?.status ?? why.data?.status;
  return (
    <Page
      title={name}
      under="services"
      aside={status && <Status value={status} />}
      tools={service && <Actions actions={serviceActions(service)} />}
    >
      {service && <Facts facts={factsOf(service)} />}
      <Loaded query={why} what="the service">
        {(explanation) => <Why why={explanation} />}
      </Loaded>
      {service && <Replicas service={service} />}
      <Events events={why.data?.events ?? []} />
    </Page>
  );
}

function factsOf(service: ServiceInfo) {
  return {
    Endpoint: service.endpoint && <Address text={service.endpoint} />,
    Replicas: readinessOf(service),
    Scaling: service.policy,
    Balancing: service.load_balancing_policy.replaceAll("_", " "),
    Resources: service.requested_resources_str,
    Version: service.version,
    User: service.user_name,
    "First ready": service.uptime && <Ago time={service.uptime} />,
  };
}

function Replicas({ service: { name, replica_info: replicas } }: { service: ServiceInfo }) {
  const wanted = Number(usePlace().params.get("replica"));
  const chosen = replicas.find(({ replica_id: id }) => id === wanted) ?? replicas.find(({ log }) => log);
  return (
    <>
      <Section title="Replicas">
        {replicas.length > 0 ? (
          <Table
            label="Replicas"
            columns={COLUMNS}
            rows={replicas}
            keyOf={(one) => one.replica_id}
            isChosen={(one) => one === chosen}
            pageRows={10}
          />
        ) : (
          <Empty title="No replicas at present" />
        )}
        {chosen?.failure && (
          <Why why={{ failure: chosen.failure, next: chosen.failure.next ?? null, waiting_for: null }} />
        )}
      </Section>
      {chosen && <ReplicaLog service={name} replica={chosen} />}
    </>
  );
}

function ReplicaLog({ service, replica }: { service: string; replica: ReplicaInfo }) {
  const { replica_id: id, name: cluster } = replica;
  if (!replica.log) return <Empty title={`Replica ${id} has no log`} />;
  const isKept = replica.log === "kept";
  const log = isKept
    ? path`/services/${service}/replicas/${id}/log`
    : path`/clusters/${cluster}/jobs/${REPLICA_JOB}`;
  return (
    <LogView
      key={log}
      title={`Log of replica ${id}`}
      path={log}
      isKept={isKept}
      command={`aloft serve logs ${service} ${id}`}
    />
  );
}
