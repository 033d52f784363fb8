// Who the page is signed in as.
import { isAtLeast, type Role } from "../../protocol/roles.ts";
import { Value } from "./value.ts";

export interface Login {
  token: string;
  /** A pasted token has other uses, so signing out forgets it and does not revoke it. */
  isPasted: boolean;
}

export interface Account {
  id: string;
  name: string;
  role: Role;
}

export type Session =
  { state: "starting" } | { state: "out"; reason?: string } | { state: "in"; login: Login; account: Account };

export const session = new Value<Session>({ state: "starting" });

export function account(): Account | undefined {
  return session.current.state === "in" ? session.current.account : undefined;
}

/** The server decides. This only keeps the page from offering what would be refused. */
export function mayChange({ user_hash: owner }: { user_hash: string }): boolean {
  const me = account();
  if (!me || !isAtLeast(me.role, "user")) return false;
  return me.role === "admin" || me.id === owner;
}
