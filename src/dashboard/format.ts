// Amounts and moments, as the pages show them. Times are Unix seconds.
import { duration } from "../base/times.ts";

const CENTS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
const TIME = new Intl.DateTimeFormat(undefined, CLOCK);
const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK });

export const count = (amount: number) => amount.toLocaleString("en-US");

export function money(dollars: number): string {
  return dollars > 0 && dollars < 0.005 ? "< $0.01" : CENTS.format(dollars);
}

/** To two units, such as `3h 12m`. */
export function span(seconds: number): string {
  return duration(seconds).split(" ").slice(0, 2).join(" ");
}

export function ago(time: number, now: number): string {
  return now - time < 10 ? "just now" : `${duration(now - time).split(" ")[0]} ago`;
}

/** The date is left out for today. */
export function moment(time: number): string {
  const date = new Date(time * 1000);
  return (date.toDateString() === new Date().toDateString() ? TIME : DAY_AND_TIME).format(date);
}

/** `FAILED_SETUP` becomes `Failed setup`. */
export function sentenceCase(status: string): string {
  return status.charAt(0).toUpperCase() + status.slice(1).toLowerCase().replaceAll("_", " ");
}

/** Undefined for anything that a click should not open, such as `javascript:`. */
export function webAddress(text: string): string | undefined {
  return /^https?:\/\//i.test(text) && URL.canParse(text) ? text : undefined;
}
