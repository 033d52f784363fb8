import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { flag, hidden } from "./options.ts";

export function defineTaskCommands(program: AloftCommand): void {
  program
    .command("launch")
    .description("Create or reuse a cluster, and run a task on it")
    .argument("[entrypoint...]", options.ENTRYPOINT)
    .addOptions(
      flag("-c, --cluster <cluster>", "The cluster's name (default: a new one)"),
      flag("--dryrun", "Show the plan and change nothing"),
      ...options.detaching(),
      options.idleMinutesToAutostop(),
      flag("--down", "When idle, delete the cluster instead of stopping it"),
      options.waitFor(),
      options.retryUntilUp(),
      flag("--no-setup", "Skip the task's setup"),
      flag("--resize", "Add or remove workers of the cluster, to match --num-nodes"),
      flag("--fast", "Skip provisioning and setup if the cluster is up and unchanged"),
      flag("--priority <priority>", "From -1000 to 1000, or the name of a class"),
      options.workspace(),
      options.yes(),
      ...options.asynchronous(),
      options.config(),
      options.output(),
      ...options.taskOptions(),
    )
    .runs(async () => (await import("../commands/launch.ts")).launch);

  program
    .command("exec")
    .description("Run a task on a cluster that is up, without its setup")
    .usage("[options] <cluster> <entrypoint...>")
    .argument("[cluster]", "The cluster's name")
    .argument("[entrypoint...]", options.ENTRYPOINT)
    .addOptions(
      hidden("-c, --cluster <cluster>"),
      ...options.detaching(),
      ...options.asynchronous(),
      options.config(),
      options.output(),
      ...options.taskOptions(),
    )
    .runs(async () => (await import("../commands/exec.ts")).exec);

  program
    .command("plan")
    .description("Show where a task would run, and what it would cost")
    .argument("[entrypoint...]", options.ENTRYPOINT)
    .addOptions(
      options.repeatable(
        "--clouds <names>",
        "Price it on these, such as aws,gcp or all, with no credentials",
      ),
      options.config(),
      options.output(),
      ...options.taskOptions(),
    )
    .runs(async () => (await import("../commands/plan.ts")).plan);

  program
    .command("validate")
    .description("Check a task file, without a server")
    .argument("<file>", "A task file")
    .addOptions(...options.variableOptions(), options.unusedConfig(), options.output())
    .runs(async () => (await import("../commands/validate.ts")).validate);

  program
    .command("schema")
    .description("Print the JSON Schema of task files, for editors")
    .addOptions(options.output().hideHelp())
    .runs(async () => (await import("../commands/validate.ts")).schema);
}
