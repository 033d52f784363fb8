// A node is a folder: the HOME of its jobs, with the agent's own state in one hidden folder inside.
import { hostname } from "node:os";
import { join } from "node:path";
import * as z from "zod";
import { failure } from "../protocol/failure.ts";
import { readState, writeState } from "./state-file.ts";

/**
 * Of all that is in the node's state. A new optional field needs no new number. Any other change does, and the
 * agent that makes it migrates the folder as it starts. The manifest keeps its fields, since it is how nodes are found.
 */
export const NODE_FORMAT = 1;

export const LAST_WORDS_SUFFIX = ".last-words";

export function nodeLayout(home: string) {
  const state = join(home, ".aloft-node");
  return {
    home,
    workdir: join(home, "sky_workdir"),
    logs: join(home, "sky_logs"),
    hookLogs: join(home, ".sky", "hooks"),
    /** Beside the folder, so that it outlives the node. */
    lastWords: home + LAST_WORDS_SUFFIX,
    state,
    notice: join(state, "preempt"),
    manifest: join(state, "node.json"),
    stopped: join(state, "stopped"),
    boot: join(state, "boot"),
    wake: join(state, "wake"),
    socket: join(state, "agent.sock"),
    lock: join(state, "lock"),
    agentRecord: join(state, "agent.json"),
    agentLog: join(state, "agent.log"),
    settings: join(state, "settings.json"),
    jobs: join(state, "jobs"),
    steps: join(state, "steps"),
    survivors: join(state, "survivors"),
    buckets: join(state, "buckets"),
    mountView: join(state, "view"),
  };
}
export type NodeLayout = ReturnType<typeof nodeLayout>;

export const nodeSpecSchema = z.object({
  /** Also the name of the node's folder. */
  id: z.string().regex(/^[a-z0-9][a-z0-9-]*$/),
  /** Kept for the provider, which finds its nodes by it. */
  owner: z.json(),
  cpus: z.number().positive(),
  /** How many of the host's devices to claim, and which are of the right model. */
  gpus: z.object({ count: z.int().positive(), candidates: z.array(z.int()) }).nullable(),
  hostGpuCount: z.int(),
  /** The folder in which the host's GPUs are claimed. */
  ledger: z.string(),
  /** Where the agent listens for its head. */
  listenAddress: z.string(),
  /** Whether jobs read the login account's own .bashrc too, as on a host with conda or CUDA set up there. */
  inheritBashrc: z.boolean(),
  /** Where that .bashrc is, if the node is made under another HOME. */
  loginHome: z.string().optional(),
  /** Variables of the agent's starter that jobs get, besides the usual few. */
  inheritedVariables: z.array(z.string()).optional(),
  /** The agent's socket, where the node's folder is on a file system that may not hold one. */
  socket: z.string().optional(),
  /** The machine is this node's alone: jobs get all of its environment, and absolute paths are its own. */
  isDedicated: z.boolean().optional(),
  /** A dedicated node whose network is nevertheless a shared host's. */
  sharesPorts: z.boolean().optional(),
  /** Its jobs run in a container. See container/record.ts. */
  hasContainer: z.boolean().optional(),
  /** The image is Aloft's own choice, so `python`, `pip`, `uv` and `conda` are installed as they are used. */
  providesPython: z.boolean().optional(),
  /** See platforms/registry.ts. Default: the node is a folder on a shared host. */
  platform: z.object({ name: z.string(), settings: z.json() }).optional(),
});
export type NodeSpec = z.infer<typeof nodeSpecSchema>;

export const manifestSchema = nodeSpecSchema.extend({
  /** See `NODE_FORMAT`. */
  format: z.int().positive(),
  /** Tells hosts apart when they share a home folder. */
  hostname: z.string(),
  /** The claimed GPUs, by the host's numbering. */
  devices: z.array(z.int()),
  /** How many times the node has been started. 0 while it is still being made. */
  starts: z.int(),
});
export type NodeManifest = z.infer<typeof manifestSchema>;

export function newManifest(spec: NodeSpec, state: Pick<NodeManifest, "devices" | "starts">): NodeManifest {
  return { ...spec, ...state, format: NODE_FORMAT, hostname: hostname() };
}

export function readManifest(home: string): NodeManifest | undefined {
  const manifest = readState(nodeLayout(home).manifest, manifestSchema);
  if (!manifest || manifest.format <= NODE_FORMAT) return manifest;
  throw failure("unsupported", `Node ${manifest.id} belongs to a newer version of Aloft.`, {
    detail: `Its files have format ${manifest.format}, and this version knows up to ${NODE_FORMAT}.`,
    next: "Upgrade Aloft. This version can still stop or remove the cluster.",
  });
}

/** Enough to list, stop or remove a node of any version. Undefined if it is damaged too. */
export function peekAtManifest(home: string): NodeManifest | undefined {
  try {
    return readState(nodeLayout(home).manifest, manifestSchema);
  } catch {
    return undefined;
  }
}

export function writeManifest(home: string, manifest: NodeManifest): void {
  writeState(nodeLayout(home).manifest, manifest);
}

export function agentSocket({ home, socket }: NodeLayout): string {
  return readManifest(home)?.socket ?? socket;
}
