import { type Command, type CommanderError, Option } from "commander";
import { BUILD } from "../base/build.ts";
import { defineAccountCommands } from "./definitions/accounts.ts";
import { defineClusterCommands } from "./definitions/clusters.ts";
import { AloftCommand, type Observer } from "./definitions/command.ts";
import { defineDashboardCommand } from "./definitions/dashboard.ts";
import { defineJobCommands } from "./definitions/jobs.ts";
import { defineManagedJobCommands } from "./definitions/managed-jobs.ts";
import { choice, SHELLS } from "./definitions/options.ts";
import { defineServiceCommands } from "./definitions/services.ts";
import { defineSetupCommands } from "./definitions/setup.ts";
import { defineStorageCommands } from "./definitions/storage.ts";
import { defineTaskCommands } from "./definitions/tasks.ts";
import { defineRefusals } from "./definitions/unbuilt.ts";
import { defineVolumeCommands } from "./definitions/volumes.ts";
import type { Ui } from "./output/ui.ts";

const FIRST_STEPS = `
Start with:
  aloft launch -c dev 'echo hello'
  aloft down dev

Each command has its own --help. Add --debug anywhere for stack traces.`;

/** Every command and flag. The code behind a command is loaded only when it runs. */
export function buildProgram(ui: Ui, observer: Observer): AloftCommand {
  const shells = [...SHELLS, "auto"];
  const completion = "Tab completion:";
  const program = new AloftCommand("aloft", ui, observer)
    .description("Run AI jobs on any compute.")
    .usage("COMMAND [options]")
    .exitOverride()
    .configureOutput({
      writeOut: (text) => void ui.stdout.write(text),
      writeErr: (text) => void ui.stderr.write(text),
      outputError: () => {},
    })
    .configureHelp({
      subcommandTerm: (command) => command.name(),
      optionDescription: ({ description, argChoices }) =>
        argChoices ? `${description} [${argChoices.join("|")}]` : description,
      padWidth: termWidthOf,
    })
    .helpOption("-h, --help", "Show this help")
    .passThroughOptions()
    .version(`aloft, version ${BUILD.version}`, "-v, --version", "Show the version")
    .option("-c, --commit", "Show the fingerprint of this build")
    .addOption(choice("--install-shell-completion <shell>", "Add it", shells).helpGroup(completion))
    .addOption(choice("--uninstall-shell-completion <shell>", "Remove it", shells).helpGroup(completion))
    .addHelpText("after", FIRST_STEPS);

  defineTaskCommands(program.commandsGroup("Tasks:"));
  defineManagedJobCommands(program);
  defineServiceCommands(program);
  defineJobCommands(program.commandsGroup("Jobs on a cluster:"));
  defineClusterCommands(program.commandsGroup("Clusters:"));
  defineDashboardCommand(program.command("dashboard").alias("ui"));
  defineStorageCommands(program);
  defineVolumeCommands(program);
  defineAccountCommands(program.commandsGroup("Team:"));
  defineSetupCommands(program.commandsGroup("Setup:"));
  program.helpCommand("help [command]", "Show the help of a command");
  defineRefusals(program);
  acceptDebug(program);

  // Set last, or the commands would inherit it.
  program.allowExcessArguments();
  return program.runs(async () => (await import("./commands/root.ts")).root);
}

/** Fixed, so that one long flag does not squeeze every description. */
function termWidthOf(command: Command): number {
  return command.commands.length > 0 ? 13 : 28;
}

function acceptDebug(command: Command): void {
  command.addOption(new Option("--debug").hideHelp());
  for (const subcommand of command.commands) acceptDebug(subcommand);
}

/** The parser's complaint, as a sentence. */
export function usageFailure({ code, message }: CommanderError): string {
  if (code === "commander.help") return "A command is needed.";
  const text = message
    .replace(/^error: /, "")
    // The value of a mistyped `--secret=…` is still a secret.
    .replace(/^(unknown option '[^=]*)=.*'/s, "$1'")
    .replace(/\n\((Did you mean .*)\)$/, ". $1");
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
