import { UPDATE_MODES } from "../../protocol/services.ts";
import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { choice, flag, integer } from "./options.ts";

export function defineServiceCommands(program: AloftCommand): void {
  const serve = program.command("serve").description("Keep replicas of a task alive behind one endpoint");
  const submitting = () => import("../commands/serve-up.ts");
  const shared = () => [
    options.yes(),
    ...options.asynchronous().map((option) => option.hideHelp()),
    options.config(),
    options.output(),
    ...options.taskOptions().filter(({ long }) => long !== "--name"),
  ];

  serve
    .command("up")
    .description("Start a service, and print its endpoint")
    .argument("<task>", "A task file with a `service` section")
    .addOptions(flag("-n, --service-name <name>", "Default: sky-service-XXXX"), ...shared())
    .runs(async () => (await submitting()).up);

  serve
    .command("update")
    .description("Replace a service's replicas with a new version, without losing requests")
    .argument("<service>", "The service's name")
    .argument("<task>", "A task file with a `service` section")
    .addOptions(choice("--mode <mode>", "How traffic moves (default: rolling)", UPDATE_MODES), ...shared())
    .runs(async () => (await submitting()).update);

  serve
    .command("status")
    .description("List services and their replicas")
    .argument("[services...]", "Names, or patterns with * ? and […]")
    .addOptions(
      flag("-v, --verbose", "Show more columns, and every replica"),
      options.allUsers(),
      flag("--endpoint", "Print only the URL of one service"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/serve-status.ts")).status);

  serve
    .command("logs")
    .description("Follow the log of a replica, or of the service itself")
    .argument("<service>", "The service's name")
    .argument("[replica-ids...]", "One, or any number with --sync-down")
    .addOptions(
      ...options.following(),
      integer("--tail <lines>", "Print only the last lines, and return", 0),
      flag("--controller", "Show how its replicas were launched, lost and removed"),
      flag("--load-balancer", "Show the load balancer's log"),
      flag("-s, --sync-down", "Save the logs under ~/sky_logs"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/serve-logs.ts")).logs);

  serve
    .command("down")
    .description("Remove services and their machines")
    .argument("[services...]", "Names, or patterns with * ? and […]")
    .addOptions(
      flag("-a, --all", "All your services"),
      options.everyones("services"),
      integer("--replica-id <id>", "Only this replica, which is then replaced", 1),
      flag("-p, --purge", "Forget what cannot be removed, or a failed replica"),
      options.yes(),
      flag("--async", "Return without waiting"),
      options.hidden("--no-async"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/serve-down.ts")).down);
}
