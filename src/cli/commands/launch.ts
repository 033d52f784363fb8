import { userInfo } from "node:os";
import type { Client } from "../../client/client.ts";
import type { LaunchPreview, PreviewBody } from "../../protocol/api.ts";
import { checkClusterName } from "../../task/names.ts";
import { connect, foreignServerWarnings } from "../connect.ts";
import { checkWorkspace } from "../definitions/unbuilt.ts";
import { EXIT } from "../exit-codes.ts";
import { creating, planLines, priceRange } from "../output/plan.ts";
import type { Ui } from "../output/ui.ts";
import { confirm, queryFileLikeName } from "../prompt.ts";
import { type RunFlags, runTask } from "../run-task.ts";
import { findClusters } from "../selection.ts";
import { type TaskFlags, taskBody } from "../submission.ts";
import { showingUploads } from "../uploading.ts";

interface LaunchFlags extends TaskFlags, RunFlags {
  cluster?: string;
  dryrun?: boolean;
  retryUntilUp?: boolean;
  setup: boolean;
  fast?: boolean;
  workspace?: string;
  yes?: boolean;
}

export async function launch(ui: Ui, words: string[], flags: LaunchFlags): Promise<number> {
  ui.warn(foreignServerWarnings());
  checkWorkspace(flags.workspace);
  if (flags.cluster !== undefined) {
    checkClusterName(flags.cluster);
    await queryFileLikeName(ui, flags.cluster, "cluster", flags);
  }
  const body = await taskBody(ui, words, flags);
  const aloft = connect();
  const retry = { retry_until_up: flags.retryUntilUp && !flags.dryrun };
  const planning = previewUnder(aloft, flags.cluster, { task: body.task, config: body.config, ...retry });
  const { name, preview } = await ui.progress.during("Planning", planning);
  ui.warn(preview.warnings);

  if (flags.dryrun) {
    const reuse = preview.cluster ? [`Cluster ${name} (${preview.cluster.status}) would be reused.`] : [];
    ui.report({ cluster_name: name, ...preview }, () => [...reuse, ...planLines(preview)]);
    ui.say("Dry run: nothing was launched.");
    return EXIT.success;
  }
  ui.say(...planLines(preview));
  const question = questionFor(name, preview);
  if (question && !flags.yes) await confirm(ui, `${question}${creating(preview)} Proceed?`);

  const options = { retry_until_up: flags.retryUntilUp, no_setup: !flags.setup, fast: flags.fast };
  const accepted = await showingUploads(ui, (shown) =>
    aloft.submit("launch", name, { ...body, ...options }, shown),
  );
  ui.print(`Cluster name: ${name}`);
  return runTask(ui, aloft, accepted, flags, () => clusterHints(ui, aloft, name));
}

async function clusterHints(ui: Ui, aloft: Client, name: string): Promise<Record<string, string>> {
  const { clusters } = await findClusters(ui, aloft, [name]);
  return {
    "Run another job": `aloft exec ${name} COMMAND`,
    "Open a shell": `aloft shell ${name}`,
    ...(clusters[0]?.can_stop && { "Stop the cluster": `aloft stop ${name}` }),
    "Delete the cluster": `aloft down ${name}`,
  };
}

/** A name that Aloft makes up is never that of an existing cluster. */
async function previewUnder(aloft: Client, givenName: string | undefined, body: PreviewBody) {
  for (;;) {
    const name = givenName ?? madeUpName();
    const preview = await aloft.previewLaunch(name, body);
    if (givenName !== undefined || !preview.cluster) return { name, preview };
  }
}

function madeUpName(): string {
  const digits = Math.floor(Math.random() * 0x10000).toString(16);
  const user = userName()
    .toLowerCase()
    .match(/[a-z0-9]+/g) ?? ["user"];
  return ["sky", digits.padStart(4, "0"), ...user].join("-");
}

function userName(): string {
  try {
    return process.env.USER || userInfo().username;
  } catch {
    // A container may run under an id that has no name.
    return "";
  }
}

function questionFor(name: string, { cluster, candidates }: LaunchPreview): string | undefined {
  if (cluster) return cluster.status === "STOPPED" ? `Restarting the stopped cluster ${name}.` : undefined;
  const price = priceRange(candidates);
  return `Launching a new cluster ${name}${price ? ` at ${price}` : ""}.`;
}
