/** The checksum of a file in a list such as `sha256sum` prints. */
export function listedChecksum(list: string, fileName: string): string | undefined {
  const entries = list.split("\n").map((line) => line.trim().split(/\s+/));
  return entries.find(([, name]) => name === fileName)?.[0];
}
