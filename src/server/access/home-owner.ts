import { createHash } from "node:crypto";
import { hostname, userInfo } from "node:os";
import { isTeamId } from "../../state/owners.ts";
import type { User } from "../../state/records.ts";

/** The account that runs the server, and so owns its home. */
export function currentUser(): User {
  let name: string;
  try {
    name = userInfo().username;
  } catch {
    name = process.env.USER ?? `uid${process.getuid?.()}`; // Containers often run as a user with no name.
  }
  const derived = createHash("sha256").update(`${name}@${hostname()}`).digest("hex").slice(0, 8);
  const chosen = process.env.SKYPILOT_USER_ID;
  return { id: chosen && !isTeamId(chosen) ? chosen : derived, name };
}
