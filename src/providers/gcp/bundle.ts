// The GCP provider proper, which the build keeps in a file of its own.
import type { GcpMachineSettings } from "../../agent/platforms/gcp.ts";
import { allToEnd } from "../../base/async.ts";
import type { Config } from "../../config/load.ts";
import { AloftError } from "../../protocol/failure.ts";
import type { CloudMethods } from "../lazy.ts";
import { beforeAnythingIsMade } from "../nothing-created.ts";
import type { Allocation, Machine, Operation, ProviderContext } from "../provider.ts";
import { allLabels } from "../vm/labels.ts";
import { CloudMachines } from "../vm/machines.ts";
import { loginFor } from "../vm/settings.ts";
import { Api } from "./api/client.ts";
import { Credentials } from "./api/credentials.ts";
import { withRequestIds } from "./api/request-ids.ts";
import { shareBuckets, unshareBuckets } from "./buckets.ts";
import { checkProject } from "./check.ts";
import { discover } from "./discover.ts";
import { ensureFirewall, openPorts, removeFirewall } from "./firewall.ts";
import { type Fleet, LABEL_RULES, placeOf } from "./fleet.ts";
import {
  ensureCommonIdentity,
  machineIdentity,
  type NodeIdentity,
  namedAccount,
  removeOwnAccount,
  tpuIdentity,
} from "./identity.ts";
import { Instances } from "./instances.ts";
import {
  ensureBucket,
  grantBucketAccess,
  readLastWords,
  removeLastWords,
  uploadUrlPrefix,
} from "./last-words.ts";
import type { Environment } from "./login.ts";
import { ensureNetwork } from "./network.ts";
import { Notes } from "./notes.ts";
import { findOffers } from "./offers.ts";
import { assertSomeQuota } from "./quota.ts";
import { assignReservations, usableReservations } from "./reservations.ts";
import { NOT_FOR_COMPUTE, workspaceSettings } from "./settings.ts";
import { isTpuOffer } from "./tpu-shapes.ts";
import { Tpus } from "./tpus.ts";

const USER = "gcpuser";

export function createGcp(context: ProviderContext, env: Environment): CloudMethods {
  const credentials = new Credentials(env);
  const machines = new CloudMachines(context);
  const apiFor = ({ config, signal }: { config: Config; signal?: AbortSignal }) =>
    new Api(credentials.current(config), env, signal);

  function fleetOf(allocation: Allocation, operation: Operation, api = apiFor(operation)): Fleet {
    const Kind = isTpuOffer(allocation.offer) ? Tpus : Instances;
    return new Kind(api, allocation, operation);
  }

  /** Makes only what all clusters share, so a failure here leaves nothing to delete. */
  async function prepare(api: Api, allocation: Allocation, operation: Operation) {
    const { config } = operation;
    const { offer, clusterName } = allocation;
    const labels = allLabels(allocation, config, "gcp", LABEL_RULES);
    const usersAccount = namedAccount(config, clusterName);
    // A zone that cannot be listed could not be cleaned up either.
    const existing = await fleetOf(allocation, operation, api).list();
    const reservations = offer.spot ? [] : await usableReservations(api, config);
    const isReserved = assignReservations(reservations, offer, 1).length > 0;
    if (existing.length === 0 && !isReserved && !isTpuOffer(offer)) await assertSomeQuota(api, offer);
    const network = await ensureNetwork(api, config, placeOf(allocation).region);
    if (!usersAccount) await ensureCommonIdentity(api, isTpuOffer(offer));
    await ensureBucket(api, allocation);
    const bootScript = machines.bootScript(allocation, { user: USER });
    return { network, usersAccount, labels, reservations, bootScript };
  }

  async function make(
    allocation: Allocation,
    operation: Operation,
    insert: (api: Api, ...order: Parameters<Fleet["create"]>) => Promise<Machine[]>,
  ) {
    const api = apiFor(operation);
    const { usersAccount, ...common } = await beforeAnythingIsMade(() => prepare(api, allocation, operation));
    const notes = new Notes(allocation, operation);
    const identify = async (): Promise<NodeIdentity> => {
      if (usersAccount) return { email: usersAccount };
      return isTpuOffer(allocation.offer)
        ? tpuIdentity(api)
        : machineIdentity(api, allocation, operation, notes);
    };
    return withRequestIds(allocation, notes, async (keyFor) => {
      // Side by side, so that a new account spreads through GCP while the rules are made.
      const identifying = identify();
      await allToEnd<unknown>([
        identifying,
        ensureFirewall(api, allocation, operation, common.network, keyFor),
      ]);
      const identity = await identifying;
      await grantBucketAccess(api, allocation, identity.email);
      return insert(api, { ...common, identity }, keyFor);
    });
  }

  return {
    async check(config) {
      if (!workspaceSettings(config).isForCompute)
        return { enabled: false, found: [], failures: [{ class: "infeasible", message: NOT_FOR_COMPUTE }] };
      try {
        const login = credentials.current(config);
        return await checkProject(new Api(login, env), login.origin, config);
      } catch (error) {
        if (!(error instanceof AloftError)) throw error;
        return { enabled: false, found: [], failures: [error.failure] };
      }
    },

    // Whoever may list a project sees all its machines, so a new login to the same project is the same account.
    account: async (config) => `project ${credentials.current(config).project}`,

    offers: async (request, nodes, config) =>
      findOffers(apiFor({ config }), context.catalog, request, nodes, config),

    create: (allocation, operation) =>
      make(allocation, operation, (api, ...order) => fleetOf(allocation, operation, api).create(...order)),
    grow: (allocation, from, operation) =>
      make(allocation, operation, (api, ...order) =>
        new Instances(api, allocation, operation).create(...order, from),
      ),

    async shrink(allocation, to, operation) {
      await new Instances(apiFor(operation), allocation, operation).delete(to);
      // A growth under the old request IDs would be answered with the machines that have gone.
      const notes = new Notes(allocation, operation);
      await notes.update({ round: notes.current.round + 1 });
    },

    whyFixed: async ({ offer }) =>
      isTpuOffer(offer) ? "Aloft cannot add or remove a TPU's slices yet." : undefined,

    list: async (allocation, operation) => fleetOf(allocation, operation).list(),
    start: async (allocation, operation) => fleetOf(allocation, operation).start(),
    stop: async (allocation, operation) => fleetOf(allocation, operation).stop(),

    async delete(allocation, operation) {
      const api = apiFor(operation);
      await fleetOf(allocation, operation, api).delete();
      await removeLastWords(api, allocation);
      if (!isTpuOffer(allocation.offer)) {
        await unshareBuckets(api, allocation, operation);
        await removeOwnAccount(api, allocation);
      }
      // Last, as the rules are what `discover` finds once the machines are gone.
      await removeFirewall(api, allocation);
      machines.forget(allocation);
    },

    lastWords: async (allocation, operation) => readLastWords(apiFor(operation), allocation),
    openPorts: async (allocation, ports, operation) =>
      openPorts(apiFor(operation), allocation, ports, operation),
    shareBuckets: async (allocation, uses, operation) =>
      shareBuckets(apiFor(operation), allocation, uses, operation),
    discover: async (installation, config) => discover(apiFor({ config }), installation),

    async connect(allocation, machine, operation) {
      const api = apiFor(operation);
      const fleet = fleetOf(allocation, operation, api);
      const settings: GcpMachineSettings = {
        calls: fleet.selfService(machine),
        isTpu: isTpuOffer(allocation.offer),
        lastWordsUrlPrefix: uploadUrlPrefix(api, allocation),
      };
      const login = loginFor(operation.config, "gcp", allocation.offer.region, USER);
      const platform = { name: "gcp", settings };
      return machines.connect({ allocation, machine, login, platform, look: () => fleet.list() }, operation);
    },
  };
}
