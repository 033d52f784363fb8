import { plural } from "../../base/words.ts";
import type { Client } from "../../client/client.ts";
import type { LaunchPreview, PreviewBody } from "../../protocol/api.ts";
import { checkClusterName } from "../../task/names.ts";
import { connect, foreignServerWarnings } from "../connect.ts";
import { checkWorkspace } from "../definitions/unbuilt.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { money, someOf } from "../output/format.ts";
import { creating, planLines, priceRange } from "../output/plan.ts";
import type { Ui } from "../output/ui.ts";
import { confirm, queryFileLikeName } from "../prompt.ts";
import { type RunFlags, runTask } from "../run-task.ts";
import { findClusters } from "../selection.ts";
import { type TaskFlags, taskBody } from "../submission.ts";
import { showingUploads } from "../uploading.ts";
import { userName } from "../user-name.ts";

interface LaunchFlags extends TaskFlags, RunFlags {
  cluster?: string;
  dryrun?: boolean;
  retryUntilUp?: boolean;
  setup: boolean;
  fast?: boolean;
  resize?: boolean;
  workspace?: string;
  yes?: boolean;
}

export async function launch(ui: Ui, words: string[], flags: LaunchFlags): Promise<number> {
  ui.warn(foreignServerWarnings());
  checkWorkspace(flags.workspace);
  if (flags.resize && flags.cluster === undefined)
    throw usageError("`--resize` needs the name of a cluster.", "Add `-c NAME`.");
  if (flags.cluster !== undefined) {
    checkClusterName(flags.cluster);
    await queryFileLikeName(ui, flags.cluster, "cluster", flags);
  }
  const body = await taskBody(ui, words, flags);
  ui.interruption.changesNothing();
  const aloft = connect();
  const intent = { retry_until_up: flags.retryUntilUp && !flags.dryrun, resize: flags.resize };
  const wish = { task: body.task, config: body.config, ...intent };
  const planning = previewUnder(aloft, flags.cluster, wish);
  const { name, preview } = await ui.progress.during("Planning", planning);
  ui.warn(preview.warnings);

  if (flags.dryrun) {
    const reuse = preview.cluster ? [`Cluster ${name} (${preview.cluster.status}) would be reused.`] : [];
    ui.report({ cluster_name: name, ...preview }, () => [
      ...reuse,
      ...resizeLines(name, preview),
      ...planLines(preview),
    ]);
    ui.say("Dry run: nothing was launched.");
    return EXIT.success;
  }
  ui.say(...planLines(preview), ...(flags.yes ? resizeLines(name, preview) : []));
  if (!flags.yes) await confirmPlan(ui, aloft, name, wish, preview);

  const options = {
    retry_until_up: flags.retryUntilUp,
    no_setup: !flags.setup,
    fast: flags.fast,
    resize: flags.resize,
  };
  const accepted = await ui.interruption.submitting(`the launch of ${name}`, `aloft status ${name}`, () =>
    showingUploads(ui, (shown) => aloft.submit("launch", name, { ...body, ...options }, shown)),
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

function resizeLines(name: string, { resize, num_nodes: nodes }: LaunchPreview): string[] {
  if (!resize) return [];
  const { added, removed, hourly_cost: cost } = resize;
  const size = `${plural(nodes, "node")}${cost > 0 ? `, at ${money(cost)} an hour` : ""}`;
  const disks = removed.length === 1 ? "its disk" : "their disks";
  const change = added.length > 0 ? `adds ${someOf(added)}` : `deletes ${someOf(removed)}, and ${disks}`;
  return [`Resizing cluster ${name} to ${size}. This ${change}.`];
}

/** A cluster can come, change or go while the question is open, and the same launch then does something else. */
async function confirmPlan(ui: Ui, aloft: Client, name: string, wish: PreviewBody, plan: LaunchPreview) {
  const question = questionFor(name, plan);
  if (!question) return;
  await confirm(ui, `${question}${creating(plan)} Proceed?`);
  if (!plan.cluster && !wish.resize) return;
  const latest = await ui.progress.during("Planning", aloft.previewLaunch(name, wish));
  if (latest.cluster ? questionFor(name, latest) === question : !plan.cluster) return;
  ui.say(`Cluster ${name} has ${latest.cluster ? "changed" : "gone"} meanwhile.`, ...planLines(latest));
  ui.warn(latest.warnings.filter((warning) => !plan.warnings.includes(warning)));
  await confirmPlan(ui, aloft, name, wish, latest);
}

function questionFor(name: string, preview: LaunchPreview): string {
  const { cluster, candidates } = preview;
  const restart = cluster?.status === "STOPPED" ? [`Restarting the stopped cluster ${name}.`] : [];
  if (cluster) return [...restart, ...resizeLines(name, preview)].join(" ");
  const price = priceRange(candidates);
  return `Launching a new cluster ${name}${price ? ` at ${price}` : ""}.`;
}
