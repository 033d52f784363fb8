// The VPC and subnet of a launch. Aloft's own VPC is shared by the project's clusters, costs nothing, and stays.
import * as z from "zod";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD, WHOLE_REGION } from "../../protocol/scopes.ts";
import type { Api } from "./api/client.ts";
import { tolerate } from "./api/errors.ts";
import { awaitChangesTo, changeCompute, lastPart } from "./api/operations.ts";

/** The `default` network lets every machine in it reach every other, so Aloft does not use it unasked. */
const OWN_NETWORK = "aloft";

const networkSchema = z.object({ name: z.string() });
const subnetSchema = z.object({
  name: z.string(),
  network: z.string(),
  purpose: z.string().default("PRIVATE"),
  privateIpGoogleAccess: z.boolean().default(false),
});
type Subnet = z.infer<typeof subnetSchema>;

export interface Network {
  path: string;
  subnetPath: string;
  /** It belongs to another project, whose administrators keep its firewall. */
  isShared: boolean;
}

export function namedVpc({ gcp }: Config, ownProject: string): { project: string; name: string | undefined } {
  const [name, project = ownProject] = gcp?.vpc_name?.split("/").reverse() ?? [];
  return { project, name };
}

export async function ensureNetwork(api: Api, config: Config, region: string): Promise<Network> {
  const { project, name } = namedVpc(config, api.project);
  const wanted = [config.gcp?.subnet_names ?? []].flat();
  const listSubnets = async () => {
    const all = await api.items(api.compute(`regions/${region}/subnetworks`, project), subnetSchema);
    return all.filter(({ purpose }) => purpose === "PRIVATE" || purpose === "PRIVATE_RFC_1918");
  };
  const describe = (subnet: Subnet): Network => ({
    path: `projects/${project}/global/networks/${lastPart(subnet.network)}`,
    subnetPath: `projects/${project}/regions/${region}/subnetworks/${subnet.name}`,
    isShared: project !== api.project,
  });
  if (!name && wanted.length === 0) {
    const subnet = await ownSubnet(api, region, listSubnets);
    if (config.gcp?.use_internal_ips) await ensurePrivateAccess(api, region, subnet);
    return describe(subnet);
  }

  const subnets = (await listSubnets()).filter(({ network }) => !name || lastPart(network) === name);
  const [chosen] =
    wanted.length > 0 ? wanted.flatMap((one) => subnets.filter((net) => net.name === one)) : subnets;
  if (chosen) return describe(chosen);
  if (name && !(await api.find(api.compute(`global/networks/${name}`, project), networkSchema))) {
    throw failure("invalid_request", `GCP project ${project} has no VPC named ${name}.`, {
      next: "Check `gcp.vpc_name`.",
      scope: WHOLE_CLOUD,
    });
  }
  throw noSubnet(wanted.length > 0 ? "`gcp.subnet_names`" : `The VPC ${name}`, region);
}

async function ownSubnet(api: Api, region: string, listSubnets: () => Promise<Subnet[]>): Promise<Subnet> {
  const look = async () => (await listSubnets()).find(({ network }) => lastPart(network) === OWN_NETWORK);
  const existing = await look();
  if (existing) return existing;

  const body = { name: OWN_NETWORK, description: "Shared by Aloft's clusters.", autoCreateSubnetworks: true };
  await changeCompute(api, api.compute("global/networks"), { method: "POST", body }).catch(
    tolerate("exists"),
  );
  // Another launch may be making it, and its subnets come last.
  await awaitChangesTo(api, "global", `networks/${OWN_NETWORK}`);
  const made = await look();
  if (!made) throw noSubnet(`The VPC ${OWN_NETWORK}`, region);
  return made;
}

/** Without it, a node with no public address cannot reach the APIs through which it ends its own bill. */
async function ensurePrivateAccess(api: Api, region: string, subnet: Subnet): Promise<void> {
  if (subnet.privateIpGoogleAccess) return;
  const url = api.compute(`regions/${region}/subnetworks/${subnet.name}/setPrivateIpGoogleAccess`);
  await changeCompute(api, url, { method: "POST", body: { privateIpGoogleAccess: true } });
}

function noSubnet(subject: string, region: string) {
  return failure("invalid_request", `${subject} has no subnet in ${region}.`, {
    next: "Add one, or choose another region.",
    scope: WHOLE_REGION,
  });
}
