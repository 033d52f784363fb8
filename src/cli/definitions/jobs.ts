import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { flag, hidden, integer } from "./options.ts";

export function defineJobCommands(program: AloftCommand): void {
  program
    .command("queue")
    .description("List the jobs of clusters")
    .argument("[clusters...]", "Names (default: all)")
    .addOptions(
      flag("-s, --skip-finished", "Only jobs that wait or run"),
      options.allUsers(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/queue.ts")).queue);

  const jobLogOnly = ["syncDown", "status", "rank"];
  const hook = flag("--hook [event]", `Show the output of hooks: ${options.HOOK_EVENTS.join(", ")}`);
  program
    .command("logs")
    .description("Follow a job's log, and exit with its outcome")
    .usage("[options] <cluster> [job-ids...]")
    .argument("[cluster]", "The cluster's name")
    .argument("[job-ids...]", "Default: the latest job. Several need --sync-down")
    .addOptions(
      ...options.following(),
      integer("--tail <lines>", "Only the last lines; 0 for all (default: 1000 when following)"),
      integer("--rank <rank>", "Only this node's output, with nothing added", 0).conflicts([
        "syncDown",
        "status",
      ]),
      flag("-s, --sync-down", "Save the logs under ~/sky_logs").conflicts("status"),
      flag("--status", "Print the job's status instead"),
      flag("--provision", "Show how the cluster came up").conflicts([...jobLogOnly, "hook", "autostop"]),
      integer("-w, --worker <number>", "Accepted with --provision, which covers all nodes", 1).hideHelp(),
      hook.conflicts([...jobLogOnly, "autostop"]),
      hidden("--autostop").conflicts(jobLogOnly),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/logs.ts")).logs);

  program
    .command("cancel")
    .description("Cancel jobs")
    .argument("<cluster>", "A name or a pattern")
    .argument("[job-ids...]", "Default: the latest running job")
    .addOptions(
      flag("-a, --all", "All your jobs"),
      options.everyones("jobs"),
      options.yes(),
      ...options.asynchronous().map((option) => option.hideHelp()),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/cancel.ts")).cancel);
}
