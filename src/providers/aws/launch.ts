// Makes a cluster. It reads all that it needs before it makes anything of the cluster's, and every step can be repeated.
import {
  type _InstanceType,
  type Instance,
  type InstanceNetworkInterfaceSpecification,
  RunInstancesCommand,
  type RunInstancesRequest,
} from "@aws-sdk/client-ec2";
import type { Catalog } from "../../catalog/catalog.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { withNothingCreated } from "../nothing-created.ts";
import type { Machine } from "../provider.ts";
import type { CloudMachines } from "../vm/machines.ts";
import { allocateAddresses, attachAddresses } from "./addresses.ts";
import { filters, given } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { adapterCount, describeType, efaInterfaces, ensurePlacementGroup } from "./efa.ts";
import { PROFILE_UNKNOWN } from "./error-rules.ts";
import { awsCode } from "./errors.ts";
import { assertOpen, describeGroups, ensureGroup } from "./firewall.ts";
import { chooseImage, describeImage, disksOf } from "./images.ts";
import {
  describeInstances,
  FIRST_NODE_TAG,
  findInstances,
  idOf,
  indexOf,
  runInstances,
  toMachines,
} from "./instances.ts";
import { createParameter } from "./last-words.ts";
import { ensureProfile, grantRights } from "./node-role.ts";
import { chooseReservation } from "./reservations.ts";
import { loginOf, settingsOf } from "./settings.ts";
import { findNetwork } from "./subnets.ts";
import { converge, LAG_MS, notYet, persist } from "./waiting.ts";

const MAX_USER_DATA_BYTES = 16 * 1024;

interface Tools {
  catalog: Catalog;
  machines: CloudMachines;
}

type Plan = Awaited<ReturnType<typeof makePlan>>;

export async function createCluster(cluster: Cluster, tools: Tools): Promise<Machine[]> {
  const isFirstTry = cluster.allocation.notes === null;
  let plan: Plan | undefined;
  try {
    if (!(await isLaunched(cluster))) plan = await makePlan(cluster, tools);
    if (plan) await createParameter(cluster);
  } catch (error) {
    throw isFirstTry && !isFailure(error, "unknown_outcome") ? withNothingCreated(error) : error;
  }
  if (plan) await launch(cluster, plan);
  await grantRights(cluster, await runInstances(cluster));
  return startCluster(cluster);
}

/** Beside the earlier nodes, in their subnet and from their image. */
export async function growCluster(cluster: Cluster, from: number, tools: Tools): Promise<Machine[]> {
  const { id, nodes } = cluster.allocation;
  const listed = await findInstances(cluster);
  const earlier = listed.filter((instance) => indexOf(instance) < from);
  if (earlier.filter(({ State }) => State?.Name === "running").length < from)
    throw failure("conflict", "Some of its machines no longer run.", { code: "node_stopped" });
  if (listed.length < nodes) {
    const plan = await makePlan(cluster, tools);
    const subnetId = given(cluster.notes.attempt?.subnetId, "cluster's subnet");
    const groupId = await ensureGroup(cluster, plan.network.vpcId, plan.settings.groupName);
    const usual = requestFor(cluster, plan, {
      subnetId,
      groupId,
      placementGroup: plan.reservation?.placementGroup,
    });
    const mark = { Key: FIRST_NODE_TAG, Value: `${from}` };
    const ids = await send(cluster, plan, {
      ...usual,
      ClientToken: `${id}-${from}-${cluster.notes.shrinks ?? 0}`,
      MinCount: nodes - from,
      MaxCount: nodes - from,
      TagSpecifications: usual.TagSpecifications?.map((one) => ({
        ...one,
        Tags: [...(one.Tags ?? []), mark],
      })),
    });
    await cluster.note({ launched: { ids, at: Date.now() } });
  }
  await grantRights(cluster, await runInstances(cluster));
  return startCluster(cluster);
}

/** A listing that shows only some proves nothing. The repeated request then names them all. */
async function isLaunched({ api, allocation, notes, owned }: Cluster): Promise<boolean> {
  return notes.launched !== undefined || (await describeInstances(api, owned)).length >= allocation.nodes;
}

/** Resolves when every machine runs, and has an address to log in to. */
export async function startCluster(cluster: Cluster): Promise<Machine[]> {
  const { api, allocation, operation } = cluster;
  let instances = await runInstances(cluster);
  const isUnreachable = (instance: Instance) =>
    !operation.config.aws?.use_internal_ips && !instance.PublicIpAddress;
  const bare = instances.filter((one) => isUnreachable(one) && (one.NetworkInterfaces?.length ?? 0) > 1);
  if (bare.length > 0 && allocation.resources?.networkTier === "best") await attachAddresses(cluster, bare);
  return converge(api.signal, LAG_MS, async () => {
    if (instances.some(isUnreachable)) instances = await runInstances(cluster);
    if (instances.some(isUnreachable)) throw notYet("AWS has given a machine no public address.");
    return toMachines(cluster, instances);
  });
}

async function makePlan(cluster: Cluster, { catalog, machines }: Tools) {
  const { api, allocation, operation } = cluster;
  const { offer, resources } = allocation;
  const { attempt } = cluster.notes;
  const settings = settingsOf(operation.config, allocation.clusterName);
  const tagging = cluster.tagging("instance", "volume", "network-interface");
  const login = loginOf(operation.config, api.region);
  const userData = Buffer.from(machines.bootScript(allocation, login, settings.commands));
  if (userData.length > MAX_USER_DATA_BYTES) {
    throw failure(
      "invalid_request",
      "`aws.post_provision_runcmd` is too long for AWS's 16 KB of user data.",
      {
        next: "Have it fetch a script and run that.",
        scope: WHOLE_CLOUD,
      },
    );
  }

  const [network, type] = await Promise.all([
    findNetwork(api, settings, offer.zone),
    describeType(api, offer.instanceType),
  ]);
  if (settings.groupName && resources?.ports.length) {
    const named = filters({ "vpc-id": network.vpcId, "group-name": settings.groupName });
    assertOpen(await describeGroups(api, named), resources.ports);
  }
  const usesEfa = resources?.networkTier === "best" && adapterCount(type) > 0;
  const interfaces: InstanceNetworkInterfaceSpecification[] = usesEfa
    ? efaInterfaces(type)
    : [{ DeviceIndex: 0 }];
  const imageId = attempt?.imageId ?? (await chooseImage(cluster, catalog, type, usesEfa));
  const disks = disksOf(cluster, await describeImage(api, imageId), settings.encryptsDisk);
  const reservation = attempt ? attempt.reservation : await chooseReservation(cluster);
  const profile = await ensureProfile(api, settings.profileName);
  return { settings, tagging, userData, network, usesEfa, interfaces, imageId, disks, reservation, profile };
}

/** All the nodes in one subnet, or none. An offer that names no zone tries each of the region's. */
async function launch(cluster: Cluster, plan: Plan): Promise<void> {
  const { imageId, reservation, network } = plan;
  const groupId = await ensureGroup(cluster, network.vpcId, plan.settings.groupName);
  // A reservation's machines have been placed already.
  const isPlaced = plan.usesEfa && cluster.allocation.nodes > 1 && !reservation;
  const placementGroup = isPlaced ? await ensurePlacementGroup(cluster) : reservation?.placementGroup;
  if (plan.interfaces.length > 1 && !plan.settings.usesInternalIps) await allocateAddresses(cluster);

  // A request that got no answer is repeated before any other is sent.
  const unresolved = cluster.notes.attempt?.subnetId;
  const subnetIds = new Set([...(unresolved ? [unresolved] : []), ...network.subnetIds]);
  const refusals: AloftError[] = [];
  for (const subnetId of subnetIds) {
    await cluster.note({ attempt: { imageId, subnetId, reservation } });
    try {
      const ids = await send(cluster, plan, requestFor(cluster, plan, { subnetId, groupId, placementGroup }));
      return await cluster.note({ launched: { ids, at: Date.now() } });
    } catch (error) {
      if (!isFailure(error, "capacity", "invalid_request") || error.failure.scope?.place !== "zone")
        throw error;
      refusals.push(error);
    }
  }
  throw refusals.find((refusal) => isFailure(refusal, "capacity")) ?? refusals[0];
}

async function send(cluster: Cluster, { profile }: Plan, request: RunInstancesRequest): Promise<string[]> {
  const { api } = cluster;
  const isPassing = (error: unknown) =>
    isFailure(error, "eventual_consistency") ||
    (profile.isNew &&
      isFailure(error, "invalid_request") &&
      PROFILE_UNKNOWN.test(error.failure.detail ?? ""));
  try {
    const run = () => sendOnce(cluster, request);
    const { Instances = [] } = await persist(run, { limitMs: LAG_MS, signal: api.signal, isPassing });
    return Instances.map(idOf);
  } catch (error) {
    if (awsCode(error) !== "IdempotentParameterMismatch") throw error;
    const earlier = await describeInstances(api, filters({ "client-token": request.ClientToken ?? "" }));
    if (earlier.length === 0) throw error;
    return earlier.map(idOf);
  }
}

/** A removal must know of a request that may yet bring machines. */
async function sendOnce(cluster: Cluster, request: RunInstancesRequest) {
  const { unansweredAt } = cluster.notes;
  await cluster.note({ unansweredAt: Date.now() });
  try {
    return await cluster.api.ec2(new RunInstancesCommand(request));
  } catch (error) {
    if (error instanceof AloftError && !isFailure(error, "unknown_outcome"))
      await cluster.note({ unansweredAt });
    throw error;
  }
}

function requestFor(
  cluster: Cluster,
  plan: Plan,
  place: { subnetId: string; groupId: string; placementGroup: string | undefined },
): RunInstancesRequest {
  const { id, nodes, offer } = cluster.allocation;
  return {
    ClientToken: `${id}-${place.subnetId}`,
    MinCount: nodes,
    MaxCount: nodes,
    InstanceType: offer.instanceType as _InstanceType,
    ImageId: plan.imageId,
    BlockDeviceMappings: plan.disks,
    UserData: plan.userData.toString("base64"),
    IamInstanceProfile: { Name: plan.profile.name },
    // Two hops, so that a container on the node can use its role.
    MetadataOptions: { HttpEndpoint: "enabled", HttpTokens: "required", HttpPutResponseHopLimit: 2 },
    NetworkInterfaces: plan.interfaces.map((card) => ({
      ...card,
      SubnetId: place.subnetId,
      Groups: [place.groupId],
      DeleteOnTermination: true,
      ...(plan.interfaces.length === 1 && { AssociatePublicIpAddress: !plan.settings.usesInternalIps }),
    })),
    ...(place.placementGroup && { Placement: { GroupName: place.placementGroup } }),
    TagSpecifications: [...plan.tagging, ...(offer.spot ? cluster.tagging("spot-instances-request") : [])],
    ...marketOf(cluster, plan),
  };
}

function marketOf({ allocation }: Cluster, { reservation }: Plan): Partial<RunInstancesRequest> {
  if (allocation.offer.spot) {
    const MaxPrice = allocation.resources?.maxHourlyCost?.toString();
    // A persistent request would launch a replacement that nobody has on record.
    return {
      InstanceMarketOptions: { MarketType: "spot", SpotOptions: { SpotInstanceType: "one-time", MaxPrice } },
    };
  }
  return {
    InstanceInitiatedShutdownBehavior: "stop",
    ...(reservation && {
      CapacityReservationSpecification: {
        CapacityReservationTarget: { CapacityReservationId: reservation.id },
      },
    }),
    ...(reservation?.isBlock && { InstanceMarketOptions: { MarketType: "capacity-block" } }),
  };
}
