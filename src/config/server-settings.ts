// ALOFT_HOME/server.yaml. It is apart from the config, which clients add to and which is stored with each cluster.
import type * as z from "zod";
import { homeLayout } from "../base/home.ts";
import { choice, integer, listOf, positiveNumber, section, url, word } from "../task/document/forms.ts";
import { read } from "../task/document/read.ts";
import { Report } from "../task/problems.ts";
import { readSourceFileIfExists } from "../task/text.ts";
import { STORES } from "../task/types.ts";
import { openSettings } from "./settings-file.ts";

export const serverSettingsSchema = section({
  host: word,
  port: integer(0, 65535),
  public_url: url,
  tls: section({ cert_file: word, key_file: word }),
  trusted_proxies: listOf(word),

  limits: section({
    requests_per_second: positiveNumber,
    open_requests: integer(1),
    body_mb: positiveNumber,
    upload_gb: positiveNumber,
    unfinished_jobs: integer(1),
    job_log_gb: positiveNumber,
  }),

  audit_days: integer(1),
  allowed_webhooks: listOf(url),
  allowed_buckets: listOf(word),
  allowed_service_hosts: listOf(word),
  shared_volumes: listOf(word),
  shared_store_logins: listOf(choice(STORES)),

  database_url: word,
  lease_seconds: positiveNumber,

  log: section({ max_mb: positiveNumber, keep: integer(0) }),
});

export type ServerSettings = z.output<typeof serverSettingsSchema>;

export function loadServerSettings(home: string): ServerSettings {
  const source = readSourceFileIfExists(homeLayout(home).serverSettings);
  if (!source) return {};
  const root = openSettings(source, new Report("invalid_config"), "error");
  const settings = read(serverSettingsSchema, root, { keep: () => true, unknownKeys: "error" }) ?? {};
  root.report.throwIfInvalid();
  return settings;
}
