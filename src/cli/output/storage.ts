import type { StorageInfo } from "../../protocol/buckets.ts";
import { ago, showsUsers, statusSpan } from "./format.ts";
import { table } from "./table.ts";
import { type Line, truncate } from "./text.ts";
import { usedBy } from "./used-by.ts";

const COMMAND_WIDTH = 35;

export function storageLines(
  storage: StorageInfo[],
  { verbose = false, allUsers = false }: { verbose?: boolean; allUsers?: boolean },
): Line[] {
  if (storage.length === 0) return ["No existing storage."];
  const yesOrNo = (fact: boolean | null) => (fact === null ? null : fact ? "True" : "False");
  return table(storage, [
    ["NAME", (one) => one.name],
    ["USER", (one) => one.user_name, showsUsers(storage, allUsers)],
    ["UPDATED", (one) => ago(one.launched_at)],
    ["STORE", (one) => one.store],
    ["COMMAND", ({ last_use: command }) => (verbose ? command : command && truncate(command, COMMAND_WIDTH))],
    ["STATUS", (one) => statusSpan(one.status)],
    ["USED_BY", (one) => usedBy(one, verbose)],
    ["LOCATION", (one) => one.path ?? one.url, verbose],
    ["PERSISTENT", (one) => yesOrNo(one.persistent), verbose],
    ["CREATED_BY_ALOFT", (one) => yesOrNo(one.created_by_aloft), verbose],
    ["MESSAGE", (one) => one.failure_reason, storage.some(({ failure }) => failure)],
  ]);
}
