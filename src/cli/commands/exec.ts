import { connect } from "../connect.ts";
import { usageError } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";
import { type RunFlags, runTask } from "../run-task.ts";
import { type TaskFlags, taskBody } from "../submission.ts";
import { showingUploads } from "../uploading.ts";

interface ExecFlags extends TaskFlags, RunFlags {
  cluster?: string;
}

export async function exec(ui: Ui, args: string[], flags: ExecFlags): Promise<number> {
  const [cluster, ...words] = flags.cluster === undefined ? args : [flags.cluster, ...args];
  if (!cluster || words.join("") === "") throw usageError("Give a cluster, and a task file or a command.");
  const body = await taskBody(ui, words, flags);
  ui.interruption.changesNothing();
  const aloft = connect();
  const accepted = await ui.interruption.submitting("the job", `aloft queue ${cluster}`, () =>
    showingUploads(ui, (shown) => aloft.submit("exec", cluster, body, shown)),
  );
  return runTask(ui, aloft, accepted, flags);
}
