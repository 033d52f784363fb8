// What `check` says of stores. It finds their logins, and leaves trying them to a plan or a launch.
import type { World } from "../../clusters/world.ts";
import type { Config } from "../../config/load.ts";
import type { InfraCheck } from "../../protocol/api.ts";
import { accountInEnvironment } from "../../storage/azure/accounts.ts";
import { STORE_FACTS, STORE_NAMES, type StoreName } from "../../storage/bucket.ts";

export const STORE_CLOUDS = STORE_NAMES.map((store) => STORE_FACTS[store].cloud);

const DISPLAY_NAMES: Partial<Record<StoreName, string>> = {
  r2: "Cloudflare",
  nebius: "Nebius",
  coreweave: "CoreWeave",
  vastdata: "VastData",
};

/** A store of a cloud that is not in `machines` is listed if it was asked about, or if all were and it is set up. */
export function withStores(
  storage: World["storage"],
  config: Config,
  machines: InfraCheck[],
  asked: Set<string>,
): InfraCheck[] {
  const checks = new Map(machines.map((check) => [check.cloud, check]));
  for (const store of STORE_NAMES) {
    const { cloud, title } = STORE_FACTS[store];
    const problem = storage.whyUnusable(store, config);
    if (store === "local" && !checks.get(cloud)?.enabled) continue;
    if (asked.size > 0 ? !asked.has(cloud) : problem && !checks.has(cloud)) continue;
    const blank = { enabled: false, capabilities: [], found: [], failures: [] };
    const check: InfraCheck = checks.get(cloud) ?? {
      cloud,
      display_name: DISPLAY_NAMES[store] ?? title,
      ...blank,
    };
    if (problem) {
      // A cloud that is off has said why already.
      const isSaid = !check.enabled && check.failures.some((failure) => failure.class !== "unsupported");
      if (!isSaid) checks.set(cloud, { ...check, failures: [...check.failures, problem] });
      continue;
    }
    const endpoint = storage.endpointOf({ store, name: "" });
    const hasOwnLogin = endpoint !== null || (store === "azure" && !!accountInEnvironment());
    const isLoginBad = check.failures.some((failure) => failure.class === "auth");
    if (isLoginBad && !hasOwnLogin) continue;
    const where = store === "local" ? "folders on this machine" : title;
    checks.set(cloud, {
      ...check,
      enabled: true,
      capabilities: [...check.capabilities, "storage"],
      found: [...check.found, `Buckets: ${where}${endpoint ? ` at ${endpoint}` : ""}`],
    });
  }
  return [...checks.values()];
}
