import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { flag, hidden, integer } from "./options.ts";

const PATTERNS = "Names, or patterns with * ? […]";
const STATUS_SECTIONS = ["managed-jobs", "services", "pools"];

export function defineClusterCommands(program: AloftCommand): void {
  program
    .command("status")
    .description("List clusters")
    .argument("[clusters...]", PATTERNS)
    .addOptions(
      flag("-v, --verbose", "Show more columns"),
      flag("-r, --refresh", "Ask the providers first"),
      options.allUsers(),
      flag("--ip", "Print only the head's address").conflicts(["endpoints", "endpoint", "refresh"]),
      flag("--endpoints", "Print only the addresses of open ports").conflicts(["endpoint", "refresh"]),
      integer("--endpoint <port>", "Print only the address of this port", 1).conflicts("refresh"),
      ...STATUS_SECTIONS.flatMap((section) => [hidden(`--show-${section}`), hidden(`--no-show-${section}`)]),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/status.ts")).status);

  program
    .command("why")
    .description("Show what happened to a cluster or service, and what to do next")
    .argument("<cluster>", "The name of a cluster or a service. It may be gone")
    .addOptions(options.unusedConfig(), options.output())
    .runs(async () => (await import("../commands/why.ts")).why);

  program
    .command("shell")
    .description("Open a shell on a cluster, or run a command there")
    .usage("[options] <cluster> [-- command...]")
    .argument("<cluster>", "The cluster's name")
    .argument("[command...]", "Run this instead of a login shell")
    .addOptions(integer("-w, --worker <number>", "Go to this worker instead of the head", 0))
    .runs(async () => (await import("../commands/shell.ts")).shell);

  program
    .command("port-forward")
    .description("Reach a cluster's ports from this machine")
    .argument("<cluster>", "The cluster's name")
    .argument("<ports...>", "PORT, LOCAL:REMOTE, or :REMOTE for any free local port")
    .addOptions(options.output())
    .runs(async () => (await import("../commands/port-forward.ts")).portForward);

  program
    .command("ssh-proxy", { hidden: true })
    .arguments("<home> <cluster> <node> [endpoint]")
    .runs(async () => (await import("../commands/ssh-proxy.ts")).sshProxy);

  defineChanges(program);

  program
    .command("cost-report")
    .description("Estimate what clusters have cost")
    .addOptions(
      flag("-a, --all", "Show every row, not the first five"),
      options.allUsers(),
      integer("--days <days>", "Include clusters removed this recently (default: 30; 0 for all)", 0),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/cost-report.ts")).costReport);

  program
    .command("spend")
    .description("Estimate what each user has spent this month, against their budget")
    .addOptions(options.output())
    .runs(async () => (await import("../commands/spend.ts")).spend);

  program
    .command("sweep")
    .description("Find machines that Aloft made but has no record of")
    .addOptions(flag("--remove", "Delete them"), options.yes(), options.config(), options.output())
    .runs(async () => (await import("../commands/sweep.ts")).sweep);
}

function defineChanges(program: AloftCommand): void {
  const lifecycle = () => import("../commands/lifecycle.ts");
  const change = (name: string, description: string) =>
    program
      .command(name)
      .description(description)
      .argument("[clusters...]", PATTERNS)
      .option("-a, --all", "All your clusters");
  const shared = () => [options.yes(), ...options.asynchronous(), options.config(), options.output()];

  change("stop", "Stop clusters, keeping their disks")
    .addOptions(options.everyones("clusters"), ...options.graceful(), ...shared())
    .runs(async () => (await lifecycle()).stop);

  change("start", "Start stopped clusters")
    .addOptions(
      options.idleMinutesToAutostop(),
      flag("--down", "When idle, delete the cluster instead of stopping it"),
      options.waitFor(),
      options.retryUntilUp(),
      flag("-f, --force", "Include clusters that are up"),
      ...shared(),
    )
    .runs(async () => (await lifecycle()).start);

  change("down", "Delete clusters and their disks")
    .addOptions(
      options.everyones("clusters"),
      flag("-p, --purge", "Forget the cluster even if its provider cannot be reached"),
      flag("--discard-writes", "Remove it even if writes to its buckets are not uploaded"),
      ...options.graceful(),
      ...shared(),
    )
    .runs(async () => (await lifecycle()).down);

  change("autostop", "Stop or delete clusters once they are idle")
    .addOptions(
      options.everyones("clusters"),
      integer("-i, --idle-minutes <minutes>", "After this long (default: 5)"),
      flag("--cancel", "Turn autostop off").conflicts("idleMinutes"),
      flag("--down", "Delete the cluster instead of stopping it"),
      options.waitFor(),
      ...shared(),
    )
    .runs(async () => (await lifecycle()).autostop);
}
