// What stands in for content, or warns about it.
import type { ComponentChildren } from "preact";
import type { Failure } from "../../protocol/failure.ts";
import { isDisconnection } from "../data/api.ts";
import type { Query } from "../data/use-query.ts";

/** The server's sentences put commands in backticks. */
export function Prose({ text }: { text: string }) {
  return (
    <>{text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 === 1 ? <code>{part}</code> : part))}</>
  );
}

interface LoadedProps<Reply> {
  query: Query<Reply>;
  /** Such as `the clusters`. */
  what: string;
  children(data: Reply): ComponentChildren;
}

export function Loaded<Reply>({ query, what, children }: LoadedProps<Reply>) {
  const { data, failure, reload } = query;
  // A lost connection has its own banner, and what was known stays on show.
  const isCovered = data !== undefined && isDisconnection(failure);
  return (
    <>
      {failure && !isCovered && (
        <FailureNotice failure={failure} isNews>
          {failure.class !== "not_found" && (
            <button type="button" onClick={reload}>
              Try again
            </button>
          )}
        </FailureNotice>
      )}
      {data !== undefined && children(data)}
      {data === undefined && !failure && <p class="loading">Loading {what}…</p>}
    </>
  );
}

export function Empty({
  title,
  command,
  children,
}: {
  title: string;
  command?: string;
  children?: ComponentChildren;
}) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {command && <code>{command}</code>}
    </div>
  );
}

interface NoticeProps {
  failure: Pick<Failure, "message" | "detail" | "next">;
  tone?: "bad" | "warn" | "info" | "quiet";
  /** Screen readers announce it. */
  isNews?: boolean;
  children?: ComponentChildren;
}

export function FailureNotice({ failure, tone = "bad", isNews, children }: NoticeProps) {
  return (
    <div class={`notice ${tone}`} role={isNews ? "alert" : undefined}>
      <strong>
        <Prose text={failure.message} />
      </strong>
      {failure.detail && <pre>{failure.detail}</pre>}
      {failure.next && (
        <p>
          <Prose text={failure.next} />
        </p>
      )}
      {children}
    </div>
  );
}

export function Warnings({ warnings }: { warnings: string[] }) {
  return (
    <>
      {warnings.map((text) => (
        <p key={text} class="notice warn">
          <Prose text={text} />
        </p>
      ))}
    </>
  );
}
