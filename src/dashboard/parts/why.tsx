// What `aloft why` tells: the present trouble, and all that has happened.
import { useState } from "preact/hooks";
import type { Explanation, TimelineEvent } from "../../protocol/api.ts";
import { count, moment } from "../format.ts";
import { Section } from "./page.tsx";
import { FailureNotice, Prose } from "./states.tsx";

const FIRST_SHOWN = 12;
const EVENT_TONES = {
  done: "good",
  warning: "warn",
  attempt: "warn",
  failure: "bad",
  step: "quiet",
  job: "quiet",
  note: "quiet",
};

export function Why({ why }: { why: Pick<Explanation, "failure" | "waiting_for" | "next"> }) {
  const { failure, waiting_for: waitingFor } = why;
  const next = why.next ?? undefined;
  return (
    <>
      {failure && (
        <FailureNotice
          failure={{ ...failure, next }}
          tone={failure.class === "cancelled" ? "quiet" : "bad"}
        />
      )}
      {waitingFor && (
        <FailureNotice
          failure={{ message: `Waiting for: ${waitingFor}`, next: failure ? undefined : next }}
          tone="info"
        />
      )}
      {!failure && !waitingFor && next && <FailureNotice failure={{ message: next }} tone="quiet" />}
    </>
  );
}

export function Events({ events }: { events: TimelineEvent[] }) {
  const [isWhole, setWhole] = useState(false);
  if (events.length === 0) return null;
  const shown = (isWhole ? events : events.slice(-FIRST_SHOWN)).toReversed();
  const toggle = events.length > FIRST_SHOWN && (
    <button type="button" onClick={() => setWhole(!isWhole)}>
      {isWhole ? "Show the latest" : `Show all ${count(events.length)}`}
    </button>
  );
  return (
    <Section title="Events" tools={toggle}>
      <ol class="events card">
        {shown.map(({ id, time, type, message, failure }) => (
          <li key={id} class={EVENT_TONES[type]}>
            <time>{moment(time)}</time>
            <span class="dot" />
            <div>
              <Prose text={message} />
              {failure?.detail && !message.includes(failure.detail) && <pre>{failure.detail}</pre>}
            </div>
          </li>
        ))}
      </ol>
    </Section>
  );
}
