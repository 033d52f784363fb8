// What a remote caller may not do to things that exist already, even as their owner or as an admin.
// Each guard throws `forbidden`, and lets the private socket's caller through.
import { assertOpenTo, powersIn } from "../../clusters/closed-clusters.ts";
import { type Config, loadServersConfig } from "../../config/load.ts";
import { tags } from "../../config/remote/pods.ts";
import { contextOf } from "../../config/remote/settings.ts";
import { isAllowedWebhook } from "../../config/remote/webhooks.ts";
import type { JobSpec } from "../../state/job-records.ts";
import type { ClusterRecord, Work } from "../../state/records.ts";
import type { ServiceRecord } from "../../state/service-records.ts";
import type { VolumeSpec } from "../../task/types.ts";
import { type Caller, forbidden, type Visit } from "../visit.ts";

export function standingOf({ isRemote, role }: Caller): { isAdmin: boolean } | undefined {
  return isRemote ? { isAdmin: role === "admin" } : undefined;
}

/** For whatever runs something on a node, opens a stream to it or reads its files. Jobs' logs need no guard. */
export function assertMayEnter({ world, caller }: Visit, cluster: ClusterRecord | undefined): void {
  if (cluster) assertOpenTo(world.providers, cluster, standingOf(caller));
}

export function assertMayRetry(visit: Visit, spec: JobSpec): void {
  for (const work of spec.tasks)
    assertCouldSubmit(visit, work, "The job", "Submit it anew with `aloft jobs launch`.");
  if (spec.webhook) assertMayNotify(visit, spec.webhook, "The job's webhook");
}

/** An update may keep the replicas of earlier versions, and falls back on them. */
export function assertMayUpdate(visit: Visit, { name, versions }: ServiceRecord): void {
  for (const work of versions)
    assertCouldSubmit(visit, work, `Service ${name}`, "Start a new service with `aloft serve up`.");
}

function assertCouldSubmit(
  { caller }: Visit,
  { config, buckets }: Work & { config: Config },
  what: string,
  next: string,
): void {
  if (!caller.isRemote) return;
  if (!config.remote) {
    throw forbidden(
      `${what} was submitted on the server's own machine, whose files and commands it may use.`,
      next,
    );
  }
  const powers = caller.role === "admin" ? undefined : powersIn(config, !!buckets?.length);
  if (powers) throw forbidden(`${what} was submitted with ${powers}, which only an admin may use.`, next);
}

/** `what` begins a sentence. A webhook's address is its secret, so it is not repeated. */
export function assertMayNotify({ caller, settings, home }: Visit, url: string, what: string): void {
  if (!caller.isRemote || isAllowedWebhook(url, settings.allowed_webhooks)) return;
  if (url === loadServersConfig(home).config.jobs?.webhook) return;
  throw forbidden(
    `${what} is not among the addresses that the server may call.`,
    "Leave it out, or ask an admin to add it to `allowed_webhooks` in the server's server.yaml.",
  );
}

export function assertMayApplyVolume({ caller, home }: Visit, spec: VolumeSpec): void {
  if (!caller.isRemote || caller.role === "admin") return;
  const labels = tags(spec.labels, contextOf(loadServersConfig(home).config));
  const asked = Object.entries({
    ...Object.fromEntries(labels.map(({ path }) => [`the label \`${path[0]}\``, true])),
    "`type: k8s-hostpath`": spec.type === "k8s-hostpath" || spec.config.host_path !== undefined,
    "`use_existing`": spec.useExisting,
    "`config.namespace`": spec.config.namespace !== undefined,
  }).flatMap(([field, isSet]) => (isSet ? [field] : []));
  if (asked.length === 0) return;
  throw forbidden(
    `Volume ${spec.name} has ${asked.join(" and ")}, which only an admin may use on this server.`,
    "Leave that out, or ask an admin to apply the volume and list it in `shared_volumes` in the server's server.yaml.",
  );
}
