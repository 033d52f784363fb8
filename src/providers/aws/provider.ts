// The part of the provider that every `status` loads. The SDK waits in bundle.ts until it is used.
import type { Config } from "../../config/load.ts";
import { CLOUD_METHODS, lazily, methodsOf } from "../lazy.ts";
import type { Provider, ProviderContext } from "../provider.ts";
import { hasLogin, loginProblem } from "./environment.ts";

const capabilities: Provider["capabilities"] = {
  stop: true,
  honours: ["image"],
  containers: "docker",
  inertFields: ["ephemeralStorageGb"],
  // For a launch that got no answer. Instances whose IDs are known are waited for much longer (instances.ts).
  consistencyMs: 15_000,
  // Bare-metal and the largest GPU machines are slow to boot.
  bootMs: 15 * 60_000,
};

/** Nodes are EC2 instances. */
export function createAwsProvider(context: ProviderContext): Provider {
  const heavy = lazily(async () => (await import("./bundle.ts")).createAws(context));
  const places = async (config: Config) =>
    hasLogin() && config.aws?.capabilities?.includes("compute") !== false ? ["aws"] : [];

  return {
    capabilities,
    places,
    ...methodsOf(heavy, [...CLOUD_METHODS, "whyLost"]),
    async check(config) {
      const problem = loginProblem();
      return problem ? { enabled: false, found: [], failures: [problem] } : (await heavy()).check(config);
    },
  };
}
