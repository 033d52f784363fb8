import { type StatsFs, statfsSync } from "node:fs";

const LEAST_FREE_BYTES = 2 ** 20;
/** ext4 counts up to this many blocks as free that it gives to nobody, not even to root. */
const WITHHELD_BLOCKS = 4096;

/** Whether this process has less than 1 MB left to write at `path`. */
export function isOutOfRoom(path: string): boolean {
  const disk = statfsSync(path);
  // Some file systems give no figures.
  return disk.blocks > 0 && usableBytes(disk, process.getuid?.() === 0) < LEAST_FREE_BYTES;
}

export function usableBytes({ bsize, bfree, bavail }: StatsFs, isRoot: boolean): number {
  return (isRoot ? Math.max(bavail, bfree - WITHHELD_BLOCKS) : bavail) * bsize;
}
