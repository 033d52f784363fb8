// Finding a cluster's instances, and bringing them to a state.
import {
  DescribeInstancesCommand,
  type Filter,
  type Instance,
  StartInstancesCommand,
  StopInstancesCommand,
  TerminateInstancesCommand,
} from "@aws-sdk/client-ec2";
import { allToEnd } from "../../base/async.ts";
import { waitLeft } from "../../base/clock.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import { SHAPE_IN_ZONE } from "../../protocol/scopes.ts";
import type { Machine } from "../provider.ts";
import { LABELS } from "../vm/labels.ts";
import { type Api, allPages, fromTags, given } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { knownFailure, tolerate } from "./errors.ts";
import { converge, LAG_MS, notYet } from "./waiting.ts";

/** AWS's advice on how long a new instance may be missing from a listing. */
const VISIBLE_WITHIN_MS = 5 * 60_000;
/** Bare-metal machines take a quarter of an hour to stop. */
export const CHANGE_MS = 30 * 60_000;
/** Until then, an instance that is listed as stopped may just not show its start yet. */
const START_SHOWS_WITHIN_MS = 30_000;

/** Each request numbers its instances from 0, so those of a growth say which node the first one is. */
export const FIRST_NODE_TAG = "aloft-first-node";
export const indexOf = ({ AmiLaunchIndex = 0, Tags }: Instance) =>
  Number(fromTags(Tags)[FIRST_NODE_TAG] ?? 0) + AmiLaunchIndex;
export const idOf = (instance: Instance) => given(instance.InstanceId, "instance's ID");
const stateOf = (instance: Instance) => instance.State?.Name;
const inState = (instances: Instance[], state: string) => instances.filter((one) => stateOf(one) === state);
export const isAlive = (one: Instance) => stateOf(one) !== "terminated" && stateOf(one) !== "shutting-down";

export async function describeInstances(api: Api, Filters: Filter[]): Promise<Instance[]> {
  const pages = await allPages((NextToken) =>
    api.ec2(new DescribeInstancesCommand({ Filters, NextToken, MaxResults: 1000 })),
  );
  return pages
    .flatMap((page) => page.Reservations ?? [])
    .flatMap((reservation) => reservation.Instances ?? [])
    .filter((instance) => !isCopy(instance))
    .sort((a, b) => indexOf(a) - indexOf(b));
}

/** "Launch more like this" and a restored backup copy an instance's tags, but not the token of its launch. */
function isCopy({ ClientToken, Tags }: Instance): boolean {
  return !!ClientToken && !ClientToken.startsWith(fromTags(Tags)[LABELS.allocation] ?? "");
}

/** Terminated ones too. Those stay listed for an hour, so a young instance that is missing is only late. */
export async function findInstances(cluster: Cluster): Promise<Instance[]> {
  const instances = await describeInstances(cluster.api, cluster.owned);
  if (lateIds(cluster, instances).length > 0)
    throw failure("eventual_consistency", "AWS does not list the new machines yet.");
  return withoutRemoved(cluster, instances);
}

function withoutRemoved({ notes: { removed = [] } }: Cluster, instances: Instance[]): Instance[] {
  return instances.filter((instance) => !removed.includes(idOf(instance)));
}

function lateIds({ notes: { launched } }: Cluster, listed: Instance[]): string[] {
  if (!launched || Date.now() - launched.at > VISIBLE_WITHIN_MS) return [];
  return launched.ids.filter((id) => !listed.some((instance) => instance.InstanceId === id));
}

export function toMachines({ api, operation }: Cluster, instances: Instance[]): Machine[] {
  return instances.filter(isAlive).map((instance) => {
    const state = stateOf(instance);
    const internalIp = instance.PrivateIpAddress ?? "";
    const cause = state === "running" ? undefined : knownReason(instance, api);
    return {
      id: idOf(instance),
      index: indexOf(instance),
      state: state === "running" || state === "stopped" ? state : "changing",
      internalIp,
      externalIp: operation.config.aws?.use_internal_ips ? internalIp : (instance.PublicIpAddress ?? ""),
      ...(cause && { cause }),
    };
  });
}

function knownReason({ StateReason: reason }: Instance, { region }: Api): Failure | undefined {
  return knownFailure(reason?.Code ?? "", reason?.Message ?? "", { action: "ec2:RunInstances", region });
}

export async function whyLost(cluster: Cluster): Promise<Failure | null> {
  const instances = withoutRemoved(cluster, await describeInstances(cluster.api, cluster.owned));
  const lost = instances.filter((one) => !isAlive(one));
  return lost.map((instance) => knownReason(instance, cluster.api)).find(Boolean) ?? null;
}

/** Starts those that are stopped, and resolves when all of them run. */
export function runInstances(cluster: Cluster): Promise<Instance[]> {
  const { api, allocation } = cluster;
  const startedAt = new Map<string, number>();
  const seenPending = new Set<string>();
  const hasFallenBack = (instance: Instance) => {
    const id = idOf(instance);
    if (seenPending.has(id) && knownReason(instance, api)) return true;
    return Date.now() - (startedAt.get(id) ?? Date.now()) > START_SHOWS_WITHIN_MS;
  };

  return converge(api.signal, CHANGE_MS, async () => {
    const instances = await findInstances(cluster);
    for (const instance of inState(instances, "pending")) seenPending.add(idOf(instance));
    const stopped = inState(instances, "stopped");
    const failed = instances.find((one) => !isAlive(one)) ?? stopped.find(hasFallenBack);
    if (failed) throw new AloftError(knownReason(failed, api) ?? didNotStart(failed));
    if (instances.length < allocation.nodes) {
      throw failure("not_found", `Only ${instances.length} of the ${allocation.nodes} machines are left.`, {
        next: `Run \`aloft status --refresh\`, or \`aloft down ${allocation.clusterName}\`.`,
      });
    }
    if (inState(instances, "running").length === instances.length) return instances;

    const InstanceIds = stopped.map(idOf).filter((id) => !startedAt.has(id));
    // Together, so that none is left running and billed when there is no room for the rest.
    if (InstanceIds.length > 0 && inState(instances, "stopping").length === 0) {
      await api.ec2(new StartInstancesCommand({ InstanceIds }));
      for (const id of InstanceIds) startedAt.set(id, Date.now());
    }
    throw notYet("AWS is still starting the machines.");
  });
}

function didNotStart(instance: Instance): Failure {
  return {
    class: "unrecognized",
    message: `Machine ${idOf(instance)} is ${stateOf(instance)}, where it should be running.`,
    detail: instance.StateReason?.Message,
    scope: SHAPE_IN_ZONE,
  };
}

export async function stopInstances(cluster: Cluster): Promise<void> {
  const { api, allocation } = cluster;
  if (allocation.offer.spot)
    throw failure("unsupported", "A spot cluster on AWS cannot be stopped, only removed.");
  await converge(api.signal, CHANGE_MS, async () => {
    const instances = (await findInstances(cluster)).filter(isAlive);
    const InstanceIds = inState(instances, "running").map(idOf);
    if (InstanceIds.length > 0) await api.ec2(new StopInstancesCommand({ InstanceIds }));
    if (inState(instances, "stopped").length < instances.length)
      throw notYet("AWS is still stopping the machines.");
  });
}

/** One step of a removal, which throws `notYet` until all are gone. */
export async function terminateInstances(cluster: Cluster): Promise<void> {
  const { api } = cluster;
  const instances = await describeInstances(api, cluster.owned);
  const late = lateIds(cluster, instances);
  await terminate(api, [...instances.filter(isAlive).map(idOf), ...late]);
  if (late.length > 0 || inState(instances, "terminated").length < instances.length)
    throw notYet("AWS is still removing the machines.");
  const isShort = withoutRemoved(cluster, instances).length < cluster.allocation.nodes;
  // A cluster's own group needs no such wait: it cannot go while in use, and nothing launches once it has gone.
  if (isShort && !cluster.notes.groupId) await assertNoneOnTheWay(cluster);
}

/** Removes the nodes from index `to` on. */
export async function removeInstances(cluster: Cluster, to: number): Promise<void> {
  const gone = await converge(cluster.api.signal, CHANGE_MS, async () => {
    const leaving = (await findInstances(cluster)).filter((instance) => indexOf(instance) >= to);
    await terminate(cluster.api, leaving.filter(isAlive).map(idOf));
    if (inState(leaving, "terminated").length < leaving.length)
      throw notYet("AWS is still removing the machines.");
    if (leaving.length < cluster.allocation.nodes - to) await assertNoneOnTheWay(cluster);
    return leaving.map(idOf);
  });
  const { removed = [], shrinks = 0 } = cluster.notes;
  await cluster.note({ removed: [...removed, ...gone], shrinks: shrinks + 1, unansweredAt: undefined });
}

/** One at a time, since one that is unknown or protected fails a whole batch. */
async function terminate(api: Api, ids: string[]): Promise<void> {
  const send = (id: string) => api.ec2(new TerminateInstancesCommand({ InstanceIds: [id] }));
  await allToEnd(ids.map((id) => send(id).catch(tolerate("InvalidInstanceID.NotFound"))));
}

/** Throws `notYet` while the latest request, of a launch or a growth, has had no answer and may yet bring machines. */
async function assertNoneOnTheWay({ notes: { launched, unansweredAt }, operation }: Cluster): Promise<void> {
  if (unansweredAt === undefined || (launched && launched.at >= unansweredAt)) return;
  if (waitLeft(unansweredAt + LAG_MS, Date.now(), LAG_MS) === 0) return;
  const message = "Waiting for the machines of a request that got no answer";
  await operation.waiting?.(message);
  throw notYet(`${message}.`);
}
