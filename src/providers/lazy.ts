// A provider with a heavy SDK keeps it in `bundle.ts`, which the build makes a file of its own. Its `provider.ts`,
// which the registry loads at every `status`, imports nothing else of the provider's but constants:
//
//   const heavy = lazily(async () => (await import("./bundle.ts")).createX(context));
//   return { capabilities, places, ...methodsOf(heavy, CLOUD_METHODS) };
//
// Each bundle has its own copy of what it imports, so no `instanceof` (but for AloftError) holds between them.
import type { Provider } from "./provider.ts";

/** What AWS, GCP and Azure all keep in their bundles. Another provider may list more or fewer. */
export const CLOUD_METHODS = [
  "check",
  "account",
  "offers",
  "create",
  "list",
  "start",
  "stop",
  "delete",
  "grow",
  "shrink",
  "whyFixed",
  "lastWords",
  "openPorts",
  "shareBuckets",
  "discover",
  "connect",
] as const;

export type CloudMethods = Required<Pick<Provider, (typeof CLOUD_METHODS)[number]>>;

/** Loads at the first call, and only then. */
export function lazily<Part>(load: () => Promise<Part>): () => Promise<Part> {
  let loading: Promise<Part> | undefined;
  return () => {
    loading ??= load();
    return loading;
  };
}

type Method = (...args: never[]) => Promise<unknown>;

/** The named methods of a part, to be had before it is loaded. */
export function methodsOf<Name extends string, Part extends Record<Name, Method>>(
  part: () => Promise<Part>,
  names: readonly Name[],
): Pick<Part, Name> {
  const forward =
    (name: Name): Method =>
    async (...args) =>
      (await part())[name](...args);
  return Object.fromEntries(names.map((name) => [name, forward(name)])) as Pick<Part, Name>;
}
