import { VOLUME_TYPES } from "../../protocol/volumes.ts";
import type { AloftCommand } from "./command.ts";
import * as options from "./options.ts";
import { choice, flag, hidden } from "./options.ts";

export function defineVolumeCommands(program: AloftCommand): void {
  const volumes = program
    .command("volumes")
    .alias("volume")
    .description("Manage disks that outlive clusters");
  const commands = () => import("../commands/volumes.ts");
  const asynchronous = () => [flag("--async", "Return once the change is on record"), hidden("--no-async")];

  volumes
    .command("apply")
    .description("Make a volume, or put an existing one on record")
    .argument("[file]", "The volume's YAML file, which the flags override")
    .addOptions(
      flag("-n, --name <name>", "The volume's name"),
      flag("--infra <infra>", "Where it is, such as k8s/CONTEXT"),
      choice("--type <type>", "Its type", VOLUME_TYPES),
      flag("--size <size>", "Its size, such as 100Gi"),
      flag("--use-existing", "Use the claim of this name that is there already"),
      flag("--no-use-existing", "Make a new claim"),
      options.yes(),
      ...asynchronous(),
      options.config(),
      options.output(),
    )
    .runs(async () => (await commands()).apply);

  volumes
    .command("ls")
    .description("List volumes, and what uses them")
    .addOptions(
      flag("-v, --verbose", "Show more columns"),
      options.allUsers(),
      flag("-r, --refresh", "Also look for autodowns and unrecorded claims, and retry unfinished changes"),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await commands()).list);

  volumes
    .command("delete")
    .description("Delete volumes that nothing uses")
    .argument("[names...]", "Names or patterns")
    .addOptions(
      flag("-a, --all", "All your volumes"),
      flag("-p, --purge", "Drop the record even if the storage cannot be deleted"),
      options.yes(),
      ...asynchronous(),
      options.unusedConfig(),
      options.output(),
    )
    .runs(async () => (await commands()).remove);
}
