import { failure } from "../protocol/failure.ts";
import type { Role } from "../protocol/roles.ts";
import type { TokenRecord } from "../state/account-store.ts";
import type { User } from "../state/records.ts";
import type { Parts } from "./parts.ts";

export interface Caller {
  user: User;
  role: Role;
  /** Came over TCP, loopback included, and so has no right to the server's own files and machine. */
  isRemote: boolean;
  /** What a remote caller showed. */
  token?: TokenRecord;
}

/** The caller of the few paths that need no token. */
export const NOBODY: Caller = { user: { id: "", name: "" }, role: "viewer", isRemote: true };

/** The server's parts, and who is asking. Whatever depends on who asks takes this, so that it cannot be left out. */
export interface Visit extends Parts {
  caller: Caller;
  /** The name or address by which a remote caller reached this machine. */
  reachedAs?: string;
}

/** The caller is known, and may not do this. */
export function forbidden(message: string, next?: string) {
  return failure("permission", message, { code: "forbidden", next });
}

export function unauthenticated(message: string) {
  const next =
    "Run `aloft api login` with a token, which an admin issues with `aloft tokens create --user NAME`.";
  return failure("auth", message, { code: "unauthenticated", next });
}
