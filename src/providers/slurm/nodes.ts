// Makes Aloft's nodes on those of a running allocation.
import { isIP } from "node:net";
import { posix } from "node:path";
import type { NodeSpec } from "../../agent/node-folder.ts";
import type { SlurmNodeSettings } from "../../agent/platforms/slurm.ts";
import { mapToEnd } from "../../base/async.ts";
import { quote } from "../../base/shell.ts";
import { failure } from "../../protocol/failure.ts";
import { type Channel, parseReport, type Report, runScript } from "../runtime/channel.ts";
import { containerImageOf } from "../runtime/containers.ts";
import type { RemoteAgent } from "../runtime/remote-agent.ts";
import { nodeId } from "../shared-host.ts";
import { ask } from "./commands.ts";
import { THIS_SHAPE } from "./errors.ts";
import { distinctNodes } from "./inventory.ts";
import type { SlurmJob } from "./jobs.ts";
import { nodeChannel } from "./node-channel.ts";
import { filesOf, type Notes } from "./notes.ts";
import { JOB_VARIABLES, LEAVE_FILE } from "./scripts.ts";
import type { Order } from "./submit.ts";

const LOOK_TIMEOUT_MS = 60_000;
/** An sshd starts to drop connections when ten are logging in. */
const PARALLEL_NODES = 8;
const LOOPBACK = "127.0.0.1";

const LOOK = `
mkdir -p "$local_folder/claimed"
echo "local $local_folder"
echo "home $login_home"
echo "gpus \${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}"
for address in $(hostname -I); do echo "address $address"; done
getent ahosts "$SLURMD_NODENAME" "$(uname -n)" | while read -r address _; do echo "named $address"; done`;

export async function makeNodes(order: Order, notes: Notes, job: SlurmJob, agent: RemoteAgent) {
  const { site, allocation, operation } = order;
  const { signal } = operation;
  const listed = await ask(site, `scontrol show hostnames ${quote(job.nodeList)} | tag node`, { signal });

  const make = async (name: string, index: number) => {
    const channel = nodeChannel(site, allocation, notes, name);
    const { stdout } = await runScript(channel, LOOK, { signal, timeoutMs: LOOK_TIMEOUT_MS });
    const facts = parseReport(stdout);
    const ip = addressOf(facts);
    const spec = specOf(order, notes, { name, index, ip, facts, devices: devicesOf(order, channel, facts) });
    await agent.run(channel, ["create", filesOf(allocation, notes).folder, JSON.stringify(spec)], operation);
    return { name, ip };
  };
  // The head goes first, so that the runtime is delivered once to the folder that all share.
  const [head = "", ...workers] = listed.all("node");
  const first = await make(head, 0);
  return [first, ...(await mapToEnd(workers, PARALLEL_NODES, (name, at) => make(name, at + 1)))];
}

/** The address that the node's name stands for is the one on the cluster's own network. */
function addressOf(facts: Report): string {
  const own = facts.all("address").filter((address) => isIP(address) !== 0);
  // An image may have no `hostname` to ask.
  const isOwn = (address: string) =>
    own.length > 0 ? own.includes(address) : !/^(127\.|::1$)/.test(address);
  return facts.all("named").find(isOwn) ?? own[0] ?? LOOPBACK;
}

/** By the numbers that hold inside the allocation, which start from 0 where Slurm hides the other GPUs. */
function devicesOf({ allocation }: Order, { label }: Channel, facts: Report): number[] {
  const count = allocation.offer.accelerator?.count ?? 0;
  const given = facts.one("gpus");
  // Slurm names no devices where it only counts them.
  if (count === 0 || given === "") return Array.from({ length: count }, (_, device) => device);
  const devices = given.split(",").map(Number);
  if (devices.length >= count && devices.every(Number.isInteger)) return devices;
  throw failure("unsupported", `Aloft cannot use the GPUs that it was given on ${label}.`, {
    detail: `CUDA_VISIBLE_DEVICES=${given}`,
    next: "Aloft needs whole GPUs, not MIG slices. Choose another partition or model.",
    scope: THIS_SHAPE,
  });
}

interface Seat {
  name: string;
  index: number;
  ip: string;
  facts: Report;
  devices: number[];
}

function specOf({ allocation, partitions }: Order, notes: Notes, seat: Seat): NodeSpec {
  const { name, index, ip, facts, devices } = seat;
  const { accelerator, cpus } = allocation.offer;
  const local = (file: string) => posix.join(facts.one("local"), file);
  const gpusOfHost = distinctNodes(partitions).find((node) => node.name === name)?.gpus ?? [];
  const isInContainer = containerImageOf(allocation) !== undefined;
  const settings: SlurmNodeSettings = {
    jobId: notes.job?.id ?? "",
    releasedFile: filesOf(allocation, notes).released,
    leaveFile: local(LEAVE_FILE),
  };
  return {
    id: nodeId(allocation, index),
    owner: allocation.id,
    cpus: cpus ?? 1,
    gpus: accelerator && { count: accelerator.count, candidates: devices },
    hostGpuCount: gpusOfHost.reduce((sum, { total }) => sum + total, 0),
    // Slurm has shared out the GPUs already, so this node has the ledger to itself.
    ledger: local("gpus"),
    socket: local("agent.sock"),
    listenAddress: allocation.nodes > 1 ? ip : LOOPBACK,
    ...(isInContainer && { isDedicated: true, sharesPorts: true }),
    inheritBashrc: !isInContainer,
    loginHome: facts.one("home"),
    inheritedVariables: JOB_VARIABLES,
    platform: { name: "slurm", settings },
  };
}
