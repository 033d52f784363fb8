import type { Client } from "../../client/client.ts";
import { collectConfig } from "../../config/collect.ts";
import { failure } from "../../protocol/failure.ts";
import type { VolumeDeleted, VolumeInfo } from "../../protocol/volumes.ts";
import { readSourceFile } from "../../task/text.ts";
import { redactedCommand } from "../arguments.ts";
import { connect } from "../connect.ts";
import { unsupported } from "../definitions/unbuilt.ts";
import { checkSelection, consequences, type DeleteFlags, deleteEach, sayUnmatched } from "../deletion.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";
import { volumeLines } from "../output/volumes.ts";
import { confirm } from "../prompt.ts";

interface ChangeFlags {
  yes?: boolean;
  async?: boolean;
}

interface ApplyFlags extends ChangeFlags {
  name?: string;
  infra?: string;
  type?: string;
  size?: string;
  useExisting?: boolean;
  config?: string[];
}

export async function apply(ui: Ui, [file]: string[], flags: ApplyFlags): Promise<number> {
  if (file?.startsWith("recipes:")) throw unsupported("`recipes:`", "Give the path of a volume's file.");
  const { name, infra, type, size, useExisting } = flags;
  const body = {
    source: file === undefined ? undefined : readSourceFile(file),
    overrides: { name, infra, type, size, use_existing: useExisting },
    config: collectConfig(flags.config ?? [], process.env, process.cwd()),
    command: redactedCommand(process.argv.slice(2)),
  };
  const { volumes } = connect();
  ui.interruption.changesNothing();
  if (!flags.yes) {
    const planned = await ui.progress.during("Checking", volumes.apply({ ...body, dry_run: true }));
    ui.warn(planned.warnings);
    if (planned.is_new) await confirm(ui, `Proceed to create volume ${describe(planned.volume)}?`);
  }
  const applied = await ui.interruption.submitting("the request", "aloft volumes ls", () =>
    ui.progress.during("Applying", volumes.apply({ ...body, async: flags.async })),
  );
  const { volume } = applied;
  ui.warn(applied.warnings);
  const news = flags.async ? "Creating" : volume.use_existing ? "Registered" : "Created";
  ui.print(applied.is_new ? `${news} volume ${describe(volume)}.` : `Volume ${volume.name} already exists.`);
  if (volume.failure && volume.status === "NOT_READY" && !flags.async)
    ui.showFailure(volume.failure, "Not ready");
  ui.report(volume);
  return EXIT.success;
}

function describe({ name, name_on_cloud: storage, size, infra }: VolumeInfo): string {
  return `${name} (${storage}${size ? `, ${size}Gi` : ""}) on ${infra}`;
}

export async function list(
  ui: Ui,
  _: string[],
  flags: { verbose?: boolean; refresh?: boolean; allUsers?: boolean },
) {
  const { volumes, warnings } = await connect().volumes.list({
    refresh: flags.refresh,
    all_users: flags.allUsers,
  });
  ui.warn(warnings);
  ui.report(volumes, () => volumeLines(volumes, flags.verbose ?? false));
  return EXIT.success;
}

export async function remove(ui: Ui, names: string[], flags: DeleteFlags): Promise<number> {
  checkSelection("volume", names, flags);
  const aloft = connect();
  const { volumes, unmatched } = await aloft.volumes.list({ names });
  sayUnmatched(ui, "volume", unmatched);
  const chosen = volumes.filter((volume) => !volume.is_ephemeral || names.includes(volume.name));
  if (chosen.length === 0 && flags.all) ui.say("There are no volumes to delete.");
  const named = chosen.filter((volume) => !volume.is_ephemeral);
  const fates = named.map(({ name, deletes_data: deletesData }) => ({ name, deletesData }));
  if (named.length > 0 && !flags.yes) await confirm(ui, `${consequences(fates)} Proceed?`);
  const keysOf = ({ name }: VolumeInfo) => ({ name });
  return deleteEach(ui, "aloft volumes ls", chosen, keysOf, (volume) => removeOne(aloft, volume, flags));
}

const OUTCOMES: Record<VolumeDeleted["outcome"], (volume: VolumeInfo) => string> = {
  deleted: ({ name, name_on_cloud: storage }) => `Volume ${name} is deleted, with the data in ${storage}.`,
  forgotten: ({ name, name_on_cloud: storage }) =>
    `Volume ${name} is off the record. ${storage} is left as it is.`,
  deleting: ({ name }) => `Volume ${name} is being deleted.`,
  not_found: ({ name }) => `Volume ${name} is gone.`,
};

async function removeOne(aloft: Client, volume: VolumeInfo, { purge, async }: DeleteFlags) {
  const { name, id } = volume;
  if (volume.is_ephemeral) {
    throw failure("conflict", `Volume ${name} is ephemeral, and goes with its cluster.`, {
      code: "volume_in_use",
      next: "`aloft volumes ls` shows which that is.",
    });
  }
  const deleted = await aloft.volumes.delete(name, { id, purge, async });
  return { ...deleted, news: OUTCOMES[deleted.outcome](volume) };
}
