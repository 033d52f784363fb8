// Which subscription is in use. It is read afresh each time, so that `az login` needs no restart.
import { homedir } from "node:os";
import { join } from "node:path";
import * as z from "zod";
import { readTextIfExists } from "../../base/files.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";

export interface Subscription {
  id: string;
  /** Where it is not the CLI's default, whose tenant the CLI would assume. */
  tenantId?: string;
  /** Changes when someone else logs in. */
  login: string;
}

const profileSchema = z.object({
  subscriptions: z
    .array(
      z.object({
        id: z.string(),
        tenantId: z.string().optional(),
        isDefault: z.boolean().optional(),
        environmentName: z.string().optional(),
        user: z.object({ name: z.string() }).optional(),
      }),
    )
    .default([]),
});

function cliSubscriptions() {
  const path = join(process.env.AZURE_CONFIG_DIR || join(homedir(), ".azure"), "azureProfile.json");
  // The CLI starts the file with a byte order mark, which `trim` removes.
  const text = readTextIfExists(path)?.trim();
  if (!text) return [];
  try {
    return profileSchema.parse(JSON.parse(text)).subscriptions;
  } catch {
    throw failure("auth", `The Azure CLI's profile, ${path}, is damaged.`, {
      next: "Remove the file, and run `az login`.",
      scope: WHOLE_CLOUD,
    });
  }
}

export function findSubscription(): Subscription | undefined {
  const named = process.env.AZURE_SUBSCRIPTION_ID?.toLowerCase();
  const known = cliSubscriptions().find(({ id, isDefault }) =>
    named ? id.toLowerCase() === named : isDefault,
  );
  const id = named || known?.id.toLowerCase();
  if (!id) return undefined;
  if (!z.guid().safeParse(id).success) {
    throw failure("auth", `\`${id}\` is not the ID of an Azure subscription.`, {
      next: "Set AZURE_SUBSCRIPTION_ID to an ID from `az account list`, then run `aloft api stop`.",
      scope: WHOLE_CLOUD,
    });
  }
  if (known?.environmentName && known.environmentName !== "AzureCloud") {
    throw failure("unsupported", `Aloft cannot use ${known.environmentName} yet, only the global Azure.`, {
      next: "Run `az cloud set --name AzureCloud` and `az login`.",
      scope: WHOLE_CLOUD,
    });
  }
  return { id, tenantId: known?.isDefault ? undefined : known?.tenantId, login: known?.user?.name ?? "" };
}

export function currentSubscription(): Subscription {
  const subscription = findSubscription();
  if (subscription) return subscription;
  throw failure("auth", "No Azure subscription is set up.", {
    next: "Run `az login`. For a service principal or a managed identity, set AZURE_SUBSCRIPTION_ID and run `aloft api stop`.",
    scope: WHOLE_CLOUD,
  });
}
