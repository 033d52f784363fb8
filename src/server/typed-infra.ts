// Clouds and places, as users type them in flags that choose what to list or price.
import { failure } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import { findCloud } from "../task/clouds.ts";
import { parseInfra } from "../task/schema/resources.ts";

/** One that Aloft can price or launch on. */
export function knownCloud(providers: Providers, typed: string): string {
  const known = new Set([
    ...providers.priced.map((rules) => rules.cloud),
    ...providers.registrations.map(({ name }) => name),
  ]);
  const cloud = findCloud(typed);
  if (cloud && known.has(cloud)) return cloud;
  const next = `Choose from ${[...known].join(", ")}.`;
  if (cloud) throw failure("unsupported", `Aloft can neither price ${cloud} nor launch on it yet.`, { next });
  throw failure("invalid_request", `There is no infrastructure named "${typed}".`, { next });
}

/** As a task's `infra`. A part that is left out, or is `*`, is null. */
export function readInfra(providers: Providers, typed: string) {
  const [name = ""] = typed.split("/");
  if (name !== "*") knownCloud(providers, name);
  const place = parseInfra(typed);
  if (place) return place;
  throw failure("invalid_request", `"${typed}" is not of the form CLOUD/REGION/ZONE.`, {
    next: "Write one such as aws/us-east-1, aws/*/us-east-1a, k8s/CONTEXT or ssh/POOL.",
  });
}
