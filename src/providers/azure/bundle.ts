// The provider's work, which the server loads on first use.
import type { AzureSettings } from "../../agent/platforms/azure.ts";
import { lastWordsIn } from "../../agent/platforms/azure-last-words.ts";
import type { CloudMethods } from "../lazy.ts";
import { beforeAnythingIsMade } from "../nothing-created.ts";
import type { Allocation, Operation, ProviderContext } from "../provider.ts";
import { CloudMachines } from "../vm/machines.ts";
import { loginFor } from "../vm/settings.ts";
import { apiVersionOf } from "./api-versions.ts";
import { Arm, Session } from "./arm.ts";
import { shareBuckets } from "./buckets.ts";
import { check } from "./check.ts";
import { create } from "./create.ts";
import { discover } from "./discover.ts";
import { openPorts } from "./firewall.ts";
import { endpoint } from "./http.ts";
import { layoutOf, type Site } from "./layout.ts";
import { LOGIN_USER } from "./machine-request.ts";
import { offersOn } from "./offers.ts";
import { listMachines, startMachines, stopMachines } from "./power.ts";
import { removeCluster, removeNodes } from "./removal.ts";
import { resourceSchema } from "./resources.ts";
import { usersGroup } from "./settings.ts";
import { Sizes } from "./sizes.ts";
import { currentSubscription } from "./subscription.ts";

export function createAzure(context: ProviderContext): CloudMethods {
  const session = new Session();
  const machines = new CloudMachines(context);
  const tools = { catalog: context.catalog, sizes: new Sizes(), machines };

  function siteOf(allocation: Allocation, operation: Operation): Site {
    const arm = new Arm(session, operation.signal);
    const group = allocation.notes === null ? usersGroup(operation.config) : undefined;
    return { arm, allocation, operation, layout: layoutOf(arm.root, allocation, group) };
  }

  return {
    check: (config) => check(session, config),
    account: async () => currentSubscription().id,
    offers: (request, nodes, config) => offersOn(session, context.catalog, { request, nodes, config }),
    create: async (...args) => create(await beforeAnythingIsMade(async () => siteOf(...args)), tools),
    grow: async (allocation, from, operation) => create(siteOf(allocation, operation), tools, from),
    shrink: async (allocation, to, operation) => removeNodes(siteOf(allocation, operation), to),
    whyFixed: async ({ nodes, resources }) =>
      nodes === 1 && resources?.networkTier === "best"
        ? "With `network_tier: best`, a lone machine is in no availability set that others could join."
        : undefined,
    list: async (...args) => listMachines(siteOf(...args)),
    start: async (...args) => startMachines(siteOf(...args)),
    stop: async (...args) => stopMachines(siteOf(...args)),
    openPorts: async (allocation, ports, operation) => openPorts(siteOf(allocation, operation), ports),
    shareBuckets: async (allocation, uses, operation) => shareBuckets(siteOf(allocation, operation), uses),
    discover: async (installation) => ({
      allocations: await discover(new Arm(session), installation),
      failures: [],
    }),

    async delete(allocation, operation) {
      await removeCluster(siteOf(allocation, operation));
      machines.forget(allocation);
    },

    async lastWords(...args) {
      const { arm, layout } = siteOf(...args);
      const firewall = await arm.find(layout.firewall, resourceSchema);
      return firewall ? lastWordsIn(firewall.tags) : null;
    },

    async connect(allocation, machine, operation) {
      const site = siteOf(allocation, operation);
      const login = loginFor(operation.config, "azure", allocation.offer.region, LOGIN_USER);
      const platform = { name: "azure", settings: nodeSettings(site, machine.index) };
      return machines.connect(
        { allocation, machine, login, platform, look: () => listMachines(site) },
        operation,
      );
    },
  };
}

function nodeSettings({ allocation, layout }: Site, index: number): AzureSettings {
  const { machine } = layout.nodes[index] ?? layout.head;
  const urlOf = (path: string) => `${endpoint()}${encodeURI(path)}?api-version=${apiVersionOf(path)}`;
  return {
    machineUrl: urlOf(machine),
    deallocateUrl: urlOf(`${machine}/deallocate`),
    lastWordsUrl: urlOf(`${layout.firewall}/providers/Microsoft.Resources/tags/default`),
    identity: layout.notes?.identity ?? null,
    isSpot: allocation.offer.spot,
  };
}
