import type { StorageDeleted, StorageInfo } from "../../protocol/buckets.ts";
import { connect } from "../connect.ts";
import { checkSelection, consequences, type DeleteFlags, deleteEach, sayUnmatched } from "../deletion.ts";
import { EXIT } from "../exit-codes.ts";
import { storageLines } from "../output/storage.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";

export async function list(
  ui: Ui,
  _: string[],
  flags: { verbose?: boolean; allUsers?: boolean },
): Promise<number> {
  const { storage } = await connect().storage.list({ all_users: flags.allUsers });
  ui.report(storage, () => storageLines(storage, flags));
  return EXIT.success;
}

const OUTCOMES: Record<StorageDeleted["outcome"], string> = {
  deleted: "is deleted, with all that it held",
  forgotten: "is off the record, and left as it is",
  deleting: "is being deleted",
  not_found: "was not found, and is off the record",
};

export async function remove(ui: Ui, names: string[], flags: DeleteFlags): Promise<number> {
  checkSelection("bucket", names, flags);
  const aloft = connect();
  const { storage, unmatched } = await aloft.storage.list({ names });
  sayUnmatched(ui, "bucket", unmatched);
  if (storage.length === 0 && flags.all) ui.say("There are no buckets to delete.");
  const fates = storage.map((one) => ({ name: one.url, deletesData: one.created_by_aloft !== false }));
  if (storage.length > 0 && !flags.yes) await confirm(ui, `${consequences(fates)} Proceed?`);

  const keysOf = ({ name, url }: StorageInfo) => ({ name, url });
  return deleteEach(ui, "aloft storage ls", storage, keysOf, async ({ url }) => {
    const deleted = await aloft.storage.delete({ url, purge: flags.purge, async: flags.async });
    return { ...deleted, news: `${url} ${OUTCOMES[deleted.outcome]}.` };
  });
}
