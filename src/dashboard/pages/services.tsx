import type { ServiceInfo, ServiceReport } from "../../protocol/services.ts";
import { serviceActions } from "../actions.ts";
import { useQuery } from "../data/use-query.ts";
import { Actions } from "../parts/confirm.tsx";
import { Filters, NoMatch, useFilters } from "../parts/filters.tsx";
import { Page } from "../parts/page.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Address } from "../parts/values.tsx";
import { href } from "../router.ts";

export function readinessOf({ replica_info: replicas, target_num_replicas: target }: ServiceInfo): string {
  return `${replicas.filter(({ status }) => status === "READY").length} of ${target} ready`;
}

const COLUMNS: Column<ServiceInfo>[] = [
  {
    title: "Name",
    kind: ["name"],
    cell: ({ name }) => <a href={href("services", name)}>{name}</a>,
    sortBy: ({ name }) => name,
  },
  { title: "Status", cell: ({ status }) => <Status value={status} />, sortBy: ({ status }) => status },
  { title: "Replicas", kind: ["wide"], cell: readinessOf },
  { title: "Endpoint", kind: ["wide"], cell: ({ endpoint }) => endpoint && <Address text={endpoint} /> },
  { title: "Resources", kind: ["wide"], cell: (service) => service.requested_resources_str },
  {
    title: "User",
    kind: ["wide"],
    cell: (service) => service.user_name,
    sortBy: (service) => service.user_name,
  },
  { title: "Version", kind: ["number", "wide"], cell: ({ version }) => version },
  {
    title: "Details",
    kind: ["fill", "wide", "dim"],
    cell: (service) => service.failure_reason ?? service.policy,
  },
  { title: "Actions", kind: ["actions"], cell: (service) => <Actions actions={serviceActions(service)} /> },
];

export function ServicesPage() {
  const { isMine, isNarrowed, matches } = useFilters();
  const query = useQuery<ServiceReport>(
    { path: "/services", query: { all_users: !isMine } },
    { topic: "services" },
  );
  return (
    <Page title="Services" tools={<Filters noun="services" />}>
      <Loaded query={query} what="the services">
        {({ services }) => {
          const rows = services.filter(({ name }) => matches(name));
          if (rows.length > 0)
            return <Table label="Services" columns={COLUMNS} rows={rows} keyOf={({ name }) => name} />;
          if (isNarrowed) return <NoMatch noun="services" />;
          return (
            <Empty title="No services" command="aloft serve up -n chat service.yaml">
              A service keeps replicas of a model running behind one endpoint, and replaces those that fail.
            </Empty>
          );
        }}
      </Loaded>
    </Page>
  );
}
