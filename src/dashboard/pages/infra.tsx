import type { CheckReport, InfraCheck } from "../../protocol/api.ts";
import type { StorageInfo, StorageReport } from "../../protocol/buckets.ts";
import type { VolumeInfo, VolumeReport } from "../../protocol/volumes.ts";
import { useQuery } from "../data/use-query.ts";
import { Page, Section } from "../parts/page.tsx";
import { Empty, Loaded, Prose, Warnings } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { Address, Ago } from "../parts/values.tsx";

/** A check calls every cloud and host. */
const CHECK_MS = 30 * 60_000;

function usersOf(thing: VolumeInfo | StorageInfo): string | null {
  const jobs = thing.usedby_jobs.map((id) => `job ${id}`);
  return [...thing.usedby_clusters, ...thing.usedby_services, ...jobs].join(", ") || null;
}

const VOLUME_COLUMNS: Column<VolumeInfo>[] = [
  { title: "Name", kind: ["name"], cell: ({ name }) => name, sortBy: ({ name }) => name },
  { title: "Status", cell: ({ status }) => <Status value={status} /> },
  { title: "Size", kind: ["number"], cell: ({ size }) => size && `${size} GiB` },
  { title: "Type", kind: ["wide"], cell: ({ type }) => type },
  { title: "Where", kind: ["wide"], cell: ({ infra }) => infra },
  { title: "User", kind: ["wide"], cell: (volume) => volume.user_name },
  { title: "Used by", kind: ["wide"], cell: usersOf },
  { title: "Details", kind: ["fill", "wide", "dim"], cell: (volume) => volume.error_message },
];

const BUCKET_COLUMNS: Column<StorageInfo>[] = [
  { title: "Name", kind: ["name"], cell: ({ name }) => name, sortBy: ({ name }) => name },
  { title: "Status", cell: ({ status }) => <Status value={status} /> },
  { title: "Address", kind: ["wide"], cell: ({ url }) => <Address text={url} /> },
  { title: "Lifetime", kind: ["wide"], cell: ({ persistent }) => (persistent ? "Persistent" : "Temporary") },
  { title: "Last used", kind: ["wide"], cell: (bucket) => <Ago time={bucket.launched_at} /> },
  { title: "Used by", kind: ["wide"], cell: usersOf },
  { title: "Details", kind: ["fill", "wide", "dim"], cell: (bucket) => bucket.failure_reason },
];

export function InfraPage() {
  const everyone = { all_users: true };
  const check = useQuery<CheckReport>({ path: "/check", body: {} }, { everyMs: CHECK_MS });
  const volumes = useQuery<VolumeReport>({ path: "/volumes", query: everyone }, { topic: "clusters" });
  const buckets = useQuery<StorageReport>({ path: "/storage", query: everyone }, { topic: "clusters" });
  const again = (
    <button type="button" aria-disabled={check.isStale} onClick={check.isStale ? undefined : check.reload}>
      {check.isStale ? "Checking…" : "Check again"}
    </button>
  );
  return (
    <Page title="Infrastructure" tools={again}>
      <Loaded query={check} what="what each cloud and host says">
        {({ infra, warnings }) => (
          <>
            <Warnings warnings={warnings} />
            <ul class="places card">
              {infra
                .toSorted((a, b) => Number(b.enabled) - Number(a.enabled))
                .map((place) => (
                  <Place key={place.cloud} place={place} />
                ))}
            </ul>
          </>
        )}
      </Loaded>
      <Section title="Volumes">
        <Loaded query={volumes} what="the volumes">
          {({ volumes: rows }) =>
            rows.length > 0 ? (
              <Table label="Volumes" columns={VOLUME_COLUMNS} rows={rows} keyOf={({ id }) => id} />
            ) : (
              <Empty title="No volumes" command="aloft volumes apply volume.yaml">
                A volume is a disk that outlives the clusters that mount it.
              </Empty>
            )
          }
        </Loaded>
      </Section>
      <Section title="Buckets">
        <Loaded query={buckets} what="the buckets">
          {({ storage: rows }) =>
            rows.length > 0 ? (
              <Table label="Buckets" columns={BUCKET_COLUMNS} rows={rows} keyOf={({ url }) => url} />
            ) : (
              <Empty title="No buckets">
                <Prose text="A bucket appears here once a task names it in `file_mounts`." />
              </Empty>
            )
          }
        </Loaded>
      </Section>
    </Page>
  );
}

function Place({ place }: { place: InfraCheck }) {
  // The server closes `local` to every browser, which says nothing of whether the CLI beside it may use it.
  if (place.cloud === "local" && !place.enabled) {
    return (
      <li>
        <strong>{place.display_name}</strong>
        <Status value="SERVER_ONLY" />
        <div>
          <Prose text="The server's own machine. Only commands that are run on it can launch there, and `aloft check local` tells them what it has." />
        </div>
      </li>
    );
  }
  return (
    <li>
      <strong>{place.display_name}</strong>
      <Status value={place.enabled ? "ENABLED" : "NOT_ENABLED"} />
      <div>
        {place.enabled && <p>For {place.capabilities.join(" and ")}.</p>}
        {place.found.map((line) => (
          <p key={line} class="dim">
            {line}
          </p>
        ))}
        {place.failures.map(({ message, detail, next }) => (
          <div key={message}>
            <p>
              <Prose text={message} /> <span class="dim">{next && <Prose text={next} />}</span>
            </p>
            {detail && <pre>{detail}</pre>}
          </div>
        ))}
      </div>
    </li>
  );
}
