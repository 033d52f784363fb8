// The life of nodes on a machine that they share with others: this one, or an SSH host.
// Each function is safe to repeat after a crash at any point.
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { ifExists } from "../../base/errors.ts";
import { readTextIfExists } from "../../base/files.ts";
import { livePid } from "../../base/process-identity.ts";
import { quote } from "../../base/shell.ts";
import { failure } from "../../protocol/failure.ts";
import { BUCKET_ROLE } from "../buckets/mount-record.ts";
import { flushBeforeTeardown, unmountBuckets } from "../buckets/teardown.ts";
import { removeContainerOf, stopContainerOf } from "../container/lifecycle.ts";
import {
  type NodeManifest,
  type NodeSpec,
  newManifest,
  nodeLayout,
  peekAtManifest,
  readManifest,
  writeManifest,
} from "../node-folder.ts";
import { endProcesses, isOwned, listProcesses, withRelatives } from "../processes.ts";
import { nodeStamp } from "../stamp.ts";
import { claimDevices, releaseDevices } from "./ledger.ts";
import { removeNodeFolder } from "./remove-folder.ts";

const SHUTDOWN_GRACE_MS = 5000;

export interface HostedNode {
  id: string;
  /** `broken`: the folder is there, but the node was never finished or has lost its own state. */
  state: "running" | "stopped" | "broken";
  manifest: NodeManifest | null;
}

export async function createNode(root: string, spec: NodeSpec): Promise<void> {
  const layout = nodeLayout(join(root, spec.id));
  if (readManifest(layout.home)?.starts) return;
  mkdirSync(layout.state, { recursive: true, mode: 0o700 });
  // The manifest comes first, so that whatever follows can be traced to its owner.
  writeManifest(layout.home, newManifest(spec, { devices: [], starts: 0 }));
  mkdirSync(layout.workdir, { recursive: true });
  const bashrc = spec.inheritBashrc ? inheritingBashrc(layout.home, spec.loginHome ?? homedir()) : "";
  writeFileSync(join(layout.home, ".bashrc"), bashrc);
  writeFileSync(
    join(layout.home, ".profile"),
    'if [ -n "$BASH" ] && [ -f ~/.bashrc ]; then . ~/.bashrc; fi\n',
  );
  await startNode(layout.home);
}

function inheritingBashrc(home: string, loginHome: string): string {
  return [
    "# The login account's own settings, read with its own HOME.",
    `HOME=${quote(loginHome)}`,
    'if [ -f "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi',
    `HOME=${quote(home)}`,
    "",
  ].join("\n");
}

/** Claims the node's GPUs and lets it run. Its agent starts when it is first connected to. */
export async function startNode(home: string): Promise<void> {
  const manifest = readManifest(home);
  if (!manifest) throw nodeIsGone(home);
  const { stopped } = nodeLayout(home);
  if (manifest.starts > 0 && !existsSync(stopped)) return;
  const { gpus, ledger } = manifest;
  const devices = gpus ? await claimDevices(ledger, home, gpus.count, gpus.candidates) : [];
  writeManifest(home, { ...manifest, devices, starts: manifest.starts + 1 });
  rmSync(stopped, { force: true });
}

/** Ends everything that the node started and frees its GPUs. The folder stays. */
export async function stopNode(home: string): Promise<void> {
  const manifest = peekAtManifest(home);
  // Written first, so that nobody starts the agent again.
  ifExists(() => writeFileSync(nodeLayout(home).stopped, ""));
  await endNodeProcesses(home);
  if (manifest) await releaseDevices(manifest.ledger, home);
}

/** What a node does to itself. Its last words stay, for the server to read. */
export async function dissolveNode(home: string): Promise<void> {
  await stopNode(home);
  await removeContainerOf(home);
  await removeNodeFolder(home);
}

export async function removeNode(home: string): Promise<void> {
  await dissolveNode(home);
  rmSync(nodeLayout(home).lastWords, { force: true });
}

/** Needs nothing from the node's folder, which may be gone. */
export async function endNodeProcesses(home: string, graceMs = SHUTDOWN_GRACE_MS): Promise<void> {
  const prefix = `${idOf(home)}/`;
  const isAgent = (mark?: string) => mark === `${prefix}agent`;
  // The agent goes first, or it would take the deaths of its jobs for their own failures.
  await endProcesses(() => listProcesses().filter((found) => isAgent(found.mark())), 0);
  await stopContainerOf(home);

  // rclone goes last, so that what the others write as they end is uploaded.
  await endNodeWork(home, graceMs);
  await flushBeforeTeardown(home);
  const left = await endMarked(home, graceMs, () => false);
  await unmountBuckets(idOf(home));
  if (left.length === 0) return;
  throw failure("system", `Processes of node ${basename(home)} would not end: ${left.join(", ")}.`, {
    next: "They may run as another user, or be stuck on a device. End them on the host, and the teardown will finish.",
  });
}

/** Ends jobs, logins and daemons, which closes their files. The agent and the mounts stay. */
export async function endNodeWork(home: string, graceMs = SHUTDOWN_GRACE_MS): Promise<void> {
  if (!existsSync(nodeLayout(home).buckets)) return;
  const spared = ["agent", `${BUCKET_ROLE}/`].map((role) => `${idOf(home)}/${role}`);
  await endMarked(home, graceMs, (mark) => spared.some((start) => mark.startsWith(start)));
}

function endMarked(home: string, graceMs: number, isSpared: (mark: string) => boolean): Promise<number[]> {
  const prefix = `${idOf(home)}/`;
  const survivors = (readTextIfExists(nodeLayout(home).survivors) ?? "").split("\n").map(livePid);
  const stamp = nodeStamp(idOf(home));
  return endProcesses((known) => {
    const seeds = new Set([...known, ...survivors]);
    return withRelatives(
      listProcesses(),
      (found) => seeds.has(found.pid) || isOwned(found, (mark) => mark.startsWith(prefix), stamp),
    ).filter((found) => !isSpared(found.mark() ?? ""));
  }, graceMs);
}

export function inspectNode(home: string): HostedNode | undefined {
  const id = basename(home);
  const manifest = peekAtManifest(home) ?? null;
  const isStopped = existsSync(nodeLayout(home).stopped);
  // Looked at last, so that a node which removes itself meanwhile is not taken for a broken one.
  if (!existsSync(home)) return undefined;
  if (!manifest?.starts) return { id, state: "broken", manifest };
  return { id, state: isStopped ? "stopped" : "running", manifest };
}

export function listNodes(root: string): HostedNode[] {
  const names = ifExists(() => readdirSync(root)) ?? [];
  // No id has a dot, and what lies beside the nodes does.
  return names.flatMap((name) => (name.includes(".") ? [] : (inspectNode(join(root, name)) ?? [])));
}

/** On a machine of its own or in a container, a node's folder is not named after it. */
function idOf(home: string): string {
  return peekAtManifest(home)?.id ?? basename(home);
}

export function nodeIsGone(home: string) {
  const what = existsSync(home) ? "has lost its own files" : "is gone";
  return failure("not_found", `Node ${basename(home)} ${what}.`, {
    code: "node_gone",
    detail: `${nodeLayout(home).manifest} does not exist`,
    next: "Run `aloft status --refresh`.",
  });
}
