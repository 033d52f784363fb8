import { allToEnd } from "../../base/async.ts";
import type { Config } from "../../config/load.ts";
import { loadNodePools, type NodePool } from "../../config/node-pools.ts";
import { type Failure, failure, toFailure } from "../../protocol/failure.ts";
import type { Allocation, Provider, ProviderCheck, ProviderContext } from "../provider.ts";
import { whyUnfit } from "../runtime/platform.ts";
import { RemoteAgent } from "../runtime/remote-agent.ts";
import { hostLabel } from "../runtime/ssh-errors.ts";
import { describeHardware, INERT_ON_SHARED_HOSTS, nodeId, ownerOf, stockOf } from "../shared-host.ts";
import { Hosts } from "./hosts.ts";
import { machineOf, Nodes, nodeHome, seatsOf, whyFixed } from "./nodes.ts";
import { distinctMachines, poolOffers } from "./placement.ts";
import { findNode, readLastWords } from "./probe.ts";

const NO_POOLS: Failure = {
  class: "infeasible",
  message: "No SSH pools are listed in ssh_node_pools.yaml and allowed by the config.",
  next: "List your hosts in ~/.sky/ssh_node_pools.yaml, as in `lab: {hosts: [gpu1, gpu2]}`.",
};

/** Nodes on the user's own machines, each a folder in the login account's home with its own agent. */
export function createSshProvider(context: ProviderContext): Provider {
  const hosts = new Hosts(context.home);
  const agent = new RemoteAgent(context);
  const nodes = new Nodes(hosts, agent);

  /** As they are now, whatever was seen a moment ago. */
  function surveyAfresh(pools: NodePool[], config: Config) {
    hosts.forget(pools.flatMap((pool) => pool.hosts));
    return Promise.all(
      pools.map(async (pool) => ({ name: pool.name, ...(await hosts.survey(pool.hosts, config)) })),
    );
  }

  const list: Provider["list"] = async (allocation, { config, signal }) => {
    const found = seatsOf(allocation).map(async (seat) => {
      const node = await findNode(hosts.channel(seat.host, config), nodeId(allocation, seat.index), signal);
      return node ? [machineOf(allocation, seat, node.state)] : [];
    });
    return (await allToEnd(found)).flat();
  };

  return {
    capabilities: { stop: false, containers: "docker", inertFields: INERT_ON_SHARED_HOSTS, consistencyMs: 0 },
    places: async (config) => hosts.pools(config).map((pool) => `ssh/${pool.name}`),
    hostNames: async () => [...new Set(hosts.listed().map((host) => host.address))],
    account: async () => null,

    async check(config) {
      const result: ProviderCheck = { enabled: false, found: [], failures: [] };
      try {
        const pools = hosts.pools(config);
        if (pools.length === 0) result.failures.push(NO_POOLS);
        for (const { name, seen, failures } of await surveyAfresh(pools, config)) {
          result.failures.push(...failures);
          for (const { host, platform, hardware, claimed } of seen) {
            const unfit = whyUnfit({ label: hostLabel(host) }, platform);
            if (unfit) result.failures.push(unfit);
            else result.found.push(`${name}, ${hostLabel(host)}: ${describeHardware(hardware, claimed)}`);
          }
        }
        result.enabled = result.found.length > 0;
        result.found.push(...loadNodePools(context.home).warnings);
      } catch (error) {
        result.failures.push(toFailure(error));
      }
      return result;
    },

    async offers(request, nodeCount, config) {
      const refuse = (message: string) => ({
        offers: [],
        rejections: [{ class: "infeasible" as const, message }],
      });
      const pools = hosts.pools(config);
      const wanted = pools.filter((pool) => request.region === null || pool.name === request.region);
      if (wanted.length === 0) return { offers: [], rejections: [noSuchPool(request.region, pools)] };
      if (request.zone) return refuse("SSH pools have no zones.");
      if (request.useSpot) return refuse("SSH pools have no spot machines, and `use_spot` is set.");
      const searches = await Promise.all(
        wanted.map(async ({ name, hosts: listed }) => {
          const survey = await hosts.survey(listed, config);
          const search = poolOffers(name, survey, request, nodeCount);
          // Whoever is told that a pool is full may free its GPUs and ask again at once.
          if (search.offers.length === 0) hosts.forget(survey.seen.map((seen) => seen.host));
          return search;
        }),
      );
      return {
        offers: searches.flatMap((search) => search.offers),
        rejections: searches.flatMap((search) => search.rejections),
      };
    },

    async gpus(region, config) {
      const pools = hosts.pools(config);
      const wanted = pools.filter((pool) => region === null || pool.name === region);
      if (wanted.length === 0) return { stock: [], failures: [noSuchPool(region, pools)] };
      const surveys = await surveyAfresh(wanted, config);
      const stock = surveys.flatMap(({ name, seen }) =>
        distinctMachines(seen).flatMap(({ host, hardware, claimed }) =>
          stockOf(hardware, claimed).map((gpus) => ({ ...gpus, region: name, node: host.address })),
        ),
      );
      return { stock, failures: surveys.flatMap((survey) => survey.failures) };
    },

    create: (allocation, operation) => nodes.create(allocation, operation),

    list,

    async grow(allocation, from, operation) {
      const added = await nodes.create(allocation, operation, from);
      const earlier = (await list(allocation, operation)).filter(({ index }) => index < from);
      return [...earlier, ...added];
    },
    shrink: (...args) => nodes.shrink(...args),
    whyFixed: async (allocation) => whyFixed(allocation),

    start: cannotStop,
    stop: cannotStop,

    async delete(allocation, operation) {
      await allToEnd(seatsOf(allocation).map((seat) => nodes.remove(allocation, seat, operation)));
    },

    async lastWords(allocation, { config, signal }) {
      const head = seatsOf(allocation).find(({ index }) => index === 0);
      return head ? readLastWords(hosts.channel(head.host, config), nodeId(allocation, 0), signal) : null;
    },

    async discover(installation, config) {
      const listed = hosts.pools(config).flatMap((pool) => pool.hosts);
      hosts.forget(listed);
      const { seen, failures } = await hosts.survey(listed, config);
      const allocations = new Map<string, Allocation>();
      for (const host of seen) {
        for (const { allocation, index } of host.nodes.flatMap((node) => ownerOf(node) ?? [])) {
          if (allocation.installation !== installation) continue;
          const others = seatsOf(allocations.get(allocation.id) ?? allocation).filter(
            (seat) => seat.index !== index,
          );
          const seats = [...others, await nodes.seat(index, host, config)].sort((a, b) => a.index - b.index);
          allocations.set(allocation.id, { ...allocation, notes: { seats } });
        }
      }
      return { allocations: [...allocations.values()], failures };
    },

    async connect(allocation, machine, operation) {
      const seat = seatsOf(allocation).find(({ index }) => index === machine.index);
      if (!seat)
        throw failure("not_found", `Node ${machine.id} was never given a host.`, { code: "node_gone" });
      return agent.connect(hosts.channel(seat.host, operation.config), nodeHome(machine.id), operation);
    },
  };
}

function noSuchPool(name: string | null, pools: NodePool[]): Failure {
  if (pools.length === 0) return NO_POOLS;
  const names = pools.map((pool) => pool.name).join(", ");
  return { class: "infeasible", message: `There is no SSH pool named ${name}. The pools are: ${names}.` };
}

async function cannotStop({ clusterName }: Allocation): Promise<never> {
  throw failure("unsupported", "Clusters on SSH hosts cannot be stopped or started.", {
    next: `Run \`aloft down ${clusterName}\` to free its hosts.`,
  });
}
