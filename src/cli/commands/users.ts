import type { UserInfo } from "../../protocol/accounts.ts";
import type { Role } from "../../protocol/roles.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { money, someOf } from "../output/format.ts";
import { table } from "../output/table.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";

interface UserFlags {
  role?: Role;
  budget?: string;
}

export async function add(ui: Ui, [name = ""]: string[], flags: UserFlags): Promise<number> {
  const user = await connect().accounts.addUser(name, fieldsOf(flags));
  ui.report(user, () => [`Added ${describe(user)}.`]);
  ui.hint({ "To let them log in": `aloft tokens create --user ${user.name}` });
  return EXIT.success;
}

export async function list(ui: Ui): Promise<number> {
  const users = await connect().accounts.users();
  ui.report(users, () =>
    table(users, [
      ["NAME", (user) => user.name],
      ["ID", (user) => user.id],
      ["ROLE", (user) => (user.is_owner ? `${user.role} (owner)` : user.role)],
      ["MONTHLY BUDGET", ({ monthly_budget: budget }) => (budget === null ? null : money(budget))],
    ]),
  );
  return EXIT.success;
}

export async function set(ui: Ui, [name = ""]: string[], flags: UserFlags): Promise<number> {
  if (flags.role === undefined && flags.budget === undefined) {
    throw usageError("There is nothing to change.", "Give --role or --budget.");
  }
  const user = await connect().accounts.updateUser(name, fieldsOf(flags));
  ui.report(user, () => [`Changed ${describe(user)}.`]);
  return EXIT.success;
}

export async function remove(ui: Ui, [name = ""]: string[], flags: { force?: boolean; yes?: boolean }) {
  if (!flags.yes) await confirm(ui, `Remove ${name}, and revoke all their tokens?`);
  const removed = await connect().accounts.removeUser(name, { force: flags.force });
  ui.report(removed, () => [`Removed ${name}.`]);
  if (removed.left_behind.length > 0) {
    ui.warn([`These go on, and only admins can change them: ${someOf(removed.left_behind)}.`]);
  }
  return EXIT.success;
}

function fieldsOf({ role, budget }: UserFlags) {
  if (budget === undefined) return { role };
  if (budget === "none") return { role, monthly_budget: null };
  if (/^\d{1,12}(\.\d+)?$/.test(budget)) return { role, monthly_budget: Number(budget) };
  throw usageError(`--budget takes dollars, such as 500, or \`none\`, and not "${budget}".`);
}

function describe({ name, role, monthly_budget: budget }: UserInfo): string {
  return `${name}: ${role}, with ${budget === null ? "no budget" : `${money(budget)} a month`}`;
}
