import { join } from "node:path";
import { replaceIfChanged } from "../../../base/files.ts";
import { makeFolderIn } from "../../../base/folders.ts";
import { nodeLabel, type Peers, type RankAccess } from "../../../protocol/agent.ts";
import { nodeAlias } from "../../../protocol/ssh-alias.ts";
import { MARK_VARIABLE } from "../../processes.ts";
import type { ThisNode } from "../../this-node.ts";
import { rankSshLayout } from "./layout.ts";
import { copierWrapper, type Destination, type Refusal, sshWrapper } from "./wrappers.ts";

export const LOOPBACK = "127.0.0.1";
const HOST_KEY_ALIAS = "aloft-rank";

/** Gives this node's `ssh` the cluster's key, and the way to each node. */
export function writeClientFiles(node: ThisNode, { key }: RankAccess, peers: Peers): void {
  const files = rankSshLayout(node.layout);
  const { destinations, refusals } = routesTo(peers);
  const ssh = join(files.wrappers, "ssh");
  makeFolderIn(node.layout.state, files.wrappers, { mode: 0o700 });
  replaceIfChanged(files.key, key.privateKey, 0o600);
  replaceIfChanged(files.knownHosts, `${HOST_KEY_ALIAS} ${key.publicKey}\n`, 0o600);
  replaceIfChanged(files.config, clientConfig(files, destinations), 0o600);
  for (const program of ["scp", "sftp"] as const) {
    replaceIfChanged(join(files.wrappers, program), copierWrapper(program, ssh), 0o700);
  }
  const wrapper = sshWrapper({
    config: files.config,
    destinations,
    refusals,
    takesAnyUser: node.manifest.isDedicated === true,
    builtInClient: [process.execPath, process.argv[1] ?? "", "rank-ssh", node.layout.home],
  });
  replaceIfChanged(ssh, wrapper, 0o700);
}

function routesTo({ cluster, nodes }: Peers) {
  const destinations: Destination[] = [];
  const refusals: Refusal[] = [];
  const addresses = nodes.map(({ ip }) => ip);
  for (const [index, { ip, sshPort }] of nodes.entries()) {
    const alias = nodeAlias(cluster, index);
    const isFirstAtAddress = addresses.indexOf(ip) === index;
    const isAloneAtAddress = isFirstAtAddress && addresses.lastIndexOf(ip) === index;
    const names = isAloneAtAddress ? [ip, alias] : [alias];
    if (sshPort) {
      destinations.push({ names, address: nodes.length === 1 ? LOOPBACK : ip, port: sshPort });
    } else {
      const message = `The agent on ${nodeLabel(index)} takes no logins. Its ~/.aloft-node/agent.log says why.`;
      refusals.push({ names, message });
    }
    if (isFirstAtAddress && !isAloneAtAddress) {
      const message = `Several nodes share the address ${ip}. Name one, as in ${alias}.`;
      refusals.push({ names: [ip], message });
    }
  }
  return { destinations, refusals };
}

function clientConfig(files: { key: string; knownHosts: string }, destinations: Destination[]): string {
  const path = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replaceAll("%", "%%")}"`;
  const hosts = destinations.map(
    ({ names, address, port }) => `Host ${names.join(" ")}\n  HostName ${address}\n  Port ${port}\n`,
  );
  return `${hosts.join("")}Host *
  IdentityFile ${path(files.key)}
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile ${path(files.knownHosts)}
  GlobalKnownHostsFile /dev/null
  HostKeyAlias ${HOST_KEY_ALIAS}
  StrictHostKeyChecking yes
  CheckHostIP no
  UpdateHostKeys no
  BatchMode yes
  SendEnv ${MARK_VARIABLE}
`;
}
