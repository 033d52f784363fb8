import { join } from "node:path";
import { allToEnd, Limiter } from "../base/async.ts";
import { homeLayout } from "../base/home.ts";
import type { ClusterRecord, Work } from "../state/records.ts";
import { checkOutRepository, headCommit } from "../sync/git.ts";
import { type SendOptions, sendTree } from "../sync/send.ts";
import type { FileMount } from "../task/types.ts";
import type { AgentPool } from "./agent-pool.ts";
import type { Reach, Shipment, World } from "./world.ts";

const WORKDIR = "~/sky_workdir";
const CONCURRENT_SYNCS = 16;

export type Transfer = { destination: string } & Pick<
  SendOptions,
  "source" | "ignoreRules" | "prune" | "exclude" | "isCopy"
>;

export function fileShipper(pool: AgentPool, home: string): World["shipFiles"] {
  const limiter = new Limiter(CONCURRENT_SYNCS);

  async function send(cluster: ClusterRecord, transfers: Transfer[], reach: Reach) {
    const nodes = cluster.fleet?.machines.map((machine) => machine.index) ?? [];
    const warnings = new Set<string>();
    let sentFiles = 0;
    for (const { destination, ...options } of transfers) {
      const progress = new Map<number, { bytes: number; totalBytes: number }>();
      const sendTo = (node: number) =>
        pool.use(cluster, node, reach, (agent) =>
          sendTree(agent.open("sync", { destination }, reach.signal), {
            ...options,
            signal: reach.signal,
            onProgress(ofNode) {
              const all = [...progress.set(node, ofNode).values()];
              const sum = (key: keyof typeof ofNode) => all.reduce((total, part) => total + part[key], 0);
              reach.progress(`Syncing ${destination}`, sum("bytes"), sum("totalBytes"));
            },
          }),
        );
      const results = await allToEnd(nodes.map((node) => limiter.run(() => sendTo(node))));
      sentFiles += Math.max(0, ...results.map((result) => result.sentFiles));
      for (const warning of results.flatMap((result) => result.warnings)) warnings.add(warning);
    }
    return { sentFiles, warnings: [...warnings] };
  }

  return (cluster, work, withMounts, reach) =>
    withSources(work, home, reach.signal, async ({ workdir, mounts, envs, commit }) => {
      const transfers = [...(workdir ? [workdir] : []), ...(withMounts ? mounts.values() : [])];
      return { ...(await send(cluster, transfers, reach)), envs, commit };
    });
}

export function repositoryFetcher(home: string): World["fetchRepository"] {
  return (work, signal) => withSources(work, home, signal, async () => {});
}

interface Sources extends Pick<Shipment, "envs" | "commit"> {
  workdir: Transfer | null;
  mounts: Map<FileMount, Transfer>;
}

/**
 * Where on this machine a task's files are, for as long as `use` lasts. `home` is never part of them, as it may
 * lie inside a workdir and holds keys and the local nodes themselves.
 */
export async function withSources<T>(
  { task, git, snapshot }: Work,
  home: string,
  signal: AbortSignal,
  use: (sources: Sources) => Promise<T>,
): Promise<T> {
  const rules = snapshot ? { ignoreRules: false, isCopy: true } : { ignoreRules: true, exclude: [home] };
  const local = (destination: string, source: string) => ({ destination, source, ...rules });
  const localMounts = task.fileMounts.filter((mount) => mount.kind === "local");
  const mounts = new Map(localMounts.map((mount) => [mount, local(mount.destination, mount.source)]));
  const { workdir } = task;
  if (workdir?.kind !== "git") {
    const { envs, commit } = snapshot ?? { envs: {}, commit: workdir && headCommit(workdir.path) };
    const folder = workdir && { ...local(WORKDIR, workdir.path), prune: snapshot?.isCheckout };
    return use({ workdir: folder, mounts, envs, commit });
  }

  const access = { ...git, sshAuthSock: process.env.SSH_AUTH_SOCK, signal };
  const cacheFolder = join(homeLayout(home).cache, "git");
  const checkout = await checkOutRepository({ ...workdir, ...access, cacheFolder });
  try {
    const repository = { destination: WORKDIR, source: checkout.path, ignoreRules: false, prune: true };
    return await use({ workdir: repository, mounts, envs: checkout.envs, commit: checkout.commit });
  } finally {
    checkout.release();
  }
}
