// One failure that tells why a launch found no place, grouped by cause. Pure.
import { NO_CONTAINER } from "../agent/container/order.ts";
import { groupBy } from "../base/group-by.ts";
import { canClearByWaiting, isBlockedBy } from "../planner/blocks.ts";
import { type Failure, type FailureClass, summarize } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import type { Attempt } from "../state/records.ts";
import { placeLabel } from "./labels.ts";

const MAX_PLACES_SHOWN = 6;
const MAX_CAUSES_SHOWN = 5;

const HEADINGS: Partial<Record<FailureClass, string>> = {
  capacity: "No capacity",
  quota: "Not enough quota",
  auth: "Credentials",
  permission: "Permission denied",
  invalid_request: "Invalid request",
  infeasible: "Does not fit",
  unsupported: "Not supported",
  unreachable: "Unreachable",
  unrecognized: "Errors that Aloft does not recognise",
};

export function launchFailure(providers: Providers, attempts: Attempt[], rejections: Failure[]): Failure {
  const causes = [
    ...attempts.map(({ offer, failure }) => ({
      failure,
      place: `${placeLabel(providers, offer)} ${offer.instanceType}`,
    })),
    ...rejections.map((failure) => ({ failure, place: undefined })),
  ];
  const failures = causes.map((cause) => cause.failure);
  // Waiting for room where the image cannot run would buy a machine in every round.
  const dead = attempts.filter(({ failure }) => failure.code === NO_CONTAINER);
  const isHopeless = dead.some(({ failure }) => failure.scope?.place === "everywhere");
  const open = attempts.filter(({ offer }) => !dead.some((block) => isBlockedBy(block, offer)));
  const hopes = isHopeless ? [] : [...open.map(({ failure }) => failure), ...rejections];
  const passing = hopes.find(canClearByWaiting);
  const main =
    passing ?? dead.at(-1)?.failure ?? failures.find((cause) => cause.class !== "infeasible") ?? failures[0];
  const steps = new Set(failures.flatMap((cause) => cause.next ?? []));
  if (passing && ![...steps].some((step) => step.includes("--retry-until-up"))) {
    steps.add("`--retry-until-up` keeps trying until there is room.");
  }
  const next =
    [...steps].slice(0, MAX_CAUSES_SHOWN).join("\n") ||
    "Ask for other resources, or see what is enabled with `aloft check`.";
  if (main && attempts.length === 0 && causes.length === 1) return { ...main, scope: undefined, next };

  const lines = [...groupBy(causes, (cause) => HEADINGS[cause.failure.class] ?? "Other errors")].flatMap(
    ([heading, group]) => {
      const reasons = [...groupBy(group, (cause) => summarize(cause.failure))].map(([reason, same]) => {
        const places = shorten(
          same.flatMap((cause) => cause.place ?? []),
          MAX_PLACES_SHOWN,
        ).join(", ");
        return places ? `${places}: ${reason}` : reason;
      });
      return [`${heading}:`, ...shorten(reasons, MAX_CAUSES_SHOWN).map((reason) => `  ${reason}`)];
    },
  );
  const tried =
    attempts.length === 1
      ? "The one place that was tried failed."
      : `All ${attempts.length} attempts to launch failed.`;
  const message =
    attempts.length > 0
      ? tried
      : `Nothing ${passing ? "has room for the task now" : "that is enabled can run the task"}.`;
  return {
    class: main?.class ?? "infeasible",
    code: isHopeless ? NO_CONTAINER : "no_resources",
    message,
    detail: lines.join("\n") || undefined,
    next,
  };
}

/** The launch got no further than `place`, since what it may have left there could not be removed. */
export function cleanupFailure(
  providers: Providers,
  place: string,
  attempts: Attempt[],
  cause: Failure,
): Failure {
  const last = attempts.at(-1)?.failure;
  const passing = [cause, ...attempts.map((attempt) => attempt.failure)].find(canClearByWaiting);
  const earlier =
    attempts.length > 1 ? launchFailure(providers, attempts.slice(0, -1), []).detail : undefined;
  const halted = `Removing what it may have left failed too, so no other place was tried: ${summarize(cause)}`;
  return {
    class: (passing ?? last ?? cause).class,
    code: "cleanup_failed",
    message: `The launch on ${place} failed.${last ? ` ${summarize(last)}` : ""}`,
    detail: earlier ? `${halted}\nEarlier attempts:\n${earlier}` : halted,
    next: cause.next,
  };
}

function shorten(items: string[], limit: number): string[] {
  return items.length > limit ? [...items.slice(0, limit), `and ${items.length - limit} more`] : items;
}
