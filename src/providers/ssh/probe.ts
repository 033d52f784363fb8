// Looking at a host with bash alone. Nothing is delivered to it, or written there.

import { isIP } from "node:net";
import * as z from "zod";
import { CONTAINER_RECORD_SUFFIX } from "../../agent/container/record.ts";
import type { HostedNode } from "../../agent/host/nodes.ts";
import { REMOVAL_SUFFIX } from "../../agent/host/remove-folder.ts";
import { LAST_WORDS_SUFFIX, manifestSchema, nodeLayout } from "../../agent/node-folder.ts";
import { MARK_VARIABLE } from "../../agent/processes.ts";
import { copyOf } from "../../agent/state-file.ts";
import { tryParseJson } from "../../base/json.ts";
import { quote, quoteAll } from "../../base/shell.ts";
import { failure } from "../../protocol/failure.ts";
import { NVIDIA_SMI_ARGS, parseNvidiaSmi } from "../host-gpus.ts";
import {
  type Channel,
  lastLine,
  ONE_MACHINE,
  parseReport,
  type Report,
  runScript,
} from "../runtime/channel.ts";
import { type Platform, parsePlatform, REPORT_PLATFORM } from "../runtime/platform.ts";
import type { Hardware } from "../shared-host.ts";

export const NODES_FOLDER = "~/.aloft-nodes";
/** Outside any home, so that all accounts and installations on the host share it. */
export const LEDGER = "/var/tmp/aloft-gpus";

const TIMEOUT_MS = 60_000;
const IN_NODE = nodeLayout(".");

/** A home folder that cannot be read must not pass for one that has no nodes. */
const PRELUDE = `
shopt -s nullglob
cd "$HOME" || exit
[[ ! -e ${NODES_FOLDER} ]] || ls ${NODES_FOLDER} >/dev/null || exit
report_node() {
  local home=${NODES_FOLDER}/$1 state=running manifest= copy=
  [[ ! -e $home/${IN_NODE.stopped} ]] || state=stopped
  read -r manifest 2>/dev/null <"$home/${IN_NODE.manifest}"
  read -r copy 2>/dev/null <"$home/${copyOf(IN_NODE.manifest)}"
  if [[ -d $home ]]; then echo "node $1 $state \${manifest:+$manifest\t$copy}"; fi
}`;

const PROBE = `${REPORT_PLATFORM}
echo "hostname $(uname -n)"
echo "boot $(cat /proc/sys/kernel/random/boot_id 2>/dev/null)"
echo "cpus $(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
if [[ -r /proc/meminfo ]]; then
  read -r _ kilobytes _ </proc/meminfo
  echo "memory $((kilobytes * 1024))"
else
  echo "memory $(/usr/sbin/sysctl -n hw.memsize)"
fi

limit=()
if type -P timeout >/dev/null; then limit=(timeout -s KILL 20); fi
"\${limit[@]}" nvidia-smi ${quoteAll(NVIDIA_SMI_ARGS)} 2>/dev/null | while read -r line; do echo "gpu $line"; done
for claim in ${LEDGER}/gpu-*; do
  # Another account's folder may be closed to us, which is not the same as gone.
  [[ $(LC_ALL=C ls -d -- "$(readlink "$claim")" 2>&1) == *"No such file"* ]] || echo "claimed \${claim##*-}"
done

PATH=$PATH:/usr/sbin:/sbin
read -r _ _ reached_at _ <<<"$SSH_CONNECTION"
[[ $(ip -4 route show default 2>/dev/null) =~ \\ src\\ ([0-9.]+) ]] && routed=\${BASH_REMATCH[1]} || routed=
for address in $reached_at $routed $(hostname -I 2>/dev/null || ipconfig getifaddr en0 2>/dev/null); do
  echo "address $address"
done

for home in ${NODES_FOLDER}/*; do
  [[ \${home##*/} == *.* ]] || report_node "\${home##*/}"
done`;

export interface HostFacts {
  hardware: Hardware;
  /** The GPUs in use. */
  claimed: number[];
  platform: Platform;
  /** The same for a machine that a pool lists under two names. */
  identity: string;
  /** The address at which other hosts can reach it, if it has one. */
  internalIp: string | null;
  /** This account's nodes on this host, without those of other hosts that share its home folder. */
  nodes: HostedNode[];
}

export async function probeHost(channel: Channel): Promise<HostFacts> {
  const report = await look(channel, PROBE);
  const hostname = report.one("hostname");
  return {
    hardware: {
      cpus: Number(report.one("cpus")) || 1,
      memoryGb: Math.ceil(Number(report.one("memory")) / 2 ** 30),
      gpus: parseNvidiaSmi(report.all("gpu").join("\n")),
    },
    claimed: report.all("claimed").map(Number),
    platform: parsePlatform(report),
    identity: `${hostname} ${report.one("boot")}`,
    internalIp: report.all("address").find(isReachableByOthers) ?? null,
    nodes: nodesIn(report).filter((node) => node.manifest?.hostname === hostname),
  };
}

function isReachableByOthers(address: string): boolean {
  return isIP(address) !== 0 && !/^(127\.|169\.254\.|::1$|::ffff:127\.|fe80:)/i.test(address);
}

export async function findNode(
  channel: Channel,
  id: string,
  signal: AbortSignal,
): Promise<HostedNode | undefined> {
  return nodesIn(await look(channel, `report_node ${quote(id)}`, signal))[0];
}

export async function readLastWords(
  channel: Channel,
  id: string,
  signal: AbortSignal,
): Promise<string | null> {
  const script = `
path=${NODES_FOLDER}/${quote(id + LAST_WORDS_SUFFIX)}
if [[ -e $path ]]; then printf 'words '; cat "$path" || exit; echo; fi`;
  return (await look(channel, script, signal)).one("words") || null;
}

/** Whether a folder, a container, a claim or a process of the node is on the host. */
export async function hasRemains(channel: Channel, id: string, signal: AbortSignal): Promise<boolean> {
  const script = `
id=${quote(id)}
for path in ${NODES_FOLDER}/"$id"{,${REMOVAL_SUFFIX},${LAST_WORDS_SUFFIX},${CONTAINER_RECORD_SUFFIX}}; do
  if [[ -e $path ]]; then echo remains folder; exit; fi
done
for claim in ${LEDGER}/gpu-*; do
  if [[ $(readlink "$claim") == */"$id" ]]; then echo remains claim; exit; fi
done
if [[ -d /proc/self ]]; then
  marked=$(grep -lsaF "${MARK_VARIABLE}=$id/" /proc/[0-9]*/environ)
elif [[ $(ps -axEww) == *"${MARK_VARIABLE}=$id/"* ]]; then
  marked=yes
fi
if [[ $marked ]]; then echo remains process; fi`;
  return (await look(channel, script, signal)).one("remains") !== "";
}

async function look(channel: Channel, script: string, signal?: AbortSignal): Promise<Report> {
  const { code, stdout, stderr } = await runScript(channel, `${PRELUDE}\n${script}`, {
    signal,
    timeoutMs: TIMEOUT_MS,
  });
  if (code === 0) return parseReport(stdout);
  throw failure("system", `The home folder on ${channel.label} could not be read.`, {
    detail: lastLine(stderr),
    next: `Check that it is mounted there, and that ${NODES_FOLDER} belongs to the account.`,
    scope: ONE_MACHINE,
  });
}

function nodesIn(report: Report): HostedNode[] {
  return report.all("node").flatMap((line) => {
    const [, id, state, json = ""] = /^(\S+) (running|stopped) ?(.*)$/s.exec(line) ?? [];
    if (!id) return [];
    const readings = json.split("\t").map((text) => manifestSchema.safeParse(tryParseJson(text)).data);
    const manifest = readings.find(Boolean) ?? null;
    return { id, manifest, state: manifest?.starts ? z.enum(["running", "stopped"]).parse(state) : "broken" };
  });
}
