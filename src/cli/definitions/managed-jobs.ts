import type { AloftCommand } from "./command.ts";
import { defineDashboardCommand } from "./dashboard.ts";
import * as options from "./options.ts";
import { flag, hidden, integer, repeatable } from "./options.ts";

export function defineManagedJobCommands(program: AloftCommand): void {
  const jobs = program.command("jobs").description("Run jobs that recover by themselves, and clean up");
  const launching = () => import("../commands/jobs-launch.ts");
  const limits = [
    flag("--job-recovery <strategy>", "Where to look after a preemption: EAGER_NEXT_REGION or FAILOVER"),
    flag("--max-wait <time>", "Give up after waiting this long for machines, such as 2h"),
    flag("--max-duration <time>", "End the task once it has run this long"),
    flag("--max-cost <dollars>", "End the task once it has cost this much"),
    flag("--keep-on-failure <time>", "Keep the machines this long after a failure, such as 30m"),
    flag("--deadline <when>", "Be done by then, on spot while that is safe: 60h, or a date and time"),
    flag("--duration <time>", "With --deadline: how long the task runs when nothing interrupts it"),
    flag(
      "--checkpoint-interval <time>",
      "With --deadline: the most work that a preemption loses (default: 10m)",
    ),
    flag(
      "--changeover <time>",
      "With --deadline: how long a new machine takes to make progress (default: 12m)",
    ),
  ];
  jobs
    .command("launch")
    .description("Hand over a task or a pipeline, and follow its log")
    .argument("[entrypoint...]", options.ENTRYPOINT)
    .addOptions(
      ...options.detaching(),
      integer("--num-jobs <count>", "Launch this many, each with its own SKYPILOT_JOB_RANK", 1),
      integer("--max-parallel <count>", "Run no more than this many of them at once", 1),
      flag("--priority <priority>", "From -1000 to 1000. Higher gets machines first"),
      flag("--webhook <url>", "Post each change of status here"),
      hidden("-c, --cluster <name>"),
      hidden("--no-job-group"),
      options.workspace(),
      options.yes(),
      ...options.asynchronous().map((option) => option.hideHelp()),
      options.config(),
      options.output(),
      ...limits.map((option) => option.helpGroup("Recovery and limits (these override `job_recovery`):")),
      ...options.taskOptions(),
    )
    .runs(async () => (await launching()).launch);

  jobs
    .command("queue")
    .description("List managed jobs")
    .addOptions(
      flag("-v, --verbose", "Show more columns, and whole reasons"),
      flag("-a, --all", "Show every job, and whole reasons"),
      integer("-l, --limit <count>", "Show this many of the newest (default: 50)", 1),
      repeatable(
        "-s, --status [statuses]",
        "Only these statuses, such as RUNNING,FAILED (repeatable)",
      ).preset(""),
      flag("--skip-finished", "Only jobs that have not ended"),
      flag("--since <time>", "Only those submitted this recently, such as 48h").conflicts("after"),
      flag("--after <date>", "Only those submitted from then on"),
      flag("--before <date>", "Only those submitted until then"),
      flag("--infra <infra>", "Only those that run or last ran here, such as aws/us-east-1"),
      options.allUsers(),
      hidden("-r, --refresh"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/jobs-queue.ts")).queue);

  jobs
    .command("logs")
    .description("Follow a job's log over all its attempts, and exit with its outcome")
    .argument("[job-id]", "Default: the latest job")
    .argument("[task]", "One task of a pipeline, by index or name")
    .addOptions(
      flag("-n, --name <name>", "The latest job of this name"),
      ...options.following(),
      integer("--tail <lines>", "Only the last lines; 0 for all (default: 1000 when following)"),
      flag("--controller", "Show how its machines were found, lost and removed"),
      flag("-s, --sync-down", "Save the logs under ~/sky_logs"),
      hidden("-r, --refresh"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/jobs-logs.ts")).logs);

  jobs
    .command("why")
    .description("Show what happened to a job, what it waits for, and what to do next")
    .argument("[job-id]", "Default: the latest job")
    .addOptions(
      flag("-n, --name <name>", "The latest job of this name"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/jobs-why.ts")).why);

  jobs
    .command("cancel")
    .description("Cancel managed jobs, and remove their machines")
    .argument("[job-ids...]", "The jobs' ids")
    .addOptions(
      flag("-n, --name <name>", "All jobs of this name"),
      flag("-a, --all", "All your jobs"),
      options.everyones("jobs"),
      ...options.graceful(),
      options.yes(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/jobs-cancel.ts")).cancel);

  jobs
    .command("retry")
    .description("Run a job that did not succeed again, from the files that it was given")
    .argument("<job-id>", "The job's id")
    .addOptions(...options.detaching(), options.yes(), options.unusedConfig(), options.output())
    .runs(async () => (await launching()).retry);
  defineDashboardCommand(jobs.command("dashboard"), "Open the dashboard's page of jobs");
}
