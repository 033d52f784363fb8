import { failure } from "../protocol/failure.ts";
import type { Role } from "../protocol/roles.ts";
import type { User } from "../state/records.ts";
import type { Services } from "./services.ts";

export interface Caller {
  user: User;
  role: Role;
  /** Came over TCP, loopback included, and so has no right to the server's own files and machine. */
  isRemote: boolean;
}

/** The server's parts, and who is asking. Whatever depends on who asks takes this, so that it cannot be left out. */
export interface Visit extends Services {
  caller: Caller;
}

/** The caller is known, and may not do this. */
export function forbidden(message: string, next?: string) {
  return failure("permission", message, { code: "forbidden", next });
}
