// The small cluster that the server lives on, which this home's own server launches.
import { stringify } from "yaml";
import { SERVER_LABEL } from "../../base/hosted-server.ts";
import type { Client } from "../../client/client.ts";
import { failureOf } from "../../client/follow-request.ts";
import { collectConfig } from "../../config/collect.ts";
import type { Cluster, LaunchPreview } from "../../protocol/api.ts";
import { DEFAULT_PORT } from "../../protocol/deployment.ts";
import { AloftError, failure } from "../../protocol/failure.ts";
import { checkClusterName } from "../../task/names.ts";
import { followRequest } from "../attach.ts";
import { usageError } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

const CLOUD_MACHINE = { cpus: "2+", memory: "4+", disk_size: 100 };

/** Places where the server's state would not last, or that are this machine. */
const UNFIT: Record<string, [why: string, next: string]> = {
  local: ["is this machine", "`aloft api start --deploy` opens this machine's own server to others."],
  kubernetes: ["loses a pod's files with the pod", "Use the manifests in Aloft's deploy/kubernetes folder."],
  slurm: ["ends a node at its time limit", "Deploy to a cloud or an SSH host."],
};

export interface ClusterFlags {
  cluster: string;
  infra?: string;
  cpus?: string;
  memory?: string;
  instanceType?: string;
  port?: number;
  config?: string[];
}

export interface ClusterPlan {
  preview: LaunchPreview;
  launch(): Promise<Cluster>;
}

export async function planCluster(ui: Ui, aloft: Client, flags: ClusterFlags): Promise<ClusterPlan> {
  const name = flags.cluster;
  checkClusterName(name);
  const find = async () => (await aloft.status({ names: [name], refresh: true })).clusters[0];
  const existing = await find();
  if (existing?.cluster_ever_up && !(SERVER_LABEL in existing.labels)) {
    throw failure("conflict", `Cluster ${name} was not made by \`aloft api deploy\`.`, {
      next: "Give the server a cluster of its own, with another --cluster.",
    });
  }
  const isNew = !existing?.cluster_ever_up;
  if (isNew && flags.infra === undefined) {
    throw usageError("Say where the server is to run.", "Give --infra, such as aws/us-east-1 or ssh/POOL.");
  }
  refuseUnfit(flags.infra?.toLowerCase().split("/")[0]?.replace("k8s", "kubernetes") ?? "");

  const port = flags.port ?? (isNew ? DEFAULT_PORT : undefined);
  // Any SSH host will do, and a cluster that exists keeps its size.
  const size = isNew && !flags.instanceType && !/^ssh\b/i.test(flags.infra ?? "") ? CLOUD_MACHINE : {};
  const resources = { ...size, use_spot: false, ports: port, labels: { [SERVER_LABEL]: "true" } };
  const { infra, cpus, memory, instanceType: instance_type } = flags;
  const cwd = process.cwd();
  const source = { file: "api deploy", text: stringify({ resources }) };
  const task = { source, cwd, overrides: { infra, cpus, memory, instance_type } };
  const body = { task, config: collectConfig(flags.config ?? [], process.env, cwd) };
  const preview = await ui.progress.during("Planning", aloft.previewLaunch(name, body));
  for (const { cloud } of preview.candidates) refuseUnfit(cloud);

  async function launch(): Promise<Cluster> {
    const hints = { "Finish deploying": `aloft api deploy -c ${name}`, "Remove it": removal(name) };
    await ui.interruption.unlessLeaving();
    ui.interruption.says(
      `Interrupted. Cluster ${name} may be up, or on its way, with no server ready.`,
      hints,
    );
    const { request_id: id } = await aloft.submit("launch", name, { ...body, command: "aloft api deploy" });
    const request = await followRequest(ui, aloft, id);
    const cause = failureOf(request);
    if (cause) throw new AloftError(cause);
    const cluster = await find();
    if (cluster) return cluster;
    throw failure("conflict", `Cluster ${name} was removed as soon as it was up.`);
  }
  return { preview, launch };
}

export const removal = (name: string) => `ALOFT_ENDPOINT=local aloft down ${name}`;

function refuseUnfit(cloud: string): void {
  const [why, next] = (Object.hasOwn(UNFIT, cloud) && UNFIT[cloud]) || [];
  if (why) throw failure("unsupported", `A server cannot be deployed to ${cloud}, which ${why}.`, { next });
}
