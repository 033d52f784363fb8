import { Component } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { groupBy } from "../../base/group-by.ts";
import { toFailure } from "../../protocol/failure.ts";
import { count } from "../format.ts";
import { Search } from "../parts/controls.tsx";
import { Section } from "../parts/page.tsx";
import { FailureNotice } from "../parts/states.tsx";
import { Status } from "../parts/status.tsx";
import { followLog, newReading, type Reading, readKeptLog } from "./follow.ts";
import type { Line } from "./terminal.ts";

const REDRAW_MS = 100;
const BLOCK_LINES = 100;
const NEAR_END_PX = 24;

interface Props {
  title: string;
  path: string;
  isKept?: boolean;
  /** The command that prints all of it. */
  command: string;
}

/** Give it its path as a key. */
export function LogView({ title, path, isKept = false, command }: Props) {
  const { lines: latest, ...reading } = useLog(path, isKept);
  const [filter, setFilter] = useState("");
  // While the reader looks further up, the lines stay as they were.
  const [held, hold] = useState<Line[]>();
  const box = useRef<HTMLDivElement>(null);
  const lastTop = useRef(0);
  const lines = held ?? latest;
  const shown = filter ? lines.filter((line) => textOf(line).includes(filter.toLowerCase())) : lines;

  useLayoutEffect(() => {
    if (held || !box.current) return;
    box.current.scrollTop = box.current.scrollHeight;
    lastTop.current = box.current.scrollTop;
  });

  function onScroll({ scrollTop, scrollHeight, clientHeight }: HTMLElement): void {
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) hold(undefined);
    else if (scrollTop < lastTop.current) hold(lines);
  }

  const isPartial = reading.isPartial || (lines[0]?.number ?? 0) > 0;
  const isInterrupted = reading.failure !== undefined && reading.state !== "ended";
  const tools = (
    <>
      {held && (
        <button type="button" onClick={() => hold(undefined)}>
          Jump to the end
        </button>
      )}
      {isInterrupted && <Status value="Reconnecting" tone="warn" />}
      {!isInterrupted && reading.state === "live" && (
        <Status value={held ? "Paused" : "Following"} tone="info" />
      )}
      <Search label="Filter lines" value={filter} onSearch={setFilter} />
    </>
  );
  return (
    <Section title={title} tools={tools}>
      {reading.failure && reading.failure.code !== "disconnected" && (
        <FailureNotice failure={reading.failure} />
      )}
      <div
        class="log"
        role="log"
        aria-live="off"
        aria-label={title}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
        tabIndex={0}
        ref={box}
        onScroll={(event) => onScroll(event.currentTarget)}
      >
        {blocksOf(shown).map(([key, block]) => (
          <Block key={key} lines={block} />
        ))}
        {shown.length === 0 && (
          <span class="dim">{lines.length > 0 ? "No line matches." : BLANKS[reading.state]}</span>
        )}
      </div>
      {isPartial && (
        <p class="footnote">
          These are the last {count(lines.length)} lines. <code>{command}</code> prints them all.
        </p>
      )}
    </Section>
  );
}

const BLANKS: Record<Reading["state"], string> = {
  opening: "Opening the log…",
  live: "No output yet. It will appear here as it is written.",
  ended: "There is no output to show.",
};

function useLog(path: string, isKept: boolean) {
  const snapshot = ({ terminal, ...rest }: Reading) => ({ ...rest, lines: terminal.lines() });
  const [shown, show] = useState(() => snapshot(newReading()));
  useEffect(() => {
    const left = new AbortController();
    const reading = newReading();
    let redraw: number | undefined;
    function onNews(): void {
      redraw ??= setTimeout(() => {
        redraw = undefined;
        show(snapshot(reading));
      }, REDRAW_MS);
    }
    (isKept ? readKeptLog : followLog)(path, reading, onNews, left.signal).catch((error) => {
      if (left.signal.aborted) return;
      Object.assign(reading, { state: "ended", failure: toFailure(error) });
      onNews();
    });
    return () => {
      left.abort();
      clearTimeout(redraw);
    };
  }, [path, isKept]);
  return shown;
}

const textOf = ({ prefix, pieces }: Line) => (prefix + pieces.map(({ text }) => text).join("")).toLowerCase();

const blocksOf = (lines: Line[]) => [
  ...groupBy(lines, ({ number }) => `${Math.floor(number / BLOCK_LINES)}`),
];

/** New output redraws only the first and the last of these. */
class Block extends Component<{ lines: Line[] }> {
  override shouldComponentUpdate({ lines }: { lines: Line[] }): boolean {
    const before = this.props.lines;
    return lines.length !== before.length || lines.some((line, index) => line !== before[index]);
  }

  override render() {
    return (
      <div>
        {this.props.lines.map(({ number, prefix, pieces }) => (
          <div key={number} class="line">
            {prefix && <span class="dim">{prefix}</span>}
            {pieces.map(({ text, style }) => (style ? <span class={style}>{text}</span> : text))}
          </div>
        ))}
      </div>
    );
  }
}
