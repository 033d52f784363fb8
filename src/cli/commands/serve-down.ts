import { connect } from "../connect.ts";
import { checkSelection, type DeleteFlags, deleteEach, sayUnmatched } from "../deletion.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { someOf } from "../output/format.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";
import { isPattern } from "../selection.ts";

const NEWS = { removed: "is removed", removing: "is being removed", not_found: "was already gone" };

export async function down(
  ui: Ui,
  names: string[],
  flags: DeleteFlags & { replicaId?: number; allUsers?: boolean },
): Promise<number> {
  const { replicaId, purge, async: isAsync, allUsers } = flags;
  const all = flags.all || allUsers;
  checkSelection("service", names, { all });
  if (replicaId !== undefined && (names.length !== 1 || names.some(isPattern)))
    throw usageError("--replica-id needs the name of exactly one service.");
  const aloft = connect();
  const { services, unmatched } = await aloft.services.status(names, { all_users: allUsers });
  sayUnmatched(ui, "service", unmatched);
  if (services.length === 0) {
    ui.report([], () => (all ? ["No existing services."] : []));
    return EXIT.success;
  }

  const chosen = services.map(({ name }) => name);
  const part = replicaId === undefined ? "" : `replica ${replicaId} of `;
  if (!flags.yes)
    await confirm(
      ui,
      `Terminating ${part}service${chosen.length > 1 ? "s" : ""} ${someOf(chosen)}. Proceed?`,
    );
  return deleteEach(
    ui,
    "aloft serve status",
    chosen,
    (name) => ({ name, replica_id: replicaId ?? null }),
    async (name) => {
      const removed = await aloft.services.down(name, { replica_id: replicaId, purge, async: isAsync });
      const subject = replicaId === undefined ? "Service" : `Replica ${replicaId} of service`;
      return { ...removed, news: `${subject} ${name} ${NEWS[removed.outcome]}.` };
    },
  );
}
