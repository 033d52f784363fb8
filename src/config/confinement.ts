// What the settings of a remote caller carry into the records, so that their limits hold in every later
// failover, recovery and renewal. No file or flag can set it.
import type { Failure } from "../protocol/failure.ts";

export interface Confinement {
  isAdmin: boolean;
  /** What was asked for that only an admin may. */
  powers: string[];
  /** The stores whose own login, which is the server's, a plain user's nodes may be given. */
  sharedStores: string[];
}

export const NOT_ON_SERVER = {
  class: "permission",
  code: "forbidden",
  message: "`local` is the server's own machine, which is closed to everyone who connects over the network.",
  next: "Choose other infrastructure: `aloft check` lists what the server has. For your own machine, set ALOFT_ENDPOINT=local.",
} as const satisfies Failure;
