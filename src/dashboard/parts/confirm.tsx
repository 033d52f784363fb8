// Asks before an action, and tells how it went.
import { useEffect, useState } from "preact/hooks";
import { type Failure, toFailure } from "../../protocol/failure.ts";
import type { Action } from "../actions.ts";
import { refreshEverything } from "../data/changes.ts";
import { useValue, Value } from "../data/value.ts";
import { Dialog } from "./dialog.tsx";
import { FailureNotice, Prose } from "./states.tsx";

const NEWS_MS = 6000;

const asked = new Value<Action | undefined>(undefined);
const news = new Value<{ text: string } | undefined>(undefined);
/** Each stays until it is dismissed, since machines may still be running. */
const setbacks = new Value<{ action: Action; failure: Failure }[]>([]);

export function Actions({ actions }: { actions: Action[] }) {
  return (
    <div class="actions">
      {actions.map((action) => (
        <button
          key={action.verb}
          type="button"
          aria-label={`${action.verb} ${action.subject}`}
          onClick={() => asked.set(action)}
        >
          {action.verb}
        </button>
      ))}
    </div>
  );
}

export function Confirmation() {
  const action = useValue(asked);
  useEffect(() => () => asked.set(undefined), []);
  return action ? <Question key={action} action={action} /> : null;
}

function Question({ action }: { action: Action }) {
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure>();
  const close = () => asked.current === action && asked.set(undefined);

  async function confirm(): Promise<void> {
    if (isBusy) return;
    setBusy(true);
    try {
      news.set({ text: await action.run(close) });
      close();
    } catch (error) {
      if (asked.current === action) setFailure(toFailure(error));
      else setbacks.set([...setbacks.current, { action, failure: toFailure(error) }]);
    }
    setBusy(false);
    refreshEverything();
  }

  return (
    <Dialog title={`${action.verb} ${action.subject}?`} onClose={close}>
      {action.owner && (
        <p>
          <strong>It belongs to {action.owner}.</strong>
        </p>
      )}
      <p>
        <Prose text={action.consequence} />
      </p>
      {failure && <FailureNotice failure={failure} isNews />}
      <div class="choices">
        {/* First, so that it has the focus, and a stray Enter does no harm. */}
        <button type="button" onClick={close}>
          {isBusy ? "Close" : "Keep it"}
        </button>
        <button type="button" class="danger" aria-disabled={isBusy} onClick={confirm}>
          {isBusy ? "Asking the server…" : `${action.verb} ${action.subject.split(" ")[0]}`}
        </button>
      </div>
    </Dialog>
  );
}

export function Outcome() {
  const latest = useValue(news);
  const failed = useValue(setbacks);
  useEffect(() => {
    const timer = setTimeout(() => news.set(undefined), NEWS_MS);
    return () => clearTimeout(timer);
  }, [latest]);
  return (
    <div class="toasts" role="status">
      {failed.map((setback) => (
        <div key={setback} class="toast">
          <strong>
            {setback.action.verb} {setback.action.subject}
          </strong>
          <FailureNotice failure={setback.failure} />
          <button type="button" onClick={() => setbacks.set(failed.filter((other) => other !== setback))}>
            Dismiss
          </button>
        </div>
      ))}
      {latest && <p class="toast">{latest.text}</p>}
    </div>
  );
}
