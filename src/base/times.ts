// Lengths of time and moments, as people type and read them.

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

export const SECONDS_IN: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
export const DURATION_PATTERN = "(?:\\d+(?:\\.\\d+)?|(?:\\d+(?:\\.\\d+)?[smhdwSMHDW])+)";
export const MOMENT_PATTERN =
  "\\d{4}-\\d\\d-\\d\\d(?:[T ]\\d\\d:\\d\\d(?::\\d\\d(?:\\.\\d+)?)?(?: ?(?:Z|[+-]\\d\\d:?\\d\\d))?)?";

/** Seconds, from `90`, `1.5h` or `1h30m`. */
export function parseDuration(text: string): number | undefined {
  if (!new RegExp(`^${DURATION_PATTERN}$`).test(text)) return undefined;
  const parts = [...text.toLowerCase().matchAll(/([\d.]+)([a-z]?)/g)];
  const seconds = parts.reduce(
    (sum, [, amount, unit]) => sum + Number(amount) * (SECONDS_IN[unit || "s"] ?? 1),
    0,
  );
  return Number.isSafeInteger(Math.round(seconds * 1000)) ? seconds : undefined;
}

/** Unix milliseconds, from a date with or without a time. It is local unless it names an offset. */
export function parseMoment(text: string): number | undefined {
  if (!new RegExp(`^${MOMENT_PATTERN}$`).test(text)) return undefined;
  const date = text.slice(0, 10);
  // Left alone, February 30 would be read as a day in March.
  if (new Date(date).getUTCDate() !== Number(date.slice(8))) return undefined;
  const time = text.slice(11).replace(" ", "") || "00:00";
  const moment = Date.parse(`${date}T${time}`);
  return Number.isNaN(moment) ? undefined : moment;
}

/** Such as `1h 2m 3s`. */
export function duration(seconds: number): string {
  if (seconds < 1) return "< 1s";
  const parts: [number, string][] = [
    [seconds / 86_400, "d"],
    [(seconds / 3600) % 24, "h"],
    [(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  return parts
    .filter(([amount]) => amount >= 1)
    .map(([amount, unit]) => `${Math.floor(amount)}${unit}`)
    .join(" ");
}
