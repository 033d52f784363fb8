import type { CancelResult } from "../../protocol/api.ts";
import { AloftError, type Failure, toFailure } from "../../protocol/failure.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { someOf } from "../output/format.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";
import { clusterNotFound, findClusters, isPattern, parseJobIds } from "../selection.ts";

interface CancelFlags {
  all?: boolean;
  allUsers?: boolean;
  yes?: boolean;
}

const jobList = (ids: number[]) => `${ids.length === 1 ? "job" : "jobs"} ${ids.join(", ")}`;

export async function cancel(
  ui: Ui,
  [pattern = "", ...words]: string[],
  flags: CancelFlags,
): Promise<number> {
  const ids = parseJobIds(words);
  const all = flags.all || flags.allUsers;
  const aloft = connect();
  ui.interruption.changesNothing();
  const { clusters } = await findClusters(ui, aloft, [pattern], flags);
  if (clusters.length === 0 && !isPattern(pattern)) throw new AloftError(clusterNotFound(pattern));
  if (ids.length > 0 && clusters.length > 1) {
    throw usageError(`${pattern} matches several clusters, so job ids are ambiguous.`, "Name one cluster.");
  }
  const names = clusters
    .filter(({ name, status }) => name === pattern || status !== "STOPPED")
    .map(({ name }) => name);
  if (names.length === 0) ui.say(`No running cluster matches ${pattern}.`);
  else if (!flags.yes) {
    const named = ids.length > 0 ? jobList(ids) : "the latest running job";
    await confirm(
      ui,
      `Cancelling ${all ? `all jobs${flags.allUsers ? " of all users" : ""}` : named} on ${someOf(names)}. Proceed?`,
    );
  }

  const results: Record<string, CancelResult | { error: Failure }> = {};
  const cancelOn = async (name: string) => {
    try {
      results[name] = await aloft.cancel(name, {
        job_ids: ids.length > 0 ? ids : undefined,
        all,
        all_users: flags.allUsers,
      });
      return showResult(ui, name, results[name]);
    } catch (error) {
      if (names.length === 1) throw error;
      results[name] = { error: toFailure(error) };
      ui.showFailure(toFailure(error), `Cannot cancel on ${name}`);
      return false;
    }
  };
  const successes = await ui.interruption.submitting("the request", `aloft queue ${names.join(" ")}`, () =>
    ui.progress.during("Cancelling", Promise.all(names.map(cancelOn))),
  );
  ui.report(results);
  return successes.every(Boolean) ? EXIT.success : EXIT.failure;
}

/** Tells whether every job that was named exists. */
function showResult(
  ui: Ui,
  cluster: string,
  { cancelled, already_finished, not_found }: CancelResult,
): boolean {
  if (cancelled.length > 0) ui.print(`Cancelled ${jobList(cancelled)} on ${cluster}.`);
  for (const id of already_finished) ui.print(`Job ${id} on ${cluster} had already finished.`);
  if (not_found.length > 0) {
    const message = `Cluster ${cluster} has no ${jobList(not_found)}.`;
    ui.showFailure({ class: "not_found", message, next: `Run \`aloft queue ${cluster}\`.` });
  } else if (cancelled.length + already_finished.length === 0) ui.print(`No job to cancel on ${cluster}.`);
  return not_found.length === 0;
}
