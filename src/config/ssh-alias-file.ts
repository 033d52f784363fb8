// The generated OpenSSH config that gives each node a host name. A server writes one, and so does a team's client.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { errorMessage } from "../base/errors.ts";
import { readTextIfExists, writeAtomically } from "../base/files.ts";
import { quoteAll } from "../base/shell.ts";
import { failure } from "../protocol/failure.ts";
import { configWord, includeLine, prependLine, readUserConfig } from "./ssh-user-config.ts";

export interface SshAliasOptions {
  /** Holds the generated config, and the nodes' public key. */
  folder: string;
  /** The user's `~/.ssh/config`. */
  userConfig: string;
  /** The private key that the nodes ask for, if they do. */
  identityFile?: string;
  /** The name that a node has even when its cluster's is taken. Node 0 is the head. */
  nodeAlias: (cluster: string, node: number) => string;
  /** The command that connects its input and output to a node's SSH server. */
  proxyCommand: (cluster: string, node: number) => string[];
}

export interface SshCluster {
  name: string;
  nodes: number;
  nameOnCloud: string;
  lacksShortName?: boolean;
}

const HOST_KEY_ALIAS = "aloft-node";
/** Anything else could be a pattern in a `Host` line, or an option to `ssh`. */
const HOST_NAME = /^\w[\w.-]*$/;
const HEADING = "# Aloft rewrites this file whenever its clusters change. Edits will be lost.\n";

/** OpenSSH keeps the first value it reads, so these also undo the user's `Host *`. */
const FIXED_OPTIONS = [
  `HostKeyAlias ${HOST_KEY_ALIAS}`,
  "HostKeyAlgorithms ssh-ed25519",
  "StrictHostKeyChecking yes",
  "GlobalKnownHostsFile /dev/null",
  "UpdateHostKeys no",
  "CheckHostIP no",
  "IdentitiesOnly yes",
  "PubkeyAuthentication yes",
  "PreferredAuthentications publickey",
  "CanonicalizeHostname no",
  "ProxyUseFdpass no",
  "ControlMaster no",
  "ControlPath none",
  "RemoteCommand none",
  "RequestTTY auto",
  "ForwardAgent no",
  "ForwardX11 no",
];

export class SshAliasFile {
  private readonly configFile: string;
  private readonly knownHostsFile: string;

  constructor(private readonly options: SshAliasOptions) {
    this.configFile = join(options.folder, "config");
    this.knownHostsFile = join(options.folder, "known_hosts");
  }

  /** `ssh` refuses a node that answers with any other key. */
  trust(hostKey: string): void {
    mkdirSync(this.options.folder, { recursive: true, mode: 0o700 });
    writeIfChanged(this.knownHostsFile, `${HOST_KEY_ALIAS} ${hostKey}\n`);
  }

  /** Makes the generated config list exactly these clusters. With `include`, plain `ssh` reads it too. */
  write(
    clusters: SshCluster[],
    { include, reservedNames }: { include: boolean; reservedNames: string[] },
  ): { warnings: string[] } {
    const { userConfig } = this.options;
    // The user's `Include` is recognised by the file that it leads to.
    if (readTextIfExists(this.configFile) === undefined) writeAtomically(this.configFile, HEADING);
    const { hosts, includesOurs } = readUserConfig(userConfig, this.configFile);

    const taken = new Map([["localhost", "this machine"]]);
    for (const host of hosts) taken.set(host, "a host in your SSH config");
    for (const host of reservedNames) taken.set(host.toLowerCase(), "a host of a node pool");
    const { nodes, warnings } = nameNodes(clusters, taken, this.options.nodeAlias);
    writeIfChanged(this.configFile, [HEADING, ...nodes.map((node) => this.hostBlock(node))].join("\n"));

    if (include && !includesOurs) {
      const line = includeLine(this.configFile);
      try {
        prependLine(userConfig, line);
      } catch (error) {
        warnings.push(
          `Aloft could not change ${userConfig} (${errorMessage(error)}). ` +
            `For \`ssh CLUSTER\` to work, put this at its top: ${line}`,
        );
      }
    }
    return { warnings };
  }

  private hostBlock({ cluster, node, aliases }: NamedNode): string {
    const lines = [
      `Host ${aliases.join(" ")}`,
      `ProxyCommand ${escapeTokens(quoteAll(this.options.proxyCommand(cluster.name, node)))}`,
      `IdentityFile ${configWord(escapeTokens(this.options.identityFile ?? "none"))}`,
      `UserKnownHostsFile ${configWord(escapeTokens(this.knownHostsFile))}`,
      `SetEnv ${configWord(`SKY_CLUSTER_NAME=${cluster.nameOnCloud}`)}`,
    ];
    if (lines.some((line) => /[\r\n]/.test(line))) {
      throw failure("unsupported", "An SSH config cannot hold a path or a name with a line break in it.", {
        next: "Install Aloft, and set ALOFT_HOME, in folders whose names have none.",
      });
    }
    return `${[...lines, ...FIXED_OPTIONS].join("\n  ")}\n`;
  }
}

interface NamedNode {
  cluster: SshCluster;
  node: number;
  aliases: string[];
}

/** Gives each node its short name, unless `taken` says what else that name means. */
function nameNodes(
  clusters: SshCluster[],
  taken: Map<string, string>,
  nodeAlias: SshAliasOptions["nodeAlias"],
) {
  const nodes: NamedNode[] = [];
  const warnings: string[] = [];
  for (const cluster of clusters) {
    if (!HOST_NAME.test(cluster.name)) {
      warnings.push(`The cluster name ${JSON.stringify(cluster.name)} cannot be an SSH host name.`);
      continue;
    }
    for (let node = 0; node < cluster.nodes; node++) {
      nodes.push({ cluster, node, aliases: [nodeAlias(cluster.name, node)] });
    }
  }

  const given = new Set(nodes.flatMap(({ aliases }) => aliases));
  // Heads choose first: a cluster named `a-worker1` has a better claim than a worker of `a`.
  for (const { cluster, node, aliases } of nodes.toSorted((a, b) => a.node - b.node)) {
    if (cluster.lacksShortName) continue;
    const name = node === 0 ? cluster.name : `${cluster.name}-worker${node}`;
    const meaning = given.has(name) ? "a node of another cluster" : taken.get(name.toLowerCase());
    if (meaning) {
      warnings.push(
        `\`ssh ${name}\` does not lead to cluster ${cluster.name}, because that name already means ${meaning}. ` +
          `Use \`ssh ${nodeAlias(cluster.name, node)}\`.`,
      );
    } else {
      given.add(name);
      aliases.unshift(name);
    }
  }
  return { nodes, warnings };
}

function escapeTokens(text: string): string {
  return text.replaceAll("%", "%%");
}

function writeIfChanged(path: string, content: string): void {
  if (readTextIfExists(path) !== content) writeAtomically(path, content);
}
