// Reads the user's kubeconfig as kubectl does. Files are looked at every time, so a new login applies at once.
import { existsSync, readFileSync, statSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { parse } from "yaml";
import * as z from "zod";
import { ifExists } from "../../base/errors.ts";
import { expandHome, readTextIfExists } from "../../base/files.ts";
import { hostAndPort } from "../../base/ports.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";

const IN_CLUSTER = "in-cluster";
const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

const text = z.string().nullish();
const texts = z.array(z.string()).nullish();

const clusterSchema = z.object({
  server: text,
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": z.boolean().nullish(),
  "tls-server-name": text,
  "proxy-url": text,
});

const userSchema = z.object({
  token: text,
  tokenFile: text,
  username: text,
  password: text,
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  as: text,
  "as-groups": texts,
  "auth-provider": z.object({ name: z.string(), config: z.record(z.string(), text).nullish() }).nullish(),
  exec: z
    .object({
      apiVersion: text,
      command: z.string(),
      args: texts,
      env: z.array(z.object({ name: z.string(), value: z.string() })).nullish(),
      installHint: text,
      provideClusterInfo: z.boolean().nullish(),
    })
    .nullish(),
});

const contextSchema = z.object({ cluster: text, user: text, namespace: text });

const fileSchema = z.object({
  "current-context": text,
  clusters: z.array(z.object({ name: z.string(), cluster: clusterSchema.nullish() })).nullish(),
  users: z.array(z.object({ name: z.string(), user: userSchema.nullish() })).nullish(),
  contexts: z.array(z.object({ name: z.string(), context: contextSchema.nullish() })).nullish(),
});

type KubeconfigFile = z.infer<typeof fileSchema>;
export type ClusterEntry = z.infer<typeof clusterSchema> & { server: string };
export type UserEntry = z.infer<typeof userSchema>;

/** All that is needed to reach one context. Its paths are absolute. */
export interface KubeContext {
  name: string;
  namespace: string;
  cluster: ClusterEntry;
  user: UserEntry;
}

export class Kubeconfig {
  readonly #files = kubeconfigPaths().flatMap((path) => readKubeconfig(path) ?? []);
  readonly #inCluster = inClusterContext();

  get names(): string[] {
    const listed = this.#files.flatMap((file) => file.contexts ?? []).map((entry) => entry.name);
    return [...new Set([...listed, ...(this.#inCluster ? [IN_CLUSTER] : [])])];
  }

  get current(): string | undefined {
    return this.#files.map((file) => file["current-context"]).find(Boolean) ?? this.#inCluster?.name;
  }

  /** Where several files define a name, the first wins. */
  context(name: string): KubeContext {
    const context = this.#files.flatMap((file) => file.contexts ?? []).find((entry) => entry.name === name);
    if (!context && this.#inCluster?.name === name) return this.#inCluster;
    if (!context) throw broken(`There is no Kubernetes context named ${name}`);
    const wanted = context.context ?? {};
    const clusters = this.#files.flatMap((file) => file.clusters ?? []);
    const cluster = clusters.find((entry) => entry.name === wanted.cluster)?.cluster;
    const server = cluster?.server?.includes("://") ? cluster.server : `https://${cluster?.server ?? ""}`;
    if (!/^https?:/.test(server) || !URL.canParse(server))
      throw broken(`Kubernetes context ${name} has no valid server`);
    const user = this.#files.flatMap((file) => file.users ?? []).find((entry) => entry.name === wanted.user);
    if (wanted.user && !user) throw broken(`The user ${wanted.user} of Kubernetes context ${name} is not`);
    const namespace = wanted.namespace || "default";
    return { name, namespace, cluster: { ...cluster, server }, user: user?.user ?? {} };
  }
}

export function kubeconfigPaths(): string[] {
  const listed = (process.env.KUBECONFIG ?? "").split(delimiter).filter(Boolean);
  return (listed.length > 0 ? listed : ["~/.kube/config"]).map((path) => resolve(expandHome(path)));
}

export const WHERE_IT_IS_READ =
  "Aloft's server keeps the KUBECONFIG that it was started with: after changing that, run `aloft api stop`.";

function broken(what: string) {
  return failure("auth", `${what} in ${kubeconfigPaths().join(", ")}.`, {
    next: `\`kubectl config get-contexts\` lists the contexts. ${WHERE_IT_IS_READ}`,
    scope: WHOLE_REGION,
  });
}

const parsed = new Map<string, { stamp: string; file: KubeconfigFile }>();

function readKubeconfig(path: string): KubeconfigFile | undefined {
  const stats = ifExists(() => statSync(path));
  if (!stats) return undefined;
  const stamp = `${stats.ino} ${stats.size} ${stats.ctimeMs}`;
  const known = parsed.get(path);
  if (known?.stamp === stamp) return known.file;
  const file = withAbsolutePaths(parseKubeconfig(path), dirname(path));
  parsed.set(path, { stamp, file });
  return file;
}

/** The file holds keys, so an error gives a place in it and never its text. */
function parseKubeconfig(path: string): KubeconfigFile {
  const invalid = (detail: string) =>
    failure("auth", `The kubeconfig ${path} cannot be used.`, {
      detail,
      next: "Check it with `kubectl config view`.",
    });
  let content: unknown;
  try {
    content = parse(readFileSync(path, "utf8"), { uniqueKeys: false, merge: true, logLevel: "error" });
  } catch (error) {
    const { linePos, code } = error as { linePos?: { line: number }[]; code?: string };
    throw invalid(linePos ? `line ${linePos[0]?.line} is not valid YAML` : `reading it gave ${code}`);
  }
  const result = fileSchema.safeParse(content ?? {});
  if (result.success) return result.data;
  throw invalid(`${result.error.issues[0]?.path.join(".") || "the file"} has the wrong form`);
}

function withAbsolutePaths(file: KubeconfigFile, folder: string): KubeconfigFile {
  const absolute = (path: string | null | undefined) => path && resolve(folder, path);
  for (const { cluster } of file.clusters ?? []) {
    if (cluster) cluster["certificate-authority"] = absolute(cluster["certificate-authority"]);
  }
  for (const { user } of file.users ?? []) {
    if (!user) continue;
    for (const key of ["tokenFile", "client-certificate", "client-key"] as const)
      user[key] = absolute(user[key]);
    if (user.exec?.command.includes("/")) user.exec.command = resolve(folder, user.exec.command);
  }
  return file;
}

/** The cluster in one of whose pods this process runs. */
function inClusterContext(): KubeContext | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const tokenFile = join(SERVICE_ACCOUNT, "token");
  if (!host || !existsSync(tokenFile)) return undefined;
  return {
    name: IN_CLUSTER,
    namespace: readTextIfExists(join(SERVICE_ACCOUNT, "namespace"))?.trim() || "default",
    cluster: {
      server: `https://${hostAndPort(host, Number(port))}`,
      "certificate-authority": join(SERVICE_ACCOUNT, "ca.crt"),
    },
    user: { tokenFile },
  };
}
