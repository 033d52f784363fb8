// Finds an installation's clusters by their tags.
import { allToEnd } from "../../base/async.ts";
import { type Allocation, widestOfEach } from "../provider.ts";
import { allocationFromLabels, LABELS, resourceName } from "../vm/labels.ts";
import type { Arm } from "./arm.ts";
import { ifPermitted } from "./errors.ts";
import { type Notes, nameIn } from "./layout.ts";
import { type Resource, resourceSchema, SHAPE_TAGS } from "./resources.ts";

/** Whatever is left of a cluster includes one of these. A listing by tag would leave the tags out. */
const LISTINGS = [
  "providers/Microsoft.Compute/virtualMachines",
  "providers/Microsoft.Network/networkSecurityGroups",
  "resourcegroups",
];

const groupOf = ({ id }: Resource) => id.split("/")[4]?.toLowerCase() ?? "";

/** A user's copy of a machine keeps its tags, but not its name. */
function isOriginal(id: string, allocation: Allocation): boolean {
  const nodeNames = Array.from({ length: allocation.nodes }, (_, index) => resourceName(allocation, index));
  return [resourceName(allocation), ...nodeNames].includes(nameIn(id).toLowerCase());
}

export async function discover(arm: Arm, installation: string): Promise<Allocation[]> {
  const list = (path: string) => arm.list(`${arm.root}/${path}`, resourceSchema);
  // After a growth that failed, only these tell how many nodes there were. Some users may not have any.
  const addresses = ifPermitted(list("providers/Microsoft.Network/publicIPAddresses")).then(
    (all) => all ?? [],
  );
  const listings = await allToEnd([addresses, ...LISTINGS.map(list)]);
  const groups = listings.at(-1) ?? [];
  const leaving = new Set(
    groups.filter(({ properties }) => properties?.provisioningState === "Deleting").map(groupOf),
  );
  const found: Allocation[] = [];
  for (const resource of listings.flat()) {
    const { id, tags, location } = resource;
    if (tags[LABELS.installation] !== installation || leaving.has(groupOf(resource))) continue;
    const allocation = allocationFromLabels(tags, {
      cloud: "azure",
      region: location,
      zone: null,
      instanceType: tags[SHAPE_TAGS.size] ?? "unknown",
      spot: tags[SHAPE_TAGS.market] === "spot",
    });
    const notes: Notes = {
      group: groupOf(resource),
      identity: null,
      securityGroup: null,
      reservation: null,
      containerRoles: [],
    };
    if (allocation && isOriginal(id, allocation)) found.push({ ...allocation, notes });
  }
  return widestOfEach(found);
}
