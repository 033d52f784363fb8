/** By the last resource provider in a path. The first that matches wins. */
const VERSIONS: [prefix: string, version: string][] = [
  ["microsoft.compute/disks", "2025-01-02"],
  ["microsoft.compute/skus", "2021-07-01"],
  ["microsoft.compute/", "2026-03-01"],
  ["microsoft.storage/", "2023-05-01"],
  ["microsoft.network/", "2026-01-01"],
  ["microsoft.authorization/", "2022-04-01"],
  ["microsoft.managedidentity/", "2023-01-31"],
];
/** Resource groups, tags and registrations. */
const RESOURCES_VERSION = "2025-04-01";

export function apiVersionOf(path: string): string {
  const type = path.toLowerCase().split("/providers/").at(-1) ?? "";
  return VERSIONS.find(([prefix]) => type.startsWith(prefix))?.[1] ?? RESOURCES_VERSION;
}
