// Small values that several pages show.
import { useValue, Value } from "../data/value.ts";
import { ago, span, webAddress } from "../format.ts";

const clock = new Value(0);
setInterval(() => document.hidden || clock.set(clock.current + 1), 1000);

/** Unix seconds. Whatever uses it is drawn again each second. */
export function useNow(): number {
  useValue(clock);
  return Date.now() / 1000;
}

export function Ago({ time }: { time: number }) {
  const date = new Date(time * 1000);
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {ago(time, useNow())}
    </time>
  );
}

/** With no end, it counts on. */
export function Elapsed({ start, end }: { start: number; end: number | null }) {
  const now = useNow();
  return <>{span((end ?? now) - start)}</>;
}

/** A link if it is http or https, and otherwise text. */
export function Address({ text }: { text: string }) {
  const address = webAddress(text);
  if (!address) return <span class="mono">{text}</span>;
  return (
    <a class="mono" href={address} target="_blank" rel="noreferrer noopener">
      {text}
    </a>
  );
}
