// What a task asks of a cluster that exists. Pure.
import { type Config, unhonouredKeys } from "../config/load.ts";
import { fitOnCluster, namesNoResources } from "../planner/fit.ts";
import { failure } from "../protocol/failure.ts";
import type { Accelerator } from "../protocol/offer.ts";
import type { ClusterRecord, Demand } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { refuseUnbuilt } from "./admit.ts";
import { sizeFor, sizeOf } from "./size.ts";
import { assertMounted } from "./task-volumes.ts";

/** What the task's job asks of each node. Throws if the cluster cannot give that. */
export function demandOn(cluster: ClusterRecord, task: Task): Accelerator | null {
  const { name, fleet } = cluster;
  if (!fleet) return null;
  assertMounted(cluster, task);
  refuseUnbuilt({ "`resources.volumes`": task.resources.every(({ disks }) => disks) });
  const machine = { offer: fleet.allocation.offer, resources: fleet.resources };
  const fit = fitOnCluster(task, machine, sizeOf(cluster));
  if ("accelerator" in fit) return fit.accelerator;
  const lacksNodes = sizeFor(cluster, task) > sizeOf(cluster);
  const resize = lacksNodes
    ? ` \`aloft launch -c ${name} --resize --num-nodes ${task.numNodes}\` adds nodes.`
    : "";
  throw failure(
    "infeasible",
    `The task does not fit cluster ${name}, and a cluster keeps its place and its kind of machine.`,
    {
      code: "resources_mismatch",
      detail: fit.mismatches.join("\n"),
      next: `Ask for what ${name} has, or launch a cluster that fits with \`aloft launch -c NEW_NAME\`.${resize}`,
    },
  );
}

/** As the search for a new cluster's place does. */
export function refuseUnhonoured({ fleet }: ClusterRecord, config: Config): void {
  const keys = fleet ? unhonouredKeys(config, fleet.allocation.offer.cloud) : [];
  if (keys.length === 0) return;
  throw failure("unsupported", `Aloft cannot honour ${keys.map((key) => `\`${key}\``).join(", ")} yet.`, {
    next: "Leave that out to launch without it.",
  });
}

/** A cluster that has never been up is not bound by its earlier demand, which holds only where the task is silent. */
export function nextDemand({ demand }: ClusterRecord, task: Task, isResize: boolean | undefined): Demand {
  const { resources, ordered, numNodes, inputs, volumes } = task;
  if (!namesNoResources(isResize ? { resources, numNodes: 1 } : task))
    return { resources, ordered, numNodes, inputs, volumes };
  return { ...demand, ...(isResize && { numNodes }), ...(volumes.length > 0 && { volumes }) };
}
