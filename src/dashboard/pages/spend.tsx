import type { SpendReport, UserSpend } from "../../protocol/spending.ts";
import { useQuery } from "../data/use-query.ts";
import { money } from "../format.ts";
import { Segments } from "../parts/controls.tsx";
import { Facts, Page, Section } from "../parts/page.tsx";
import { SpendChart } from "../parts/spend-chart.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { type Column, Table } from "../parts/table.tsx";
import { setParams, usePlace } from "../router.ts";

const PERIODS = ["7", "30", "90"].map((value) => ({ value, title: `${value} days` }));
const NEARLY_SPENT = 0.8;

const COLUMNS: Column<UserSpend>[] = [
  { title: "User", kind: ["name"], cell: (user) => user.user_name, sortBy: (user) => user.user_name },
  {
    title: "Per hour",
    kind: ["number", "wide"],
    cell: (user) => money(user.hourly_cost),
    sortBy: (user) => user.hourly_cost,
  },
  {
    title: "This month",
    kind: ["number"],
    cell: (user) => money(user.month_cost),
    sortBy: (user) => user.month_cost,
  },
  {
    title: "Budget",
    kind: ["number"],
    cell: ({ monthly_budget: budget }) => (budget === null ? null : money(budget)),
    sortBy: (user) => user.monthly_budget,
  },
  { title: "Used", kind: ["fill", "wide"], cell: (user) => <Budget user={user} /> },
];

export function SpendPage() {
  const wanted = usePlace().params.get("days");
  const days = PERIODS.find(({ value }) => value === wanted)?.value ?? "30";
  const query = useQuery<SpendReport>(
    { path: "/spend", query: { days } },
    { topic: "clusters", everyMs: 15_000 },
  );
  const periods = (
    <Segments
      label="Period"
      value={days}
      options={PERIODS}
      onChoose={(chosen) => setParams({ days: chosen })}
    />
  );
  return (
    <Page title="Spend" tools={periods}>
      <Loaded query={query} what="what was spent">
        {(report) => {
          const total = report.days.reduce((sum, { cost }) => sum + cost, 0);
          const facts = {
            "Per hour, now": money(report.hourly_cost),
            Today: money(report.days.at(-1)?.cost ?? 0),
            "This month": money(report.users.reduce((sum, user) => sum + user.month_cost, 0)),
            [`Last ${report.days.length} days`]: money(total),
          };
          return (
            <>
              <Facts facts={facts} isLarge />
              <Section title="By day">
                {total > 0 ? (
                  <SpendChart days={report.days} />
                ) : (
                  <Empty title={`Nothing was spent in these ${report.days.length} days`}>
                    Only machines that are rented from a cloud have a price.
                  </Empty>
                )}
              </Section>
              {report.users.length > 0 && (
                <Section title="By user">
                  <Table
                    label="Spend by user"
                    columns={COLUMNS}
                    rows={report.users}
                    keyOf={(user) => user.user_name}
                  />
                </Section>
              )}
              <p class="footnote">
                Estimates, from list prices and the time for which machines ran. Disks and traffic are left
                out. Days and months are in UTC.
              </p>
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

function Budget({ user: { month_cost: spent, monthly_budget: budget } }: { user: UserSpend }) {
  if (budget === null) return <span class="dim">No limit</span>;
  const isSpent = spent >= budget;
  const share = isSpent ? 1 : spent / budget;
  const unspentTone = share >= NEARLY_SPENT ? "warn" : "info";
  return (
    <span class={`gauge ${isSpent ? "bad" : unspentTone}`}>
      <span class="meter">
        <span style={{ width: `${100 * share}%` }} />
      </span>
      {isSpent
        ? "Spent: new launches are refused"
        : `${Math.floor(100 * share)}%, ${money(budget - spent)} left`}
    </span>
  );
}
