// Names and labels. Ours keep to the strictest cloud's rule: up to 63 lower-case letters, digits, `_` and `-`.
import * as z from "zod";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Allocation } from "../provider.ts";
import type { Cloud } from "./settings.ts";

export const LABELS = {
  installation: "aloft-installation",
  allocation: "aloft-allocation",
  cluster: "aloft-cluster",
  name: "aloft-name",
  nodes: "aloft-nodes",
  price: "aloft-microdollars-hourly",
} as const;

const MAX_LENGTH = 63;

/** For everything made for the allocation, in the request that makes it. */
export function ownershipLabels(allocation: Allocation): Record<string, string> {
  return {
    [LABELS.installation]: allocation.installation,
    [LABELS.allocation]: allocation.id,
    [LABELS.cluster]: allocation.clusterName
      .toLowerCase()
      .replace(/[^a-z0-9_-]/g, "-")
      .slice(0, MAX_LENGTH),
    [LABELS.name]: allocation.nameOnCloud,
    [LABELS.nodes]: `${allocation.nodes}`,
    [LABELS.price]: `${Math.round(allocation.offer.hourlyCost * 1e6)}`,
  };
}

export interface LabelRules {
  /** Ours included. */
  maxCount: number;
  key: RegExp;
  value: RegExp;
  /** The rule in words, as a whole sentence. */
  description: string;
}

/** The config's labels, the task's over them, and ours. Throws if the cloud would not take them. */
export function allLabels(
  allocation: Allocation,
  config: Config,
  cloud: Cloud,
  rules: LabelRules,
): Record<string, string> {
  const refuse = (message: string, next: string) =>
    failure("invalid_request", message, {
      next,
      scope: WHOLE_CLOUD,
      code: "nothing_created",
    });
  const own = ownershipLabels(allocation);
  const users = { ...config[cloud]?.labels, ...allocation.labels };
  for (const [key, value] of Object.entries(users)) {
    if (/^aloft-/i.test(key))
      throw refuse(`The label \`${key}\` is reserved.`, "Use a key that does not start with `aloft-`.");
    if (!rules.key.test(key) || !rules.value.test(value))
      throw refuse(`The label \`${key}: ${value}\` is not allowed there.`, rules.description);
  }
  const room = rules.maxCount - Object.keys(own).length;
  if (Object.keys(users).length > room) throw refuse("There are too many labels.", `Give at most ${room}.`);
  return { ...users, ...own };
}

const count = z.string().regex(/^\d+$/).transform(Number);
const ownershipSchema = z.object({
  [LABELS.installation]: z.string(),
  [LABELS.allocation]: z.string(),
  [LABELS.cluster]: z.string(),
  [LABELS.name]: z.string(),
  [LABELS.nodes]: count,
  [LABELS.price]: count,
});

/** For `discover`. Its notes are null, so `list` and `delete` must do without them. */
export function allocationFromLabels(
  labels: Record<string, string | undefined>,
  found: Pick<Offer, "cloud" | "region" | "zone" | "instanceType" | "spot">,
): Allocation | undefined {
  const own = ownershipSchema.safeParse(labels).data;
  if (!own) return undefined;
  return {
    id: own[LABELS.allocation],
    installation: own[LABELS.installation],
    clusterName: own[LABELS.cluster],
    nameOnCloud: own[LABELS.name],
    nodes: own[LABELS.nodes],
    offer: { ...found, cpus: null, memoryGb: null, accelerator: null, hourlyCost: own[LABELS.price] / 1e6 },
    labels: {},
    notes: null,
  };
}

/** Starts with a letter, ends with none of `-`, and with a short suffix fits in 63 characters. Never used twice. */
export function resourceName({ nameOnCloud }: Allocation, suffix?: string | number): string {
  return `aloft-${nameOnCloud}${suffix === undefined ? "" : `-${suffix}`}`;
}
