// From the body of `serve up` or `serve update` to a plan, or to a stored version.
import { isLoopback, isLoopbackHost } from "../../base/hosts.ts";
import { inMarket } from "../../clusters/managed.ts";
import { BucketPlanner } from "../../clusters/task-buckets.ts";
import { bindVolumes } from "../../clusters/task-volumes.ts";
import type { PreviewBody } from "../../protocol/api.ts";
import { summarize } from "../../protocol/failure.ts";
import type { AcceptedService, ServicePreview, ServiceUpdateBody } from "../../protocol/services.ts";
import { accessWarnings, admitService } from "../../serve/admit.ts";
import { withoutServicePort } from "../../serve/ports.ts";
import { noSuchService } from "../../serve/serving.ts";
import { latestOf } from "../../serve/standing.ts";
import type { Market } from "../../state/job-records.ts";
import { redactedYaml } from "../../task/display.ts";
import { checkClusterName } from "../../task/names.ts";
import { settingsFor } from "../settings.ts";
import { endpointOf } from "../views/services.ts";
import type { Visit } from "../visit.ts";
import { withJobStorage } from "./job-buckets.ts";
import { previewTasks } from "./managed-jobs.ts";
import { freeze, workOf } from "./task-files.ts";

export type Intent = { name: string; kind: "up" | "update" };

async function admit({ serving, caller }: Visit, { name, kind }: Intent, body: PreviewBody) {
  checkClusterName(name, "service");
  const admitted = await admitService(body.task, caller);
  if (kind === "up") serving.assertIsFree(name);
  else serving.assertCanUpdate(name, admitted.rules);
  const current = serving.find(name);
  if (current) admitted.warnings.push(...accessWarnings(latestOf(current), admitted));
  return admitted;
}

export async function previewService(
  visit: Visit,
  intent: Intent,
  body: PreviewBody,
): Promise<ServicePreview> {
  const { task, rules, warnings } = await admit(visit, intent, body);
  const previewIn = (market: Market | null) => {
    const tasks = [withoutServicePort(inMarket(task, market), rules.port)];
    return previewTasks(visit, body, { name: intent.name, tasks, warnings: [...warnings] }, "service");
  };
  const { minReplicas, maxReplicas, overprovision, onDemandBaseReplicas, onDemandFallback } = rules;
  const preview = await previewIn(null);
  const fallback = onDemandBaseReplicas > 0 || onDemandFallback ? await previewIn("on_demand") : null;
  if (fallback?.failure)
    preview.warnings.push(
      `As things stand, its on-demand replicas will fail. ${summarize(fallback.failure)}`,
    );
  return {
    ...preview,
    min_replicas: minReplicas + overprovision,
    max_replicas: maxReplicas + overprovision,
    on_demand: fallback && {
      base_replicas: Math.min(onDemandBaseReplicas, maxReplicas + overprovision),
      is_dynamic: onDemandFallback,
      candidates: fallback.tasks[0]?.candidates ?? [],
    },
  };
}

export async function submitService(
  visit: Visit,
  intent: Intent,
  body: ServiceUpdateBody,
  signal: AbortSignal,
): Promise<AcceptedService> {
  const { serving } = visit;
  const { name, kind } = intent;
  const isKnown = serving.versionMadeBy(name, body.request_id) !== undefined;
  const warnings = isKnown ? [] : await storeVersion(visit, intent, body, signal);
  if (kind === "up") await serving.awaitEndpoint(name, visit.caller);
  const service = serving.find(name);
  const version = serving.versionMadeBy(name, body.request_id);
  if (!service || version === undefined) throw noSuchService(name);
  const endpoint = endpointOf(service, visit.reachedAs);
  const isOutOfReach = endpoint && isLoopback(new URL(endpoint)) && isElsewhere(visit);
  return { name, version, endpoint, warnings: isOutOfReach ? [...warnings, ONLY_ON_THE_SERVER] : warnings };
}

const ONLY_ON_THE_SERVER =
  "The endpoint is on the server's loopback, out of your reach. Set `load_balancer.host` to one of its `allowed_service_hosts`, and a `token_secret`.";

function isElsewhere({ reachedAs }: Visit): boolean {
  return reachedAs !== undefined && !isLoopbackHost(reachedAs);
}

/** Gives the warnings. */
async function storeVersion(visit: Visit, intent: Intent, body: ServiceUpdateBody, signal: AbortSignal) {
  const { world, serving, serviceFolders } = visit;
  const { task, warnings, ...admitted } = await admit(visit, intent, body);
  const settings = await settingsFor(visit, body.config, task);
  const { config } = settings;
  const bound = await bindVolumes(world.store, task);
  const { request_id: requestId, command = null, mode = "rolling" } = body;
  const snapshotId = world.clock.uuid();
  try {
    const folder = await serviceFolders.makeSnapshotFolder(snapshotId);
    const given = workOf(visit, bound, body, { folder });
    const plan = await new BucketPlanner(world, signal).plan(given.task, config);
    // TLS ends at the balancer, so its key has no business on a replica.
    const withheld = admitted.rules.tls ? [admitted.rules.tls.keyFile] : [];
    const frozen = await freeze(visit, { ...given, task: plan.task }, folder, signal, withheld);
    const work = { ...frozen.work, buckets: plan.buckets, config, yaml: redactedYaml(task) };
    const submission = {
      name: intent.name,
      requestId,
      spec: { ...work, ...admitted, command, snapshotId, mode },
    };
    const submit = async () => [
      await (intent.kind === "up"
        ? serving.create(submission, visit.caller)
        : serving.update(submission, visit.caller)),
    ];
    const stored = await withJobStorage(visit, { requestId, tasks: [work], command, signal }, submit);
    return [...warnings, ...settings.warnings, ...plan.warnings, ...frozen.warnings, ...stored.warnings];
  } finally {
    const isUsed = serving.find(intent.name)?.versions.some((version) => version.snapshotId === snapshotId);
    if (!isUsed) await serviceFolders.removeSnapshot(snapshotId);
  }
}
