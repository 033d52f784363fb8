import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format.ts";
import { Pager } from "./controls.tsx";

export const PAGE_ROWS = 50;

export interface Column<Row> {
  title: string;
  cell(row: Row): ComponentChildren;
  /** `name` heads its row. `wide` is left out on a narrow screen, and `fill` takes the room that is left. */
  kind?: ("name" | "number" | "wide" | "fill" | "actions" | "dim")[];
  /** Null comes last, in either direction. */
  sortBy?(row: Row): string | number | null;
}

interface Props<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  keyOf(row: Row): string | number;
  isChosen?(row: Row): boolean;
  /** A column's title. Default: the rows' own order. */
  firstSortedBy?: string;
  pageRows?: number;
}

/** However many rows it is given, it draws one page of them. */
export function Table<Row>({
  label,
  columns,
  rows,
  keyOf,
  isChosen,
  firstSortedBy,
  pageRows = PAGE_ROWS,
}: Props<Row>) {
  const [order, setOrder] = useState({ title: firstSortedBy, isDescending: false });
  const [wantedPage, setPage] = useState(0);
  const sortBy = columns.find(({ title }) => title === order.title)?.sortBy;
  const sorted = sortBy ? rows.toSorted((a, b) => compare(sortBy(a), sortBy(b), order.isDescending)) : rows;
  const lastPage = Math.max(0, Math.ceil(rows.length / pageRows) - 1);
  const page = Math.min(wantedPage, lastPage);
  const first = page * pageRows;
  const shown = sorted.slice(first, first + pageRows);
  const direction = order.isDescending ? "descending" : "ascending";

  function sortOn(title: string): void {
    setOrder({ title, isDescending: order.title === title && !order.isDescending });
    setPage(0);
  }

  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section class="card table" aria-label={label} tabIndex={0}>
        <table>
          <thead>
            <tr>
              {columns.map(({ title, kind, sortBy }) => (
                <th
                  key={title}
                  scope="col"
                  class={kind?.join(" ")}
                  aria-sort={title === order.title ? direction : undefined}
                >
                  {sortBy ? (
                    <button type="button" onClick={() => sortOn(title)}>
                      {title}
                    </button>
                  ) : (
                    <span class={kind?.includes("actions") ? "unseen" : undefined}>{title}</span>
                  )}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((row) => (
              <tr key={keyOf(row)} aria-current={isChosen?.(row) || undefined}>
                {columns.map((column) => (
                  <Cell key={column.title} column={column} row={row} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </section>
      <Pager
        summary={`${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`}
        onPrevious={page > 0 ? () => setPage(page - 1) : undefined}
        onNext={page < lastPage ? () => setPage(page + 1) : undefined}
      />
    </>
  );
}

function Cell<Row>({ column: { cell, kind = [] }, row }: { column: Column<Row>; row: Row }) {
  const content = cell(row) ?? (kind.includes("fill") ? null : <span class="dim">–</span>);
  // Long text is cut short.
  const title = typeof content === "string" && content.length > 24 ? content : undefined;
  const Tag = kind.includes("name") ? "th" : "td";
  return (
    <Tag class={kind.join(" ")} scope={Tag === "th" ? "row" : undefined} title={title}>
      {content}
    </Tag>
  );
}

const NATURALLY = new Intl.Collator("en", { numeric: true });

function compare(a: string | number | null, b: string | number | null, isDescending: boolean): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  const ascending =
    typeof a === "number" && typeof b === "number" ? a - b : NATURALLY.compare(`${a}`, `${b}`);
  return isDescending ? -ascending : ascending;
}
