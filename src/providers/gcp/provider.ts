// Read at every `status`, so all that needs Google's library is in bundle.ts.
import type { Config } from "../../config/load.ts";
import { CLOUD_METHODS, lazily, methodsOf } from "../lazy.ts";
import type { Capabilities, Provider, ProviderContext } from "../provider.ts";
import { type Environment, findLogin } from "./login.ts";
import { workspaceSettings } from "./settings.ts";

const capabilities: Capabilities = {
  stop: true,
  honours: ["image", "acceleratorArgs"],
  containers: "docker",
  inertFields: ["ephemeralStorageGb"],
  // Listings do not lag, but a request that got no answer may still be on its way.
  consistencyMs: 10_000,
  bootMs: 600_000,
};

export function createGcpProvider(context: ProviderContext, env: Environment = process.env): Provider {
  async function places(config: Config): Promise<string[]> {
    return workspaceSettings(config).isForCompute && findLogin(env, config) ? ["gcp"] : [];
  }
  const heavy = lazily(async () => (await import("./bundle.ts")).createGcp(context, env));
  return { capabilities, places, ...methodsOf(heavy, CLOUD_METHODS) };
}
