// Dollars a day, stacked by user.
import { useState } from "preact/hooks";
import type { SpendReport } from "../../protocol/spending.ts";
import { money } from "../format.ts";

type Days = SpendReport["days"];

const NAMED_USERS = 5;
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const dayName = (date: string) => DAY.format(new Date(date));

export function SpendChart({ days }: { days: Days }) {
  const [pointedAt, point] = useState<number>();
  const last = days.length - 1;
  const at = Math.min(pointedAt ?? last, last);
  const series = seriesOf(days);
  const top = roundUp(Math.max(...days.map(({ cost }) => cost)));
  const day = days[at];
  if (!day) return null;

  function onKeyDown(event: KeyboardEvent): void {
    const step = STEPS[event.key];
    if (step === undefined) return;
    event.preventDefault();
    point(Math.max(0, Math.min(last, at + step)));
  }

  return (
    <div class="chart card">
      <div class="legend">
        <strong>
          {at === last ? "Today" : dayName(day.date)}: {money(day.cost)}
        </strong>
        {series.map(({ name, costOn }, index) => (
          <span key={name} class={`series-${index}`}>
            <span class="dot" /> {name} <span class="dim">{money(costOn(day))}</span>
          </span>
        ))}
      </div>
      <div class="scale dim" aria-hidden="true">
        {[top, top / 2, 0].map((amount) => (
          <span key={amount}>{money(amount).replace(/\.00$/, "")}</span>
        ))}
      </div>
      <div
        class="bars"
        role="slider"
        tabIndex={0}
        aria-label="Day"
        aria-valuemin={0}
        aria-valuemax={last}
        aria-valuenow={at}
        aria-valuetext={`${dayName(day.date)}: ${money(day.cost)}`}
        onKeyDown={onKeyDown}
        onPointerLeave={() => point(undefined)}
      >
        {days.map((one, index) => (
          <div
            key={one.date}
            class={index === pointedAt ? "day pointed" : "day"}
            onPointerEnter={() => point(index)}
          >
            {series.map(({ name, costOn }, rank) => (
              <span key={name} class={`series-${rank}`} style={{ height: `${(100 * costOn(one)) / top}%` }} />
            ))}
          </div>
        ))}
      </div>
      <div class="axis dim" aria-hidden="true">
        {[0, Math.round(last / 2), last].map((index) => (
          <span key={index}>{dayName(days[index]?.date ?? day.date)}</span>
        ))}
      </div>
    </div>
  );
}

/** The largest spenders, and then all others as one. */
function seriesOf(days: Days) {
  const totals = new Map<string, number>();
  for (const { user_name: name, cost } of days.flatMap(({ users }) => users)) {
    totals.set(name, (totals.get(name) ?? 0) + cost);
  }
  const ranked = [...totals].sort(([, a], [, b]) => b - a).map(([name]) => name);
  const groups = ranked.slice(0, NAMED_USERS).map((name) => ({ name, members: [name] }));
  if (ranked.length > NAMED_USERS) groups.push({ name: "All others", members: ranked.slice(NAMED_USERS) });
  return groups.map(({ name, members }) => ({
    name,
    costOn: ({ users }: Days[number]) =>
      users.filter((user) => members.includes(user.user_name)).reduce((sum, { cost }) => sum + cost, 0),
  }));
}

/** To a number whose half is round too. */
function roundUp(dollars: number): number {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(dollars, 0.1)));
  return magnitude * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * magnitude >= dollars) ?? 10);
}
