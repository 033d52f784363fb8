// The provider's work, and the SDK, which the server loads on first use.
import type { AwsNodeSettings } from "../../agent/platforms/aws.ts";
import type { CloudMethods } from "../lazy.ts";
import type { Allocation, Operation, Provider, ProviderContext } from "../provider.ts";
import { CloudMachines } from "../vm/machines.ts";
import { addressOf } from "./addresses.ts";
import { Api } from "./api.ts";
import { shareBuckets, unshareBuckets } from "./buckets.ts";
import { check } from "./check.ts";
import { Cluster } from "./cluster.ts";
import { Denials } from "./denials.ts";
import { discover } from "./discover.ts";
import { deleteEfaResources } from "./efa.ts";
import { deleteGroup, openPorts } from "./firewall.ts";
import {
  CHANGE_MS,
  findInstances,
  removeInstances,
  stopInstances,
  terminateInstances,
  toMachines,
  whyLost,
} from "./instances.ts";
import { deleteParameter, parameterName, readLastWords } from "./last-words.ts";
import { createCluster, growCluster, startCluster } from "./launch.ts";
import { findOffers } from "./offers.ts";
import { QuotaRefusals } from "./quota-refusals.ts";
import { blameReservation } from "./reservations.ts";
import { Sessions } from "./session.ts";
import { loginOf } from "./settings.ts";
import { converge, LAG_MS } from "./waiting.ts";

export function createAws(context: ProviderContext): CloudMethods & Required<Pick<Provider, "whyLost">> {
  const { catalog } = context;
  const sessions = new Sessions();
  const machines = new CloudMachines(context);
  const denials = new Denials();
  const quotaRefusals = new QuotaRefusals();
  const clusterOf = (allocation: Allocation, operation: Operation) =>
    new Cluster(sessions, allocation, operation);
  const list = async (cluster: Cluster) => toMachines(cluster, await findInstances(cluster));

  return {
    check(config) {
      sessions.discard();
      return check(new Api(sessions), config);
    },
    account: async () => (await new Api(sessions).identity()).account,
    offers: (request, nodes, config) =>
      findOffers(catalog, { api: new Api(sessions), request, nodes, config }),
    discover: (installation) => discover(new Api(sessions), installation),

    create(...args) {
      const cluster = clusterOf(...args);
      const launch = quotaRefusals.watch(cluster, () => createCluster(cluster, { catalog, machines }));
      return denials.watch(cluster.api.region, launch);
    },
    grow: (allocation, from, operation) =>
      growCluster(clusterOf(allocation, operation), from, { catalog, machines }),
    shrink: (allocation, to, operation) => removeInstances(clusterOf(allocation, operation), to),
    whyFixed: async ({ resources }) =>
      resources?.networkTier === "best"
        ? "With `network_tier: best`, its machines are placed together, once."
        : undefined,
    list: (...args) => list(clusterOf(...args)),
    start(...args) {
      const cluster = clusterOf(...args);
      return startCluster(cluster).catch((error) => blameReservation(cluster, error));
    },
    stop: (...args) => stopInstances(clusterOf(...args)),
    lastWords: (...args) => readLastWords(clusterOf(...args)),
    whyLost: (...args) => whyLost(clusterOf(...args)),
    openPorts: (allocation, ports, operation) => openPorts(clusterOf(allocation, operation), ports),
    shareBuckets: (allocation, uses, operation) => shareBuckets(clusterOf(allocation, operation), uses),

    async delete(allocation, operation) {
      const cluster = clusterOf(allocation, operation);
      await converge(operation.signal, CHANGE_MS, () => terminateInstances(cluster));
      await converge(operation.signal, LAG_MS, async () => {
        // What still holds the group may be a machine that was not listed before.
        await terminateInstances(cluster);
        await deleteEfaResources(cluster);
        await deleteGroup(cluster);
      });
      await converge(operation.signal, LAG_MS, () => unshareBuckets(cluster));
      await deleteParameter(cluster);
      machines.forget(allocation);
    },

    connect(allocation, machine, operation) {
      const cluster = clusterOf(allocation, operation);
      const { region } = cluster.api;
      const settings: AwsNodeSettings = {
        region,
        parameter: parameterName(allocation),
        address: addressOf(cluster, machine.id),
        isSpot: allocation.offer.spot,
        endpoint: process.env.AWS_ENDPOINT_URL || null,
      };
      const login = loginOf(operation.config, region);
      const platform = { name: "aws", settings };
      return machines.connect({ allocation, machine, login, platform, look: () => list(cluster) }, operation);
    },
  };
}
