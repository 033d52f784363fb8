// A provider with a heavy SDK keeps it in `bundle.ts`, which the build makes a file of its own. Its `provider.ts`,
// which the registry loads at every `status`, imports nothing else of the provider's but constants:
//
//   export const createXProvider = (context: ProviderContext) =>
//     lazyProvider({ capabilities, places }, async () => (await import("./bundle.ts")).createX(context));
//
// Each bundle has its own copy of what it imports, so no `instanceof` (but for AloftError) holds between them.
import type { Provider } from "../provider.ts";

type LightPart = Pick<Provider, "capabilities" | "places">;
export type HeavyPart = Omit<
  Provider,
  keyof LightPart | "gpus" | "agentPid" | "hostNames" | "whyLost" | "endpoints"
> &
  Required<Pick<Provider, "grow" | "shrink" | "whyFixed">>;

export function lazyProvider(light: LightPart, load: () => Promise<HeavyPart>): Provider {
  let loading: Promise<HeavyPart> | undefined;
  const heavy = () => {
    loading ??= load();
    return loading;
  };
  return {
    ...light,
    check: async (...args) => (await heavy()).check(...args),
    account: async (...args) => (await heavy()).account(...args),
    offers: async (...args) => (await heavy()).offers(...args),
    create: async (...args) => (await heavy()).create(...args),
    list: async (...args) => (await heavy()).list(...args),
    start: async (...args) => (await heavy()).start(...args),
    stop: async (...args) => (await heavy()).stop(...args),
    delete: async (...args) => (await heavy()).delete(...args),
    grow: async (...args) => (await heavy()).grow(...args),
    shrink: async (...args) => (await heavy()).shrink(...args),
    whyFixed: async (...args) => (await heavy()).whyFixed(...args),
    lastWords: async (...args) => (await heavy()).lastWords(...args),
    openPorts: async (...args) => (await heavy()).openPorts?.(...args),
    shareBuckets: async (allocation, uses, operation) =>
      (await heavy()).shareBuckets?.(allocation, uses, operation) ?? uses.map(() => false),
    discover: async (...args) => (await heavy()).discover(...args),
    connect: async (...args) => (await heavy()).connect(...args),
  };
}
