// `COPY`, and a URL as a source: an object or a prefix is fetched once. Nothing is deleted.
import { existsSync, statSync } from "node:fs";
import { cp, rm } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { isWithin } from "../../base/paths.ts";
import type { Attachment } from "../../protocol/agent.ts";
import { failure } from "../../protocol/failure.ts";
import { isWritable } from "../real-paths.ts";
import type { ThisNode } from "../this-node.ts";
import { asWriterOfAll, makeFolder } from "./places.ts";
import type { Remote } from "./remote.ts";

const COPY_FLAGS = ["--transfers=16", "--checkers=16"];

export interface CopyOrder {
  node: ThisNode;
  attachment: Attachment;
  path: string;
  /** Buckets are mounted at these, so they are left out. */
  mountPoints: string[];
  signal: AbortSignal;
}

export async function copyFromFolder(order: CopyOrder, source: string): Promise<void> {
  if (!existsSync(source)) throw nothingAt(order.attachment);
  const target = await prepareTarget(order, statSync(source).isDirectory());
  const filter = (_from: string, to: string) => !order.mountPoints.includes(to);
  await cp(source, target, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true, filter });
}

export async function copyFromStore(order: CopyOrder, remote: Remote, rclone: string, scratch: string) {
  const { attachment, signal } = order;
  const { isEmpty } = await remote.probe(rclone);
  if (isEmpty && attachment.subPath) throw nothingAt(attachment);
  const look = await remote.run(rclone, ["lsjson", "--stat", remote.path], signal);
  if (look.problem) throw remote.unreadable(look);
  const isFolder = /"IsDir":\s*true/.test(look.stdout);

  const target = await prepareTarget(order, isFolder);
  const staged = isWritable(target) ? undefined : join(scratch, "staged");
  const excluded = order.mountPoints
    .filter((point) => isWithin(point, target))
    .map((point) => `--exclude=/${relative(target, point).replace(/[\\*?[\]{}]/g, "\\$&")}/**`);
  const args = ["copyto", ...COPY_FLAGS, ...excluded, remote.path, staged ?? target];
  const { problem } = await remote.run(rclone, args, signal);
  if (problem) {
    throw failure("system", `${attachment.access.url} could not be copied to ${attachment.destination}.`, {
      detail: problem,
      next: "Launch again. Files that have arrived are not fetched twice.",
    });
  }
  if (!staged || !existsSync(staged)) return;
  await asWriterOfAll(target, ["cp", "-RT", "--", staged, target]);
  await rm(staged, { recursive: true });
}

/** One object becomes the destination itself, unless that is a folder or is written as one. */
async function prepareTarget({ node, attachment, path }: CopyOrder, isFolder: boolean): Promise<string> {
  const wantsFolder =
    attachment.destination.endsWith("/") || (existsSync(path) && statSync(path).isDirectory());
  const target = !isFolder && wantsFolder ? join(path, basename(attachment.subPath)) : path;
  if (isFolder && existsSync(path) && !statSync(path).isDirectory()) {
    throw failure("conflict", `${attachment.destination} is a file on the node, where a folder is needed.`, {
      next: "Move it away, or choose another destination.",
    });
  }
  await makeFolder(node, isFolder ? target : dirname(target));
  return target;
}

function nothingAt({ access, subPath }: Attachment) {
  const where = subPath
    ? `There is nothing at ${subPath} in ${access.url}.`
    : `${access.url} does not exist.`;
  return failure("not_found", where, { next: "Check the source in the task." });
}
