// A job's attempts on one axis of time: the wait for machines, the run, and what ended it.
import type { JobAttempt } from "../../protocol/dashboard.ts";
import type { ManagedTask } from "../../protocol/managed-jobs.ts";
import { moment, money, span } from "../format.ts";
import { Prose } from "./states.tsx";
import { Status, toneOf } from "./status.tsx";
import { useNow } from "./values.tsx";

export function Attempts({ attempts, tasks }: { attempts: JobAttempt[]; tasks: ManagedTask[] }) {
  const now = useNow();
  // This machine's clock may be behind the server's.
  const endOf = (attempt: JobAttempt) =>
    attempt.end_at ?? Math.max(now, attempt.start_at ?? attempt.waiting_since);
  const from = Math.min(...attempts.map((attempt) => attempt.waiting_since));
  const length = Math.max(...attempts.map(endOf), from + 0.001) - from;
  const percent = (seconds: number) => `${(100 * Math.max(0, seconds)) / length}%`;
  const stretch = (start: number, end: number) => ({
    left: percent(start - from),
    width: percent(end - start),
  });
  const isOver = attempts.every((attempt) => attempt.end_at !== null);

  return (
    <div class="attempts card">
      <ol>
        {attempts.map((attempt) => {
          const { number, outcome, start_at: start, waiting_since: since, failure } = attempt;
          const end = endOf(attempt);
          const notes = [
            `Waited ${span((start ?? end) - since)}`,
            start !== null && `ran ${span(end - start)}`,
            attempt.infra,
            attempt.resources_str,
            attempt.cost > 0 && money(attempt.cost),
          ];
          return (
            <li key={`${attempt.task_id} ${number}`} class={toneOf(outcome)}>
              <div class="which">
                <strong>
                  {tasks.length > 1 ? `${tasks[attempt.task_id]?.task_name}, attempt` : "Attempt"} {number}
                </strong>
                <Status value={outcome} />
              </div>
              <div class="story">
                <div class="track" aria-hidden="true">
                  <span class="wait" style={stretch(since, start ?? end)} />
                  {start !== null && (
                    <span
                      class="run"
                      style={stretch(start, end)}
                      title={`${moment(start)} to ${moment(end)}`}
                    />
                  )}
                </div>
                <p>
                  {failure && (
                    <span class="reason">
                      <Prose text={failure.message} />{" "}
                    </span>
                  )}
                  <span class="dim">{notes.filter(Boolean).join(" · ")}</span>
                </p>
                {failure?.detail && <pre>{failure.detail}</pre>}
              </div>
            </li>
          );
        })}
      </ol>
      <div class="axis dim">
        <time>{moment(from)}</time>
        <time>{moment(from + length / 2)}</time>
        <time>{isOver ? moment(from + length) : "now"}</time>
      </div>
    </div>
  );
}
