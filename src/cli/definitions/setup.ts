import { Argument } from "commander";
import type { AloftCommand } from "./command.ts";
import { defineDeployCommand } from "./deploy.ts";
import * as options from "./options.ts";
import { flag, hidden, integer } from "./options.ts";

export function defineSetupCommands(program: AloftCommand): void {
  const checks = () => import("../commands/check.ts");
  program
    .command("check")
    .description("Find out which infrastructure can be used")
    .argument("[infra...]", "Such as local or ssh (default: all)")
    .addOptions(
      flag("-v, --verbose", "Show the details of what is not enabled"),
      options.workspace(),
      options.config(),
      options.output(),
    )
    .runs(async () => (await checks()).check);

  defineGpuCommands(program);

  const ssh = program.command("ssh").description("Check pools of SSH hosts").helpCommand(false);
  const poolOptions = () => [flag("--infra <pool>", "One pool (default: all)"), hidden("--async")];
  ssh
    .command("up")
    .description("Check the pools, which need no preparation")
    .addOptions(...poolOptions(), options.output())
    .runs(async () => (await checks()).sshUp);
  ssh
    .command("down")
    .description("Do nothing, as `ssh up` leaves nothing to undo")
    .addOptions(...poolOptions())
    .runs(async () => (await checks()).sshDown);

  program
    .command("config")
    .description("Manage settings")
    .helpCommand(false)
    .command("trust")
    .description("Let this folder's .sky.yaml, as it is now, name commands and endpoints")
    .addOptions(options.output())
    .runs(async () => (await import("../commands/config.ts")).trust);

  defineApiCommands(
    program.command("api").description("Manage Aloft's server and its requests").helpCommand(false),
  );

  program
    .command("completion")
    .description("Print the tab-completion script of a shell")
    .addArgument(new Argument("<shell>", "The shell").choices(options.SHELLS))
    .runs(async () => (await import("../commands/completion.ts")).completion);
  program
    .command("__complete", { hidden: true })
    .argument("[words...]")
    .runs(async () => (await import("../commands/completion.ts")).complete);
}

function defineApiCommands(api: AloftCommand): void {
  const server = () => import("../commands/server-info.ts");
  const requests = () => import("../commands/requests.ts");

  api
    .command("start")
    .description("Start the server. Other commands do so when they need it")
    .addOptions(
      flag("--deploy", "Serve a team over the network, until `api stop`"),
      flag("--host <host>", "Listen on this address (default: 0.0.0.0 with --deploy, else 127.0.0.1)"),
      integer("--port <port>", "Listen on this port (default: 46590)", 0),
      flag("--foreground", "Stay attached, with its log on this terminal"),
      options.output(),
    )
    .runs(async () => (await import("../commands/server-start.ts")).start);
  api
    .command("stop")
    .description("Stop the server. Jobs and autostop go on")
    .addOptions(options.output())
    .runs(async () => (await import("../commands/server-start.ts")).stop);
  api
    .command("login")
    .description("Use a team's server from now on")
    .addOptions(
      flag("-e, --endpoint <url>", "The server, such as https://aloft.example.com"),
      flag("-t, --token <token>", "Default: ALOFT_TOKEN, or else it is asked for or read from stdin"),
      flag("--ca-file <file>", "Trust these certificates for this server"),
      hidden("--service-account-token <token>").conflicts("token"),
      // A login always starts afresh, and never opens a browser.
      hidden("--relogin"),
      hidden("--no-browser"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await import("../commands/login.ts")).login);
  api
    .command("logout")
    .description("Forget the login, and use this machine's own server again")
    .addOptions(flag("--revoke", "Revoke the token too, wherever else it is used"), options.output())
    .runs(async () => (await import("../commands/login.ts")).logout);
  api
    .command("info")
    .description("Show which server is used, as whom, and the versions")
    .addOptions(options.unusedConfig(), options.output())
    .runs(async () => (await server()).info);
  api
    .command("move-db")
    .description("Move this home's records to PostgreSQL. It asks for the URL, unless that is set")
    .addOptions(options.output())
    .runs(async () => (await import("../commands/move-db.ts")).moveDatabase);
  defineDeployCommand(api);

  const limit = flag("-l, --limit <count>", "At most this many, or `all` (default: 50)");
  api
    .command("status")
    .description("List requests that are under way")
    .argument("[request-ids...]", "The start of an id is enough")
    .addOptions(
      flag("-a, --all-status", "Include finished requests"),
      options.allUsers(),
      limit.argParser((text) => (/^(all|none)$/i.test(text) ? "all" : options.parseInteger(text, 1))),
      flag("-c, --cluster <cluster>", "Only those of this cluster"),
      flag("-v, --verbose", "Show the cluster and why a request failed"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await requests()).status);
  api
    .command("logs")
    .description("Follow a request, or the server's own log")
    .argument("[request-id]", "The start of an id is enough")
    .addOptions(
      flag("--server-logs", "Show the server's own log"),
      integer("--tail <lines>", "Only the last lines"),
      ...options.following(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await requests()).logs);
  api
    .command("cancel")
    .description("Cancel requests")
    .argument("[request-ids...]", "The start of an id is enough")
    .addOptions(
      flag("-a, --all", "All that are under way"),
      options.everyones("requests"),
      options.yes(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await requests()).cancel);
}

function defineGpuCommands(program: AloftCommand): void {
  const gpus = () => import("../commands/gpus.ts");
  const listing = (command: AloftCommand) =>
    command
      .description("List accelerators, their prices, and those free on your own machines")
      .argument("[accelerator]", "Such as L4, H100:8 or 80GB+")
      .addOptions(
        flag("-a, --all", "Show every accelerator, with prices"),
        flag("--infra <infra>", "Only here, such as aws/us-east-1 or ssh").conflicts(["cloud", "region"]),
        flag("--all-regions", "Show each region, not only the cheapest"),
        hidden("--cloud <cloud>"),
        hidden("--region <region>"),
        // SkyPilot shows single nodes only on request. Here they are always shown.
        hidden("-v, --verbose"),
        options.config(),
        options.output(),
      );
  const group = program.command("gpus").description("List accelerators and their prices").helpCommand(false);
  listing(group.command("list")).runs(async () => (await gpus()).listGpus);
  listing(program.command("show-gpus", { hidden: true })).runs(async () => (await gpus()).showGpus);
}
