import type { TimelineEvent } from "../../protocol/api.ts";
import { summarize } from "../../protocol/failure.ts";
import { timestamp } from "./format.ts";
import { dim, green, type Line, type Piece, red, yellow } from "./text.ts";

export const MARKS: Record<TimelineEvent["type"], Piece> = {
  step: dim("· "),
  done: green("✓ "),
  job: green("✓ "),
  note: "  ",
  warning: yellow("! "),
  attempt: yellow("✗ "),
  failure: red("✗ "),
};

/** An event's message, with its cause unless it already tells it. */
export function eventText({ message, failure }: TimelineEvent): string {
  if (!failure) return message;
  if (!message.includes(failure.message)) return `${message} ${summarize(failure)}`;
  const isTold = !failure.detail || message.includes(failure.detail) || message.includes(summarize(failure));
  return isTold ? message : `${message} (${failure.detail})`;
}

export function timelineLine(event: TimelineEvent): Line {
  return [dim(`${timestamp(event.time)}  `), MARKS[event.type], eventText(event)];
}

/** For a log file. */
export function plainTimelineLine(event: TimelineEvent): string {
  return `${timestamp(event.time)}  ${eventText(event)}`;
}
