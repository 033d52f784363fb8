import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { flag, hidden } from "./options.ts";

export function defineStorageCommands(program: AloftCommand): void {
  const storage = program.command("storage").description("Manage the buckets that tasks have named");
  const commands = () => import("../commands/storage.ts");

  storage
    .command("ls")
    .description("List buckets, and what uses them")
    .addOptions(
      flag("-v, --verbose", "Show more columns"),
      options.allUsers(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await commands()).list);

  storage
    .command("delete")
    .description("Delete buckets that Aloft created and nothing uses")
    .argument("[names...]", "Names or patterns")
    .addOptions(
      flag("-a, --all", "All your buckets"),
      flag("-p, --purge", "Drop the record even if the bucket cannot be deleted"),
      options.yes(),
      flag("--async", "Return once the change is on record"),
      hidden("--no-async"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await commands()).remove);
}
