// Which stores the user can use, told from files and variables alone.
import type { Config } from "../config/load.ts";
import { type Failure, failure, toFailure } from "../protocol/failure.ts";
import type { StoreLogins } from "../providers/store-logins.ts";
import { accountInEnvironment, noAzureLogin } from "./azure/accounts.ts";
import { STORE_FACTS, type StoreName } from "./bucket.ts";
import { s3Site } from "./s3/sites.ts";

export function whyUnusable(store: StoreName, config: Config, logins: StoreLogins): Failure | undefined {
  try {
    assertAllowed(store, config);
    if (store === "s3") return logins.aws.loginProblem();
    if (STORE_FACTS[store].api === "s3") s3Site(store, logins);
    if (store === "azure" && !accountInEnvironment() && !logins.azure.subscription()) throw noAzureLogin();
    if (store === "gcs" && !logins.gcp.hasLogin(config)) {
      const next = "Run `gcloud auth application-default login`.";
      return { class: "auth", message: "No GCP credentials were found.", next };
    }
    return undefined;
  } catch (error) {
    return toFailure(error);
  }
}

function assertAllowed(store: StoreName, config: Config): void {
  const { cloud, title } = STORE_FACTS[store];
  if (cloud === "local" && config.remote) {
    throw failure(
      "permission",
      "The local store is a folder on the server's own machine, which is closed to everyone who connects over the network.",
      {
        code: "forbidden",
        next: "Give the storage another `name`, or a cloud's `store`, such as `store: s3`.",
      },
    );
  }
  if (cloud === "local") return;
  type Sections = Record<string, { disabled?: boolean; capabilities?: string[] } | undefined>;
  const workspace = (config.workspaces?.[config.active_workspace ?? "default"] as Sections | undefined)?.[
    cloud
  ];
  const capabilities = workspace?.capabilities ?? (config as Sections)[cloud]?.capabilities;
  const forbid = (reason: string) =>
    failure("infeasible", `The config turns ${title} off: ${reason}.`, {
      next: "Change that, or use another store.",
    });
  if (config.allowed_clouds && !config.allowed_clouds.includes(cloud))
    throw forbid(`\`allowed_clouds\` leaves out ${cloud}`);
  if (workspace?.disabled) throw forbid(`the workspace has \`${cloud}.disabled\``);
  if (capabilities && !capabilities.includes("storage"))
    throw forbid(`\`${cloud}.capabilities\` leaves out \`storage\``);
}
