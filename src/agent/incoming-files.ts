import { join } from "node:path";
import type { Duplex } from "node:stream";
import { isWithin } from "../base/paths.ts";
import { failure } from "../protocol/failure.ts";
import { receiveTree } from "../sync/receive.ts";
import { checkMountView, resolveDestination } from "./mount-view.ts";
import { receiveAtRealPath } from "./real-paths.ts";
import type { ThisNode } from "./this-node.ts";

/** Receives a sync to `~/…` or to an absolute path. On a shared host, it writes only inside the node's folder. */
export async function receiveFiles(
  node: ThisNode,
  destination: string,
  stream: Duplex,
  mountPoints: string[] = [],
): Promise<void> {
  const isAbsolute = destination.startsWith("/");
  if (isAbsolute && node.manifest.isDedicated) return receiveAtRealPath(destination, stream, mountPoints);
  const path = isAbsolute ? await inMountView(node, destination) : inHome(node, destination);
  await receiveTree(stream, path, isAbsolute ? node.layout.state : node.layout.home, mountPoints);
}

export function inHome({ layout }: ThisNode, destination: string): string {
  const path = join(layout.home, destination.slice(1));
  if (/^~(\/|$)/.test(destination) && isWithin(path, layout.home) && !isWithin(path, layout.state))
    return path;
  throw failure(
    "invalid_request",
    `The destination ${destination} is outside what a task may use of the node's home.`,
    {
      next: "Use a path under `~/`, or an absolute one.",
    },
  );
}

export async function inMountView({ layout, settings }: ThisNode, destination: string): Promise<string> {
  const resolved = resolveDestination(destination, { home: layout.home });
  if (!settings.current.mounts.includes(resolved)) {
    await checkMountView(layout.mountView, resolved);
    settings.update({ mounts: [...new Set([...settings.current.mounts, resolved])] });
  }
  return join(layout.mountView, resolved);
}
