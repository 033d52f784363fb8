import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { reachNode } from "../../agent/container/reach.ts";
import { claimedDevices } from "../../agent/host/ledger.ts";
import {
  createNode,
  inspectNode,
  listNodes,
  removeNode,
  startNode,
  stopNode,
} from "../../agent/host/nodes.ts";
import { nodeLayout } from "../../agent/node-folder.ts";
import { allToEnd } from "../../base/async.ts";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import {
  type Allocation,
  type Machine,
  type Operation,
  type Provider,
  type ProviderContext,
  widestOfEach,
} from "../provider.ts";
import {
  describeHardware,
  INERT_ON_SHARED_HOSTS,
  nodeId,
  nodeSpecOf,
  ownerOf,
  sliceOf,
  stockOf,
} from "../shared-host.ts";
import { AgentPids } from "./agent-pids.ts";
import { localHardware } from "./hardware.ts";

const LOOPBACK = "127.0.0.1";

/** Real nodes on this machine, each a folder under ALOFT_HOME with its own agent. */
export function createLocalProvider({ home, agent }: ProviderContext): Provider {
  const root = join(home, "local", "nodes");
  const ledger = join(home, "local", "gpus");
  const programs = join(home, "local", "agents");
  const { buckets } = homeLayout(home);
  const agentPids = new AgentPids(root);

  const foldersOf = (allocation: Allocation) =>
    Array.from({ length: allocation.nodes }, (_, index) => join(root, nodeId(allocation, index)));

  async function list(allocation: Allocation): Promise<Machine[]> {
    return foldersOf(allocation).flatMap((folder, index) => {
      const node = inspectNode(folder);
      return node
        ? [{ id: node.id, index, state: node.state, internalIp: LOOPBACK, externalIp: LOOPBACK }]
        : [];
    });
  }

  async function grow(allocation: Allocation, from: number, { config }: Operation): Promise<Machine[]> {
    const hardware = await localHardware(config);
    for (let index = from; index < allocation.nodes; index++) {
      const spec = nodeSpecOf(allocation, index, hardware);
      await createNode(root, { ...spec, ledger, listenAddress: LOOPBACK, inheritBashrc: false });
    }
    return list(allocation);
  }

  async function shrink(allocation: Allocation, to: number): Promise<void> {
    await headFirst(foldersOf(allocation).slice(to), removeNode);
    for (let index = to; index < allocation.nodes; index++) agentPids.forget(nodeId(allocation, index));
  }

  /** Nodes run a copy, since upgrading or removing the package takes the original away. */
  function installedAgent() {
    const file = join(programs, `agent-${agent.build.id}.cjs`);
    if (!existsSync(file)) {
      mkdirSync(programs, { recursive: true, mode: 0o700 });
      writeAtomically(file, agent.content);
    }
    return { file, build: agent.build };
  }

  return {
    capabilities: { stop: true, containers: "docker", inertFields: INERT_ON_SHARED_HOSTS, consistencyMs: 0 },
    places: async () => ["local"],
    account: async () => null,
    list,

    async check(config) {
      const found = `this machine: ${describeHardware(await localHardware(config), claimedDevices(ledger))}`;
      return { enabled: true, found: [found], failures: [] };
    },

    async offers(request, nodes, config) {
      if (request.region || request.zone) {
        return {
          offers: [],
          rejections: [{ class: "infeasible", message: "This machine has no regions or zones." }],
        };
      }
      const host = {
        label: "This machine",
        hardware: await localHardware(config),
        claimed: claimedDevices(ledger),
      };
      const fit = sliceOf(host, request, nodes);
      if ("rejection" in fit) return { offers: [], rejections: [fit.rejection] };
      return { offers: [{ cloud: "local", region: null, zone: null, ...fit.slice }], rejections: [] };
    },

    async gpus(region, config) {
      const found = region === null ? stockOf(await localHardware(config), claimedDevices(ledger)) : [];
      return { stock: found.map((gpus) => ({ ...gpus, region: null, node: "this machine" })), failures: [] };
    },

    create: (allocation, operation) => grow(allocation, 0, operation),
    grow,
    shrink,

    async start(allocation) {
      for (const folder of foldersOf(allocation)) await startNode(folder);
      return list(allocation);
    },

    stop: (allocation) => headFirst(foldersOf(allocation), stopNode),

    delete: (allocation) => shrink(allocation, 0),

    async lastWords(allocation) {
      return readTextIfExists(nodeLayout(join(root, nodeId(allocation, 0))).lastWords) ?? null;
    },

    async discover(installation) {
      const owners = listNodes(root).flatMap((node) => ownerOf(node)?.allocation ?? []);
      const ours = owners.filter((allocation) => allocation.installation === installation);
      return { allocations: widestOfEach(ours), failures: [] };
    },

    async connect(_allocation, machine, operation) {
      const folder = join(root, machine.id);
      if (operation.container) {
        const { makeContainer } = await import("../../agent/container/make.ts");
        mkdirSync(buckets, { recursive: true, mode: 0o700 });
        const progress = (message: string) => operation.progress(message, 0, 0);
        const order = { ...operation.container, sharedFolder: buckets };
        await makeContainer(folder, order, { signal: operation.signal, progress });
      }
      return reachNode(folder, installedAgent());
    },

    agentPid: (machine) => agentPids.of(machine.id),
  };
}

/** Begun in order and run side by side: the head's agent is gone before it could see a worker end. */
async function headFirst(folders: string[], act: (folder: string) => Promise<void>): Promise<void> {
  await allToEnd(folders.map(act));
}
