// The part of the provider that every `status` loads. The rest waits in bundle.ts until it is used.
import type { Config } from "../../config/load.ts";
import { CLOUD_METHODS, lazily, methodsOf } from "../lazy.ts";
import type { Provider, ProviderContext } from "../provider.ts";
import { findSubscription } from "./subscription.ts";

const capabilities: Provider["capabilities"] = {
  stop: true,
  honours: ["image"],
  containers: "docker",
  inertFields: ["ephemeralStorageGb"],
  // Everything is read by name and never from a listing, so this covers only a request that is still on its way.
  consistencyMs: 15_000,
  bootMs: 300_000,
};

async function places(config: Config): Promise<string[]> {
  const isForCompute = config.azure?.capabilities?.includes("compute") ?? true;
  return isForCompute && findSubscription() ? ["azure"] : [];
}

export function createAzureProvider(context: ProviderContext): Provider {
  const heavy = lazily(async () => (await import("./bundle.ts")).createAzure(context));
  return { capabilities, places, ...methodsOf(heavy, CLOUD_METHODS) };
}
