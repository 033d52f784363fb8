// The state of a cluster's machines, and stopping and starting them.
import * as z from "zod";
import { allToEnd } from "../../base/async.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import { SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import type { Machine } from "../provider.ts";
import { ABSENT } from "./error-rules.ts";
import { azureError, hasCode } from "./errors.ts";
import { forEachNode, type NodeLayout, type Site } from "./layout.ts";
import { addressesOf } from "./network.ts";
import { belongsTo, tagsSchema } from "./resources.ts";

const statusSchema = z.object({ code: z.string().default(""), message: z.string().optional() });
const machineSchema = z.object({
  tags: tagsSchema,
  properties: z.object({
    provisioningState: z.string(),
    instanceView: z.object({ statuses: z.array(statusSchema).default([]) }).optional(),
  }),
});

interface Condition {
  provisioning: string;
  /** Undefined where Azure does not say, which means unknown. */
  power: string | undefined;
  fault: Failure | undefined;
}

async function conditionOf(site: Site, node: NodeLayout): Promise<Condition | undefined> {
  const found = await site.arm.find(node.machine, machineSchema, { $expand: "instanceView" });
  if (!found || !belongsTo(site, found)) return undefined;
  const statuses = found.properties.instanceView?.statuses ?? [];
  const failed = statuses.find(({ code }) => code.startsWith("ProvisioningState/failed"));
  return {
    provisioning: found.properties.provisioningState,
    power: statuses.find(({ code }) => code.startsWith("PowerState/"))?.code.split("/")[1],
    fault:
      failed &&
      azureError(200, { code: failed.code.split("/").at(-1), message: failed.message }, true).failure,
  };
}

function stateOf(
  site: Site,
  node: NodeLayout,
  { provisioning, power, fault }: Condition,
): Pick<Machine, "state" | "cause"> {
  if (provisioning === "Creating" || provisioning === "Deleting") return { state: "changing" };
  if (power === "running") return { state: "running" };
  if (power === "deallocated") return { state: "stopped" };
  if (power === "stopped") {
    const { clusterName, offer } = site.allocation;
    const command = `aloft ${offer.spot ? "down" : "stop"} ${clusterName}`;
    const message = `${node.name} is powered off but not deallocated, so Azure still bills for it. \`${command}\` ends that.`;
    return { state: "changing", cause: { class: "conflict", code: "still_billed", message } };
  }
  if (provisioning === "Failed" && !power) return { state: "broken", ...(fault && { cause: fault }) };
  return { state: "changing" };
}

export async function listMachines(site: Site): Promise<Machine[]> {
  const machines = await forEachNode(site.layout, async (node): Promise<Machine[]> => {
    const condition = await conditionOf(site, node);
    if (!condition) return [];
    const addresses = await addressesOf(site, node);
    return [{ id: node.name, index: node.index, ...stateOf(site, node, condition), ...addresses }];
  });
  return machines.flat();
}

/** After Azure has reported them started. */
export async function runningMachines(site: Site): Promise<Machine[]> {
  const machines = await listMachines(site);
  if (machines.length < site.allocation.nodes) {
    if (!site.allocation.offer.spot)
      throw failure("eventual_consistency", "Azure does not show all the machines.");
    throw failure("capacity", "Azure evicted a spot machine as it started.", { scope: SHAPE_IN_REGION });
  }
  const late = machines.find(({ state, externalIp }) => state !== "running" || !externalIp);
  if (!late) return machines;
  if (late.state === "broken" && late.cause) throw new AloftError(late.cause);
  throw failure("transient", `Azure does not show ${late.id} as running yet.`);
}

function conditions(site: Site) {
  return forEachNode(site.layout, async (node) => ({ node, condition: await conditionOf(site, node) }));
}

export async function startMachines(site: Site): Promise<Machine[]> {
  const nodes = await conditions(site);
  const gone = nodes.find(({ condition }) => !condition);
  if (gone)
    throw failure("not_found", `Machine ${gone.node.name} is gone from Azure.`, { code: "node_gone" });
  const idle = nodes.filter(({ condition }) => condition?.power !== "running");
  await allToEnd(idle.map(({ node }) => site.arm.change("POST", `${node.machine}/start`)));
  return site.arm.patiently(() => runningMachines(site));
}

/** Only deallocating ends the bill. Powering off does not. */
export async function stopMachines(site: Site): Promise<void> {
  if (site.allocation.offer.spot)
    throw failure("unsupported", "A spot machine on Azure cannot be stopped, only removed.");
  await allToEnd(site.layout.nodes.map((node) => deallocate(site, node)));
}

export async function deallocate(site: Site, node: NodeLayout): Promise<void> {
  const condition = await conditionOf(site, node);
  if (!condition || condition.power === "deallocated") return;
  try {
    await site.arm.change("POST", `${node.machine}/deallocate`);
  } catch (error) {
    if (!hasCode(error, ...ABSENT)) throw error;
  }
}
