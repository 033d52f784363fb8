// The credentials, pools and settings on this machine that a new server could be given.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { expandHome, readTextIfExists } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { loadNodePools, type NodePool, type PoolHost } from "../../config/node-pools.ts";
import type { COPYABLE } from "../definitions/deploy.ts";
import type { Files } from "./install.ts";
import { ON_NODE } from "./node-shell.ts";

export type Kind = (typeof COPYABLE)[number];

export interface Belonging {
  kind: Kind;
  /** The paths on this machine. */
  sources: string[];
  /** Why the copy may not be enough. */
  caveats: string[];
  files(): Files;
}

/** A job on the server's own host would run under its account, with its tokens and credentials in reach. */
export function poolsWithout(home: string, serverAddress: string): { files: Files; leftOutOf: string[] } {
  const all = loadNodePools(home).pools;
  const isServer = ({ address }: PoolHost) => address.toLowerCase() === serverAddress.toLowerCase();
  const kept = all
    .map((pool) => ({ ...pool, hosts: pool.hosts.filter((host) => !isServer(host)) }))
    .filter(({ hosts }) => hosts.length > 0);
  const leftOutOf = all.filter(({ hosts }) => hosts.some(isServer)).map(({ name }) => name);
  return { files: pools(kept).files(), leftOutOf };
}

export function findBelongings(home: string): Belonging[] {
  const { env } = process;
  const gcloud = env.CLOUDSDK_CONFIG || "~/.config/gcloud";
  const gcpLogin = "application_default_credentials.json";
  const gcpProfile = readTextIfExists(expandHome(`${gcloud}/active_config`))?.trim() ?? "default";
  const all = [
    plainFiles("config", {
      [homeLayout(ON_NODE.home).config]: homeLayout(home).config,
      ".sky/config.yaml": env.SKYPILOT_GLOBAL_CONFIG || "~/.sky/config.yaml",
    }),
    pools(loadNodePools(home).pools),
    plainFiles(
      "aws",
      {
        ".aws/credentials": env.AWS_SHARED_CREDENTIALS_FILE || "~/.aws/credentials",
        ".aws/config": env.AWS_CONFIG_FILE || "~/.aws/config",
      },
      "An SSO login is not copied, and would expire. A profile other than the default needs `--secret AWS_PROFILE`.",
    ),
    plainFiles("gcp", {
      [`.config/gcloud/${gcpLogin}`]: env.GOOGLE_APPLICATION_CREDENTIALS || `${gcloud}/${gcpLogin}`,
      ".config/gcloud/configurations/config_default": `${gcloud}/configurations/config_${gcpProfile}`,
    }),
    plainFiles(
      "kubernetes",
      { ".kube/config": env.KUBECONFIG?.split(":")[0] || "~/.kube/config" },
      "Files and `exec` plugins that the kubeconfig names are not copied.",
    ),
  ];
  return all.filter(({ sources }) => sources.length > 0);
}

/** `places` maps each path on the node to its source. */
function plainFiles(kind: Kind, places: Record<string, string>, ...caveats: string[]): Belonging {
  const present = Object.entries(places)
    .map(([place, source]) => [place, expandHome(source)] as const)
    .filter(([, source]) => existsSync(source));
  const files = () =>
    Object.fromEntries(present.map(([place, source]) => [place, readFileSync(source, "utf8")]));
  return { kind, sources: present.map(([, source]) => source), caveats, files };
}

/** The pools are written anew, to name the copies of their keys. */
function pools(found: NodePool[]): Belonging {
  const hosts = found.flatMap((pool) => pool.hosts);
  const keys = [...new Set(hosts.flatMap(({ identityFile }) => identityFile ?? []))];
  const copyOf = (key: string) => join(ON_NODE.keys, `pool-${keys.indexOf(key) + 1}`);
  const entries = (pool: NodePool) =>
    pool.hosts.map(({ address, user, port, identityFile }) => ({
      ip: address,
      user: user ?? undefined,
      port: port ?? undefined,
      identity_file: identityFile ? `~/${copyOf(identityFile)}` : undefined,
    }));
  const keyless = hosts.filter(({ identityFile }) => !identityFile).map(({ address }) => address);
  return {
    kind: "ssh",
    sources: [...found.map(({ name }) => `the pool ${name}`), ...keys],
    caveats: [
      "Your ~/.ssh/config and your SSH agent stay here, so aliases, jump hosts and keys with a passphrase will not work.",
      ...(keyless.length > 0
        ? [`These hosts have no identity_file, so no key is copied: ${keyless.join(", ")}.`]
        : []),
    ],
    files: () => ({
      ...Object.fromEntries(keys.map((key) => [copyOf(key), readFileSync(key, "utf8")])),
      [join(ON_NODE.home, "ssh_node_pools.yaml")]: stringify(
        Object.fromEntries(found.map((pool) => [pool.name, { hosts: entries(pool) }])),
      ),
    }),
  };
}
