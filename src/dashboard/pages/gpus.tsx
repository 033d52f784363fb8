import { useLayoutEffect, useMemo } from "preact/hooks";
import { plural } from "../../base/words.ts";
import { type Failure, summarize } from "../../protocol/failure.ts";
import type { GpuReport, GpuRow } from "../../protocol/planning.ts";
import { useQuery } from "../data/use-query.ts";
import { count, money } from "../format.ts";
import {
  type Cheapest,
  cheapest,
  cloudOf,
  type Model,
  modelsOf,
  perDevice,
  savingOf,
} from "../gpu-prices.ts";
import { Search, Select } from "../parts/controls.tsx";
import { NoMatch } from "../parts/filters.tsx";
import { Facts, Page } from "../parts/page.tsx";
import { Empty, Loaded, Prose } from "../parts/states.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { href, setParams, usePlace } from "../router.ts";

/** The catalog changes a few times a day. */
const PRICES_MS = 60 * 60_000;

const price = (dollars: number | null) => (dollars ? money(dollars) : null);
const gigabytes = (amount: number | null) => amount && `${count(Math.round(amount))} GB`;
const from = (best?: Cheapest) => best && `${money(best.price)} on ${best.cloud}`;

export function GpusPage() {
  const query = useQuery<GpuReport>({ path: "/gpus", body: { all_regions: true } }, { everyMs: PRICES_MS });
  const search = usePlace().params.get("q") ?? "";
  return (
    <Page
      title="GPU prices"
      tools={<Search label="Search prices" value={search} onSearch={(q) => setParams({ q })} />}
    >
      <Loaded query={query} what="the prices">
        {({ gpus, failures, notes }) => (
          <>
            <Gaps failures={failures} isOpen={gpus.length === 0} />
            {gpus.length > 0 ? (
              <Explorer all={gpus} />
            ) : (
              <Empty title="No prices could be had" command="aloft gpus list" />
            )}
            <p class="footnote">
              <Prose
                text={["List prices in US dollars an hour. They do not say what is in stock.", ...notes].join(
                  " ",
                )}
              />
            </p>
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Gaps({ failures, isOpen }: { failures: Failure[]; isOpen: boolean }) {
  if (failures.length === 0) return null;
  return (
    <details class="notice warn" open={isOpen}>
      <summary>The prices of {plural(failures.length, "place")} are missing</summary>
      {failures.map((failure) => (
        <p key={failure.message}>
          <Prose text={`${summarize(failure)} ${failure.next ?? ""}`} />
        </p>
      ))}
    </details>
  );
}

const FILTERS = [
  { name: "gpu", label: "GPU", any: "All GPUs", of: (row: GpuRow) => row.accelerator_name },
  {
    name: "count",
    label: "Devices in a machine",
    any: "Any count",
    of: (row: GpuRow) => `${row.accelerator_count}`,
  },
  { name: "cloud", label: "Cloud", any: "All clouds", of: (row: GpuRow) => row.cloud },
  { name: "region", label: "Region", any: "All regions", of: (row: GpuRow) => row.region ?? "" },
];

function Explorer({ all }: { all: GpuRow[] }) {
  const { params } = usePlace();
  const { rows, choices } = useMemo(() => narrow(all, params), [all, params]);
  const gpu = params.get("gpu");
  useLayoutEffect(() => void scrollTo(0, 0), [gpu]);
  return (
    <>
      <div class="tools">
        {choices.map(({ name, label, options }) => (
          <Select
            key={name}
            label={label}
            value={params.get(name) ?? ""}
            options={options}
            onChoose={(value) => setParams({ [name]: value })}
          />
        ))}
        {rows.some(({ launchable }) => !launchable) && (
          <span class="footnote">† Prices only: Aloft cannot launch there yet</span>
        )}
      </div>
      {rows.length === 0 && <NoMatch noun="machines" />}
      {rows.length > 0 &&
        (gpu ? <Offers key={params.toString()} rows={rows} /> : <Models rows={rows} params={params} />)}
    </>
  );
}

/** Each filter offers what the others leave. */
function narrow(all: GpuRow[], params: URLSearchParams) {
  const words = (params.get("q") ?? "").toLowerCase().split(/\s+/);
  const found = all.filter((row) => {
    const text = [row.accelerator_name, row.cloud, row.region, row.instance_type, row.node]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const active = FILTERS.map((filter) => ({ ...filter, wanted: params.get(filter.name) })).filter(
    ({ wanted }) => wanted,
  );
  const passing = (but?: string) =>
    found.filter((row) => active.every(({ name, of, wanted }) => name === but || of(row) === wanted));
  const choices = FILTERS.map(({ name, label, any, of }) => {
    const values = [...new Set([...passing(name).map(of), params.get(name) ?? ""])].filter(Boolean);
    const options = values
      .sort(new Intl.Collator("en", { numeric: true }).compare)
      .map((value) => ({ value, title: value }));
    return { name, label, options: [{ value: "", title: any }, ...options] };
  });
  return { rows: passing(), choices };
}

function Models({ rows, params }: { rows: GpuRow[]; params: URLSearchParams }) {
  const models = useMemo(() => modelsOf(rows), [rows]);
  const linkTo = (gpu: string) =>
    `${href("gpus")}?${new URLSearchParams({ ...Object.fromEntries(params), gpu })}`;
  const columns: Column<Model>[] = [
    {
      title: "GPU",
      kind: ["name"],
      cell: ({ name }) => <a href={linkTo(name)}>{name}</a>,
      sortBy: ({ name }) => name,
    },
    {
      title: "Memory",
      kind: ["number", "wide"],
      cell: ({ memory }) => gigabytes(memory),
      sortBy: ({ memory }) => memory,
    },
    {
      title: "On-demand, each",
      kind: ["number"],
      cell: ({ onDemand }) => onDemand && money(onDemand.price),
      sortBy: ({ onDemand }) => onDemand?.price ?? null,
    },
    { title: "Cheapest on", kind: ["wide", "dim"], cell: ({ onDemand }) => onDemand?.cloud },
    {
      title: "Spot, each",
      kind: ["number"],
      cell: ({ spot }) => spot && money(spot.price),
      sortBy: ({ spot }) => spot?.price ?? null,
    },
    { title: "Cheapest spot on", kind: ["wide", "dim"], cell: ({ spot }) => spot?.cloud },
    {
      title: "Regions",
      kind: ["number", "wide"],
      cell: ({ regions }) => regions,
      sortBy: ({ regions }) => regions,
    },
    { title: "Offered by", kind: ["fill", "wide", "dim"], cell: ({ clouds }) => clouds.join(", ") },
  ];
  return <Table label="GPUs" columns={columns} rows={models} keyOf={({ name }) => name} />;
}

function Offers({ rows }: { rows: GpuRow[] }) {
  const dearest = rows.reduce(
    (most, row) => Math.max(most, perDevice(row, "price") ?? 0, perDevice(row, "spot_price") ?? 0),
    0,
  );
  const each = (row: GpuRow) => perDevice(row, "price") || null;
  const columns: Column<GpuRow>[] = [
    {
      title: "Cloud",
      kind: ["name"],
      cell: cloudOf,
      sortBy: ({ cloud }) => cloud,
    },
    { title: "Region", cell: ({ region }) => region, sortBy: ({ region }) => region },
    {
      title: "Machine",
      kind: ["wide"],
      cell: (row) => (row.node ? `${row.node}, ${row.free} free` : row.instance_type),
    },
    {
      title: "GPUs",
      kind: ["number"],
      cell: (row) => row.accelerator_count,
      sortBy: (row) => row.accelerator_count,
    },
    {
      title: "vCPUs",
      kind: ["number", "wide"],
      cell: (row) => row.cpu_count,
      sortBy: (row) => row.cpu_count,
    },
    {
      title: "RAM",
      kind: ["number", "wide"],
      cell: ({ memory }) => gigabytes(memory),
      sortBy: ({ memory }) => memory,
    },
    {
      title: "On-demand",
      kind: ["number"],
      cell: (row) => price(row.price),
      sortBy: (row) => row.price || null,
    },
    {
      title: "Spot",
      kind: ["number"],
      cell: (row) => price(row.spot_price),
      sortBy: (row) => row.spot_price || null,
    },
    { title: "Spot saves", kind: ["number", "wide"], cell: savingText, sortBy: savingOf },
    { title: "Per GPU", kind: ["number", "wide"], cell: (row) => price(each(row)), sortBy: each },
    {
      title: "Spot against on-demand",
      kind: ["fill", "wide"],
      cell: (row) => <Comparison row={row} dearest={dearest} />,
      sortBy: (row) => perDevice(row, "spot_price") || null,
    },
  ];
  const facts = {
    "Cheapest GPU on demand": from(cheapest(rows, "price")),
    "Cheapest GPU on spot": from(cheapest(rows, "spot_price")),
    Offers: count(rows.length),
  };
  return (
    <>
      <Facts facts={facts} isLarge />
      <Table
        label="Offers"
        columns={columns}
        rows={rows}
        keyOf={(row) => rows.indexOf(row)}
        firstSortedBy="Per GPU"
      />
    </>
  );
}

function savingText(row: GpuRow): string | null {
  const saving = savingOf(row);
  return saving === null ? null : `${Math.round(100 * saving)}%`;
}

function Comparison({ row, dearest }: { row: GpuRow; dearest: number }) {
  const width = (market: "price" | "spot_price") => ({
    width: `${(100 * (perDevice(row, market) ?? 0)) / (dearest || 1)}%`,
  });
  return (
    <span class="comparison" aria-hidden="true">
      <span class="on-demand" style={width("price")} />
      <span class="spot" style={width("spot_price")} />
    </span>
  );
}
