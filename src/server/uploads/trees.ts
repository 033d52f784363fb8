// Measures and removes uploaded trees, which share files by hard links. No symbolic link is followed.
import { chmodSync, lstatSync, readdirSync, rmdirSync, type Stats, unlinkSync } from "node:fs";
import { onDisk, toBytePath } from "../../sync/byte-path.ts";
import { Pace } from "../../sync/pace.ts";
import { contentBytes, NAME_BYTES } from "../../sync/receive-upload.ts";

const bytesOf = (stats: Stats) => contentBytes(stats.isFile() ? stats.size : 0);

/** What the trees count for together, as their receiver charged it. */
export async function measureTrees(trees: string[]): Promise<number> {
  const pace = new Pace();
  let total = 0;
  const visit = async (path: string): Promise<void> => {
    if (pace.isDue) await pace.rest();
    const stats = lstatSync(onDisk(path));
    total += NAME_BYTES + bytesOf(stats) / (stats.isFile() ? stats.nlink : 1);
    if (!stats.isDirectory()) return;
    for (const name of readdirSync(onDisk(path), "latin1")) await visit(`${path}/${name}`);
  };
  for (const tree of trees) await visit(toBytePath(tree));
  return total;
}

/** Only folders are unlocked, since a file's mode is shared with other trees. */
export async function removeUploadedTree(tree: string, onFreed: (bytes: number) => void): Promise<void> {
  const pace = new Pace();
  const visit = async (path: string): Promise<void> => {
    if (pace.isDue) await pace.rest();
    const stats = lstatSync(onDisk(path));
    if (stats.isDirectory()) {
      if ((stats.mode & 0o700) !== 0o700) chmodSync(onDisk(path), 0o700);
      for (const name of readdirSync(onDisk(path), "latin1")) await visit(`${path}/${name}`);
      rmdirSync(onDisk(path));
    } else {
      unlinkSync(onDisk(path));
    }
    onFreed(NAME_BYTES + (stats.isFile() && stats.nlink > 1 ? 0 : bytesOf(stats)));
  };
  await visit(toBytePath(tree));
}
