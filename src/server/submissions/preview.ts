import { admitLaunch, admitResize } from "../../clusters/admit.ts";
import { demandOn, nextDemand } from "../../clusters/demand.ts";
import { launchFailure } from "../../clusters/launch-failure.ts";
import { noEffectOnPlace } from "../../clusters/no-effect.ts";
import { assertCanResize } from "../../clusters/resize.ts";
import { sizeFor, sizeOf, workersBetween } from "../../clusters/size.ts";
import { mustStop, survey } from "../../clusters/survey.ts";
import { BucketPlanner } from "../../clusters/task-buckets.ts";
import { bindVolumes } from "../../clusters/task-volumes.ts";
import { canClearByWaiting } from "../../planner/blocks.ts";
import type { LaunchPreview, PreviewBody } from "../../protocol/api.ts";
import { AloftError, summarize } from "../../protocol/failure.ts";
import { hourlyCostOfMachines } from "../../protocol/offer.ts";
import type { ClusterRecord } from "../../state/records.ts";
import type { Task } from "../../task/types.ts";
import { settingsFor } from "../settings.ts";
import { clusterView } from "../views/clusters.ts";
import { planRow } from "../views/offers.ts";
import type { Visit } from "../visit.ts";
import { forPlanning } from "./task-files.ts";

/** What a launch would do, for the user to confirm. */
export async function previewLaunch(visit: Visit, name: string, body: PreviewBody): Promise<LaunchPreview> {
  const { providers, store } = visit.world;
  const admitted = admitLaunch(body.task, visit.caller);
  if (body.resize) admitResize(body.task, admitted.task);
  const bound = await bindVolumes(store, admitted.task);
  const settings = await settingsFor(visit, body.config, bound);
  // It may have stopped or removed itself, and then the launch is a new bill to confirm.
  if ((await store.cluster(name))?.autostop) await visit.clusters.refresh([name]);
  const existing = await store.cluster(name);
  const { task, ...buckets } = await new BucketPlanner(visit.world).plan(
    forPlanning(visit, bound),
    settings.config,
    existing,
  );
  const warnings = [...admitted.warnings, ...settings.warnings, ...buckets.warnings];
  const common = { new_buckets: buckets.newBuckets, warnings };
  const reuse = async (cluster: ClusterRecord) => {
    if (cluster.everUp && body.resize) await assertCanResize(visit.world, cluster, task);
    else if (cluster.everUp) demandOn(cluster, task);
    const view = await clusterView(providers, cluster);
    return {
      cluster: view,
      num_nodes: view.nodes,
      candidates: [],
      notes: buckets.notes,
      ...common,
      ...(body.resize && resizing(cluster, task)),
    };
  };

  if (existing?.everUp && existing.status !== "TERMINATING") return reuse(existing);

  if (body.resize && !existing)
    warnings.push(`There is no cluster ${name} to resize, so a new one is launched.`);
  const demand =
    existing && existing.status !== "TERMINATING" ? nextDemand(existing, task, body.resize) : task;
  const { options, rejections, notes } = await survey(
    providers,
    { ...demand, mustStop: mustStop(task) },
    settings.config,
  );
  const [best] = options;
  if (best) {
    warnings.push(...(await noEffectOnPlace(providers, best, { task, config: settings.config })));
    warnings.push(
      ...rejections
        .filter((reason) => reason.class !== "infeasible")
        .map((reason) => `Skipped: ${summarize(reason)}`),
    );
  } else {
    const cause = launchFailure(providers, [], rejections);
    // What is full may be full of this very cluster, made by a launch that is racing this one.
    const rival = await store.cluster(name);
    if (rival && canClearByWaiting(cause) && rival.status !== "TERMINATING") return reuse(rival);
    if (!canClearByWaiting(cause) || !(body.retry_until_up || rival)) throw new AloftError(cause);
    notes.push(summarize(cause));
  }
  const candidates = options.map(({ offer }) => planRow(providers, offer, demand.numNodes));
  return {
    cluster: null,
    num_nodes: demand.numNodes,
    candidates,
    notes: [...notes, ...buckets.notes],
    ...common,
  };
}

function resizing(cluster: ClusterRecord, task: Task): Partial<LaunchPreview> {
  const [size, wanted] = [sizeOf(cluster), sizeFor(cluster, task)];
  if (!cluster.fleet || size === wanted) return {};
  const resize = {
    added: workersBetween(size, wanted),
    removed: workersBetween(wanted, size),
    hourly_cost: hourlyCostOfMachines(cluster.fleet.allocation.offer, wanted),
  };
  return { num_nodes: wanted, resize };
}
