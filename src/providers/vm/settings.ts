// The settings that every cloud's section has. Each provider refuses those that it does not honour.
import picomatch from "picomatch";
import * as z from "zod";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { OfferSearch } from "../provider.ts";

/** Those whose section of the config has these settings, and `labels`. */
export type Cloud = "aws" | "gcp" | "azure";

export interface Login {
  /** The boot script makes this account if the image lacks it. */
  user: string;
  proxyCommand: string | null;
}

const proxySchema = z.union([z.string(), z.record(z.string(), z.string().nullable())]).nullish();
const byClusterSchema = z.union([z.string(), z.array(z.record(z.string(), z.string()))]).nullish();

/** For a key that the config's own schema leaves loose. `form` ends the sentence "It must be ...". */
export function readSetting<T>(key: string, value: unknown, schema: z.ZodType<T>, form: string): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw failure("invalid_request", `\`${key}\` in the config must be ${form}.`, {
    scope: WHOLE_CLOUD,
    code: "nothing_created",
  });
}

function proxySetting(config: Config, cloud: Cloud) {
  const form = "a command, or a map from regions to commands";
  return readSetting(`${cloud}.ssh_proxy_command`, config[cloud]?.ssh_proxy_command, proxySchema, form);
}

export function loginFor(config: Config, cloud: Cloud, region: string | null, user: string): Login {
  const proxy = proxySetting(config, cloud);
  return { user, proxyCommand: (typeof proxy === "string" ? proxy : proxy?.[region ?? ""]) || null };
}

/** A map of proxy commands also limits the regions that are used. Pass a cloud's offers through this. */
export function inReachableRegions(search: OfferSearch, config: Config, cloud: Cloud): OfferSearch {
  const proxy = proxySetting(config, cloud);
  if (!proxy || typeof proxy === "string") return search;
  const offers = search.offers.filter(({ region }) => Object.hasOwn(proxy, region ?? ""));
  if (offers.length > 0 || search.offers.length === 0) return { ...search, offers };
  const message = `What fits is in none of the regions that \`${cloud}.ssh_proxy_command\` names.`;
  return { ...search, offers, rejections: [{ class: "infeasible", message }, ...search.rejections] };
}

/** A name, or a list of `{cluster-name glob: name}` in which the first match wins, as `remote_identity` may be. */
export function settingForCluster(key: string, value: unknown, clusterName: string): string | undefined {
  const setting = readSetting(
    key,
    value,
    byClusterSchema,
    "a name, or a list of `cluster pattern: name` entries",
  );
  if (!Array.isArray(setting)) return setting ?? undefined;
  return setting.flatMap(Object.entries).find(([glob]) => glob && picomatch.isMatch(clusterName, glob))?.[1];
}
