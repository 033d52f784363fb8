import { useEffect, useRef } from "preact/hooks";
import { count } from "../format.ts";

const TYPING_MS = 150;

export function Search({
  label,
  value,
  onSearch,
}: {
  label: string;
  value: string;
  onSearch(text: string): void;
}) {
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef<number | undefined>(undefined);
  useEffect(() => () => clearTimeout(timer.current), []);
  // What is being typed is ahead of `value`, and must not be set back to it.
  useEffect(() => {
    if (input.current && timer.current === undefined && input.current.value.trim() !== value)
      input.current.value = value;
  }, [value]);

  function onInput(text: string): void {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = undefined;
      onSearch(text.trim());
    }, TYPING_MS);
  }
  return (
    <input
      type="search"
      ref={input}
      aria-label={label}
      placeholder={label}
      maxLength={200}
      onInput={(event) => onInput(event.currentTarget.value)}
      onKeyDown={(event) => event.key === "Enter" && event.currentTarget.blur()}
    />
  );
}

interface ChoiceProps {
  label: string;
  value: string;
  options: { value: string; title: string; count?: number }[];
  onChoose(value: string): void;
}

export function Segments({ label, value, options, onChoose }: ChoiceProps) {
  return (
    <fieldset class="segments" aria-label={label}>
      {options.map((option) => (
        <button
          key={option.value}
          type="button"
          aria-pressed={option.value === value}
          onClick={() => onChoose(option.value)}
        >
          {option.title}
          {option.count !== undefined && <span class="dim"> {count(option.count)}</span>}
        </button>
      ))}
    </fieldset>
  );
}

export function Select({ label, value, options, onChoose }: ChoiceProps) {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChoose(event.currentTarget.value)}>
      {options.map((option) => (
        <option key={option.value} value={option.value}>
          {option.title}
        </option>
      ))}
    </select>
  );
}

interface PagerProps {
  summary: string;
  onPrevious?: () => void;
  onNext?: () => void;
}

/** A button with nowhere to go keeps the focus, which a disabled one would lose. */
export function Pager({ summary, onPrevious, onNext }: PagerProps) {
  const pager = useRef<HTMLDivElement>(null);
  if (!onPrevious && !onNext) return null;

  function turn(go?: () => void): void {
    const table = pager.current?.previousElementSibling;
    if (go && table && table.getBoundingClientRect().top < 0) table.scrollIntoView();
    go?.();
  }
  return (
    <div class="pager" ref={pager}>
      <span class="dim">{summary}</span>
      <button type="button" aria-disabled={!onPrevious} onClick={() => turn(onPrevious)}>
        Previous
      </button>
      <button type="button" aria-disabled={!onNext} onClick={() => turn(onNext)}>
        Next
      </button>
    </div>
  );
}
