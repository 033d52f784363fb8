// rclone's own builds, as a node fetches them, or the server for a node that cannot.
import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { createInflateRaw } from "node:zlib";
import { listedChecksum } from "../../base/checksums.ts";
import { withoutPassword } from "../../base/outbound.ts";
import { failure } from "../../protocol/failure.ts";

export const RCLONE_VERSION = "v1.73.3";
const DEFAULT_MIRROR = "https://downloads.rclone.org";
const NEXT_STEP =
  "Install rclone 1.68 or later on the node, or set `runtime.rclone_mirror` in the config to a copy of downloads.rclone.org.";

/** Gives what went wrong, if anything did. */
export type Download = (url: string, file: string) => Promise<string | undefined>;

/** Puts the program at `program`, whole or not at all. `build` is such as `linux-amd64`. */
export async function fetchRclone(
  { build, program, mirror }: { build: string; program: string; mirror: string | null },
  download: Download,
): Promise<void> {
  const folderUrl = `${(mirror ?? DEFAULT_MIRROR).replace(/\/+$/, "")}/${RCLONE_VERSION}`;
  const name = `rclone-${RCLONE_VERSION}-${build}`;
  const unusable = (detail: string) =>
    failure(
      "system",
      `Buckets need rclone, and ${withoutPassword(folderUrl)}/${name}.zip could not be had.`,
      {
        code: "no_rclone",
        detail,
        next: NEXT_STEP,
      },
    );
  await mkdir(dirname(program), { recursive: true, mode: 0o700 });
  const scratch = await mkdtemp(`${program}.partial-`);
  const get = async (file: string) => {
    const problem = await download(`${folderUrl}/${file}`, join(scratch, file));
    if (problem !== undefined) throw unusable(problem);
    return readFile(join(scratch, file));
  };
  try {
    const expected = listedChecksum((await get("SHA256SUMS")).toString(), `${name}.zip`);
    if (!expected) throw unusable("SHA256SUMS does not list it");
    const archive = await get(`${name}.zip`);
    if (createHash("sha256").update(archive).digest("hex") !== expected) {
      throw unusable("the download does not match its SHA-256 checksum, and was not used");
    }
    const deflated = deflatedMember(archive, `${name}/rclone`);
    if (!deflated) throw unusable("the archive does not hold the program");
    const unpacked = createWriteStream(join(scratch, "rclone"), { mode: 0o755, flush: true });
    await pipeline([deflated], createInflateRaw(), unpacked);
    await rename(join(scratch, "rclone"), program);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/** A node need not have `unzip`. The offsets are those of a zip file's end record, index and local headers. */
function deflatedMember(zip: Buffer, name: string): Buffer | undefined {
  const end = zip.lastIndexOf("PK\x05\x06", undefined, "latin1");
  if (end < 0) return undefined;
  for (let entry = zip.readUInt32LE(end + 16); entry < end; ) {
    const nameEnd = entry + 46 + zip.readUInt16LE(entry + 28);
    if (zip.toString("utf8", entry + 46, nameEnd) === name) {
      const header = zip.readUInt32LE(entry + 42);
      const start = header + 30 + zip.readUInt16LE(header + 26) + zip.readUInt16LE(header + 28);
      return zip.subarray(start, start + zip.readUInt32LE(entry + 20));
    }
    entry = nameEnd + zip.readUInt16LE(entry + 30) + zip.readUInt16LE(entry + 32);
  }
  return undefined;
}
