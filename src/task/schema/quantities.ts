// Sizes, counts, durations and ports, in the spellings that task files use.

import * as z from "zod";
import { SECONDS_IN } from "../../base/times.ts";
import { anyCase, either, form, listOf } from "../document/forms.ts";
import type { MemoryQuantity, Quantity, Resources } from "../types.ts";

const NUMBER = "(?:\\d+(?:\\.\\d*)?|\\.\\d+)";
const UNIT = "[KkMmGgTtPp][BbIi]";
const UNITS = "KB, MB, GB, TB, PB, Ki, Mi, Gi, Ti or Pi";

function numberOrText(number: z.ZodNumber, pattern: string) {
  return z.union([number, z.string().regex(new RegExp(`^${pattern}$`))]);
}

/** Every unit is a power of 1024, and none means GB. */
export function toGb(typed: string | number): number {
  if (typeof typed === "number") return typed;
  const prefix = /[kmgtp]/.exec(typed.toLowerCase())?.[0] ?? "g";
  return Number.parseFloat(typed) * 1024 ** ("kmgtp".indexOf(prefix) - 2);
}

function toQuantity(typed: string | number): Quantity | undefined {
  const amount = toGb(typed);
  return Number.isFinite(amount) ? { amount, atLeast: String(typed).endsWith("+") } : undefined;
}

function adviseUnit(typed: string): string {
  const [, size, prefix, plus] = /^(\d+(?:\.\d+)?) ?([kmgtp])(?:i?b|i)?(\+?)$/i.exec(typed) ?? [];
  const corrected = `${size}${prefix?.toUpperCase()}B${plus}`;
  return prefix && corrected !== typed ? `Did you mean ${corrected}?` : "";
}

export const cpus = form(
  "a number of vCPUs above 0, such as 4, 0.5 or 4+",
  numberOrText(z.number().positive(), `${NUMBER}\\+?`),
  (typed) => (toGb(typed) > 0 ? toQuantity(typed) : undefined),
);

export const memory = form(
  `a size such as 32, 32+, 64GB or 512MB+ (in GB, or with ${UNITS}), or GB per vCPU such as 4x`,
  numberOrText(z.number().nonnegative(), `${NUMBER}(?:(?:${UNIT})?\\+?|[xX])`),
  (typed): MemoryQuantity | undefined => {
    const perCpu = /x$/i.test(String(typed));
    const size = toQuantity(typed);
    return size && { amount: size.amount, atLeast: size.atLeast || perCpu, perCpu };
  },
  { advise: adviseUnit },
);

export const wholeGb = form(
  `a size that comes to whole GB, such as 256 or 1TB (with ${UNITS})`,
  numberOrText(z.int().positive(), `\\d+(?:${UNIT})?`),
  (typed) => (Number.isSafeInteger(toGb(typed)) && toGb(typed) > 0 ? toGb(typed) : undefined),
  { advise: (typed) => (Number.isSafeInteger(toGb(typed)) ? adviseUnit(typed) : "") },
);

const DISK_MODE = `(?:${anyCase("nvme")}|${anyCase("ssd")})`;

export const localDisk = form(
  "text such as nvme, nvme:1000+, ssd:500 or 1000+",
  z.string().regex(new RegExp(`^(?:${DISK_MODE}|(?:${DISK_MODE}:)?${NUMBER}\\+?)$`)),
  (typed): NonNullable<Resources["localDisk"]> | undefined => {
    const gb = toQuantity(/[\d.]+\+?$/.exec(typed)?.[0] ?? "100+");
    return gb?.amount ? { mode: /^ssd/i.test(typed) ? "ssd" : "nvme", gb } : undefined;
  },
);

function toSeconds(typed: string | number, defaultUnit: string): number | undefined {
  const unit = /[a-z]$/.exec(String(typed).toLowerCase())?.[0] ?? defaultUnit;
  const seconds = Number.parseInt(String(typed), 10) * (SECONDS_IN[unit] ?? Number.NaN);
  return Number.isSafeInteger(seconds) ? seconds : undefined;
}

export const seconds = form(
  "whole seconds, or a time such as 30s, 5m, 1h, 1d or 1w",
  numberOrText(z.int().nonnegative(), "\\d+[smhdwSMHDW]?"),
  (typed) => toSeconds(typed, "s"),
);

export const switchOrMinutes = form(
  "true, false, whole minutes, or a time such as 10m, 2h, 1d or 1w",
  z.union([z.boolean(), numberOrText(z.int().nonnegative(), "\\d+[mhdwMHDW]?")]),
  (typed) => {
    if (typeof typed === "boolean") return typed;
    const total = toSeconds(typed, "m");
    return total && total / 60;
  },
);

export interface PortRange {
  first: number;
  last: number;
}

const PORT_RANGE = " *\\d+(?: *- *\\d+)? *";

const portRanges = form(
  'ports from 1 to 65535, such as 8080, 8000-8010 or "80,443"',
  numberOrText(z.int().min(1).max(65535), `${PORT_RANGE}(?:,${PORT_RANGE})*`),
  (typed) => {
    const ranges = String(typed).split(",").map(toPortRange);
    return ranges.every(({ first, last }) => first >= 1 && first <= last && last <= 65535)
      ? ranges
      : undefined;
  },
);

export const ports = either(portRanges, listOf(portRanges));

export function toPortRange(text: string): PortRange {
  const [first, last = first] = text.split("-");
  return { first: Number(first), last: Number(last) };
}

/** Sorted, with ranges that touch or overlap joined. */
export function mergePorts(ranges: PortRange[]): string[] {
  const merged: PortRange[] = [];
  for (const { first, last } of ranges.toSorted((a, b) => a.first - b.first)) {
    const previous = merged.at(-1);
    if (previous && first <= previous.last + 1) previous.last = Math.max(previous.last, last);
    else merged.push({ first, last });
  }
  return merged.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`));
}
