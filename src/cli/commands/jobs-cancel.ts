import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { someOf } from "../output/format.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";
import { parseJobIds } from "../selection.ts";

interface CancelFlags {
  name?: string;
  all?: boolean;
  allUsers?: boolean;
  graceful?: boolean;
  gracefulTimeout?: number;
  yes?: boolean;
}

const jobList = (ids: number[]) => `managed ${ids.length === 1 ? "job" : "jobs"} ${someOf(ids.map(String))}`;

export async function cancel(ui: Ui, words: string[], flags: CancelFlags): Promise<number> {
  const ids = parseJobIds(words, "jobs queue");
  const { name } = flags;
  const all = flags.all || flags.allUsers;
  if ([ids.length > 0, name !== undefined, all].filter(Boolean).length !== 1) {
    throw usageError("Give exactly one of: job ids, --name or --all.");
  }
  const named = name === undefined ? jobList(ids) : `the managed jobs named ${name}`;
  ui.interruption.changesNothing();
  if (!flags.yes)
    await confirm(
      ui,
      `Cancelling ${all ? `all managed jobs${flags.allUsers ? " of all users" : ""}` : named}. Proceed?`,
    );

  const manner = { graceful: flags.graceful, graceful_timeout: flags.gracefulTimeout };
  const result = await ui.interruption.submitting("the request", "aloft jobs queue", () =>
    connect().jobs.cancel({
      job_ids: ids.length > 0 ? ids : undefined,
      name,
      all,
      all_users: flags.allUsers,
      ...manner,
    }),
  );
  const { cancelled, already_finished: finished, not_found: unknown, freed } = result;
  if (cancelled.length > 0) ui.print(`Cancelled ${jobList(cancelled)}.`);
  for (const id of finished) ui.print(`Managed job ${id} had already finished.`);
  if (freed.length > 0) ui.print(`Removing the machines of ${jobList(freed)}.`);
  if (unknown.length > 0) {
    ui.showFailure({
      class: "not_found",
      message: `There is no ${jobList(unknown)}.`,
      next: "Run `aloft jobs queue`.",
    });
  } else if (cancelled.length + finished.length + freed.length === 0) ui.print("No job to cancel.");
  ui.report(result);
  return unknown.length > 0 ? EXIT.failure : EXIT.success;
}
