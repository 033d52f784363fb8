// The official Node.js builds, as the server fetches them for nodes that cannot.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { createWriteStream, existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { listedChecksum } from "../../base/checksums.ts";
import { rootMessage } from "../../base/errors.ts";
import { fetchOutside, withoutPassword } from "../../base/outbound.ts";
import { AloftError, failure } from "../../protocol/failure.ts";
import type { Operation } from "../provider.ts";
import { ONE_MACHINE } from "./channel.ts";

const DEFAULT_MIRROR = "https://nodejs.org/dist";
const DOWNLOAD_TIMEOUT_MS = 15 * 60_000;
const CHECK_MIRROR =
  "Set `runtime.node_mirror` in the config to a copy of nodejs.org/dist that can be reached.";

/** The server's own version, unless that is a pre-release, or so new that it needs more libraries than 24 does. */
export const NODE_VERSION = /^v2[0-4]\.\d+\.\d+$/.test(process.version) ? process.version : "v24.11.0";

export interface Release {
  /** The archive's name without `.tar.gz`, and the folder in it. */
  name: string;
  /** The URLs may hold a password. */
  archiveUrl: string;
  checksumsUrl: string;
}

export function officialRelease(build: string, mirror = DEFAULT_MIRROR): Release {
  const folder = `${mirror.replace(/\/+$/, "")}/${NODE_VERSION}`;
  const name = `node-${NODE_VERSION}-${build}`;
  return { name, archiveUrl: `${folder}/${name}.tar.gz`, checksumsUrl: `${folder}/SHASUMS256.txt` };
}

/** The path of the release's `node` program in `cache`, which is downloaded and verified if it is not there. */
export async function fetchOfficialNode(
  release: Release,
  cache: string,
  operation: Operation,
): Promise<string> {
  const program = join(cache, release.name);
  if (existsSync(program)) return program;
  await mkdir(cache, { recursive: true, mode: 0o700 });
  const scratch = await mkdtemp(join(cache, "download-"));
  try {
    const archive = join(scratch, "node.tar.gz");
    await download(release, archive, operation);
    const member = `${release.name}/bin/node`;
    await promisify(execFile)("tar", ["-xzf", archive, "-C", scratch, member]);
    await rename(join(scratch, member), program);
    return program;
  } catch (error) {
    operation.signal.throwIfAborted();
    if (error instanceof AloftError) throw error;
    throw cannotDownload(release.archiveUrl, rootMessage(error));
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function download(release: Release, file: string, operation: Operation): Promise<void> {
  const checksums = await (await get(release.checksumsUrl, operation.signal)).text();
  const expected = listedChecksum(checksums, `${release.name}.tar.gz`);
  if (!expected) throw cannotDownload(release.archiveUrl, "SHASUMS256.txt does not list it");

  const response = await get(release.archiveUrl, operation.signal);
  const totalBytes = Number(response.headers.get("content-length"));
  const hash = createHash("sha256");
  async function* measured() {
    let bytes = 0;
    for await (const chunk of response.body ?? []) {
      hash.update(chunk);
      bytes += chunk.length;
      operation.progress(`Downloading ${release.name}`, bytes, Math.max(bytes, totalBytes));
      yield chunk;
    }
  }
  await pipeline(measured, createWriteStream(file));
  if (hash.digest("hex") === expected) return;
  const shown = withoutPassword(release.archiveUrl);
  throw failure("system", `The download of ${shown} does not match its SHA-256 checksum, and was not used.`, {
    next: "Try again. If it happens again, check the mirror that `runtime.node_mirror` names.",
    scope: ONE_MACHINE,
  });
}

async function get(url: string, signal: AbortSignal): Promise<Response> {
  const response = await fetchOutside(url, {
    signal: AbortSignal.any([signal, AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS)]),
  });
  if (response.ok) return response;
  await response.body?.cancel();
  throw cannotDownload(url, `HTTP status ${response.status}`);
}

function cannotDownload(url: string, detail: string) {
  return failure("system", `The node needs Node.js, and ${withoutPassword(url)} could not be downloaded.`, {
    detail,
    next: CHECK_MIRROR,
    scope: ONE_MACHINE,
  });
}
