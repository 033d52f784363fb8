import { ROLES } from "../../protocol/roles.ts";
import type { AloftCommand } from "./command.ts";
import { choice, flag, integer, output, yes } from "./options.ts";

export function defineAccountCommands(program: AloftCommand): void {
  defineUserCommands(
    program.command("users").description("Manage who may use the server").helpCommand(false),
  );
  defineTokenCommands(
    program.command("tokens").description("Manage tokens to log in with").helpCommand(false),
  );
  program
    .command("audit")
    .description("Show who changed what, and who was refused")
    .addOptions(
      flag("--user <name>", "Only this user"),
      flag("--since <time>", "From this date and time, or this long ago, such as 2h"),
      flag("--until <time>", "Up to this date and time, or this long ago"),
      integer("-l, --limit <count>", "The latest this many (default: 50)", 1),
      output(),
    )
    .runs(async () => (await import("../commands/audit.ts")).audit);
}

function defineUserCommands(users: AloftCommand): void {
  const commands = () => import("../commands/users.ts");
  const budget = () => flag("--budget <dollars>", "What they may spend in a month, or `none`");
  users
    .command("add")
    .description("Add a user")
    .argument("<name>", "Lower-case letters, digits, - and _")
    .addOptions(choice("--role <role>", "What they may do (default: user)", ROLES), budget(), output())
    .runs(async () => (await commands()).add);
  users
    .command("list")
    .description("List the users")
    .addOptions(output())
    .runs(async () => (await commands()).list);
  users
    .command("set")
    .description("Change a user's role or budget")
    .argument("<name>", "The user")
    .addOptions(choice("--role <role>", "What they may do", ROLES), budget(), output())
    .runs(async () => (await commands()).set);
  users
    .command("remove")
    .description("Remove a user and their tokens")
    .argument("<name>", "The user")
    .addOptions(flag("--force", "Even if they own things, which keep running"), yes(), output())
    .runs(async () => (await commands()).remove);
}

function defineTokenCommands(tokens: AloftCommand): void {
  const commands = () => import("../commands/tokens.ts");
  tokens
    .command("create")
    .description("Issue a token, and show it once")
    .addOptions(
      flag("--user <name>", "Whose it is (default: yours)"),
      flag("--expires <duration>", "How long it lasts, such as 12h or 365d (default: 90d)"),
      flag("--label <text>", "What it is for"),
      output(),
    )
    .runs(async () => (await commands()).create);
  tokens
    .command("list")
    .description("List your tokens or, as an admin, everyone's")
    .addOptions(flag("--user <name>", "Only this user's"), output())
    .runs(async () => (await commands()).list);
  tokens
    .command("revoke")
    .description("Revoke a token, and end its streams and tunnels")
    .argument("<id>", "As `tokens list` shows it")
    .addOptions(output())
    .runs(async () => (await commands()).revoke);
}
